# Every shipped schema. The last source has several formats in one gate.
extends: ../../pipelines/fgentic-extended.yaml
sources:
  - import: true
    admit: [vault.audit.v1, postgres.pgaudit.v1, keycloak.event.v1, nginx.access.v1]
