# yaml-language-server: $schema=../schemas/editor/pipeline.json
# The Kubernetes API server's audit log, on any cluster whose control plane you run.
schemas: ../schemas

sources:
  # The API server's --audit-log-path. On a node without this file, the source is idle.
  - files: {path: /var/log/kubernetes/audit/audit.log}
    admit: [kubernetes.audit.v1]

archive:
  url: ../archive
  lock: compliance
  retention_days: 90
