name: sale.csv.v1
purpose: One sale, as CSV.
parse: [{format: csv, columns: [time, audit, user, address, action, order, cents, msg], contains: ",sale,"}]
match: {audit: sale}
fields:
  time: {type: timestamp, why: When.}
  user: {type: name, why: Who.}
  address: {type: ip, why: From where.}
  action: {type: code, why: What.}
  order: {type: uuid, why: Which.}
  cents: {type: int, why: How much.}
