# yaml-language-server: $schema=editor/schema.json
name: kagent.session.v1
purpose: >-
  The state of one user's conversation with an agent, imported from kagent's API. What was said is counted and never
  kept.
records: [data]
# The people in one room share a session ID, and kagent answers for one of them at a time.
unique: [id, user_id]
snapshot: true
lookup: [id, user_id]
event_time: created_at

fields:
  id:
    from: [session, id]
    type: opaque_id
    required: true
    personal: true
    why: Identifies the conversation, and joins to a delegation's context ID.
  user_id:
    from: [session, user_id]
    type: caller_id
    required: true
    personal: true
    why: Whom the agent believed it was working for. It must equal the delegation's sender.
  agent_id:
    from: [session, agent_id]
    type: kagent_agent
    why: Which agent held the conversation.
  created_at:
    from: [session, created_at]
    type: timestamp
    why: When the conversation began.
  updated_at:
    from: [session, updated_at]
    type: timestamp
    why: When it last changed, which shows how recent this snapshot is.
  event_count:
    from: events
    type: count
    why: How many events the conversation held.

# A session's other keys include its title, which is content.
ignore: [session]

examples:
  admit:
    - >-
      {"session": {"id": "03b1f9b0-0e76-43c0-ad1c-5256ef6d715f", "user_id": "@dana:corp.example",
      "agent_id": "kagent__NS__runbooks", "created_at": "2026-09-08T14:21:04.102377Z",
      "updated_at": "2026-09-08T14:21:07.25008Z"}, "events": [{"data": "please summarise the merger plan"}]}
  refuse:
    - withheld: [agent_id]
      line: >-
        {"session": {"id": "c-1", "user_id": "@dana:corp.example", "agent_id": "please summarise the merger plan"}}
    - withheld: [event_count]
      line: >-
        {"session": {"id": "c-1", "user_id": "@dana:corp.example"}, "events": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"events": []}
