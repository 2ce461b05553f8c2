purpose: Who was given or lost access to managed rooms in a period, whether that was on time, and whether it held.
requires: [fgentic.group_sync.v1]
uses: [fgentic.managed_room_invite.v1, fgentic.delegation.v1]

parameters:
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}
  room: {type: text, optional: true, why: "One room's ID, to leave out the others."}

steps:
  # Each start of the reconciler holds until the next, so one from before the period counts too.
  starts:
    title: The reconciler's mode
    into: [modes]
    sql: |
      select * from (
        select sink_time, lead(sink_time) over (order by sink_time) as replaced, enforce, access_manager,
          interval_ns / 1000000000 as interval_s, sink_object, sink_withheld
        from fgentic_group_sync_v1
        where msg = 'matrix-group-sync started' and sink_time < $until)
      where replaced is null or replaced > $since
      order by sink_time

  # Only these two messages changed anything. Each change holds until the next for that person and room.
  history:
    sql: |
      select sink_time, msg, mxid, room, group_path, sink_object, sink_withheld,
        lead(sink_time) over (partition by room, mxid order by sink_time, sink_offset) as replaced
      from fgentic_group_sync_v1
      where msg in ('invited', 'revoked') and sink_time < $until and ($room is null or room = $room)
  grants:
    title: Grants (invitations, which do not prove membership)
    into: [grants]
    sql: |
      select sink_time, mxid, room, group_path, sink_object, sink_withheld
      from history where msg = 'invited' and sink_time >= $since order by sink_time
  revocations:
    title: Revocations
    into: [revocations]
    sql: |
      select sink_time, mxid, room, group_path, sink_object, sink_withheld
      from history where msg = 'revoked' and sink_time >= $since order by sink_time

  # A job that began before the revocation may end after it, so it is dated by when the bridge took it in.
  after_revocation:
    title: Delegations after the sender's revocation in that room
    into: [delegations_after_revocation]
    sql: |
      select started, h.sink_time as revoked, sender_mxid, room_id, ghost, outcome, a2a_attempted, matrix_event_id,
        d.sink_object, d.sink_withheld
      from (
        select *,
          sink_time - arrow_cast(least(greatest(duration_ms, 0), 31536000000), 'Duration(Millisecond)') as started
        from fgentic_delegation_v1
        where sink_time >= $since and dedup_verdict is distinct from 'duplicate') d
      join history h on room_id = room and sender_mxid = mxid
      where msg = 'revoked' and started > h.sink_time and (replaced is null or started < replaced) and started < $until
      order by started
  # The revocations behind those findings, which may be older than the period.
  breached:
    title: The revocations that those delegations followed
    sql: |
      select h.sink_time, mxid, room, group_path, h.sink_object, h.sink_withheld
      from history h left semi join after_revocation on h.sink_time = revoked and mxid = sender_mxid and room = room_id
      order by h.sink_time

  # These lines repeat in every cycle, so each is shown once, with its last occurrence.
  not_applied:
    title: Changes that failed, were withheld or were only proposed
    into: [not_applied]
    sql: |
      select msg, mxid, coalesce(room, alias) as room, count(*) as times, min(sink_time) as earliest,
        max(sink_time) as latest, last_value(sink_object order by sink_time) as sink_object,
        last_value(sink_withheld order by sink_time) as sink_withheld
      from fgentic_group_sync_v1
      where msg not in ('invited', 'revoked', 'reconcile cycle complete', 'matrix-group-sync started',
          'shutdown signal received')
        and sink_time >= $since and sink_time < $until and ($room is null or room = $room or room is null)
      group by msg, mxid, coalesce(room, alias)
      order by earliest

  ghost_invites:
    sql: |
      select sink_time, room_id, inviter_mxid, ghost_mxid, outcome, reason, event_id, sink_object, sink_withheld
      from fgentic_managed_room_invite_v1
      where sink_time >= $since and sink_time < $until and ($room is null or room_id = $room)
  refused_invites:
    title: Refused invitations to agents
    into: [refused_ghost_invites]
    sql: select * except (outcome) from ghost_invites where outcome is distinct from 'ok' order by sink_time
  accepted_invites:
    title: Accepted invitations to agents
    into: [accepted_ghost_invites]
    sql: |
      select i.sink_time, room_id, inviter_mxid, access_manager, ghost_mxid, event_id, i.sink_object, i.sink_withheld
      from ghost_invites i
      left join starts s on i.sink_time >= s.sink_time and (replaced is null or i.sink_time < replaced)
      where outcome = 'ok'
      order by i.sink_time

  troubled_cycles:
    title: Cycles that were stalled, overdue, partial or ambiguous
    into: [troubled_cycles]
    sql: |
      select stalled, slo_breached, complete, ambiguous, count(*) as cycles, min(sink_time) as earliest,
        max(sink_time) as latest, last_value(sink_object order by sink_time) as sink_object,
        last_value(sink_withheld order by sink_time) as sink_withheld
      from fgentic_group_sync_v1
      where msg = 'reconcile cycle complete' and sink_time >= $since and sink_time < $until
        and (stalled or slo_breached or not complete or ambiguous)
      group by stalled, slo_breached, complete, ambiguous
      order by earliest
  # The period's end counts as a cycle, so that a reconciler which stopped for good is late too. The last five
  # minutes may not be archived yet.
  late_cycles:
    title: Pauses of more than two intervals between cycles
    into: [late_cycles]
    sql: |
      with cycles as (
        select sink_time, sink_object from fgentic_group_sync_v1
        where msg = 'reconcile cycle complete' and sink_time >= $since and sink_time < $until
        union all
        select least($until, now() - interval '5 minutes') as sink_time, null as sink_object),
      pauses as (
        select coalesce(lag(sink_time) over (order by sink_time), $since) as paused, sink_time as resumed, sink_object
        from cycles)
      select paused, resumed, to_unixtime(resumed) - to_unixtime(paused) as seconds, p.sink_object
      from pauses p left join starts s on paused >= s.sink_time and (replaced is null or paused < replaced)
      where to_unixtime(resumed) - to_unixtime(paused) > 2 * coalesce(interval_s, 60)
      order by paused

