purpose: Who asked which agent, at which version, when, and how many tokens it used.
requires: [fgentic.delegation.v1]
uses:
  - fgentic.delegation_ledger.v1
  - fgentic.ledger_row.v1
  - fgentic.tool_approval.v1
  - fgentic.knowledge_retrieval.v1
  - fgentic.matrix_event.v1
  - kagent.session.v1
  - kagent.task.v1
  - agentgateway.llm.v1
  - agentgateway.a2a.v1

parameters:
  event_id: {type: text, why: The Matrix event ID of the message that asked.}
  ghost: {type: text, optional: true, why: "The agent's name or Matrix ID, if the message addressed several."}

steps:
  audits:
    sql: |
      select 'audit' as log_stream, 'fgentic.delegation.v1' as audit_schema, *
      from fgentic_delegation_v1
      where matrix_event_id = $event_id

  # A repeated delivery is never a second delegation. One whose check failed stands in only if none was accepted.
  candidates:
    sql: |
      select * except (accepted)
      from (select *, count(case when dedup_verdict = 'accepted' then 1 end) over (partition by ghost) as accepted
            from audits)
      where ($ghost is null or ghost = $ghost or ghost_mxid = $ghost)
        and coalesce(dedup_verdict, '') <> 'duplicate'
        and not (coalesce(dedup_verdict, '') = 'check_error' and accepted > 0)

  record:
    sql: select * from candidates where (select count(*) from candidates) = 1

  # Always one row, so that a missing record fails one check and not all of them.
  job:
    sql: |
      select r.*, matrix_event_id is not null as found,
        encode(sha256('fgentic-delegation-v1' || chr(0) || matrix_event_id || chr(0) || ghost_mxid), 'hex') as job_id,
        sink_time - arrow_cast(least(greatest(duration_ms, 0), 31536000000), 'Duration(Millisecond)') as started,
        -- If trust in the agent was lost before it gave any ID, the attempt was only an intent.
        coalesce(a2a_attempted, false)
          and not (coalesce(terminal_reason, '') = 'agent_card_untrusted' and concat(a2a_context_id, a2a_task_id) = '')
          as sent,
        -- The path is empty once the mapping is gone, but only an agent in the cluster has a contract.
        coalesce(agent_path like '/api/a2a/%' or (agent_path = '' and agent_contract_sha256 <> ''), false) as in_cluster
      from (select 1) left join record r on true

  # What may be looked up downstream. A refusal has nothing there. A remote agent picks its own IDs, which could
  # name someone else's session or task.
  downstream:
    sql: |
      select case when sent then job_id end as job_id,
        case when sent and in_cluster then nullif(a2a_context_id, '') end as context_id,
        case when sent and in_cluster then nullif(a2a_task_id, '') end as task_id,
        case when sent then started - interval '5 seconds' end as since,
        case when sent then sink_time + interval '5 seconds' end as until
      from job

  sessions:
    sql: select * from kagent_session_v1 where id = (select context_id from downstream)

  # The people in a room share a context ID. Someone else's session is in order only if they delegated in it too.
  other_sessions:
    sql: select * from sessions where (select count(*) from sessions join job on user_id = sender_mxid) = 0
  other_senders:
    sql: |
      select distinct sender_mxid from fgentic_delegation_v1
      where a2a_context_id = (select max(id) from other_sessions)
  session:
    sql: |
      select s.* from sessions s join job on user_id = sender_mxid
      union all
      select s.* from other_sessions s left anti join other_senders on user_id = sender_mxid

  task:
    sql: select * from kagent_task_v1 where id = (select task_id from downstream)

  joins:
    sql: |
      select coalesce(sender_mxid <> '' and sender_mxid = a2a_user_id, false) as user_holds,
        (select count(*) from session, job where user_id is distinct from sender_mxid) = 0 as session_holds,
        (select count(*) from task, job
         where (kagent_user_id = sender_mxid and context_id = a2a_context_id and kagent_session_id = a2a_context_id)
           is not true) = 0 as task_holds
      from job

  usage_verdict:
    sql: |
      select case
        when not found then 'not_applicable: There is no single record.'
        when not sent then 'not_applicable: Nothing was sent to the agent.'
        when not in_cluster then 'not_attributable: The agent is remote, or its mapping is gone.'
        when coalesce(a2a_task_id, '') = '' then 'not_attributable: The record names no task.'
        when not (user_holds and session_holds and task_holds) then 'not_attributable: A join is broken.'
        when t.id is null then 'not_collected: The task was never imported.'
        when total_token_count is null then 'not_attributable: The task reports no usage.'
        when status_state in ('completed', 'failed', 'canceled', 'rejected')
          then concat('pass: The task reports ', total_token_count, ' tokens.')
        else 'uncertain: The task had not ended when it was imported, so it may have used more.' end as verdict
      from job cross join joins left join task t on true
  tokens:
    sql: |
      select split_part(verdict, ': ', 1) as verdict, split_part(verdict, ': ', 2) as reason,
        prompt_token_count, candidates_token_count, total_token_count
      from usage_verdict left join task on split_part(verdict, ': ', 1) in ('pass', 'uncertain')

  gateway:
    sql: |
      select *, count(*) over () as total
      from (
        select time, route, protocol, http_method, http_path, http_status, operation, provider, request_model,
          response_model, input_tokens, output_tokens, duration_ms, reason, sink_time, sink_object, sink_withheld
        from agentgateway_llm_v1
        where sink_time >= (select since from downstream) and sink_time <= (select until from downstream)
        union all
        select time, route, protocol, http_method, http_path, http_status, null as operation, null as provider,
          null as request_model, null as response_model, null as input_tokens, null as output_tokens, duration_ms,
          reason, sink_time, sink_object, sink_withheld
        from agentgateway_a2a_v1
        where sink_time >= (select since from downstream) and sink_time <= (select until from downstream))
      order by sink_time desc
      limit 1000

  # The keys of Fgentic's own attribution bundle, in its order.
  generated_at:
    into: [generated_at]
    as: value
    sql: select to_char(now(), '%Y-%m-%dT%H:%M:%SZ')
  log_window:
    into: [log_window]
    as: value
    sql: select cast(to_unixtime(until) - to_unixtime(since) as varchar) || 's' from downstream
  bridge:
    into: [bridge]
    as: row
    sql: select * from record
  bridge_delivery_audits:
    into: [bridge_delivery_audits]
    sql: select * from audits order by sink_time, sink_offset
  source:
    into: [source]
    as: row
    sql: |
      select agent_version, agent_contract_sha256, ghost, null as bridge_git_revision, null as kagent_git_revision,
        'Only a live cluster has the Git revisions that Flux applied.' as unavailable
      from record
      where a2a_attempted
  kagent_session:
    into: [kagent, session]
    as: row
    sql: |
      select named_struct('id', id, 'user_id', user_id, 'agent_id', agent_id, 'created_at', created_at,
        'updated_at', updated_at) as session, event_count
      from session
  kagent_task:
    into: [kagent, task]
    as: row
    sql: |
      select id, context_id as "contextId", kind,
        named_struct('state', status_state, 'timestamp', status_timestamp) as status,
        named_struct('kagent_app_name', kagent_app_name, 'kagent_invocation_id', kagent_invocation_id,
          'kagent_session_id', kagent_session_id, 'kagent_user_id', kagent_user_id,
          'kagent_usage_metadata',
          case when coalesce(prompt_token_count, candidates_token_count, total_token_count) is not null then
            named_struct('promptTokenCount', prompt_token_count, 'candidatesTokenCount', candidates_token_count,
              'totalTokenCount', total_token_count) end,
          'kagent_error_code', kagent_error_code) as metadata,
        history_count, artifact_count
      from task
  agentgateway:
    into: [agentgateway]
    as: row
    sql: |
      select 'Candidates by time only. No gateway row names a user or a task.' as correlation,
        coalesce(max(total), 0) - count(*) as omitted,
        'Error texts can hold content, and are not archived.' as unavailable
      from gateway
  agentgateway_requests:
    into: [agentgateway, requests]
    sql: |
      select time, route, protocol, http_method, http_path, http_status, operation, provider, request_model,
        response_model, input_tokens, output_tokens, cast(duration_ms as varchar) || 'ms' as duration, null as error,
        reason
      from gateway
      order by sink_time
  prometheus:
    into: [prometheus]
    as: row
    sql: |
      select 'Metrics are totals, and belong to no one delegation.' as correlation, null as delegations,
        null as token_usage, 'Only a live cluster has metrics.' as unavailable
  limitations:
    into: [limitations]
    as: value
    sql: |
      select ['The bridge asserts the user to the agent, which does not authenticate it.',
        'Gateway calls that overlap in time cannot be tied to a task.',
        'A cost in currency needs a price catalog or a billing export.']

  # What the archive adds.
  usage:
    into: [usage]
    as: row
    sql: select * from tokens
  summary:
    title: The delegation
    into: [summary]
    as: row
    sql: |
      select sender_mxid, ghost, agent_version, room_id, started, sink_time as ended, outcome, terminal_stage,
        terminal_reason, a2a_attempted, total_token_count, job_id,
        encode(sha256('fgentic-a2a-message-v1' || chr(0) || job_id), 'hex') as a2a_message_id,
        sink_object, sink_withheld
      from job, tokens
      where found
  records:
    title: Every record of the bridge for this event
    sql: |
      select sink_time, ghost, agent_path, dedup_verdict, rate_limit_verdict, outcome, a2a_user_id, a2a_context_id,
        a2a_task_id, reply_event_id, sink_object, sink_withheld
      from audits
      order by sink_time, sink_offset
  session_rows:
    title: The agent's session
    sql: select id, user_id, agent_id, created_at, updated_at, event_count, sink_object, sink_withheld from session
  task_rows:
    title: The agent's task
    sql: |
      select id, context_id, kagent_session_id, kagent_user_id, status_state, status_timestamp, prompt_token_count,
        candidates_token_count, total_token_count, sink_object, sink_withheld
      from task

  ledger:
    sql: |
      select * from fgentic_delegation_ledger_v1 where job_id = (select job_id from job)
      union all
      select * from fgentic_delegation_ledger_v1
      where matrix_event_id = $event_id and ghost = (select ghost from job)
        and job_id is distinct from (select job_id from job)
  timeline:
    title: The job's steps
    into: [ledger, timeline]
    sql: |
      select sink_time, from_state, to_state, error_code, lease_generation, sink_object, sink_withheld
      from ledger
      where control_id is null
      order by sink_time, sink_offset
  controls:
    title: Controls on the job
    into: [ledger, controls]
    sql: |
      select sink_time, control_kind, control_state, authorized_sender, source_matrix_event_id, recovery_count,
        error_code, sink_object, sink_withheld
      from ledger
      where control_id is not null
      order by sink_time, sink_offset
  database_row:
    title: The job in the bridge's database
    into: [ledger, row]
    as: row
    sql: |
      select state, error_code, attempt_count, matrix_event_id, appservice_transaction_id, a2a_context_id, a2a_task_id,
        matrix_reply_event_id, matrix_edit_event_id, updated_at, sink_object, sink_withheld
      from fgentic_ledger_row_v1
      where job_id = (select job_id from job)
  reply:
    sql: |
      select coalesce(nullif(reply_event_id, ''), nullif(matrix_edit_event_id, ''), nullif(matrix_reply_event_id, ''))
        as event_id
      from job left join database_row on true

  job_approvals:
    sql: select * from fgentic_tool_approval_v1 where job_id = (select job_id from job)
  approvals:
    title: Tool approvals
    into: [approvals]
    sql: |
      select sink_time, msg, approval_id, tool, requester, approver, decision, reason, sink_object, sink_withheld
      from job_approvals
      where job_id = (select job_id from downstream)
      order by sink_time, sink_offset
  job_retrievals:
    sql: select * from fgentic_knowledge_retrieval_v1 where delegation_id = (select job_id from job)
  retrievals:
    title: Document searches
    into: [retrievals]
    sql: |
      select sink_time, identity_kind, corpus, allowed_classifications, chunk_count, outcome, subject_sha256,
        audience_sha256, sink_object, sink_withheld
      from job_retrievals
      where delegation_id = (select job_id from downstream)
      order by sink_time, sink_offset
  matrix_events:
    title: The request and the reply, as the homeserver saw them
    into: [matrix_events]
    sql: |
      select 'request' as part, event_id, sender, room_id, event_type, received_ts, sink_object, sink_withheld
      from fgentic_matrix_event_v1 where event_id = $event_id
      union all
      select 'reply' as part, event_id, sender, room_id, event_type, received_ts, sink_object, sink_withheld
      from fgentic_matrix_event_v1 where event_id = (select event_id from reply)
      order by part desc
  gateway_rows:
    title: Gateway requests at the time (candidates only)
    sql: |
      select sink_time, protocol, http_path, http_status, response_model, input_tokens, output_tokens, duration_ms,
        reason, sink_object, sink_withheld
      from gateway
      order by sink_time

  # The endings that the runbook spells out. A null admits any value.
  endings:
    sql: |
      select * from (values
        ('agent_card_untrusted', 'denied', 'agent_card', 'not_checked', false),
        ('agent_card_untrusted', 'denied', 'agent_card', 'allowed', true),
        ('secret_in_reply', 'denied', 'message_result', null, true),
        ('secret_in_reply', 'denied', 'task_result', null, true),
        ('room_encrypted_unsupported', 'denied', 'room_encryption', 'not_checked', false),
        ('queue_room_capacity_rejected', 'queue_full', 'queue', 'not_checked', false),
        ('queue_global_capacity_rejected', 'queue_full', 'queue', 'not_checked', false),
        ('rate_limit_rejected', 'rate_limited', 'admission', 'rejected', false),
        ('a2a_ack_ambiguous', 'ambiguous', 'message_send', null, null),
        ('matrix_delivery_ack_ambiguous', 'ambiguous', 'matrix_delivery', null, null)
      ) as t (reason, outcome, stage, rate_limit, attempted)
  legal_steps:
    sql: |
      select from_state, unnest(targets) as to_state from (values
        ('pending', ['a2a_prepared', 'reply_pending', 'denied', 'dead']),
        ('a2a_prepared', ['awaiting_task', 'awaiting_input', 'reply_pending', 'denied', 'ambiguous', 'dead']),
        ('awaiting_task', ['awaiting_input', 'reply_pending', 'denied', 'dead']),
        ('awaiting_input', ['awaiting_input', 'awaiting_task', 'reply_pending', 'denied', 'ambiguous', 'dead']),
        ('reply_pending', ['delivered', 'denied', 'ambiguous', 'dead'])
      ) as t (from_state, targets)

