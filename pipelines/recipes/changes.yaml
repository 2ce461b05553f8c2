purpose: Which changes were applied to Kubernetes objects, and to PostgreSQL's structure and roles, in a period.
uses: [kubernetes.audit.v1, cnpg.pgaudit.v1]

parameters:
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}

steps:
  # A file's sink_time is when it was read, so the API server's own time dates these rows.
  kubernetes:
    title: Applied Kubernetes changes
    into: [kubernetes]
    sql: |
      select time, username, impersonated_username, verb, resource, subresource, namespace, name, response_code,
        user_groups, source_ips, sink_object, sink_withheld
      from kubernetes_audit_v1
      where stage = 'ResponseComplete' and response_code between 200 and 299
        and verb in ('create', 'update', 'patch', 'delete', 'deletecollection')
        and coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
      order by time, sink_offset
  postgres:
    title: PostgreSQL changes of structure and roles
    into: [postgres]
    sql: |
      select sink_time, pod, database_role, database_name, audit_class, command, object_type, object_name, session_id,
        statement_id, sink_object, sink_withheld
      from cnpg_pgaudit_v1
      where sink_time >= $since and sink_time < $until
      order by sink_time, sink_offset

checks:
  period:
    says: The period ends after it starts.
    sql: select $since < $until
  kubernetes:
    says: The API server logged in the period, and logged no bodies.
    sql: |
      select case
        when count(*) = 0 then 'not_collected: The archive has no request of any kind from the period.'
        when bool_or(audit_level in ('Request', 'RequestResponse')
          or array_has_any(sink_withheld, ['requestObject', 'responseObject']))
          then 'fail: Its audit policy has drifted. The bodies were not archived, but its own log holds them.'
        else 'pass' end
      from kubernetes_audit_v1
      where coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
  postgres:
    says: pgAudit logged no SQL text or parameters.
    sql: |
      select case
        when bool_or(array_has_any(sink_withheld, ['statement', 'parameter']))
          then 'fail: Its settings have drifted. The text was not archived, but the log of the pod holds it.'
        when count(*) > 0 then 'pass'
        when (select count(*) from (select 1 from cnpg_pgaudit_v1 limit 1)) = 0
          then 'not_collected: The archive has no pgAudit record at all.'
        else 'not_applicable: No change was logged in the period.' end
      from postgres

window: select $since as since, $until as until

limits:
  - A PostgreSQL statement may have been rolled back afterwards. It is never evidence of a delegation.
  - Only pgAudit's DDL and ROLE classes are archived, so this can't show that it logs no others.
  - The API server logs only the resources that its audit policy names, and a dry run looks like an applied change.
  - If a node lost its state, the Kubernetes changes that it read again are listed twice.
  - Neither log says what a value was changed to.
