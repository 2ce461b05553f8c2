name: sale.pairs.v1
purpose: One sale, as logfmt.
parse: [{format: pairs}]
match: {audit: sale}
marker: audit
fields:
  time: {type: timestamp, why: When.}
  user: {type: name, why: Who.}
  address: {type: ip, why: From where.}
  action: {type: code, why: What.}
  order: {type: uuid, why: Which.}
  cents: {type: int, why: How much.}
ignore: [level, msg]
