# yaml-language-server: $schema=../schemas/editor/pipeline.json
# nginx's access log. docs/ready-policies.md says how to set it up.
schemas: ../schemas

sources:
  # Change the names to those of your server. nginx's images write the access log to stdout.
  - pods: {namespace: nginx, container: nginx}
    admit: [nginx.access.v1]

  # For logs from before the agent ran.
  - import: true
    admit: [nginx.access.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
