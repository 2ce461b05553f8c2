# Values that turn on every part of the chart. Nobody holds this key's private half.
archive: {url: "s3://example/audit"}
signingKey: {existingSecret: agent-key}
pseudonymKey: {existingSecret: pseudonym-key}
maintainerKey: {existingSecret: maintainer-key}
trustedKeys:
  agents: |
    -----BEGIN PUBLIC KEY-----
    MCowBQYDK2VwAyEAIpVD5XVPSujP4UP+Pdz/EOkiRMesIGzM5yv0f2hPTJI=
    -----END PUBLIC KEY-----
policy: {pipeline: fgentic-extended.yaml, allowedSignersConfigMap: reviewers}
image: {digest: "sha256:0000000000000000000000000000000000000000000000000000000000000000"}
imagePullSecrets: [{name: pull}]
podLabels: {team: platform}
agent:
  flags: {flush-interval: 30s, upload-rate: 50}
  hostFolders: [/var/log/kubernetes/audit]
  runAsRoot: true
  seLinuxOptions: {type: spc_t}
  priorityQuota: true
  kafka: {existingSecret: agent-kafka, config: {sasl.username: agent}}
kafka:
  brokers: ["kafka-0.example:9093", "kafka-1.example:9093"]
  config: {security.protocol: SASL_SSL, sasl.mechanism: SCRAM-SHA-512, message.max.bytes: 1000000}
  secretSettings: {sasl.password: password}
archiver:
  signingKey: {existingSecret: archiver-key}
  serviceAccountAnnotations: {example.org/role: archiver}
  kafka: {existingSecret: archiver-kafka, config: {sasl.username: archiver}}
verify: {enabled: true, credentialsSecret: auditor, heads: {storageClass: standard}}
compact: {enabled: true, nodeSelector: {pool: trusted}}
expire: {enabled: true}
collector: {enabled: true, ledger: {existingSecret: ledger}}
monitoring: {podMonitor: true, alerts: true, dashboard: true, labels: {release: prometheus}}
