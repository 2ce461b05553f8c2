purpose: What one fediverse account asked of agents, and that the agents worked for that same account.
requires: [fgentic.ap.delegation.v1]
uses: [kagent.session.v1, kagent.task.v1]

parameters:
  actor: {type: text, why: The account's whole URL.}
  since: {type: timestamp, optional: true, why: The start of the period.}
  until: {type: timestamp, optional: true, why: "The end of the period, which is not part of it."}

steps:
  delegations:
    title: Delegations
    into: [delegations]
    sql: |
      select sink_time, a2a_user_id, origin_kind, origin_network, ghost, outcome, context_id, sink_object, sink_withheld
      from fgentic_ap_delegation_v1
      where a2a_user_id = $actor and ($since is null or sink_time >= $since) and ($until is null or sink_time < $until)
      order by sink_time, sink_offset
  sessions:
    title: The agents' sessions
    into: [sessions]
    sql: |
      select id, user_id, agent_id, created_at, updated_at, event_count, sink_object, sink_withheld
      from kagent_session_v1
      where id in (select context_id from delegations)
      order by created_at, id
  tasks:
    title: Tasks in those sessions, at any time
    into: [tasks]
    sql: |
      select status_timestamp, id, context_id, kagent_user_id, status_state, total_token_count, sink_object,
        sink_withheld
      from kagent_task_v1
      where context_id in (select context_id from delegations)
      order by status_timestamp, id

checks:
  found:
    says: The account made a request through ActivityPub.
    sql: |
      select case
        when count(*) = 0 then 'fail: No record has exactly this URL.'
        when bool_and(coalesce(origin_kind = 'activitypub' and context_id <> '', false)) then 'pass'
        else 'fail: A record has another origin, or no context.' end
      from delegations
  sessions:
    says: Each session's user is the account's whole URL.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_or(user_id <> $actor) then 'fail: A session belongs to another user.'
        when count(user_id) < count(*) then 'not_collected: A session was never imported.'
        else 'pass' end
      from delegations left join sessions on id = context_id
  tasks:
    says: Each imported task in those sessions has the same user.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_or(kagent_user_id is distinct from $actor) then 'fail: A task names another user, or none.'
        else 'pass' end
      from tasks

window: select $since as since, $until as until

limits:
  - A record names no activity or task, so tokens belong to a conversation and not to one request.
  - Requests refused at the border or for budget, and those routed through a group, leave no record.
  - The account's own server vouches for it. That does not identify a person.
