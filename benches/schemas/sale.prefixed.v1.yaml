name: sale.prefixed.v1
purpose: One sale, as JSON behind a prefix, with a URL and a list of objects in it.
parse:
  - {format: json, prefix: '[0-9T:.Z-]+ INFO @cee: '}
  - {key: url, format: url}
match: {audit: sale}
marker: audit
fields:
  time: {type: timestamp, why: When.}
  user: {type: name, why: Who.}
  host: {from: [url, host], type: name, why: Where.}
  path: {from: [url, path], type: name, why: What.}
  items: {from: [lines, [each], sku], type: opaque_id, list: {max_items: 8}, why: Which.}
