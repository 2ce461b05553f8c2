purpose: Which versions of an agent served requests, in order, as proof of a change or a rollback.
requires: [fgentic.delegation.v1]

parameters:
  ghost: {type: text, why: "The agent's name, such as agent-docs-qa."}
  rollback_to: {type: text, optional: true, why: The earlier agent_version that should be back in force.}
  since: {type: timestamp, optional: true, why: The start of the period.}
  until: {type: timestamp, optional: true, why: "The end of the period, which is not part of it."}

steps:
  # Ordered by when each job began. By when it ended, a slow job of the old version would look like a rollback.
  periods:
    sql: |
      with calls as (
        select coalesce(agent_version, '') as agent_version, agent_contract_sha256, matrix_event_id, sink_object,
          sink_withheld,
          sink_time - arrow_cast(least(greatest(duration_ms, 0), 31536000000), 'Duration(Millisecond)') as started
        from fgentic_delegation_v1
        where ghost = $ghost and a2a_attempted
          and ($since is null or sink_time >= $since) and ($until is null or sink_time < $until)),
      changes as (
        select *, agent_version is distinct from
          lag(agent_version) over (partition by agent_version = '' order by started, matrix_event_id) as changed
        from calls),
      numbered as (
        select *, sum(case when changed then 1 else 0 end)
          over (partition by agent_version = '' order by started, matrix_event_id) as period
        from changes)
      select period, agent_version, min(started) as first_seen, max(started) as last_seen, count(*) as delegations,
        min(agent_contract_sha256) as agent_contract_sha256, max(agent_contract_sha256) as other_contract,
        first_value(matrix_event_id order by started, matrix_event_id) as first_event_id,
        first_value(sink_object order by started, matrix_event_id) as sink_object,
        first_value(sink_withheld order by started, matrix_event_id) as sink_withheld
      from numbered
      group by period, agent_version
  versions:
    title: Versions, each with its first delegation
    into: [versions]
    sql: |
      select first_seen, last_seen, agent_version,
        row_number() over (partition by agent_version order by period) > 1 as rollback,
        delegations, agent_contract_sha256, first_event_id, sink_object, sink_withheld
      from periods
      where agent_version <> ''
      order by period
  latest:
    sql: select * from versions order by first_seen desc limit 1
  source:
    into: [source]
    as: row
    sql: |
      select null as bridge_git_revision, null as kagent_git_revision,
        'Only a live cluster has the Git revisions that Flux applied.' as unavailable

checks:
  found:
    says: The agent was called, and each call names its version.
    sql: |
      select case
        when count(nullif(agent_version, '')) = 0 then 'fail: No call to this agent names a version.'
        when bool_or(agent_version = '') then 'uncertain: Some calls name no version, and are left out.'
        else 'pass' end
      from periods
  contracts:
    says: Each version always has the same contract.
    sql: |
      select count(*) = 0, min(agent_version) || ' has several.'
      from (select agent_version from periods where agent_version <> ''
            group by agent_version having min(agent_contract_sha256) <> max(other_contract))
  rollback:
    says: The latest version is an earlier one, back after another had served.
    sql: |
      select case
        when $rollback_to is null and rollback is not true then 'not_applicable: No rollback was claimed or seen.'
        when $rollback_to is not null and agent_version is distinct from $rollback_to
          then concat('fail: The latest version is ', coalesce(agent_version, 'unknown'), '.')
        when rollback then 'pass: Back to ' || agent_version || '.'
        else 'fail: This version had not served before in the period.' end
      from (select 1) left join latest on true

window: select $since as since, $until as until

limits:
  - A version shows only when a request uses it, so a change happened some time before its first_seen.
  - A full proof of rollback also needs the bridge's and kagent's Flux revisions to match, on the live cluster.
  - While two replicas of the bridge run different versions, the versions can alternate without any rollback.
