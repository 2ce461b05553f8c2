# An install needs archive.url and signingKey.existingSecret. docs/deploy.md explains the rest.

archive:
  # s3://bucket/prefix or gs://bucket/prefix.
  url: ""

signingKey:
  # A Secret with the agents' signing.key. They read it at each use, so it can be replaced while they run.
  existingSecret: ""

pseudonymKey:
  # A Secret with pseudonym.key, for a policy that has pseudonyms.
  existingSecret: ""

# The public keys that the jobs and the archiver trust, writers' and maintainers' alike, each under any name:
# --set-file trustedKeys.agents=keys/agents/signing.pub
trustedKeys: {}
# After a theft: public keys that count only up to the heads.json in this ConfigMap, or for verify up to its own heads.
retired:
  keys: {}
  headsConfigMap: ""

policy:
  pipeline: fgentic.yaml
  # Pipelines, locks and schemas by file name, added to the shipped ones or replacing them.
  files: {}
  # Or a ConfigMap with all of them, in place of the chart's.
  existingConfigMap: ""
  # A ConfigMap with allowed_signers. If given, one of those reviewers must have signed the policy.
  allowedSignersConfigMap: ""

# A released chart names the images that were built with it, by digest. A digest wins over a tag.
image:
  repository: auditsink
  tag: "" # The chart's appVersion
  digest: ""
# With the query engine, curl, jq and psql. Only the collector uses it.
toolsImage:
  repository: auditsink-tools
  tag: ""
  digest: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# For every pod: a region or an endpoint, say. Each workload's `env` adds to it.
env: {}
podLabels: {}
podAnnotations: {}
# Puts every pod on its node's network, where NetworkPolicies don't apply.
hostNetwork: false
# Where metrics and probes listen. Use "[::]" for IPv6.
listenHost: 0.0.0.0

# Each workload below runs as the ServiceAccount RELEASE-WORKLOAD, and also takes:
#   serviceAccountAnnotations   for a cloud identity that needs them
#   credentialsSecret           a Secret of variables, such as AWS_ACCESS_KEY_ID, where there is no cloud identity
#   env, nodeSelector, tolerations, affinity, priorityClassName, extraVolumes, extraVolumeMounts

agent:
  # Flags of `auditsink run`, such as flush-interval: 30s or spool-size: 2GiB.
  flags: {}
  podLogs: /var/log/pods
  # More of the node's folders, mounted read-only at the same path: those of `files` sources, or Docker's containers.
  hostFolders: []
  # For logs that only root can read, such as the API server's audit file. The agent still has no capabilities.
  runAsRoot: false
  seLinuxOptions: {}
  state:
    # Each release keeps its state in NAMESPACE.RELEASE under this folder of the node.
    hostPath: /var/lib/auditsink
    # A new folder belongs to root, so an init container hands it over. Turn that off if your nodes come with it.
    chown: true
  port: 9464
  # On a graceful shutdown, the kubelet stops critical pods after all others.
  priorityClassName: system-node-critical
  # GKE admits that class only in a namespace with a quota for it.
  priorityQuota: false
  # On how many nodes a rollout replaces the agent at once.
  maxUnavailable: 10%
  # A rollout starts the new agent before it stops the old one. Without that, or with hostNetwork, nothing shows that no
  # pod came and went between the two, and `coverage` fails for those seconds.
  overlap: true
  nodeSelector: {kubernetes.io/os: linux}
  tolerations: [{operator: Exists}]
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 256Mi}
  kafka:
    config: {}
    existingSecret: ""

# Fleet mode: with brokers, the agents publish to Kafka, and archivers write to the bucket.
kafka:
  brokers: []
  topic: auditsink
  # librdkafka settings. agent.kafka.config and archiver.kafka.config add to them.
  config: {}
  # Settings whose value is a key of the workload's kafka.existingSecret, such as sasl.password: password.
  # That Secret's files are in /etc/auditsink/kafka-secret, for settings such as ssl.key.location.
  secretSettings: {}

archiver:
  replicas: 2
  signingKey:
    # A Secret with a writer's signing.key, other than the agents'.
    existingSecret: ""
  flags: {}
  port: 9465
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "2", memory: 2Gi}
  kafka:
    config: {}
    existingSecret: ""

# Schedules are in UTC.
verify:
  enabled: false
  schedule: "10 3 * * *"
  deadlineSeconds: 43200
  # The heads of the last run that passed. The claim outlives the release.
  heads:
    existingClaim: ""
    storageClass: ""
    size: 1Gi
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}

maintainerKey:
  # A Secret with a maintainer's signing.key, for compact and expire.
  existingSecret: ""

compact:
  enabled: false
  schedule: "10 1 * * *"
  deadlineSeconds: 43200
  scratchSize: 10Gi
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {cpu: "2", memory: 2Gi}

expire:
  enabled: false
  schedule: "10 2 * * *"
  deadlineSeconds: 43200
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {cpu: "2", memory: 2Gi}

# For Fgentic: imports kagent's sessions and tasks for recent delegations, and the bridge's ledger rows.
collector:
  enabled: false
  schedule: "*/5 * * * *"
  deadlineSeconds: 1800
  # How far back it looks for what is not in the archive yet.
  lookbackHours: 6
  signingKey:
    # A Secret with a writer's signing.key. The default is the agents'.
    existingSecret: ""
  kagent:
    # Empty to leave kagent out.
    url: http://kagent-controller.kagent.svc:8083
  ledger:
    # A Secret with PGHOST, PGDATABASE, PGUSER, PGPASSWORD and any other libpq variable. Empty to leave the ledger out.
    existingSecret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {cpu: "1", memory: 1Gi}

# Each list holds NetworkPolicy rules, and goes only to the workloads that need it. All else is denied.
networkPolicy:
  enabled: true
  prometheus:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
  # To any address, so that node-local caches work.
  dns:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
  # The node's credential service. values-gke.yaml and values-eks.yaml set it.
  identity: []
  # The bucket and the cloud's token service. Add `to` if they have fixed addresses.
  archive:
    - ports: [{port: 443}]
  # The default is any address on the ports in kafka.brokers.
  kafka: []
  kagent:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kagent}}}]
      ports: [{port: 8083}]
  ledger:
    - to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: postgres}}}]
      ports: [{port: 5432}]

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Whatever your Prometheus selects monitors and rules by.
  labels: {}
  # Where docs/runbook.md is published, for the alerts' links.
  runbookUrl: docs/runbook.md
