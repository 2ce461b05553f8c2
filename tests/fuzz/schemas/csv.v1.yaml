# CSV in a line, in a JSON string and in a cell.
name: csv.v1
parse:
  - {format: json}
  - {format: csv, columns: [name, n, inner], optional_columns: [ip, time]}
  - {key: inner, format: csv, separator: ";", prefix: "(x )?", columns: [name, n], optional_columns: [rest]}
fields:
  name: {type: name, fallback: [inner, name]}
  n: {type: int, fallback: [inner, n]}
  ip: {type: ip}
  time: {type: timestamp}
