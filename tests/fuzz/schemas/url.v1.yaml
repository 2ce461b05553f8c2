# A URL as a line and in a JSON string, with its query as pairs.
name: url.v1
parse:
  - {format: json}
  - {format: url}
  - {key: inner, format: url}
  - {key: query, format: pairs, separator: "&", escapes: url}
fields:
  scheme: {type: enum, values: [https], other: other}
  host: {type: name, fallback: [inner, host]}
  ip: {from: host, type: ip}
  port: {type: int}
  path: {type: name, fallback: [inner, path]}
  n: {from: [query, n], type: int}
