# yaml-language-server: $schema=editor/schema.json
name: fgentic.appservice_transaction.v1
purpose: >-
  A batch of Matrix events that the bridge refused because the homeserver reused a transaction ID with different
  contents.
match: {log_stream: audit, audit_schema: fgentic.appservice_transaction.v1}
lookup: [transaction_id]
event_time: time

fields:
  time:
    type: timestamp
    why: When the conflict was detected.
  transaction_id:
    type: opaque_id
    required: true
    personal: true
    why: Identifies the batch, and joins to the jobs that its first version created.
  outcome:
    type: code
    why: Shows that the second version was rejected.
  terminal_reason:
    type: code
    why: The bridge's code for why it was rejected.
  stored_body_sha256:
    type: sha256
    personal: true
    why: The digest of the batch accepted first, to compare with the ledger. It can confirm a guess at the contents.
  received_body_sha256:
    type: sha256
    personal: true
    why: The digest of the refused batch, which proves that the two differ. It can confirm a guess at the contents.

ignore: [level, msg]
forbid: [body, events, err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "WARN", "msg": "appservice transaction conflict",
      "log_stream": "audit", "audit_schema": "fgentic.appservice_transaction.v1", "transaction_id": "70551",
      "outcome": "rejected", "terminal_reason": "transaction_hash_conflict",
      "stored_body_sha256": "4285ccab351abf35483a2f23176751a4cc8d07b8d0029856a0b6fb263b7ff037",
      "received_body_sha256": "e71775ce0cf069949991bb5739157667bacd2f3239bab752d94e09a7864e3946"}
    # The digests can be absent.
    - >-
      {"log_stream": "audit", "audit_schema": "fgentic.appservice_transaction.v1", "transaction_id": "70551",
      "outcome": "rejected"}
  refuse:
    - withheld: [body]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.appservice_transaction.v1", "transaction_id": "70551",
        "body": "please summarise the merger plan"}
    - withheld: [stored_body_sha256]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.appservice_transaction.v1", "transaction_id": "70551",
        "stored_body_sha256": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.appservice_transaction.v1", "outcome": "rejected"}
