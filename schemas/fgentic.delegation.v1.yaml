# yaml-language-server: $schema=editor/schema.json
name: fgentic.delegation.v1
purpose: >-
  How one request from a Matrix user to an agent ended. The bridge writes one record for each message and agent
  addressed in it.
match: {log_stream: audit, audit_schema: fgentic.delegation.v1}
lookup: [matrix_event_id, sender_mxid, room_id, ghost]
event_time: time

fields:
  time:
    type: timestamp
    why: When the bridge closed the delegation, by its own clock.
  sender_mxid:
    type: matrix_user_id
    personal: true
    why: Who asked the agent.
  sender_homeserver:
    type: server_name
    personal: true
    why: Which organisation's server vouched for the sender.
  sender_origin_kind:
    type: code
    why: Whether the sender is a Matrix user (matrix) or was relayed from another chat network (bridge).
  sender_origin_network:
    type: pattern
    pattern: '[a-z][a-z0-9-]*'
    max_len: 32
    why: The chat network that the sender used, such as matrix or slack.
  matrix_event_id:
    type: matrix_event_id
    required: true
    personal: true
    why: Identifies the message that asked, without its text. An audit of a delegation starts here.
  matrix_origin_server_ts:
    type: int
    why: When the message was sent, in milliseconds since 1970, as the sender's server claims.
  room_id:
    type: matrix_room_id
    personal: true
    why: The room in which the request was made, and so who could see the answer.
  reply_event_id:
    type: matrix_event_id
    personal: true
    why: Identifies the reply that the bridge posted. Empty means that delivery is not proven.
  ghost:
    type: ghost_name
    why: Which agent was addressed, by its account name in the chat.
  ghost_mxid:
    type: matrix_user_id
    why: The agent's full Matrix account. With matrix_event_id, it determines the ledger's job ID.
  agent_path:
    type: agent_address
    why: Where the request was routed, inside the cluster or to a remote agent.
  agent_version:
    type: prefixed_sha256
    why: Which version of the agent's configuration was in force. It proves a change or a rollback.
  agent_contract_sha256:
    type: sha256
    why: Which reviewed agent contract was pinned. Empty for remote agents and older mappings.
  target_fingerprint:
    type: target_fingerprint
    why: Shows whether the agent's routing changed while the request was waiting.
  a2a_attempted:
    type: bool
    why: Whether the request may have reached the agent. False means that nothing was sent.
  a2a_user_id:
    type: matrix_user_id
    personal: true
    why: The user named to the agent. It must equal the sender for the attribution to hold.
  a2a_context_id:
    type: opaque_id
    personal: true
    why: Joins to the agent's session, which many requests from one room can share.
  a2a_task_id:
    type: opaque_id
    personal: true
    why: Joins to the agent's task, the only exact source of token usage.
  outcome:
    type: code
    why: How the delegation ended, such as ok, denied, failed or ambiguous.
  terminal_stage:
    type: code
    why: The step at which it ended, which shows how far the request got.
  terminal_reason:
    type: code
    why: The bridge's code for why it ended, such as the control that refused it.
  canceled_by:
    type: matrix_user_id
    personal: true
    why: Who cancelled the request, if anyone did.
  media_in:
    type: int
    min: 0
    why: How many attachments went to the agent.
  media_out:
    type: int
    min: 0
    why: How many attachments came back from the agent.
  media_rejected:
    type: int
    min: 0
    why: How many attachments the media policy refused.
  a2a_activated_extensions:
    type: pattern
    pattern: '[a-z][a-z0-9+.-]*:[A-Za-z0-9._~:/#%+-]+'
    max_len: 200
    list: {max_items: 16, separator: ",", keep_joined: true}
    why: Which of the configured protocol extensions were in effect for the call.
  duration_ms:
    type: int
    why: How long the delegation took in milliseconds, time in the queue included.
  dedup_verdict:
    type: code
    why: Tells the real delegation (accepted) from a repeated delivery of the same message.
  rate_limit_verdict:
    type: code
    why: Whether the rate limit allowed the request, refused it, or was never reached.
  # A field with `secret` in its name may not have a type that can spell, so two of these are enums.
  secret_scan_action:
    type: enum
    values: [annotate, redact, block]
    why: What the bridge did about credentials found in the agent's reply.
  secret_match_count:
    type: int
    min: 0
    why: How many credentials the scan found in the reply.
  secret_rule_classes:
    type: enum
    values: [aws-access-key-id, connection-string-password, github-token, gitlab-token, google-api-key, jwt, npm-token,
             openai-key, private-key, slack-token, stripe-key]
    list: {max_items: 11, separator: ",", keep_joined: true}
    why: Which kinds of credential the scan found, so that they can be rotated. Never the credentials.