checks:
  enforcing:
    says: The reconciler was enforcing throughout the period.
    sql: |
      select case
        when $since >= $until then 'fail: The period is empty.'
        when bool_or(not enforce) then 'uncertain: It ran in audit-only mode, in which it changes no access.'
        when min(sink_time) <= $since and count(enforce) = count(*) then 'pass'
        else 'uncertain: The archive does not show its mode for the whole period.' end
      from starts
  revocations_held:
    says: Nobody delegated in a room after their revocation there, unless they were granted it again.
    sql: select count(*) = 0, 'See ' || min(matrix_event_id) || '.' from after_revocation
  revocations_applied:
    says: Each revocation that failed was made later in the period.
    sql: |
      select count(*) = 0, min(n.mxid) || ' may still be in the room.'
      from not_applied n left anti join revocations r on n.mxid = r.mxid and n.room = r.room and r.sink_time > n.latest
      where n.msg like 'kick failed%'
  ghost_invites:
    says: Agents accepted invitations only from the access manager.
    sql: |
      select case
        when bool_or(inviter_mxid <> access_manager) then 'fail: An agent accepted an invitation from someone else.'
        when bool_or(inviter_mxid is null or access_manager is null)
          then 'uncertain: The inviter, or the access manager of the time, is not in the archive.'
        else 'pass' end
      from accepted_invites
  not_stalled:
    says: No cycle reported a stall or an overdue revocation.
    sql: |
      select case
        when bool_or(stalled or slo_breached) then 'fail'
        when count(*) > 0 then 'uncertain: A partial or ambiguous read of the directory put off changes.'
        else 'pass' end
      from troubled_cycles
  on_time:
    says: Cycles were never more than two intervals apart.
    sql: select count(*) = 0, 'The longest pause was ' || cast(max(seconds) as varchar) || ' seconds.' from late_cycles

window: select $since as since, $until as until

limits:
  - An invitation does not prove membership. The person may never have joined, or may have left.
  - A line that says "would" changed nothing, and is never counted as a grant or a revocation.
  - Only the reconciler's own changes are seen. Someone invited back by hand still counts as revoked.
  - Changes that have expired from the archive are not seen, so this is not a list of who has access.
  - A pause between cycles may be a gap in the archive, and a message sent before a revocation may arrive after it.
