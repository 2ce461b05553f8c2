{{- range include "auditsink.workloads" . | fromYamlArray }}
{{- if eq .name "archiver" }}
{{- $_ := set . "root" $ }}
{{- $selector := dict "matchLabels" (include "auditsink.selector" . | fromYaml) }}
{{- $_ = set . "args" (list "archiver" (include "auditsink.pipeline" $)) }}
{{- $_ = set . "topologySpreadConstraints" (list (dict
      "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" $selector)) }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  replicas: {{ $.Values.archiver.replicas }}
  selector: {{- toYaml $selector | nindent 4 }}
  template: {{- include "auditsink.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {{- toYaml $selector | nindent 4 }}
{{- end }}
{{- end }}
