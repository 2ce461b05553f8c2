# yaml-language-server: $schema=editor/schema.json
name: fgentic.usage-receipt.v1
purpose: >-
  A signed statement that a partner's machine client had a task run under a token reservation. All twelve values are
  kept as written, so the signature can be checked from the row.
match:
  receipt: {schema: fgentic.usage-receipt.v1}
lookup: [task_id, azp]
event_time: time

fields:
  time:
    from: [receipt, timestamp]
    type: timestamp
    why: When the receipt was issued, for searches by time.
  # The ten signed values
  receipt_schema:
    from: [receipt, schema]
    type: enum
    values: [fgentic.usage-receipt.v1]
    why: The receipt's format, which the signature covers.
  azp:
    from: [receipt, azp]
    type: pattern
    pattern: '[A-Za-z0-9][A-Za-z0-9._:@/-]*'
    max_len: 256
    personal: true
    why: Which partner's machine client asked for the task.
  task_id:
    from: [receipt, taskId]
    type: pattern
    pattern: '[!-~]+'
    max_len: 256
    required: true
    personal: true
    why: Identifies the task, which has at most one receipt.
  context_id:
    from: [receipt, contextId]
    type: pattern
    pattern: '[!-~]+'
    max_len: 256
    personal: true
    why: The conversation that the task belongs to.
  request_hash:
    from: [receipt, requestHash]
    type: prefixed_sha256
    personal: true
    why: Lets the partner prove which request the receipt is for, without disclosing it here.
  tokens_reserved:
    from: [receipt, tokensReserved]
    type: int
    min: 1
    max: 9007199254740991
    why: The ceiling that the client declared. It is not what was used.
  tokens_consumed:
    from: [receipt, tokensConsumed]
    type: int
    min: 0
    max: 9007199254740991
    why: Always null, which shows that the receipt claims no usage. The signature covers the null.
  signed_timestamp:
    from: [receipt, timestamp]
    type: pattern
    pattern: '[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}(\.[0-9]{1,9})?(Z|\+00:00)'
    max_len: 35
    why: The time of issue exactly as it was signed. A converted time would not verify.
  outcome:
    from: [receipt, outcome]
    type: pattern
    pattern: '[A-Za-z0-9][A-Za-z0-9._:@/-]*'
    max_len: 64
    why: How the task ended.
  key_id:
    from: [receipt, keyId]
    type: pattern
    pattern: '[!-~]+'
    max_len: 256
    why: Names the signing key, which must be the one that the verifier trusts.
  # The signature
  protected:
    type: pattern
    pattern: 'eyJ[A-Za-z0-9_-]+'
    max_len: 400
    why: The encoded header that names the algorithm and the key. The signature covers it as written.
  signature:
    type: pattern
    pattern: '[A-Za-z0-9_-]{86}'
    max_len: 86
    why: Proves who issued the receipt, and that it has not changed.

examples:
  admit:
    - >-
      {"receipt": {"schema": "fgentic.usage-receipt.v1", "azp": "supplier-a2a",
      "taskId": "26dcd14d-2a25-4d8e-8f00-87980f61e6bc", "contextId": "d60ef03d-abae-4805-8e9f-7c114dde60fc",
      "requestHash": "sha256:2fe784b0d2911744e76efa456fb28b13ee979cbf0e84cb44272c3cbcc1e8a823", "tokensReserved": 8000,
      "tokensConsumed": null, "timestamp": "2026-09-08T16:45:01.902217463Z", "outcome": "TASK_STATE_COMPLETED",
      "keyId": "fixture-receipts-1"},
      "protected": "eyJhbGciOiJFUzI1NiIsImtpZCI6ImZpeHR1cmUtcmVjZWlwdHMtMSIsInR5cCI6IkpPU0UifQ",
      "signature": "RLk-8z4SW6HwECNJrGkMQMBtK_kyhtGmuu90JX9utz2vTRQK3mvslJyYngwIWOsdV_n_L28spjbB0HALxTqVCQ"}
  refuse:
    - withheld: [context_id]
      line: >-
        {"receipt": {"schema": "fgentic.usage-receipt.v1", "taskId": "t-1",
        "contextId": "please summarise the merger plan"}}
    - unknown: 1
      line: >-
        {"receipt": {"schema": "fgentic.usage-receipt.v1", "taskId": "t-1",
        "prompt": "please summarise the merger plan"}}
    - rejected: invalid_field
      line: >-
        {"receipt": {"schema": "fgentic.usage-receipt.v1", "taskId": "please summarise the merger plan"}}
    - rejected: unknown_schema
      line: >-
        {"receipt": {"schema": "fgentic.usage-receipt.v2", "taskId": "t-1"}}
