# yaml-language-server: $schema=editor/schema.json
name: postgres.pgaudit.v1
purpose: >-
  One statement that pgAudit logged, or one object that it touched. The statement may have been rolled back afterwards.
  SQL text and parameters are never kept.

parse:
  # log_destination = jsonlog
  - format: json
  # stderr, with log_line_prefix '%m [%p] ' or Debian's '%m [%p] %q%u@%d '. The groups have the names of jsonlog's keys.
  # The severity is the first word that a colon and two spaces follow, so no name here may have those. Any other line
  # with this `contains` is rejected: it either quotes a record, or is one whose role or database has an odd name.
  - format: pattern
    contains: ":  AUDIT: "
    pattern: |-
      (?x)
      (?<timestamp>[0-9-]{10}\x20[0-9:.]+\x20[^\x20]+) \x20\[ (?<pid>[0-9]+) \]\x20
      (?:
        (?<user> [^:]*? (?: :\x20?[^\x20] [^:]*? )*? ) @ (?<dbname> [^@:]*? (?: :\x20?[^\x20] [^@:]*? )*? ) \x20
      )??
      (?<error_severity>LOG|INFO|NOTICE|WARNING|DEBUG) :\x20\x20 (?<message>AUDIT:\x20.*)
  - key: message
    format: csv
    prefix: "AUDIT: "
    columns: [audit_type, statement_id, substatement_id, class, command, object_type, object, statement, parameter]
    optional_columns: [rows]
  # An object's description is kept whole if it has few enough words. Otherwise it is cut down to the function without
  # its arguments, or to the table that a trigger, a policy or a constraint is on.
  - key: [message, object]
    format: pattern
    pattern: '(?<name>[^ ]*(?: [^ ]+){0,3})'
  - key: [message, object]
    format: pattern
    pattern: '(?:(?:"[^"]*"|[^" (])+ on )?(?<name>(?:"[^"]*"|[^" (])+)(?:\(.*\))?'

match:
  error_severity: [LOG, INFO, NOTICE, WARNING, DEBUG]
  message: {$prefix: "AUDIT: "}
  # pgAudit gives its records no context, and a function that raises the same text always has one.
  context: {$present: false}
lookup: [database_role, object_name]
event_time: time

fields:
  time:
    from: timestamp
    type: timestamp
    why: When the statement ran, by the database's clock.
  database_role:
    from: user
    type: name
    max_len: 63
    personal: true
    why: Who ran it, by the role that logged in. The stock prefix doesn't say.
  database_name:
    from: dbname
    type: name
    max_len: 63
    why: The database in which it ran. The stock prefix doesn't say.
  remote_address:
    from: remote_host
    type: ip
    null_if: "[local]"
    personal: true
    why: Where the connection came from. Only jsonlog says, and it is null for a local socket.
  process_id:
    from: pid
    type: int
    min: 0
    max: 4194304
    why: Groups the statements of one connection, for as long as it lasts.
  session_id:
    type: pattern
    pattern: '[0-9a-f]+\.[0-9a-f]+'
    max_len: 25
    personal: true
    why: Groups the statements of one connection for good. Only jsonlog has it.
  severity:
    from: error_severity
    type: enum
    values: [LOG]
    required: true
    why: >-
      pgAudit's default level. A record at another is rejected, since either pgaudit.log_level was changed or a function
      raised the text.
  audit_type:
    from: [message, audit_type]
    type: enum
    values: [SESSION, OBJECT]
    required: true
    why: Which of pgAudit's two kinds of rule logged it.
  statement_id:
    from: [message, statement_id]
    type: int
    min: 0
    why: Orders the statements of a connection.
  substatement_id:
    from: [message, substatement_id]
    type: int
    min: 0
    why: Orders what one statement caused.
  audit_class:
    from: [message, class]
    type: enum
    values: [READ, WRITE, FUNCTION, ROLE, DDL, MISC, MISC_SET]
    other: OTHER
    why: Whether data was read or written, or structure or rights were changed.
  command:
    from: [message, command]
    type: postgres_any_keywords
    why: What was done, such as SELECT, CREATE TABLE or GRANT.
  object_type:
    from: [message, object_type]
    type: postgres_any_keywords
    null_if: ""
    why: The kind of object.
  object_name:
    from: [message, object, name]
    type: name
    why: Which object it touched. For a read or a write, pgAudit names one only with pgaudit.log_relation.

# jsonlog's other keys. Those with SQL or a client's text in them are dropped like the rest.
ignore: [
  remote_port, line_num, ps, session_start, vxid, txid, state_code, application_name, backend_type, leader_pid,
  query_id, func_name, file_name, file_line_num, cursor_position, internal_position, statement, detail, hint,
  internal_query]

examples:
  admit:
    - >-
      2026-09-08 08:12:30.551 CEST [4120] zoé@corp.example@shop LOG:  AUDIT: SESSION,3,1,DDL,CREATE TABLE,TABLE,"public.""Order
      Items""","create table ""Order Items"" (id int, note text)",<not logged>
    - >-
      {"timestamp": "2026-09-08 06:12:30.551 UTC", "user": "dana", "dbname": "shop", "pid": 4120,
      "remote_host": "192.0.2.7", "remote_port": 55018, "session_id": "6a9fa74e.1018", "error_severity": "LOG",
      "message": "AUDIT: OBJECT,4,1,READ,SELECT,TABLE,public.orders,\"select *\nfrom orders\",<none>,12"}
    # The statement goes on in the next line.
    - '2026-09-08 06:12:30.551 UTC [4120] LOG:  AUDIT: SESSION,5,1,WRITE,DELETE,TABLE,public.orders,"delete from orders'
  refuse:
    - rejected: wrong_format
      line: >-
        2026-09-08 06:12:30.551 UTC [4120] dana@shop STATEMENT:  select 1 -- a@b LOG:  AUDIT: SESSION,1,1,DDL,DROP
        TABLE,TABLE,public.orders,x,<none>
    # PostgreSQL starts each further line of a statement with a tab.
    - rejected: wrong_format
      line: "\t2026-09-08 06:12:30.551 UTC [4120] LOG:  AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.orders,x,<none>"
    - rejected: prefixed
      line: "\t{\"error_severity\": \"LOG\", \"message\": \"AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.orders,x,<none>\"}"
    # The database is named `a ERROR:  `.
    - rejected: wrong_format
      line: "2026-09-08 06:12:30.551 UTC [4120] eve@a ERROR:   LOG:  AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.t,x,<none>"
    - noise: true
      line: >-
        {"error_severity": "LOG", "message": "AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.orders,x,<none>",
        "context": "PL/pgSQL function inline_code_block line 1 at RAISE"}
    - rejected: wrong_format
      line: "user=dana,db=shop LOG:  AUDIT: SESSION,1,1,READ,SELECT,,,select 1,<none>"
    - rejected: invalid_field
      line: "2026-09-08 06:12:30.551 UTC [4120] WARNING:  AUDIT: SESSION,1,1,DDL,DROP TABLE,TABLE,public.orders,x,<none>"
    - withheld: [command]
      line: "2026-09-08 06:12:30.551 UTC [4120] LOG:  AUDIT: SESSION,1,1,DDL,DROP THE MERGER PLAN,,,x,<none>"
