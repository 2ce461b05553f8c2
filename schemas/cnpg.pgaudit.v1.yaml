# yaml-language-server: $schema=editor/schema.json
name: cnpg.pgaudit.v1
purpose: >-
  One change to the structure or the roles of a CloudNativePG database, as pgAudit saw it. The change may have been
  rolled back afterwards. SQL text is never kept.
match:
  logger: pgaudit
  msg: record
  record: {audit: {class: [DDL, ROLE]}}
lookup: [database_role, object_name]
event_time: time

fields:
  time:
    from: [record, log_time]
    fallback: ts
    type: timestamp
    why: >-
      When the statement ran, by the database's clock. If the database names its zone ambiguously, as with CST, it is
      when the instance's manager read the line.
  pod:
    from: logging_pod
    type: kubernetes_dns_name
    why: Which instance of the database ran it.
  database_role:
    from: [record, user_name]
    type: name
    max_len: 63
    personal: true
    why: Who made the change, by database role.
  database_name:
    from: [record, database_name]
    type: name
    max_len: 63
    why: Which database was changed.
  session_id:
    from: [record, session_id]
    type: pattern
    pattern: '[0-9a-f]+\.[0-9a-f]+'
    max_len: 25
    personal: true
    why: Groups the changes that one connection made.
  audit_type:
    from: [record, audit, audit_type]
    type: enum
    values: [SESSION, OBJECT]
    why: Which of pgAudit's two kinds of rule logged the change.
  statement_id:
    from: [record, audit, statement_id]
    type: int
    min: 0
    quoted: true
    why: Orders the statements of a session.
  substatement_id:
    from: [record, audit, substatement_id]
    type: int
    min: 0
    quoted: true
    why: Orders the changes that one statement caused.
  audit_class:
    from: [record, audit, class]
    type: enum
    values: [DDL, ROLE]
    why: Whether the structure (DDL) or access rights (ROLE) changed.
  command:
    from: [record, audit, command]
    type: postgres_keywords
    why: The kind of change, such as CREATE TABLE or GRANT.
  object_type:
    from: [record, audit, object_type]
    type: postgres_keywords
    why: The kind of object that changed.
  object_name:
    from: [record, audit, object_name]
    type: name
    why: Which object changed.
  statement:
    from: [record, audit, statement]
    type: enum
    values: ["<not logged>"]
    why: Proves that the database kept SQL out of its log. Any SQL here is withheld, and shows as drift.
  parameter:
    from: [record, audit, parameter]
    type: enum
    values: ["<not logged>"]
    why: Proves that the database kept values out of its log. Any value here is withheld, and shows as drift.

ignore: [
  level, [record, audit, rows],
  [record, process_id], [record, session_line_num], [record, command_tag], [record, session_start_time],
  [record, virtual_transaction_id], [record, transaction_id], [record, error_severity], [record, sql_state_code],
  [record, backend_type], [record, leader_pid], [record, query_id], [record, location], [record, query_pos],
  [record, internal_query_pos], [record, connection_from], [record, application_name]]
forbid: [
  [record, message], [record, detail], [record, hint], [record, internal_query], [record, context], [record, query]]

examples:
  admit:
    - >-
      {"level": "info", "ts": "2026-09-08T06:12:30.551870223Z", "logger": "pgaudit", "msg": "record",
      "logging_pod": "platform-pg-2", "record": {"log_time": "2026-09-08 06:12:30.551 UTC", "user_name": "kagent",
      "database_name": "kagent", "process_id": "4120", "connection_from": "10.8.2.9:55018",
      "session_id": "6a9fa74e.1018", "session_line_num": "3", "command_tag": "ALTER TABLE",
      "session_start_time": "2026-09-08 06:12:30 UTC", "virtual_transaction_id": "7/91", "transaction_id": "22871",
      "error_severity": "LOG", "sql_state_code": "00000", "backend_type": "client backend", "query_id": "0",
      "audit": {"audit_type": "SESSION", "statement_id": "3", "substatement_id": "1", "class": "DDL",
      "command": "ALTER TABLE", "object_type": "TABLE", "object_name": "public.task", "statement": "<not logged>",
      "parameter": "<not logged>"}}}
    # A change of roles names no object.
    - >-
      {"logger": "pgaudit", "msg": "record", "record": {"audit": {"class": "ROLE",
      "command": "ALTER DEFAULT PRIVILEGES"}}}
  refuse:
    - withheld: [statement]
      line: >-
        {"logger": "pgaudit", "msg": "record", "record": {"audit": {"class": "ROLE",
        "statement": "ALTER ROLE app PASSWORD 'swordfish'"}}}
    - withheld: [command]
      line: >-
        {"logger": "pgaudit", "msg": "record", "record": {"audit": {"class": "ROLE",
        "command": "DROP THE MERGER PLAN"}}}
    - withheld: [record.query]
      line: >-
        {"logger": "pgaudit", "msg": "record", "record": {"query": "select 1", "audit": {"class": "ROLE"}}}
    - noise: true
      line: >-
        {"logger": "pgaudit", "msg": "record", "record": {"audit": {"class": "READ"}}}
    - noise: true
      line: >-
        {"logger": "postgres", "msg": "record", "record": {"message": "please summarise the merger plan"}}
