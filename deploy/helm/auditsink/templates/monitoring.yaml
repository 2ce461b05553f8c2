{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "auditsink.metadata" (dict "root" . "name" "metrics" "labels" $monitoring.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: auditsink
      app.kubernetes.io/instance: {{ quote .Release.Name }}
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}

{{- if $monitoring.alerts }}
{{- /* The file is plain Prometheus rules, for a release called auditsink in a namespace called auditsink. */}}
{{- $rules := .Files.Get "files/alerts.yaml"
      | replace "namespace=\"auditsink\"" (printf "namespace=%q" .Release.Namespace)
      | replace "\"auditsink-" (printf "\"%s-" .Release.Name)
      | replace "docs/runbook.md" $monitoring.runbookUrl }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "auditsink.metadata" (dict "root" . "name" "alerts" "labels" $monitoring.labels) | nindent 2 }}
spec: {{- nindent 2 $rules }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "auditsink.metadata" (dict "root" . "name" "dashboard" "labels" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  auditsink.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
