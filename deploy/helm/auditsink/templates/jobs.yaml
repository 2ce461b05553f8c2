{{- define "auditsink.job.verify" -}}
args: [verify, --heads=/var/lib/heads/heads.json, --save-heads=/var/lib/heads/heads.json]
mounts: [{name: heads, mountPath: /var/lib/heads}]
volumes:
  - name: heads
    persistentVolumeClaim:
      claimName: {{ .Values.verify.heads.existingClaim | default (print .Release.Name "-heads") | quote }}
{{- end }}

{{- define "auditsink.job.compact" -}}
args: [compact]
mounts: [{name: scratch, mountPath: /tmp}]
volumes: [{name: scratch, emptyDir: {sizeLimit: {{ quote .Values.compact.scratchSize }}}}]
{{- end }}

{{- define "auditsink.job.expire" -}}
args: [expire, --delete]
{{- end }}

{{- define "auditsink.job.collector" -}}
command: [bash, /etc/auditsink/collector/collect]
args: [{{ include "auditsink.pipeline" . | quote }}]
env:
  AUDITSINK_NODE: collector
  AUDITSINK_STATE: /tmp/state
  KAGENT_URL: {{ quote .Values.collector.kagent.url }}
  LEDGER: {{ empty .Values.collector.ledger.existingSecret | ternary "" "yes" | quote }}
  LOOKBACK_HOURS: {{ .Values.collector.lookbackHours }}
mounts:
  - {name: scratch, mountPath: /tmp}
  - {name: collector, mountPath: /etc/auditsink/collector, readOnly: true}
volumes:
  - {name: scratch, emptyDir: {sizeLimit: 2Gi}}
  - {name: collector, configMap: {name: {{ .Release.Name }}-collector}}
{{- end }}

{{- range include "auditsink.workloads" . | fromYamlArray }}
{{- $own := get $.Values .name }}
{{- if $own.schedule }}
{{- $_ := set . "root" $ }}
{{- $_ = set . "restartPolicy" "Never" }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  schedule: {{ quote $own.schedule }}
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      activeDeadlineSeconds: {{ int $own.deadlineSeconds }}
      backoffLimit: 2
      podFailurePolicy:
        rules:
          # Exit 1 is a finding, and another try would only find it again.
          - action: FailJob
            onExitCodes: {operator: In, values: [1]}
          - action: Ignore
            onPodConditions: [{type: DisruptionTarget, status: "True"}]
      template: {{- include "auditsink.pod" (merge (include (print "auditsink.job." .name) $ | fromYaml) .) | nindent 8 }}
{{- end }}
{{- end }}

{{- if and .Values.verify.enabled (not .Values.verify.heads.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "auditsink.metadata" (dict "root" . "name" "heads") | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.verify.heads.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.verify.heads.size }}}
{{- end }}
