# yaml-language-server: $schema=editor/schema.json
name: fgentic.delegation_ledger.v1
purpose: >-
  One step in the life of a delegation job, or of a control on it such as a cancellation. The bridge logs a step after
  committing it, so a crash can lose one.
match: {log_stream: audit, audit_schema: fgentic.delegation_ledger.v1}
lookup: [job_id, matrix_event_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When the step was logged, which orders a job's timeline.
  msg:
    type: enum
    values: [delegation ledger transition, delegation control transition]
    why: Whether the row is a step of the job or of a control. Each kind leaves the other's columns null.
  job_id:
    type: sha256
    required: true
    personal: true
    why: Identifies the job, and joins to its tool approvals and retrievals.
  error_code:
    type: code
    why: The bridge's code for the step's result. Success has one too, completed.
  # A job's steps
  matrix_event_id:
    type: matrix_event_id
    personal: true
    why: The message that started the job. With ghost, it joins to the delegation record.
  room_id:
    type: matrix_room_id
    personal: true
    why: The room in which the job was requested.
  ghost:
    type: ghost_name
    why: Which agent the job is for.
  target_fingerprint:
    type: target_fingerprint
    why: Shows which routing of the agent the job was bound to.
  from_state:
    type: code
    why: The state that the job left. A break in the sequence shows a lost step.
  to_state:
    type: code
    why: The state that the job entered. Delivered means that a reply was posted, which may be a failure notice.
  lease_generation:
    type: int
    min: 0
    why: Counts how often a worker claimed the job, which shows retries and recoveries.
  # A control's steps
  control_id:
    type: sha256
    personal: true
    why: Identifies the control, so that its steps can be put together.
  source_matrix_event_id:
    type: matrix_event_id
    personal: true
    why: The message or reaction that asked for the control. Empty if the bridge planned it.
  control_kind:
    type: code
    why: What was asked for, such as cancel, continuation or pin.
  authorized_sender:
    type: matrix_user_id
    personal: true
    why: On whose authority the control was carried out.
  control_state:
    type: code
    why: Whether the control was applied, denied, given up or left uncertain.
  recovery_count:
    type: int
    min: 0
    why: How often the control was recovered. Above zero, a cancellation or continuation is uncertain.

ignore: [level]
forbid: [prompt, payload, result_text, err, error]

examples:
  admit:
    # No real line has both shapes. This one sets every field.
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "delegation ledger transition",
      "log_stream": "audit", "audit_schema": "fgentic.delegation_ledger.v1",
      "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
      "control_id": "05af968fcc330ea39c8e4ea091a73ed7d18b4b81fdcf498a6b0cfced09adf374",
      "source_matrix_event_id": "$NajRxybqzXsKUgt7v7HSYp5Us03MQGU6CHCuXnt-KkU", "control_kind": "cancel",
      "authorized_sender": "@dana:corp.example", "control_state": "applied", "recovery_count": 0,
      "error_code": "completed", "matrix_event_id": "$QzQuoAPL7s0kNein6PJxbc1YXCdIhsr20FQ1vyGmogQ",
      "room_id": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw", "ghost": "agent-runbooks",
      "target_fingerprint": "v3:58735fd4eb234271fb7901343bd64102c5c48e24bd1e432bbdd12cca774325ef",
      "from_state": "reply_pending", "to_state": "delivered", "lease_generation": 2}
    - >-
      {"msg": "delegation control transition", "log_stream": "audit", "audit_schema": "fgentic.delegation_ledger.v1",
      "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c", "control_kind": "cancel",
      "source_matrix_event_id": "", "error_code": ""}
  refuse:
    - withheld: [result_text]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation_ledger.v1",
        "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
        "result_text": "please summarise the merger plan"}
    - withheld: [error_code]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation_ledger.v1",
        "job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
        "error_code": "please summarise the merger plan"}
    - rejected: invalid_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.delegation_ledger.v1", "job_id": "42"}
