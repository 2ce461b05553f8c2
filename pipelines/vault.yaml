# yaml-language-server: $schema=../schemas/editor/pipeline.json
# Vault's audit log. docs/ready-policies.md says how to set it up.
schemas: ../schemas

sources:
  # The names of Vault's Helm chart, with an audit device that writes to stdout.
  - pods: {namespace: vault, pod: "vault-*", container: vault}
    admit: [vault.audit.v1]

  # For logs from before the agent ran.
  - import: true
    admit: [vault.audit.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
