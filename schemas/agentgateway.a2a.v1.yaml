# yaml-language-server: $schema=editor/schema.json
name: agentgateway.a2a.v1
purpose: >-
  One request to an agent through agentgateway. It names no user or task, so it can support a delegation record but
  never be joined to one.
# An early refusal has no protocol, so the path selects these rows.
match:
  scope: request
  http.path: {$prefix: /api/a2a/}
event_time: time

fields:
  time:
    type: timestamp
    why: When the gateway logged the request.
  route:
    type: gateway_route
    why: Which of the gateway's routes, and so which of its policies, applied.
  protocol:
    type: code
    why: The protocol that the gateway recognised.
  http_method:
    from: http.method
    type: enum
    values: [GET, HEAD, POST, PUT, PATCH, DELETE, OPTIONS]
    why: Tells a call from a read of metadata.
  http_path:
    from: http.path
    type: pattern
    pattern: '/api/a2a/[a-z0-9-]+/[a-z0-9.-]+(/|/\.well-known/agent(-card)?\.json)?'
    max_len: 192
    why: Which agent was called. A path with a query is withheld.
  http_status:
    from: http.status
    type: int
    min: 0
    max: 999
    why: Whether the gateway let the request through. Null if there was no response.
  a2a_method:
    from: a2a.method
    type: pattern
    pattern: '[A-Za-z]+(/[A-Za-z]+)*'
    max_len: 48
    why: What the caller asked for, such as sending a message or cancelling a task.
  reason:
    type: gateway_reason
    why: The gateway's code for a refusal or failure, such as RateLimit. Its error text is not kept.
  duration_ms:
    from: duration
    type: duration
    unit: ms
    why: How long the request took, in milliseconds.

ignore: [
  # The gateway's default keys.
  level, connection.id, request.id, gateway, listener, route_rule, endpoint, src.addr, http.host, http.version,
  grpc.status, tls.sni, trace.id, span.id, jwt.sub, inferencepool.selected_endpoint, retry.attempt,
  # What Fgentic's tool-call logging adds to every row, if its filter is widened.
  audit.kind, fgentic.agent, mcp.method, mcp.tool.name, mcp.tool.target, mcp.quota.policy,
  # Content that ordinary rows carry. It is dropped, and is no sign of drift.
  error]
forbid: [request.body, response.body, request.headers]

examples:
  admit:
    - >-
      {"level": "info", "time": "2026-09-08T14:21:06.774019Z", "scope": "request",
      "gateway": "agentgateway-system/agentgateway-proxy", "listener": "default",
      "route": "agentgateway-system/kagent-a2a", "src.addr": "10.8.3.14:40122", "http.method": "POST",
      "http.host": "gateway.internal.example", "http.path": "/api/a2a/kagent/runbooks", "http.version": "HTTP/1.1",
      "http.status": 502, "trace.id": "c29cb923e5e88ca68328472c7ff26470", "span.id": "a6033f6b8d086c4b",
      "endpoint": "10.8.1.6:8083", "protocol": "a2a", "a2a.method": "SendMessage", "duration": "3120ms",
      "error": "connection reset", "reason": "UpstreamFailure"}
  refuse:
    - withheld: [http_path]
      line: >-
        {"scope": "request", "http.path": "/api/a2a/kagent/runbooks?q=merger"}
    - withheld: [request.body]
      line: >-
        {"scope": "request", "http.path": "/api/a2a/kagent/runbooks",
        "request.body": "please summarise the merger plan"}
    - noise: true
      line: >-
        {"scope": "request", "http.path": "/healthz"}
