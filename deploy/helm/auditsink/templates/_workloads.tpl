{{/*
The enabled workloads, as a YAML list. Each says what it uses, and so gets those mounts, variables and network rules
and no others. Templates that take a workload expect `$` under its key `root`.
*/}}
{{- define "auditsink.workloads" -}}
{{- $fleet := not (empty .Values.kafka.brokers) -}}
{{- $agentKey := .Values.signingKey.existingSecret | required "set signingKey.existingSecret to a Secret that holds signing.key" }}
- name: agent
  signingKey: {{ quote $agentKey }}
  uses: {policy: true, admission: true, metrics: true, archive: {{ not $fleet }}, kafka: {{ $fleet }}}
{{- if $fleet }}
- name: archiver
  signingKey: {{ .Values.archiver.signingKey.existingSecret | required "with kafka.brokers, set archiver.signingKey.existingSecret" | quote }}
  uses: {policy: true, metrics: true, archive: true, kafka: true, trustedKeys: true}
{{- end }}
{{- if .Values.verify.enabled }}
- name: verify
  uses: {archive: true, trustedKeys: true}
{{- end }}
{{- range $name := list "compact" "expire" }}
{{- if (get $.Values $name).enabled }}
- name: {{ $name }}
  signingKey: {{ $.Values.maintainerKey.existingSecret | required (print $name " needs maintainerKey.existingSecret") | quote }}
  uses: {archive: true, trustedKeys: true}
{{- end }}
{{- end }}
{{- with .Values.collector }}
{{- if .enabled }}
- name: collector
  signingKey: {{ .signingKey.existingSecret | default $agentKey | quote }}
  uses:
    {policy: true, admission: true, archive: true, trustedKeys: true, tools: true,
     kagent: {{ not (empty .kagent.url) }}, ledger: {{ not (empty .ledger.existingSecret) }}}
{{- end }}
{{- end }}
{{- end }}

{{- define "auditsink.selector" -}}
app.kubernetes.io/name: auditsink
app.kubernetes.io/instance: {{ quote .root.Release.Name }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "auditsink.metadata" -}}
name: {{ .root.Release.Name }}-{{ .name }}
namespace: {{ quote .root.Release.Namespace }}
labels:
  {{- include "auditsink.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ quote .root.Chart.AppVersion }}
  {{- with .labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Helm reads a number as a float, and would print a large one with an exponent. */}}
{{- define "auditsink.text" -}}
{{- if and (kindIs "float64" .) (eq . (floor .)) }}{{ int64 . }}{{ else }}{{ . }}{{ end -}}
{{- end }}

{{- define "auditsink.kafkaConfig" -}}
{{- $settings := mergeOverwrite (deepCopy .root.Values.kafka.config) (get .root.Values .name).kafka.config -}}
{{- range $setting, $value := $settings }}
{{- $setting }}={{ include "auditsink.text" $value }}
{{ end -}}
{{- end }}

{{- define "auditsink.keyPaths" -}}
{{- $paths := list -}}
{{- range $name, $_ := .root.Values.trustedKeys -}}
{{- $paths = append $paths (printf "/etc/auditsink/trusted-keys/%s" $name) -}}
{{- end -}}
{{- join "," $paths | required (printf "%s needs trustedKeys: give each signing.pub with --set-file trustedKeys.NAME=FILE" .name) -}}
{{- end }}

{{- define "auditsink.pipeline" -}}
/etc/auditsink/pipelines/{{ .Values.policy.pipeline }}
{{- end }}
