{{/* Gives a text if a rollout's agents overlap. On the node's own network, two agents would need the same port. */}}
{{- define "auditsink.overlaps" -}}
{{- if and .Values.agent.overlap (not .Values.hostNetwork) }}yes{{ end -}}
{{- end }}

{{- define "auditsink.agent" -}}
{{- $agent := .root.Values.agent -}}
{{- $user := ternary 0 65532 $agent.runAsRoot -}}
args: [run, {{ include "auditsink.pipeline" .root | quote }}{{ if include "auditsink.overlaps" .root }}, --standby{{ end }}]
env:
  AUDITSINK_POD_LOGS: {{ quote $agent.podLogs }}
  AUDITSINK_STATE: /var/lib/auditsink
securityContext:
  runAsNonRoot: {{ not $agent.runAsRoot }}
  runAsUser: {{ $user }}
  # Group 0 can read the kubelet's logs.
  supplementalGroups: [0]
  {{- with $agent.seLinuxOptions }}
  seLinuxOptions: {{ toJson . }}
  {{- end }}
{{- if $agent.state.chown }}
initContainers:
  - name: own-state
    image: {{ include "auditsink.image" . }}
    imagePullPolicy: {{ .root.Values.imagePullPolicy }}
    command: [chown, -hR, "{{ $user }}:65532", /var/lib/auditsink]
    resources: {{ toJson $agent.resources }}
    securityContext:
      runAsNonRoot: false
      runAsUser: 0
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL], add: [CHOWN]}
    volumeMounts: [{name: state, mountPath: /var/lib/auditsink}]
{{- end }}
mounts:
  - {name: state, mountPath: /var/lib/auditsink}
  - {name: pod-logs, mountPath: {{ quote $agent.podLogs }}, readOnly: true}
  {{- range $index, $path := $agent.hostFolders }}
  - {name: host-{{ $index }}, mountPath: {{ quote $path }}, readOnly: true}
  {{- end }}
volumes:
  - name: state
    hostPath:
      path: {{ printf "%s/%s.%s" $agent.state.hostPath .root.Release.Namespace .root.Release.Name | clean | quote }}
      type: DirectoryOrCreate
  - {name: pod-logs, hostPath: {path: {{ quote $agent.podLogs }}, type: Directory}}
  {{- range $index, $path := $agent.hostFolders }}
  # A node without the folder must still run its agent.
  - {name: host-{{ $index }}, hostPath: {path: {{ quote $path }}, type: DirectoryOrCreate}}
  {{- end }}
{{- end }}

{{- range include "auditsink.workloads" . | fromYamlArray }}
{{- if eq .name "agent" }}
{{- $_ := set . "root" $ }}
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "auditsink.selector" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    {{- $atOnce := toJson $.Values.agent.maxUnavailable }}
    {{- if include "auditsink.overlaps" $ }}
    # The new agent stands by until the old one has ended, so that the node's pods are never unwatched.
    rollingUpdate: {maxSurge: {{ $atOnce }}, maxUnavailable: 0}
    {{- else }}
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ $atOnce }}}
    {{- end }}
  template: {{- include "auditsink.pod" (merge (include "auditsink.agent" . | fromYaml) .) | nindent 4 }}
{{- if $.Values.agent.priorityQuota }}
---
apiVersion: v1
kind: ResourceQuota
metadata: {{- include "auditsink.metadata" . | nindent 2 }}
spec:
  hard: {pods: "100000"}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [{{ quote $.Values.agent.priorityClassName }}]}
{{- end }}
{{- end }}
{{- end }}
