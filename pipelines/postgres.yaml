# yaml-language-server: $schema=../schemas/editor/pipeline.json
# pgAudit's records in PostgreSQL's log. docs/ready-policies.md says how to set it up.
schemas: ../schemas

sources:
  # Change the names to those of your database. PostgreSQL logs to stderr.
  - pods: {namespace: postgres, container: postgres, stream: stderr}
    admit: [postgres.pgaudit.v1]

  # For logs from before the agent ran.
  - import: true
    admit: [postgres.pgaudit.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
