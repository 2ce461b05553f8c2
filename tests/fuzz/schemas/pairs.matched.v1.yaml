# Pairs that are known by their `match` alone, in a line and in a string.
name: pairs.matched.v1
parse:
  - {format: pairs}
  - {format: pairs, separator: "&", escapes: url}
  - {key: inner, format: json}
match: {name: [Dana, a/b], n: 5, inner: {kind: {$prefix: x}}}
fields:
  time: {type: timestamp, zone: UTC}
