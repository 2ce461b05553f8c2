{{- if .Values.networkPolicy.enabled }}
{{- $rules := deepCopy .Values.networkPolicy }}
{{- if not $rules.kafka }}
  {{- $ports := list }}
  {{- range .Values.kafka.brokers }}
    {{- $ports = append $ports (dict "port" (splitList ":" . | last | atoi)) }}
  {{- end }}
  {{- $_ := set $rules "kafka" (list (dict "ports" (uniq $ports))) }}
{{- end }}
{{- $_ := set $rules "archive" (concat $rules.archive $rules.identity) }}

{{- range $workload := include "auditsink.workloads" . | fromYamlArray }}
{{- $_ := set . "root" $ }}
{{- $egress := $rules.dns }}
{{- range $peer := list "archive" "kafka" "kagent" "ledger" }}
  {{- if get $workload.uses $peer }}
    {{- $egress = concat $egress (get $rules $peer) }}
  {{- end }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "auditsink.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- /* A rule with an empty `from` would admit everyone. */}}
  {{- if and .uses.metrics $rules.prometheus }}
  ingress:
    - from: {{- toYaml $rules.prometheus | nindent 8 }}
      ports: [{port: {{ (get $.Values .name).port }}}]
  {{- end }}
  egress: {{- toYaml $egress | nindent 4 }}
{{- end }}
{{- end }}
