# JSON behind a prefix and inside a string, with a field of every type and each way into a list.
name: json.v1
parse:
  - {format: json}
  - {format: json, prefix: '[0-9]+ '}
  - {key: inner, format: json}
match: {kind: {$present: true}}
fields:
  name: {type: name, fallback: [inner, name], null_if: "-"}
  mail: {type: email, unless: id}
  id: {type: uint64}
  n: {type: int, quoted: true}
  ip: {type: ip}
  time: {type: timestamp, unit: ms, zone: America/Chicago}
  failed: {from: error, type: present}
  verb: {type: enum, values: [get], other: other}
  badge: {type: pseudonym, personal: true}
  ids: {from: [list, [each], id], type: int, list: {max_items: 3}}
  names: {from: [list, [last], names], type: name, list: {max_items: 3, separator: ","}}
  first: {from: [inner, list, [first], [last]], type: ip}
