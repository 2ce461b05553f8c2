# CSV that is known by its `match` alone.
name: csv.matched.v1
parse: [{format: csv, columns: [name, n, kind]}]
match: {kind: [sale, refund]}
fields:
  name: {type: name}
