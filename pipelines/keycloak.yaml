# yaml-language-server: $schema=../schemas/editor/pipeline.json
# Keycloak's user and admin events. docs/ready-policies.md says how to set it up.
schemas: ../schemas

sources:
  # Change the names to those of your server.
  - pods: {namespace: keycloak, container: keycloak}
    admit: [keycloak.event.v1]

  # For logs from before the agent ran.
  - import: true
    admit: [keycloak.event.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
