# Nothing is installed until a Kustomization of yours includes this file. Replace REGISTRY, OWNER and BUCKET, and create
# the Secrets agent-key and maintainer-key and the ConfigMap public-keys in the namespace. It needs Flux 2.8.
apiVersion: v1
kind: Namespace
metadata:
  name: auditsink
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata: {name: auditsink, namespace: auditsink}
spec:
  interval: 1h
  url: oci://REGISTRY/OWNER/charts/auditsink
  ref: {tag: 0.1.0}
  layerSelector: {mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip, operation: copy}
  verify:
    provider: cosign
    matchOIDCIdentity:
      - issuer: ^https://token\.actions\.githubusercontent\.com$
        subject: ^https://github\.com/OWNER/auditsink/\.github/workflows/release\.yaml@refs/tags/v[0-9.]+$
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata: {name: auditsink, namespace: auditsink}
spec:
  interval: 1h
  chartRef: {kind: OCIRepository, name: auditsink}
  # The heads' claim can stay Pending until verify first runs, and Helm would wait for it.
  install: {disableWait: true}
  upgrade: {disableWait: true}
  driftDetection: {mode: enabled}
  valuesFrom:
    - {kind: ConfigMap, name: public-keys, valuesKey: agents.pub, targetPath: trustedKeys.agents}
    - {kind: ConfigMap, name: public-keys, valuesKey: maintainer.pub, targetPath: trustedKeys.maintainer}
  # Add what values-gke.yaml or values-eks.yaml sets.
  values:
    archive: {url: "gs://BUCKET/audit"}
    signingKey: {existingSecret: agent-key}
    maintainerKey: {existingSecret: maintainer-key}
    verify: {enabled: true}
    compact: {enabled: true}
    expire: {enabled: true}
    monitoring: {podMonitor: true, alerts: true, dashboard: true}
