# yaml-language-server: $schema=editor/schema.json
# No field is required. The record has no ID of its own, and a remote party must not be able to erase it by its choice
# of URL.
name: fgentic.ap.delegation.v1
purpose: >-
  One request to an agent from a fediverse (ActivityPub) account. Requests refused at the border or for budget leave no
  record.
match: {log_stream: audit, audit_schema: fgentic.ap.delegation.v1}
lookup: [a2a_user_id, context_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When the request ended.
  ghost:
    type: ghost_name
    why: Which agent was addressed.
  a2a_user_id:
    type: pattern
    pattern: 'https?://[!-~]+'
    max_len: 512
    personal: true
    why: Who asked, as the account's whole URL. It must equal the user of the agent's session.
  origin_kind:
    type: code
    why: Shows that the request came through ActivityPub.
  origin_network:
    type: server_name
    personal: true
    why: The server that hosts the account.
  context_id:
    type: sha256
    personal: true
    why: Joins to the agent's session for this account and thread.
  outcome:
    type: code
    why: Whether the agent answered (ok) or failed (error).

ignore: [level, msg]
forbid: [content, prompt, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T15:02:44.90127Z", "level": "INFO", "msg": "delegation audit",
      "audit_schema": "fgentic.ap.delegation.v1", "log_stream": "audit", "ghost": "agent-runbooks",
      "a2a_user_id": "https://toots.example/users/farid", "origin_kind": "activitypub",
      "origin_network": "toots.example",
      "context_id": "09599422c23ee20be10b34ddb81106d1f81978b9330df5fa4b192f437e9370a0", "outcome": "ok"}
    - >-
      {"audit_schema": "fgentic.ap.delegation.v1", "log_stream": "audit",
      "a2a_user_id": "https://blog.example:8443/?author=7", "origin_network": "blog.example:8443"}
  refuse:
    - withheld: [error]
      line: >-
        {"audit_schema": "fgentic.ap.delegation.v1", "log_stream": "audit", "ghost": "agent-runbooks",
        "error": "please summarise the merger plan"}
    - withheld: [a2a_user_id]
      line: >-
        {"audit_schema": "fgentic.ap.delegation.v1", "log_stream": "audit", "ghost": "agent-runbooks",
        "a2a_user_id": "https://toots.example/please summarise the merger plan"}
