# yaml-language-server: $schema=editor/schema.json
# docs/fgentic.md has the query that exports these rows.
name: fgentic.ledger_row.v1
purpose: >-
  The state of one delegation job, exported from the bridge's database without its content columns. The database, and
  not the log, is what the bridge recovers from.
unique: [job_id]
snapshot: true
lookup: [job_id, matrix_event_id, appservice_transaction_id]
event_time: created_at

fields:
  job_id:
    type: sha256
    required: true
    personal: true
    why: Identifies the job, and joins to its logged steps.
  matrix_event_id:
    type: matrix_event_id
    personal: true
    why: The message that started the job.
  appservice_transaction_id:
    type: opaque_id
    personal: true
    why: The batch in which the message arrived. No log links a batch to its jobs.
  transaction_body_sha256:
    type: sha256
    personal: true
    why: The digest of that batch, to compare with a conflict record. It can confirm a guess at the contents.
  ghost_mxid:
    type: matrix_user_id
    why: Which agent the job is for.
  state:
    type: code
    why: How the job stood when it was exported, even if the log line for its last step was lost.
  lease_generation:
    type: int
    min: 0
    why: How often a worker claimed the job.
  attempt_count:
    type: int
    min: 0
    why: The bridge's count of attempts, which shows retries that are not logged.
  error_code:
    type: code
    why: The bridge's code for the job's result. Success has one too, completed.
  a2a_message_id:
    type: sha256
    personal: true
    why: Lets an uncertain request be traced at the agent. No log has it.
  a2a_task_id:
    type: opaque_id
    personal: true
    why: Joins to the agent's task.
  a2a_context_id:
    type: opaque_id
    personal: true
    why: Joins to the agent's session.
  matrix_reply_event_id:
    type: matrix_event_id
    personal: true
    why: Identifies the reply, as proof of delivery.
  matrix_placeholder_event_id:
    type: matrix_event_id
    personal: true
    why: Identifies the notice that the bridge posted while a long task ran.
  matrix_edit_event_id:
    type: matrix_event_id
    personal: true
    why: Identifies the edit that turned that notice into the reply, as proof of delivery.
  created_at:
    type: timestamp
    why: When the bridge accepted the job.
  updated_at:
    type: timestamp
    why: When the job last changed, which shows how recent this snapshot is.
  terminal_at:
    type: timestamp
    why: When the job ended. Null if it had not.

forbid: [prompt, payload, result_text]

examples:
  admit:
    - >-
      {"job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
      "matrix_event_id": "$QzQuoAPL7s0kNein6PJxbc1YXCdIhsr20FQ1vyGmogQ", "appservice_transaction_id": "70551",
      "transaction_body_sha256": "4285ccab351abf35483a2f23176751a4cc8d07b8d0029856a0b6fb263b7ff037",
      "ghost_mxid": "@agent-runbooks:corp.example", "state": "delivered", "lease_generation": 2, "attempt_count": 1,
      "error_code": "completed", "a2a_message_id": "d6844476c7915e47b80789cb35cc0abfd68eca5a25ef498b8916908c400103bb",
      "a2a_task_id": "73921e2b-0316-48b8-80ea-b172d70ea155", "a2a_context_id": "03b1f9b0-0e76-43c0-ad1c-5256ef6d715f",
      "matrix_reply_event_id": "$4VciLLEwIruizc0YogJGxTBAUJG9qTa9PurZ8JlXLm4", "matrix_placeholder_event_id": "",
      "matrix_edit_event_id": "", "created_at": "2026-09-08T14:21:03.927114+00:00",
      "updated_at": "2026-09-08T14:21:07.31795+00:00", "terminal_at": "2026-09-08T14:21:07.31795+00:00"}
  refuse:
    - withheld: [prompt, result_text]
      line: >-
        {"job_id": "e920242ba0debe2e17b0efdd414e937fb7a5e643e409b7d2ae6dbd4a233caf1c",
        "prompt": "please summarise the merger plan", "result_text": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"state": "pending"}
