purpose: Who read, wrote or changed one PostgreSQL object in a period.
requires: [postgres.pgaudit.v1]

parameters:
  object: {type: text, why: "The object with its schema, as pgAudit writes it, such as public.orders."}
  since: {type: timestamp, why: The start of the period.}
  until: {type: timestamp, why: "The end of the period, which is not part of it."}

steps:
  records:
    sql: |
      select * from postgres_pgaudit_v1
      where coalesce(time, sink_time) >= $since and coalesce(time, sink_time) < $until
  statements:
    title: Statements
    into: [statements]
    sql: |
      select time, database_role, database_name, remote_address, audit_class, command, object_type, process_id,
        statement_id, sink_object, sink_withheld
      from records
      where object_name = $object
      order by time, sink_offset
  roles:
    title: Roles
    into: [roles]
    sql: |
      select database_role, audit_class, count(*) as statements
      from statements
      group by database_role, audit_class
      order by database_role, audit_class

checks:
  period:
    says: The period ends after it starts.
    sql: select $since < $until
  objects_known:
    says: No object's name was withheld in the period, so none of this object's records is missing.
    sql: |
      select case when count(*) = 0 then 'pass'
        else concat('uncertain: Records whose object was withheld: ', count(*), '.') end
      from records
      where array_has(sink_withheld, 'object_name')
  roles_known:
    says: Every statement names its role.
    sql: |
      select case when count(*) = 0 then 'not_applicable' when count(database_role) = count(*) then 'pass'
        else 'uncertain: Some name none. The stock log_line_prefix has no role, so use jsonlog.' end
      from statements
  from_jsonlog:
    says: Every statement comes from jsonlog, in which a database user can't imitate a record.
    sql: |
      select case when count(*) = 0 then 'not_applicable' when count(session_id) = count(*) then 'pass'
        else 'uncertain: Some come from stderr, where a user can print a line that looks the same.' end
      from records
      where object_name = $object

window: select $since as since, $until as until

limits:
  - A statement may have failed or been rolled back afterwards.
  - pgAudit logs only the classes in pgaudit.log, and names what is read or written only with pgaudit.log_relation.
  - A superuser can turn pgAudit off. The role is the one that logged in, and not one that SET ROLE assumed.
