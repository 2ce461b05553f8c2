# Pairs with each kind of escape.
name: pairs.v1
parse:
  - {format: json}
  - {format: pairs, separator: ", ", escapes: quote, contains: ", "}
  - {format: pairs, contains: "="}
  - {key: inner, format: pairs, separator: "&", escapes: url, contains: "&"}
  - {key: inner, format: pairs, separator: ";", escapes: none}
match: {inner: {$present: true}}
fields:
  name: {type: name, fallback: [inner, name]}
  n: {type: int, fallback: [inner, n]}
  time: {type: timestamp, zone: UTC}
