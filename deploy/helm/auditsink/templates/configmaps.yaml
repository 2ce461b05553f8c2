{{- if not .Values.policy.existingConfigMap }}
{{- $lock := print (trimSuffix (ext .Values.policy.pipeline) .Values.policy.pipeline) ".lock" }}
{{- $files := dict }}
{{- /* policy/ holds links to the repository's two folders, which `helm package` follows. */}}
{{- range $pattern := list "policy/schemas/*.yaml" "policy/pipelines/*.yaml" (print "policy/pipelines/" $lock) }}
  {{- range $path, $bytes := $.Files.Glob $pattern }}
    {{- $_ := set $files (base $path) (toString $bytes) }}
  {{- end }}
{{- end }}
{{- $files = mergeOverwrite $files .Values.policy.files }}
{{- range list .Values.policy.pipeline $lock }}
  {{- if not (hasKey $files .) }}
    {{- fail (printf "the policy has no %s; add it to policy.files (`auditsink schema approve` writes the lock)" .) }}
  {{- end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "auditsink.metadata" (dict "root" . "name" "policy") | nindent 2 }}
data: {{- toYaml $files | nindent 2 }}
{{- end }}

{{- range $name, $keys := dict "trusted-keys" .Values.trustedKeys "retired-keys" .Values.retired.keys }}
{{- if $keys }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "auditsink.metadata" (dict "root" $ "name" $name) | nindent 2 }}
data: {{- toYaml $keys | nindent 2 }}
{{- end }}
{{- end }}

{{- if .Values.kafka.brokers }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "auditsink.metadata" (dict "root" . "name" "kafka") | nindent 2 }}
data:
  {{- range list "agent" "archiver" }}
  {{ . }}.properties: {{ include "auditsink.kafkaConfig" (dict "root" $ "name" .) | quote }}
  {{- end }}
{{- end }}

{{- if .Values.collector.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "auditsink.metadata" (dict "root" . "name" "collector") | nindent 2 }}
data: {{- (.Files.Glob "files/collect").AsConfig | nindent 2 }}
{{- end }}
