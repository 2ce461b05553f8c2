# yaml-language-server: $schema=editor/schema.json
name: fgentic.room_token_budget.v1
purpose: >-
  A request that was refused because its room had used up its budget of model tokens.
match: {log_stream: audit, audit_schema: fgentic.room_token_budget.v1}
lookup: [room_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When the budget was found to be used up.
  room_id:
    type: matrix_room_id
    required: true
    personal: true
    why: The room whose budget it was.
  tokens_used:
    type: int
    min: 0
    why: How many model tokens the room had used, which can exceed the budget.
  token_budget:
    type: int
    min: 0
    why: The limit that was in force.
  reset_at:
    type: timestamp
    why: When the room could use agents again.

ignore: [level, msg]
forbid: [prompt, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "room token budget exhausted",
      "log_stream": "audit", "audit_schema": "fgentic.room_token_budget.v1", "room_id": "!pLw3RtY8sd:corp.example",
      "tokens_used": 51207, "token_budget": 50000, "reset_at": "2026-09-09T06:30:00Z"}
  refuse:
    - withheld: [tokens_used]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.room_token_budget.v1", "room_id": "!pLw3RtY8sd:corp.example",
        "tokens_used": "51207"}
    - rejected: missing_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.room_token_budget.v1", "token_budget": 50000}
