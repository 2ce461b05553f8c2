# yaml-language-server: $schema=editor/schema.json
name: kagent.task.v1
purpose: >-
  The state of one task that an agent worked on, imported from kagent's API. Its messages and results are counted and
  never kept.
records: [data]
unique: [id]
snapshot: true
lookup: [id, context_id]
event_time: status_timestamp

fields:
  id:
    type: opaque_id
    required: true
    personal: true
    why: Identifies the task, and joins to a delegation's task ID.
  context_id:
    from: contextId
    type: opaque_id
    personal: true
    why: The conversation that the task belongs to. It must equal the delegation's context ID.
  kind:
    type: enum
    values: [task]
    why: Shows that the record is a task and not a bare message.
  status_state:
    from: [status, state]
    type: pattern
    pattern: '[a-z][a-z_-]*'
    max_len: 32
    why: How the task stood, such as completed or failed, by the agent's own account.
  status_timestamp:
    from: [status, timestamp]
    type: timestamp
    why: When the task reached that state.
  kagent_app_name:
    from: [metadata, kagent_app_name]
    type: kagent_agent
    why: Which agent did the work.
  kagent_invocation_id:
    from: [metadata, kagent_invocation_id]
    type: opaque_id
    personal: true
    why: Identifies the agent's run, for finding it in traces.
  kagent_session_id:
    from: [metadata, kagent_session_id]
    type: opaque_id
    personal: true
    why: The session that the agent ran in. It must equal the context ID.
  kagent_user_id:
    from: [metadata, kagent_user_id]
    type: caller_id
    personal: true
    why: Whom the work was done for. It must equal the delegation's sender.
  kagent_error_code:
    from: [metadata, kagent_error_code]
    type: pattern
    pattern: '[A-Za-z0-9_.-]+'
    max_len: 64
    why: The agent's code for a failure, without its error text.
  prompt_token_count:
    from: [metadata, kagent_usage_metadata, promptTokenCount]
    type: int
    min: 0
    why: How many tokens the task sent to the model.
  candidates_token_count:
    from: [metadata, kagent_usage_metadata, candidatesTokenCount]
    type: int
    min: 0
    why: How many tokens the model produced for the task.
  total_token_count:
    from: [metadata, kagent_usage_metadata, totalTokenCount]
    type: int
    min: 0
    why: The task's whole usage, the only exact figure that can be attributed to a person.
  history_count:
    from: history
    type: count
    why: How many messages the task held.
  artifact_count:
    from: artifacts
    type: count
    why: How many results the task produced.

# Content that ordinary tasks carry. It is dropped, and is no sign of drift.
ignore: [[status, message], metadata]

examples:
  admit:
    - >-
      {"id": "73921e2b-0316-48b8-80ea-b172d70ea155", "contextId": "03b1f9b0-0e76-43c0-ad1c-5256ef6d715f",
      "kind": "task", "status": {"state": "completed", "timestamp": "2026-09-08T14:21:07.248801+00:00"},
      "history": [{"parts": [{"text": "please summarise the merger plan"}]}], "artifacts": [],
      "metadata": {"kagent_app_name": "kagent__NS__runbooks",
      "kagent_invocation_id": "e-91765c46-931f-4a95-8d1d-f72885957f47",
      "kagent_session_id": "03b1f9b0-0e76-43c0-ad1c-5256ef6d715f", "kagent_user_id": "@dana:corp.example",
      "kagent_usage_metadata": {"promptTokenCount": 2210, "candidatesTokenCount": 340, "totalTokenCount": 2550},
      "kagent_error_code": "MAX_TOKENS"}}
  refuse:
    - withheld: [kagent_error_code]
      line: >-
        {"id": "t-1", "metadata": {"kagent_error_code": "please summarise the merger plan"}}
    - withheld: [history_count]
      line: >-
        {"id": "t-1", "history": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"kind": "task"}
