purpose: That the receipt for a partner's task was signed by a key that you trust, and has not changed.
requires: [fgentic.usage-receipt.v1]

parameters:
  task_id: {type: text, why: The task that the receipt is for.}
  jwk: {type: file, why: "The signer's public key as one JWK with its kid, not a set, from a source that you trust."}

steps:
  pinned:
    sql: select regexp_match($jwk, '"kid"\s*:\s*("(?:[^"\\]|\\.)*")')[1] as kid_json
  # What was signed is the receipt in the canonical form of RFC 8785: sorted keys and no spaces.
  signed:
    sql: |
      select *,
        '{"azp":' || json_string(azp)
          || ',"contextId":' || json_string(context_id)
          || ',"keyId":' || json_string(key_id)
          || ',"outcome":' || json_string(outcome)
          || ',"requestHash":' || json_string(request_hash)
          || ',"schema":' || json_string(receipt_schema)
          || ',"taskId":' || json_string(task_id)
          || ',"timestamp":' || json_string(signed_timestamp)
          || ',"tokensConsumed":' || coalesce(cast(tokens_consumed as varchar), 'null')
          || ',"tokensReserved":' || cast(tokens_reserved as varchar) || '}' as payload
      from fgentic_usage_receipt_v1
      where task_id = $task_id
  receipts:
    title: The receipt
    into: [receipts]
    sql: |
      select task_id, context_id, azp, signed_timestamp, outcome, tokens_reserved, tokens_consumed, request_hash,
        key_id, coalesce(es256_verify($jwk, protected || '.' || base64url(payload), signature), false) as verified,
        payload, protected, signature, sink_object, sink_withheld
      from signed
      order by sink_time, sink_offset

checks:
  # A file that was read again gives equal rows, which are one receipt.
  one_receipt:
    says: The task has exactly one receipt.
    sql: |
      select case count(*) when 1 then 'pass' when 0 then 'fail: There is no such receipt.'
        else 'fail: The task has receipts that differ.' end
      from (select distinct payload, protected, signature from receipts)
  signature:
    says: The ES256 signature verifies under the pinned key.
    sql: |
      select case when count(*) = 0 then 'not_applicable' when bool_and(verified) then 'pass' else 'fail' end
      from receipts
  key_id:
    says: The receipt and its header both name the pinned key.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when count(kid_json) = 0 then 'fail: The JWK has no kid.'
        when bool_or(json_string(key_id) is distinct from kid_json) then 'fail: The receipt names another key.'
        when bool_or(protected is distinct from base64url('{"alg":"ES256","kid":' || kid_json || ',"typ":"JOSE"}'))
          then 'fail: The header is not the one that the signer writes for this key.'
        else 'pass' end
      from receipts, pinned
  closed:
    says: The receipt has only its own ten values, and claims no consumption.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_or(sink_unknown_fields > 0 or not empty(sink_withheld))
          then 'fail: The line had an unknown key or a value that was withheld.'
        when count(tokens_consumed) > 0 then 'fail: tokensConsumed is not null.'
        else 'pass' end
      from signed

window: select min(time) - interval '1 minute', max(sink_time) from signed

limits:
  - Reserved tokens are a ceiling that the client declared. A receipt proves no usage, price or person.
  - The proof is as good as your trust in the JWK. Don't take it from the party that gave you the archive.
  - The signer does not chain its receipts, so one deleted before it was archived leaves no trace.
