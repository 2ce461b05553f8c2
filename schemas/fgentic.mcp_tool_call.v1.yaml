# yaml-language-server: $schema=editor/schema.json
name: fgentic.mcp_tool_call.v1
purpose: >-
  One attempt by an agent to call a tool through the gateway. It names no user, message or task, and its status does not
  prove that the tool ran.
# The gateway adds audit.kind to every row that it logs, so the path and the method must agree. The logged path
# includes any query, which a caller must not be able to hide behind.
match:
  audit.kind: fgentic.mcp_tool_call.v1
  http.path: {$prefix: /mcp}
  mcp.method: {$present: true}
lookup: [fgentic_agent, mcp_tool_name]
event_time: time

fields:
  time:
    type: timestamp
    why: When the gateway logged the request.
  route:
    type: gateway_route
    why: Which of the gateway's routes, and so which of its policies, applied.
  fgentic_agent:
    from: fgentic.agent
    type: pattern
    pattern: '[a-z0-9][a-z0-9.-]*'
    max_len: 63
    why: Which agent called, by the name bound to its API key. Null if it failed to authenticate.
  mcp_method:
    from: mcp.method
    type: enum
    values: [tools/call, batch]
    why: Whether it was one call or a batch, which the gateway refuses.
  mcp_tool_name:
    from: mcp.tool.name
    type: tool_name
    why: Which tool was asked for, as the caller named it. Its arguments are not kept.
  mcp_tool_target:
    from: mcp.tool.target
    type: pattern
    pattern: '[a-z0-9][a-z0-9.-]*'
    max_len: 63
    why: Which tool server the call was meant for.
  mcp_quota_policy:
    from: mcp.quota.policy
    type: code
    why: Which quota rule the call was held to.
  http_status:
    from: http.status
    type: int
    min: 0
    max: 999
    why: How the gateway answered. 429 proves that the quota refused the call.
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
  scope, level, connection.id, request.id, gateway, listener, route_rule, endpoint, src.addr, http.host, http.version,
  grpc.status, tls.sni, trace.id, span.id, jwt.sub, protocol, a2a.method, mcp.method.name, mcp.target,
  mcp.resource.type, inferencepool.selected_endpoint, retry.attempt, http.method,
  # Content that ordinary rows carry. It is dropped, and is no sign of drift.
  error, mcp.session.id, mcp.resource.uri, gen_ai.tool.name, gen_ai.prompt.name]
forbid: [request.body, response.body, request.headers, mcp.tool.arguments, mcp.tool.result]

examples:
  admit:
    - >-
      {"level": "info", "time": "2026-09-08T14:21:06.774019Z", "scope": "request",
      "gateway": "agentgateway-system/agentgateway-proxy", "listener": "default",
      "route": "agentgateway-system/kagent-tools-mcp", "src.addr": "10.8.3.14:40122", "http.method": "POST",
      "http.host": "gateway.internal.example", "http.path": "/mcp", "http.version": "HTTP/1.1", "http.status": 429,
      "trace.id": "0278820c2bb62d9fde1571d98d9c1ea0", "span.id": "e4f2772cb2e43f4b", "protocol": "http",
      "duration": "41ms", "audit.kind": "fgentic.mcp_tool_call.v1", "fgentic.agent": "ops-helper",
      "mcp.method": "tools/call", "mcp.tool.name": "k8s_get_events", "mcp.tool.target": "kagent-tools",
      "mcp.quota.policy": "per_agent_and_tool_admission", "error": "over quota", "reason": "RateLimit"}
  refuse:
    - withheld: [mcp_tool_name]
      line: >-
        {"http.path": "/mcp", "audit.kind": "fgentic.mcp_tool_call.v1", "mcp.method": "tools/call",
        "mcp.tool.name": "please summarise the merger plan"}
    - withheld: [mcp_tool_name]
      line: >-
        {"http.path": "/mcp", "audit.kind": "fgentic.mcp_tool_call.v1", "mcp.method": "tools/call",
        "mcp.tool.name": {"text": "please summarise the merger plan"}}
    - withheld: [request.body]
      line: >-
        {"http.path": "/mcp", "audit.kind": "fgentic.mcp_tool_call.v1", "mcp.method": "tools/call",
        "request.body": "please summarise the merger plan"}
    - rejected: mismatch
      line: >-
        {"audit.kind": "fgentic.mcp_tool_call.v1", "http.path": "/healthz"}
