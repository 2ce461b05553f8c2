purpose: That the bridge refused a batch of events which reused a transaction ID, and acted only on the first.
requires: [fgentic.appservice_transaction.v1]
uses: [fgentic.ledger_row.v1]

parameters:
  transaction_id: {type: text, why: The ID that the homeserver gave the batch.}

steps:
  conflicts:
    title: Refused batches
    into: [conflicts]
    sql: |
      select sink_time, transaction_id, outcome, terminal_reason, stored_body_sha256, received_body_sha256,
        sink_object, sink_withheld
      from fgentic_appservice_transaction_v1
      where transaction_id = $transaction_id
      order by sink_time, sink_offset
  jobs:
    title: Jobs from this transaction in the bridge's database
    into: [jobs]
    sql: |
      select created_at, job_id, matrix_event_id, ghost_mxid, state, transaction_body_sha256, sink_object, sink_withheld
      from fgentic_ledger_row_v1
      where appservice_transaction_id = $transaction_id
      order by created_at, job_id

checks:
  rejected:
    says: The bridge rejected a batch with this ID because its contents differed.
    sql: |
      select case
        when count(*) = 0 then 'fail: There is no such record.'
        when bool_and(coalesce(outcome = 'rejected' and terminal_reason = 'transaction_hash_conflict', false))
          then 'pass'
        else 'fail: A record has another outcome or reason.' end
      from conflicts
  digests_differ:
    says: The stored and the refused batch have different digests.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_or(coalesce(stored_body_sha256, '') = '' or coalesce(received_body_sha256, '') = '')
          then 'fail: A record lacks a digest.'
        when bool_or(stored_body_sha256 = received_body_sha256) then 'fail: The digests are equal.'
        else 'pass' end
      from conflicts
  stored_digest:
    says: The stored digest is the one in the bridge's database.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when count(transaction_body_sha256) = 0 then 'not_collected: No job from this transaction was imported with it.'
        when bool_or(transaction_body_sha256 <> stored_body_sha256) then 'fail: The database has another digest.'
        when count(stored_body_sha256) = 0 then 'not_applicable'
        else 'pass' end
      from conflicts left join jobs on true
  nothing_downstream:
    says: No job came from the refused batch.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when count(job_id) = 0 then 'not_collected: No job from this transaction was imported.'
        when bool_or(transaction_body_sha256 = received_body_sha256 or created_at > sink_time)
          then 'fail: A job has the refused digest, or was created after the refusal.'
        else 'pass' end
      from conflicts left join jobs on true

window: select min(sink_time) - interval '5 minutes', max(sink_time) + interval '5 minutes' from conflicts

limits:
  - Only the bridge's database links a transaction to its jobs, so only imported jobs are checked.
  - A batch that addressed no agent has no job, and its stored digest can't be confirmed here.
  - The digests show that the batches differed, not how or why.
