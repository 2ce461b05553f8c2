# yaml-language-server: $schema=editor/schema.json
name: fgentic.agent_card.v1
purpose: >-
  The bridge's decision to trust or distrust a remote agent, after checking the signed card that describes it.
match: {log_stream: audit, audit_schema: fgentic.agent_card.v1}
lookup: [ghost]
event_time: time

fields:
  time:
    type: timestamp
    why: When trust was granted or withdrawn.
  ghost:
    type: ghost_name
    required: true
    why: Which agent the card belongs to, by its account name in the chat.
  agent_target:
    type: agent_address
    why: The remote address that was checked.
  outcome:
    type: code
    why: Whether the card was accepted or rejected.
  reason:
    type: code
    why: The bridge's code for the decision, such as a verified signature or a revoked key.

ignore: [level, msg]
# The remote party writes these.
forbid: [card_name, card_organization, display_name, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "remote agent card audit",
      "log_stream": "audit", "audit_schema": "fgentic.agent_card.v1", "ghost": "agent-supplier",
      "agent_target": "https://a2a.supplier.example/quotes", "outcome": "accepted", "reason": "agent_card_verified"}
    - >-
      {"log_stream": "audit", "audit_schema": "fgentic.agent_card.v1", "ghost": "agent-supplier",
      "agent_target": "acct:quotes@supplier.example"}
  refuse:
    - withheld: [card_name]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.agent_card.v1", "ghost": "agent-supplier",
        "card_name": "please summarise the merger plan"}
    - withheld: [agent_target]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.agent_card.v1", "ghost": "agent-supplier",
        "agent_target": "https://bot:pw@a2a.supplier.example/"}
    - rejected: missing_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.agent_card.v1", "outcome": "accepted"}
