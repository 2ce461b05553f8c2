# yaml-language-server: $schema=editor/schema.json
name: agentgateway.llm.v1
purpose: >-
  One call to a language model through agentgateway. It names no user or task, so it can support a delegation record but
  never be joined to one.
match: {scope: request, protocol: llm}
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
    pattern: '(/[a-z0-9_-]+)+/?'
    max_len: 64
    why: Which model API was called. A path with a query is withheld.
  http_status:
    from: http.status
    type: int
    min: 0
    max: 999
    why: Whether the call succeeded. Null if there was no response.
  operation:
    from: gen_ai.operation.name
    type: code
    why: Whether the model was asked for chat or for embeddings.
  provider:
    from: gen_ai.provider.name
    type: pattern
    pattern: '[A-Za-z0-9._-]+'
    max_len: 48
    why: Which provider received the data.
  request_model:
    from: gen_ai.request.model
    type: model_name
    why: Which model was asked for.
  response_model:
    from: gen_ai.response.model
    type: model_name
    why: Which model answered, according to the provider.
  input_tokens:
    from: gen_ai.usage.input_tokens
    type: int
    min: 0
    why: How much was sent to the model, to compare with a task's usage.
  output_tokens:
    from: gen_ai.usage.output_tokens
    type: int
    min: 0
    why: How much the model produced, to compare with a task's usage.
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
  # Model settings and finer counts.
  gen_ai.usage.cache_creation.input_tokens, gen_ai.usage.cache_read.input_tokens, gen_ai.usage.output_image_tokens,
  gen_ai.usage.output_audio_tokens, agw.ai.usage.cost.total, gen_ai.request.temperature, gen_ai.request.top_p,
  gen_ai.request.max_tokens, gen_ai.request.frequency_penalty, gen_ai.request.presence_penalty, gen_ai.request.seed,
  gen_ai.embeddings.dimension.count, gen_ai.request.encoding_formats,
  # What Fgentic's tool-call logging adds to every row, if its filter is widened.
  audit.kind, fgentic.agent, mcp.method, mcp.tool.name, mcp.tool.target, mcp.quota.policy,
  # Content that ordinary rows carry. It is dropped, and is no sign of drift.
  error]
forbid: [request.body, response.body, request.headers, gen_ai.prompt, gen_ai.completion]

examples:
  admit:
    - >-
      {"level": "info", "time": "2026-09-08T14:21:06.774019Z", "scope": "request",
      "gateway": "agentgateway-system/agentgateway-proxy", "listener": "default", "route": "agentgateway-system/llm",
      "src.addr": "10.8.3.14:40122", "http.method": "POST", "http.host": "gateway.internal.example",
      "http.path": "/v1/chat/completions", "http.version": "HTTP/1.1", "http.status": 504,
      "trace.id": "a61d0097dd80fb13db3b8a44740407b4", "span.id": "ec7547e56ec3b9bd", "endpoint": "models.example:443",
      "protocol": "llm", "gen_ai.operation.name": "chat", "gen_ai.provider.name": "anthropic",
      "gen_ai.request.model": "acme/large-2", "gen_ai.response.model": "acme/large-2@20260601",
      "gen_ai.usage.input_tokens": 2210, "gen_ai.usage.output_tokens": 340, "duration": "1876ms",
      "error": "no answer in time", "reason": "Timeout"}
  refuse:
    - withheld: [gen_ai.prompt]
      line: >-
        {"scope": "request", "protocol": "llm", "gen_ai.prompt": "please summarise the merger plan"}
    - withheld: [request_model]
      line: >-
        {"scope": "request", "protocol": "llm", "gen_ai.request.model": "please summarise the merger plan"}
    - withheld: [http_path]
      line: >-
        {"scope": "request", "protocol": "llm", "http.path": "/v1/chat/completions?key=1"}
    - noise: true
      line: >-
        {"scope": "request", "protocol": "tcp"}
