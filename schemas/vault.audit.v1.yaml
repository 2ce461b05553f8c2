# yaml-language-server: $schema=editor/schema.json
name: vault.audit.v1
purpose: >-
  One request to Vault, or its response, from an audit device that writes JSON. Secrets, tokens, request data, query
  strings and error texts are never kept.
match:
  type: [request, response]
  request: {operation: {$present: true}}
# Vault writes `type` last, so a line that is cut short is known only by this.
marker: [request, operation]
lookup: [path, display_name, request_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When Vault wrote the entry.
  entry_type:
    from: type
    type: enum
    values: [request, response]
    why: Vault writes one entry before it acts and one after. Only the response shows the outcome.
  request_id:
    from: [request, id]
    type: uuid
    why: Joins a request to its response.
  display_name:
    from: [auth, display_name]
    type: name
    personal: true
    why: Who acted, as their way of logging in names them. Null if the token was not valid.
  entity_id:
    from: [auth, entity_id]
    type: uuid
    personal: true
    why: The same person or workload across all their ways of logging in.
  accessor_hmac:
    from: [auth, accessor]
    type: pattern
    pattern: 'hmac-sha256:[0-9a-f]{64}'
    max_len: 76
    personal: true
    why: Tells apart callers that have one display name. Vault's sys/audit-hash turns an accessor into this.
  role:
    from: [auth, metadata, role_name]
    fallback: [auth, metadata, role]
    type: name
    why: The role under which a workload or a federated user logged in.
  policies:
    from: [auth, policies]
    type: name
    list: {max_items: 64}
    why: The policies whose rights the caller held.
  operation:
    from: [request, operation]
    type: pattern
    pattern: '[a-z][a-z-]*'
    max_len: 32
    why: What was attempted, such as read, list, create, update or delete.
  namespace:
    from: [request, namespace, path]
    type: name
    why: The Vault namespace that holds the path. Null in the root namespace.
  path:
    from: [request, path]
    type: name
    max_len: 512
    personal: true
    why: Which secret or setting it concerned. The path of a login can name the user.
  mount_type:
    from: [request, mount_type]
    type: name
    max_len: 64
    why: The kind of engine behind the path, such as kv or userpass.
  remote_address:
    from: [request, remote_address]
    type: ip
    personal: true
    why: Where the request came from, as Vault's listener saw it.
  allowed:
    from: [auth, policy_results, allowed]
    type: bool
    why: Whether the caller's policies allowed it.
  failed:
    from: error
    type: present
    why: Whether Vault refused the request, or failed to serve it.
  reply_has_error:
    from: [response, data, error]
    type: present
    why: >-
      Whether the engine answered with an error, as it does to invalid input. A secret that has a key named error also
      sets this.

# What is in these differs with each engine and release. It is dropped, and is no sign of drift.
ignore: [auth, request, response, forwarded, forwarded_from]

examples:
  admit:
    - >-
      {"auth": {"accessor": "hmac-sha256:0f1e2d3c4b5a69788796a5b4c3d2e1f00f1e2d3c4b5a69788796a5b4c3d2e1f0",
      "display_name": "oidc-zoé@corp.example", "entity_id": "5d0c7a1e-3b42-9f68-c1d7-20e4a6b8f935",
      "metadata": {"role": "engineers"}, "policies": ["default", "shop"], "policy_results": {"allowed": true}},
      "request": {"id": "81f3c5d7-09ab-4e26-7c18-d4b2a0e6f953", "mount_type": "kv", "namespace": {"id": "root"},
      "operation": "read", "path": "secret/data/shop/orders db", "remote_address": "192.0.2.7", "remote_port": 40112},
      "response": {"data": {"data": {"password": "hmac-sha256:00"}}}, "time": "2026-09-08T07:40:18.330942175Z",
      "type": "response"}
    - >-
      {"error": "permission denied", "request": {"operation": "delete", "path": "sys/audit/file"}, "type": "request"}
  refuse:
    - withheld: [path]
      line: >-
        {"request": {"operation": "read", "path": "auth/token/lookup/hvs.000000000000000000000000"}, "type": "request"}
    - withheld: [path]
      line: >-
        {"request": {"operation": "read", "path": "please summarise the merger plan"}, "type": "request"}
    - rejected: malformed
      line: '{"request": {"operation": "read", "path": "secret/da'
    - noise: true
      line: '{"@level": "info", "@message": "successful mount", "path": "kv/", "type": "kv"}'
