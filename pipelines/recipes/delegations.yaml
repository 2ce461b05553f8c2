purpose: Every request to an agent from one sender, in one room, or both.
requires: [fgentic.delegation.v1]

parameters:
  sender: {type: text, optional: true, why: The sender's Matrix ID.}
  room: {type: text, optional: true, why: The room's ID.}
  since: {type: timestamp, optional: true, why: The start of the period in which they ended.}
  until: {type: timestamp, optional: true, why: "The end of the period, which is not part of it."}

steps:
  records:
    sql: |
      select * from fgentic_delegation_v1
      where coalesce($sender, $room) is not null
        and ($sender is null or sender_mxid = $sender) and ($room is null or room_id = $room)
        and ($since is null or sink_time >= $since) and ($until is null or sink_time < $until)
        and dedup_verdict is distinct from 'duplicate'
  totals:
    title: Totals
    into: [totals]
    sql: |
      select ghost, outcome, count(distinct matrix_event_id) as delegations, min(sink_time) as earliest,
        max(sink_time) as latest
      from records
      group by ghost, outcome
      order by ghost, outcome
  delegations:
    title: Delegations
    into: [delegations]
    sql: |
      select sink_time, sender_mxid, room_id, ghost, outcome, terminal_reason, a2a_attempted, dedup_verdict,
        matrix_event_id, sink_object, sink_withheld
      from records
      order by sink_time, sink_offset

checks:
  found:
    says: The sender or the room has delegations in the period.
    sql: |
      select case
        when coalesce($sender, $room) is null then 'fail: Give sender=MATRIX_ID, room=ROOM_ID or both.'
        when count(*) = 0 then 'uncertain: No record matches. Check the spelling, and any gaps.'
        else 'pass' end
      from records
  senders:
    says: In each request that was sent, the user named to the agent is the sender.
    sql: |
      select case when count(*) > 0 then 'fail: They differ in ' || min(matrix_event_id) || '.'
        when (select count(*) from records where a2a_attempted) = 0 then 'not_applicable' else 'pass' end
      from records
      where a2a_attempted and (sender_mxid <> '' and sender_mxid = a2a_user_id) is not true
  once:
    says: No event was accepted twice for one agent.
    sql: |
      select case when count(*) > 0 then 'fail: ' || min(matrix_event_id) || ' has several records.'
        when (select count(*) from records) = 0 then 'not_applicable' else 'pass' end
      from (select matrix_event_id from records where dedup_verdict = 'accepted'
            group by matrix_event_id, ghost having count(*) > 1)
  outcomes:
    says: Every outcome is known.
    sql: |
      select case when (select count(*) from records) = 0 then 'not_applicable' when count(*) = 0 then 'pass'
        else concat('uncertain: Delegations that ended in neither success nor failure: ', count(*), '.') end
      from records
      where coalesce(outcome, '') in ('', 'ambiguous', 'lost')

window: select $since as since, $until as until

limits:
  - This lists the bridge's records. The delegation recipe checks one against the agent's session and task.
  - A job that has not ended has no record yet.
  - Requests from the fediverse are in the activitypub-delegation recipe.