ignore: [level, msg]
forbid: [prompt, payload, result_text, body, mention, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "delegation audit", "log_stream": "audit",
      "audit_schema": "fgentic.delegation.v1", "sender_mxid": "@dana:corp.example", "sender_homeserver": "corp.example",
      "sender_origin_kind": "matrix", "sender_origin_network": "matrix",
      "matrix_event_id": "$QzQuoAPL7s0kNein6PJxbc1YXCdIhsr20FQ1vyGmogQ", "matrix_origin_server_ts": 1788877263907,
      "room_id": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw",
      "reply_event_id": "$4VciLLEwIruizc0YogJGxTBAUJG9qTa9PurZ8JlXLm4", "ghost": "agent-runbooks",
      "ghost_mxid": "@agent-runbooks:corp.example", "agent_path": "/api/a2a/kagent/runbooks",
      "agent_version": "sha256:6ffc4cd056e6fa9fd6249409baf830641117f66e07a8c2de884816c3cf430a7c",
      "agent_contract_sha256": "dc160f979d502ed73a2728601b7756019e4ef2c3ec09b86b4c3f37131ab0b136",
      "target_fingerprint": "v3:58735fd4eb234271fb7901343bd64102c5c48e24bd1e432bbdd12cca774325ef",
      "a2a_attempted": true, "a2a_user_id": "@dana:corp.example",
      "a2a_context_id": "03b1f9b0-0e76-43c0-ad1c-5256ef6d715f", "a2a_task_id": "73921e2b-0316-48b8-80ea-b172d70ea155",
      "outcome": "canceled", "terminal_stage": "task_cancel", "terminal_reason": "canceled_by_room",
      "canceled_by": "@emil:corp.example", "media_in": 1, "media_out": 0, "media_rejected": 0,
      "a2a_activated_extensions": "https://corp.example/a2a/budget/v1,urn:example:quote", "duration_ms": 3391,
      "dedup_verdict": "accepted", "rate_limit_verdict": "allowed", "secret_scan_action": "redact",
      "secret_match_count": 2, "secret_rule_classes": "jwt,npm-token"}
    # Older bridges write fewer keys.
    - >-
      {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "matrix_event_id": "$short",
      "sender_mxid": "@Odd=Name:remote.example:8448", "outcome": "deduplicated", "dedup_verdict": "duplicate"}
  refuse:
    - withheld: [prompt]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "matrix_event_id": "$short",
        "prompt": "please summarise the merger plan"}
    - withheld: [terminal_reason]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "matrix_event_id": "$short",
        "terminal_reason": "please summarise the merger plan"}
    - withheld: [agent_path]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "matrix_event_id": "$short",
        "agent_path": "https://remote.example/a2a?key=1"}
    - unknown: 1
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "matrix_event_id": "$short",
        "room_name": "Board"}
    - rejected: missing_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v1", "sender_mxid": "@dana:corp.example"}
    - rejected: unknown_schema
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation.v0", "matrix_event_id": "$short"}
    - noise: true
      line: >-
        {"level": "ERROR", "msg": "post reply", "matrix_event_id": "$short", "err": "please summarise the merger plan"}