checks:
  one_record:
    says: Exactly one delegation has this event ID.
    sql: |
      select case
        when count(*) = 1
          then concat('pass: ', min(sender_mxid), ' asked ', min(ghost), '. It ended at ',
            to_char(min(sink_time), '%Y-%m-%dT%H:%M:%SZ'), '.')
        when count(*) = 0 then 'fail: There is no such record. A repeated delivery alone does not count.'
        when count(distinct ghost) > 1
          then 'fail: Several agents were addressed. Name one of ' || string_agg(ghost, ', ' order by ghost) || '.'
        else 'fail: One agent has several records for this event.' end
      from candidates

  accepted:
    says: The bridge accepted the event once.
    sql: |
      select case
        when not found then 'not_applicable'
        when coalesce(dedup_verdict, '') not in ('accepted', 'check_error') then 'fail: The record does not say so.'
        when (select count(*) from audits a join job using (ghost) where a.dedup_verdict = 'check_error') > 0
          then 'uncertain: The check for a repeated delivery failed, so the agent may have been called twice.'
        else 'pass' end
      from job

  sender:
    says: The user named to the agent is the sender.
    sql: |
      select case
        when not found then 'not_applicable'
        when coalesce(sender_mxid, '') = '' then 'fail: The record names no sender.'
        when user_holds then 'pass'
        when not a2a_attempted and coalesce(a2a_user_id, '') = '' then 'not_applicable: No user was named.'
        else 'fail: sender_mxid and a2a_user_id differ.' end
      from job, joins

  admission:
    says: A request went to the agent only if the rate limit allowed it.
    sql: |
      select case
        when not found then 'not_applicable'
        when a2a_attempted is null or a2a_context_id is null or a2a_task_id is null
          then 'fail: a2a_attempted, a2a_context_id or a2a_task_id is absent or was withheld.'
        when not a2a_attempted and outcome = 'ok' then 'fail: The record claims success with no attempt.'
        when not a2a_attempted then 'not_applicable: Nothing was sent to the agent.'
        when rate_limit_verdict = 'allowed' then 'pass'
        else 'fail: The request was attempted without being allowed.' end
      from job

  outcome:
    says: The outcome is known.
    sql: |
      select case
        when not found then 'not_applicable'
        when coalesce(outcome, '') = '' then 'fail: The record has no outcome.'
        when outcome = 'ambiguous' and terminal_stage = 'matrix_delivery'
          then 'uncertain: The homeserver did not acknowledge the reply, which may be visible all the same.'
        when outcome = 'ambiguous'
          then 'uncertain: Neither success nor failure. The agent may have acted: trace a2a_message_id there.'
        when outcome = 'lost' then 'uncertain: The bridge lost track of the task.'
        else concat('pass: ', outcome, ' (', terminal_reason, ')') end
      from job

  ending:
    says: A refusal or a lost acknowledgement has the outcome, stage and verdicts that go with its reason.
    sql: |
      select case
        when terminal_stage = 'room_encryption' and concat(a2a_context_id, a2a_task_id) <> ''
          then 'fail: A refusal of an encrypted room names a context or a task.'
        when (select count(*) from job j join endings e
              on j.terminal_reason = e.reason and j.outcome = e.outcome and j.terminal_stage = e.stage
              where (e.rate_limit is null or e.rate_limit = j.rate_limit_verdict)
                and (e.attempted is null or e.attempted = j.a2a_attempted)) > 0 then 'pass'
        when (select count(*) from job join endings on terminal_reason = reason) > 0
          or outcome = 'queue_full' or terminal_stage = 'room_encryption'
          then concat('fail: The bridge does not end a job with outcome ', outcome, ', stage ', terminal_stage,
            ', reason ', terminal_reason, ', rate limit ', rate_limit_verdict, ' and attempted ', a2a_attempted, '.')
        else 'not_applicable' end
      from job

  nothing_downstream:
    says: A request that was not sent has no task, tool approval or document search.
    sql: |
      select case
        when not found or sent then 'not_applicable'
        when a2a_task_id <> '' or (select count(*) from timeline where to_state like 'awaiting%') > 0
          then 'fail: The job had a task.'
        when (select count(*) from job_approvals) + (select count(*) from job_retrievals) > 0
          then 'fail: A tool approval or a document search names this job.'
        else 'pass' end
      from job

  secret_scan:
    says: Credentials found in the reply were counted, and blocked or masked.
    sql: |
      select case
        when terminal_reason = 'secret_in_reply' and secret_scan_action is distinct from 'block'
          then 'fail: The reply was refused for a credential, but not blocked.'
        when coalesce(secret_scan_action, '') = '' and coalesce(secret_match_count, 0) = 0 then 'not_applicable'
        when secret_scan_action = 'block' and outcome = 'ok' then 'fail: A blocked reply is recorded as a success.'
        when secret_scan_action <> '' and secret_match_count > 0
          and (secret_scan_action = 'block' or secret_rule_classes <> '')
          then concat('pass: ', secret_scan_action, ', ', secret_match_count, ' found (', secret_rule_classes, ')')
        else 'fail: The action, the count and the classes do not agree.' end
      from job

  agent_version:
    says: The record names the agent, its version and, in the cluster, its contract.
    sql: |
      select case
        when a2a_attempted is not true then 'not_applicable'
        when coalesce(ghost, '') = '' or coalesce(agent_version, '') = ''
          then 'fail: The agent or its version is missing.'
        when not in_cluster or agent_contract_sha256 <> '' then 'pass: ' || agent_version
        when agent_contract_sha256 = '' then 'uncertain: No contract was pinned, so only the mapping is proven.'
        else 'fail: The digest of the contract is absent or was withheld.' end
      from job

  session:
    says: The agent's session is the sender's.
    sql: |
      select case
        when context_id is null then 'not_applicable'
        when not session_holds then 'fail: The session belongs to someone who did not delegate in it.'
        when (select count(*) from session) = 0 then 'not_collected: The session was never imported for this user.'
        else 'pass' end
      from downstream, joins

  task:
    says: The agent's task has the sender's user and the record's context.
    sql: |
      select case
        when task_id is null then 'not_applicable'
        when not task_holds then 'fail: The task names another user, context or session, or none.'
        when (select count(*) from task) = 0 then 'not_collected: The task was never imported.'
        else 'pass' end
      from downstream, joins

  usage:
    says: The tokens used can be attributed to this request.
    sql: select verdict from usage_verdict

  ledger:
    says: The ledger's steps belong to this job, are legal, and are all there.
    sql: |
      select case
        when not found then 'not_applicable'
        when (select count(*) from ledger l, job j
              where l.job_id <> j.job_id or l.matrix_event_id <> j.matrix_event_id or l.ghost <> j.ghost
                or l.room_id <> j.room_id) > 0 then 'fail: A step names another job, event, agent or room.'
        when (select count(*) from database_row d, job j
              where d.matrix_event_id <> j.matrix_event_id or nullif(d.a2a_task_id, '') <> j.a2a_task_id
                or nullif(d.a2a_context_id, '') <> j.a2a_context_id) > 0
          then 'fail: The database names another event, context or task.'
        when (select count(*) from timeline t left anti join legal_steps l
              on t.from_state = l.from_state and t.to_state = l.to_state) > 0
          then 'fail: A step is not one that the bridge can take.'
        when (select count(*) from timeline) = 0 and outcome = 'queue_full'
          then 'not_applicable: A job refused for capacity takes no step.'
        -- Each state that is entered must be left, except the last. The first is pending.
        when (select count(*) from (
                select from_state, lag(to_state, 1, 'pending') over (order by sink_time, sink_offset) as previous
                from ledger where control_id is null)
              where from_state <> previous) > 0
          or (select count(*) from timeline where to_state in ('delivered', 'denied', 'ambiguous', 'dead')) = 0
          then 'uncertain: Steps are missing. The bridge logs each after committing it, so a crash can lose one.'
        else 'pass' end
      from job

  controls:
    says: Each cancellation and continuation is known to have been applied or refused.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_or(recovery_count > 0 or control_state = 'ambiguous')
          then 'uncertain: One may or may not have reached the agent, and was not sent again.'
        else 'pass' end
      from controls
      where control_kind in ('cancel', 'continuation')

  approvals:
    says: Each tool approval was requested by the sender, and granted before it was used.
    sql: |
      select case
        when (select count(*) from approvals) = 0 then 'not_applicable'
        when (select count(*) from approvals, job where nullif(requester, '') <> sender_mxid) > 0
          then 'fail: An approval names another requester.'
        when (select count(*) from approvals u
              left anti join (select * from approvals
                              where decision = 'approve' and msg is distinct from 'tool approval consumed') d
              on u.approval_id = d.approval_id and u.tool = d.tool and d.sink_time <= u.sink_time
              where u.msg = 'tool approval consumed') > 0
          then 'fail: An approval was used with no earlier decision for that tool. Run the tool-approval recipe.'
        else 'pass' end

  delivery:
    says: The bridge posted a reply, which may be a notice of failure.
    sql: |
      select case
        when not found then 'not_applicable'
        when event_id is not null
          and (select count(*) from timeline where to_state = 'delivered')
            + (select count(*) from database_row where state = 'delivered') > 0 then 'pass'
        when not sent then 'not_applicable'
        when event_id is null then 'uncertain: No reply event is recorded.'
        else 'uncertain: The ledger does not show the job as delivered.' end
      from job, reply

  homeserver:
    says: The homeserver saw the sender's request and the agent's reply in that room.
    sql: |
      select case
        when not found then 'not_applicable'
        when (select count(*) from matrix_events e, job j
              where e.room_id <> j.room_id
                or e.sender <> case part when 'request' then sender_mxid else ghost_mxid end) > 0
          then 'fail: The homeserver names another sender or room.'
        when (select count(*) from matrix_events) < case when event_id is null then 1 else 2 end
          then 'not_collected: The Matrix events were not imported.'
        else 'pass' end
      from job, reply

# With no record the window is open, since a gap at any time could hide it.
window: select started - interval '5 seconds', sink_time + interval '5 seconds' from job

limits:
  - The bridge asserts the user to the agent, which does not authenticate it.
  - Gateway rows are candidates by time, never a join. Only the last 1,000 are listed.
  - Tokens are as the agent reported them. No cost in currency is computed.
  - The agent's version is as the bridge logged it. Comparing it with Git and with Flux needs a live cluster.
  - MCP tool calls name no event or task, so none is attributed to this delegation.
  - A missing record does not prove that nothing happened.
