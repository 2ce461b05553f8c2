# Patterns with repeats, choices and optional groups, in a line and in a JSON string.
name: pattern.v1
parse:
  - {format: json}
  - {format: pattern, escapes: backslash, pattern: '(?<ip>[^ ]+) - (?<name>[^"]*?) \[(?<time>[^\]]+)\] (?<inner>.*)'}
  - {format: pattern, escapes: url, prefix: '\d+ ', pattern: '(?:(?<name>\w+)|-)(?: (?<n>\d{1,3}))*(?u:\s)?'}
  - {key: inner, format: pattern, escapes: quote, pattern: '"(?<name>(?:[^"\\]|\\.)*)"(?: (?<n>\d+))?.*'}
fields:
  name: {type: name, fallback: [inner, name]}
  n: {type: int, fallback: [inner, n]}
  ip: {type: ip}
  time: {type: timestamp}
