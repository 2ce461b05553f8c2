purpose: Who approved a job's use of a guarded tool, and whether each use matches its approval.
requires: [fgentic.tool_approval.v1]
uses: [fgentic.delegation_ledger.v1]

parameters:
  job_id: {type: text, why: "The job's ID, which a delegation bundle gives as summary.job_id."}

steps:
  # Only the wording of a use is documented, so the other kinds are known by their fields.
  records:
    title: Decisions, uses and refused attempts
    into: [approvals]
    sql: |
      select sink_time,
        case when msg = 'tool approval consumed' then 'use' when reason <> '' then 'refused attempt'
          when decision <> '' then 'decision' else 'unknown' end as kind,
        approval_id, tool, requester, approver, decision, reason, sink_object, sink_withheld
      from fgentic_tool_approval_v1
      where job_id = $job_id
      order by sink_time, sink_offset
  refused_replies:
    title: Replies in the room that were refused as decisions
    into: [refused_replies]
    sql: |
      select sink_time, source_matrix_event_id, authorized_sender, error_code, sink_object, sink_withheld
      from fgentic_delegation_ledger_v1
      where job_id = $job_id and control_kind = 'continuation' and control_state = 'denied'
        and error_code in ('control_sender_rejected', 'approval_decision_invalid')
      order by sink_time, sink_offset
  uses:
    sql: select * from records where kind = 'use'
  decisions:
    sql: select * from records where kind = 'decision'

checks:
  found:
    says: The job has an approval record or a refused reply.
    sql: |
      select case
        when (select count(*) from records where kind = 'unknown') > 0
          then 'uncertain: A record is neither a decision, a use nor a refusal.'
        when (select count(*) from records) + (select count(*) from refused_replies) > 0 then 'pass'
        else 'fail: There is no such record.' end
  decisions:
    says: Each decision names its requester and its approver.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when bool_and(coalesce(requester <> '' and approver <> '', false)) then 'pass'
        else 'fail' end
      from decisions
  uses_approved:
    says: Each use follows a decision to approve with the same approval, job and tool.
    sql: |
      select case
        when (select count(*) from uses) = 0 then 'not_applicable'
        when (select count(*) from uses join decisions d using (approval_id) where d.decision <> 'approve') > 0
          then 'fail: An approval was used although it was rejected.'
        when (select count(*) from uses u left anti join decisions d
              on u.approval_id = d.approval_id and u.tool = d.tool and d.sink_time <= u.sink_time) > 0
          then 'fail: A use has no earlier decision for its approval and tool.'
        else 'pass' end
  used_once:
    says: No approval was used twice.
    sql: |
      select case
        when count(*) = 0 then 'not_applicable'
        when count(approval_id) = count(distinct approval_id) then 'pass'
        else 'fail' end
      from uses

window: select min(sink_time) - interval '15 minutes', max(sink_time) + interval '15 minutes' from records

limits:
  - A use of an approval does not prove that the tool ran, or with which arguments.
  - An attempt with an unknown approval may name no job, and is then not listed.
  - Some bridges refuse a reply from the wrong person without logging it.
