# yaml-language-server: $schema=../schemas/editor/pipeline.json
schemas: ../schemas
sources:
  - pods: {namespace: bridge, pod: "matrix-a2a-bridge-*", container: bridge}
    admit: [fgentic.delegation.v1]
archive: {url: ../archive, lock: compliance, retention_days: 90}
