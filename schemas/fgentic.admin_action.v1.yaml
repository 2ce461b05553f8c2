# yaml-language-server: $schema=editor/schema.json
name: fgentic.admin_action.v1
purpose: >-
  One attempt to use the Matrix homeserver's administration API. It has no ID, so two equal records are two attempts.
# The record does not name its schema, so its source must admit this one alone.
on_violation: reject
lookup: [acting_admin]
event_time: occurred_at

fields:
  occurred_at:
    type: timestamp
    required: true
    why: When the attempt was made.
  acting_admin:
    type: matrix_local_user_id
    required: true
    personal: true
    why: Who made it. If it was denied, the account was not an administrator.
  action_class:
    type: enum
    values: [room_purge, media_quarantine, report_dismiss, user_suspend, user_reactivate, registration_token_issue,
             registration_token_revoke]
    required: true
    why: What was attempted.
  target:
    type: pattern
    pattern: '[A-Za-z0-9._~%!$&()*+,;=:@/-]+'
    max_len: 1024
    personal: true
    why: The room, account, file or report that was acted on, as it was written in the request's URL.
  outcome:
    type: enum
    values: [succeeded, denied, failed]
    why: Whether the action took effect.

forbid: [ip, user_agent, query, body, access_token]

examples:
  admit:
    - >-
      {"occurred_at": "2026-09-08T22:14:55Z", "acting_admin": "@breakglass:corp.example", "action_class": "room_purge",
      "target": "%21pLw3RtY8sd%3Acorp.example", "outcome": "succeeded"}
  refuse:
    - rejected: forbidden_key
      line: >-
        {"occurred_at": "2026-09-08T22:14:55Z", "acting_admin": "@breakglass:corp.example",
        "action_class": "room_purge", "target": "%21pLw3RtY8sd%3Acorp.example", "outcome": "succeeded",
        "ip": "192.0.2.17"}
    - rejected: invalid_field
      line: >-
        {"occurred_at": "2026-09-08T22:14:55Z", "acting_admin": "@breakglass:corp.example",
        "action_class": "room_purge", "target": "please summarise the merger plan", "outcome": "succeeded"}
    - rejected: missing_field
      line: >-
        {"occurred_at": "2026-09-08T22:14:55Z", "action_class": "room_purge", "target": "%21pLw3RtY8sd%3Acorp.example",
        "outcome": "succeeded"}
