purpose: One account's sign-ins, administrative actions and delegations in order, for a review of emergency access.
uses: [fgentic.mas_authentication.v1, fgentic.admin_action.v1, fgentic.delegation.v1]

parameters:
  mxid: {type: text, why: The account's full Matrix ID.}
  since: {type: timestamp, optional: true, why: The start of the period.}
  until: {type: timestamp, optional: true, why: "The end of the period, which is not part of it."}

steps:
  # Sign-ins from before the period are kept, since one may precede an action in it.
  sign_ins:
    sql: |
      select coalesce(occurred_at, sink_time) as time, method, authentication_id, sink_object, sink_withheld
      from fgentic_mas_authentication_v1
      where matrix_user = $mxid
  actions:
    sql: |
      select occurred_at as time, action_class, target, outcome, sink_file, sink_offset, sink_object, sink_withheld
      from fgentic_admin_action_v1
      where acting_admin = $mxid
        and ($since is null or occurred_at >= $since) and ($until is null or occurred_at < $until)
  delegations:
    sql: |
      select sink_time as time, ghost, matrix_event_id, outcome, sink_object, sink_withheld
      from fgentic_delegation_v1
      where sender_mxid = $mxid and coalesce(dedup_verdict, '') <> 'duplicate'
        and ($since is null or sink_time >= $since) and ($until is null or sink_time < $until)
  timeline:
    title: Timeline
    into: [timeline]
    sql: |
      select time, 'sign-in' as kind, method as what, authentication_id as subject, 'succeeded' as outcome, sink_object,
        sink_withheld
      from sign_ins
      where ($since is null or time >= $since) and ($until is null or time < $until)
      union all
      select time, 'admin action' as kind, action_class as what, target as subject, outcome, sink_object, sink_withheld
      from actions
      union all
      select time, 'delegation' as kind, ghost as what, matrix_event_id as subject, outcome, sink_object, sink_withheld
      from delegations
      order by time, kind desc
  break_glass:
    title: Administrative actions, each with the account's last password sign-in before it
    into: [break_glass]
    sql: |
      select time, action_class, target, outcome, password_sign_in, sink_object, sink_withheld
      from (
        select a.*, s.time as password_sign_in,
          row_number() over (partition by sink_file, sink_offset order by s.time desc) as nearness
        from actions a left join sign_ins s on method = 'password' and s.time <= a.time)
      where nearness = 1
      order by time

checks:
  found:
    says: The account has a record in the period.
    sql: |
      select case when count(*) > 0 then 'pass' else 'fail: No record has exactly this Matrix ID.' end from timeline
  sign_ins:
    says: Sign-ins were collected.
    sql: |
      select case when count(*) > 0 then 'pass' else 'not_collected: The archive has no sign-in of any account.' end
      from (select 1 from fgentic_mas_authentication_v1 limit 1)
  admin_actions:
    says: Administrative actions were collected.
    sql: |
      select case when count(*) > 0 then 'pass' else 'not_collected: The archive has no action of any account.' end
      from (select 1 from fgentic_admin_action_v1 limit 1)
  signed_in:
    says: Each administrative action follows a sign-in of the same account.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when min(time) >= (select min(time) from sign_ins) then 'pass'
        else 'uncertain: An action has no earlier sign-in. Its session may be older than the archive.' end
      from actions

window: select $since as since, $until as until

limits:
  - A sign-in followed by an action or an event does not prove that this session did it.
  - Sign-ins and actions are imported, so they are only as complete as the imports.
  - Failed sign-ins, reads, suspensions and token changes leave no record.
  - Calls to the administration API of the Matrix Authentication Service are attributed to nobody.
