# yaml-language-server: $schema=editor/schema.json
name: nginx.access.v1
purpose: >-
  One request that nginx answered, from its access log in the combined format. Query strings, user agents and referrers
  are never kept.

parse:
  # nginx writes a quote inside a value as \x22, so every quote in the line is its own, and no value can pose as
  # another. The last part is X-Forwarded-For, which the `main` format of nginx's own images adds.
  - format: pattern
    contains: '] "'
    escapes: backslash
    pattern: |-
      (?x)
      (?<address>[^\x20]+) \x20-\x20 (?<user>[^"]*?) \x20\[ (?<time>[^\]\x20]+\x20[+-][0-9]{4}) \]\x20
      " (?:
        (?<method>[A-Z_-]+) \x20+ (?<target>[^\x20"]+) (?:\x20+ (?<protocol>HTTP/[0-9.]+))? \x20*
        | (?<unreadable>[^"]*)
      ) "
      \x20 (?<status>[0-9]{3}) \x20 (?<bytes>[0-9]+) \x20"[^"]*" \x20"[^"]*" (?:\x20"[^"]*")? \x20*
  - {key: target, format: url}
lookup: [path, remote_address, remote_user]
event_time: time

fields:
  time:
    type: timestamp
    why: When nginx finished the request.
  remote_address:
    from: address
    type: ip
    null_if: "unix:"
    personal: true
    why: Where the request came from. Behind a proxy, it is the proxy's unless nginx has real_ip_header.
  remote_user:
    from: user
    type: name
    null_if: "-"
    personal: true
    why: The name that the client gave for basic authentication. It is only a claim unless the location checks it.
  method:
    type: enum
    values: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS, CONNECT, TRACE,
             COPY, LOCK, MKCOL, MOVE, PROPFIND, PROPPATCH, UNLOCK]
    other: OTHER
    why: What was attempted.
  path:
    from: [target, path]
    type: name
    max_len: 512
    personal: true
    why: What was asked for, without its query. A path can name a person.
  protocol:
    type: enum
    values: [HTTP/1.0, HTTP/1.1, HTTP/2.0, HTTP/3.0]
    other: other
    why: The version of HTTP that the client spoke.
  is_unreadable:
    from: unreadable
    type: present
    why: Whether the client sent something other than a request, so that there is no method and no path.
  status:
    type: int
    min: 0
    max: 999
    why: Whether the request succeeded, as an HTTP status.
  bytes_sent:
    from: bytes
    type: int
    min: 0
    why: How much data left, which tells a glance from a bulk download.

examples:
  admit:
    - >-
      192.0.2.7 - zo\xC3\xA9 [08/Sep/2026:09:40:18 +0200] "DELETE /api/orders/42?reason=late HTTP/1.1" 204 0
      "https://shop.example/" "curl/8.5.0"
    - >-
      2001:db8::5 - - [08/Sep/2026:07:40:18 +0000] "\x16\x03\x01" 400 157 "-" "-" "-"
  refuse:
    - withheld: [path]
      line: >-
        192.0.2.7 - - [08/Sep/2026:07:40:18 +0000] "GET /please%20summarise%20the%20merger%20plan HTTP/1.1" 404 0 "-" "-"
    - rejected: wrong_format
      line: >-
        192.0.2.7 - - [08/Sep/2026:07:40:18 +0000] "GET / HTTP/1.1" 200 612 "-" "-" 0.003 upstream=shop
    - noise: true
      line: "/docker-entrypoint.sh: Configuration complete; ready for start up"
