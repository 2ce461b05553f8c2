# yaml-language-server: $schema=../schemas/editor/pipeline.json
# Everything in fgentic.yaml, and the opt-in streams, which follow people beyond their use of agents.
extends: fgentic.yaml

sources:
  # No workload prints these yet, and a record does not name its schema, so the import names it.
  - import: true
    admit: [fgentic.matrix_event.v1, fgentic.mas_authentication.v1, fgentic.admin_action.v1]

  - files: {path: /var/log/kubernetes/audit/audit.log}
    admit: [kubernetes.audit.v1]
