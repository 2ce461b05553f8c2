{{/*
The pod template of a workload. The caller adds `args`, and may add `command`, `env`, `volumes`, `mounts`, `initContainers`,
`securityContext` and `restartPolicy`.
*/}}
{{- define "auditsink.pod" -}}
{{- $values := .root.Values -}}
{{- $release := .root.Release.Name -}}
{{- $own := get $values .name -}}
{{- $args := .args -}}
{{- $env := .env | default dict -}}
{{- $secrets := compact (list $own.credentialsSecret) -}}
{{- $annotations := deepCopy $values.podAnnotations -}}
{{- /* Each is mounted at /etc/auditsink/NAME. No mount has a subPath, so the kubelet keeps them all up to date. */ -}}
{{- $configMaps := dict -}}
{{- $secretFolders := dict -}}
{{- $mounts := .mounts | default list -}}

{{- range $flag, $value := $own.flags -}}
  {{- $args = append $args (printf "--%s=%s" $flag (include "auditsink.text" $value)) -}}
{{- end -}}
{{- if .uses.archive -}}
  {{- $_ := set $env "AUDITSINK_ARCHIVE" ($values.archive.url | required "set archive.url to s3://BUCKET/PREFIX or gs://BUCKET/PREFIX") -}}
{{- else if $own.credentialsSecret -}}
  {{- fail "with kafka.brokers the agents need no bucket credentials; remove agent.credentialsSecret" -}}
{{- end -}}
{{- with .signingKey -}}
  {{- $_ := set $secretFolders "signing-key" . -}}
  {{- $_ = set $env "AUDITSINK_SIGNING_KEY" "/etc/auditsink/signing-key/signing.key" -}}
{{- end -}}
{{- if .uses.trustedKeys -}}
  {{- $_ := set $configMaps "trusted-keys" (print $release "-trusted-keys") -}}
  {{- $_ = set $env "AUDITSINK_KEY" (include "auditsink.keyPaths" .) -}}
  {{- $_ = set $annotations "checksum/trusted-keys" (toJson $values.trustedKeys | sha256sum) -}}
{{- end -}}
{{- if and $own.schedule $values.retired.keys -}}
  {{- $_ := set $configMaps "retired-keys" (print $release "-retired-keys") -}}
  {{- $paths := list -}}
  {{- range $name, $_ := $values.retired.keys -}}
    {{- $paths = append $paths (print "/etc/auditsink/retired-keys/" $name) -}}
  {{- end -}}
  {{- $_ = set $env "AUDITSINK_RETIRED_KEY" (join "," $paths) -}}
  {{- if ne .name "verify" -}}
    {{- $_ = set $configMaps "retired-heads" ($values.retired.headsConfigMap | required "retired.keys needs retired.headsConfigMap") -}}
    {{- $_ = set $env "AUDITSINK_HEADS" "/etc/auditsink/retired-heads/heads.json" -}}
  {{- end -}}
{{- end -}}
{{- if .uses.policy -}}
  {{- /* One flat ConfigMap is both folders, so that its files change together and a new one needs no new pod. */ -}}
  {{- $_ := set $configMaps "pipelines" ($values.policy.existingConfigMap | default (print $release "-policy")) -}}
  {{- $mounts = append $mounts (dict "name" "pipelines" "mountPath" "/etc/auditsink/schemas" "readOnly" true) -}}
  {{- with $values.policy.allowedSignersConfigMap -}}
    {{- $_ = set $configMaps "reviewers" . -}}
    {{- $_ = set $env "AUDITSINK_ALLOWED_SIGNERS" "/etc/auditsink/reviewers/allowed_signers" -}}
  {{- end -}}
{{- end -}}
{{- if and .uses.admission $values.pseudonymKey.existingSecret -}}
  {{- $_ := set $secretFolders "pseudonym-key" $values.pseudonymKey.existingSecret -}}
  {{- $_ = set $env "AUDITSINK_PSEUDONYM_KEY" "/etc/auditsink/pseudonym-key/pseudonym.key" -}}
{{- end -}}
{{- if .uses.metrics -}}
  {{- $_ := set $env "AUDITSINK_LISTEN" (printf "%s:%d" $values.listenHost (int $own.port)) -}}
{{- end -}}
{{- if .uses.ledger -}}
  {{- $secrets = append $secrets $own.ledger.existingSecret -}}
{{- end -}}
{{- if .uses.kafka -}}
  {{- $_ := set $configMaps "kafka" (print $release "-kafka") -}}
  {{- $_ = set $annotations "checksum/kafka" (include "auditsink.kafkaConfig" . | sha256sum) -}}
  {{- /* Variables and not flags, so that `doctor` finds them too. */ -}}
  {{- $_ = set $env "AUDITSINK_KAFKA" (join "," $values.kafka.brokers) -}}
  {{- $_ = set $env "AUDITSINK_KAFKA_TOPIC" $values.kafka.topic -}}
  {{- $_ = set $env "AUDITSINK_KAFKA_CONFIG" (printf "/etc/auditsink/kafka/%s.properties" .name) -}}
  {{- if $own.kafka.existingSecret -}}
    {{- $_ = set $secretFolders "kafka-secret" $own.kafka.existingSecret -}}
  {{- else if $values.kafka.secretSettings -}}
    {{- fail (printf "kafka.secretSettings needs %s.kafka.existingSecret" .name) -}}
  {{- end -}}
  {{- $pairs := list -}}
  {{- range $setting, $key := $values.kafka.secretSettings -}}
    {{- $pairs = append $pairs (printf "%s=/etc/auditsink/kafka-secret/%s" $setting $key) -}}
    {{- $_ = set $env "AUDITSINK_KAFKA_SECRET" (join "," $pairs) -}}
  {{- end -}}
{{- end -}}

{{- $volumes := .volumes | default list -}}
{{- range $name, $source := $configMaps -}}
  {{- $volumes = append $volumes (dict "name" $name "configMap" (dict "name" $source)) -}}
{{- end -}}
{{- range $name, $source := $secretFolders -}}
  {{- $volumes = append $volumes (dict "name" $name "secret" (dict "secretName" $source "defaultMode" 0440)) -}}
{{- end -}}
{{- range $name := keys $configMaps $secretFolders | sortAlpha -}}
  {{- $mounts = append $mounts (dict "name" $name "mountPath" (print "/etc/auditsink/" $name) "readOnly" true) -}}
{{- end -}}
{{- $context := dict "runAsNonRoot" true "runAsUser" 65532 "runAsGroup" 65532 "fsGroup" 65532 -}}
{{- $_ := set $context "seccompProfile" (dict "type" "RuntimeDefault") -}}

metadata:
  labels:
    {{- include "auditsink.selector" . | nindent 4 }}
    {{- with $values.podLabels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- with $annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  serviceAccountName: {{ $release }}-{{ .name }}
  automountServiceAccountToken: false
  # A Service called auditsink would otherwise add variables that start with AUDITSINK_.
  enableServiceLinks: false
  restartPolicy: {{ .restartPolicy | default "Always" }}
  terminationGracePeriodSeconds: 15
  {{- if $values.hostNetwork }}
  hostNetwork: true
  dnsPolicy: ClusterFirstWithHostNet
  {{- end }}
  securityContext: {{- mergeOverwrite $context (.securityContext | default dict) | toYaml | nindent 4 }}
  {{- $placement := pick $own "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- $extras := pick . "initContainers" "topologySpreadConstraints" }}
  {{- range $key, $value := merge $placement $extras (pick $values "imagePullSecrets") }}
  {{- if $value }}
  {{- dict $key $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
  containers:
    - name: {{ .name }}
      image: {{ include "auditsink.image" . }}
      imagePullPolicy: {{ $values.imagePullPolicy }}
      command: {{ .command | default (list "auditsink") | toJson }}
      args: {{- toYaml $args | nindent 8 }}
      env:
        {{- if eq .name "agent" }}
        - name: AUDITSINK_NODE
          valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
        {{- end }}
        {{- range $name, $value := mergeOverwrite $env $values.env ($own.env | default dict) }}
        - name: {{ $name }}
          value: {{ include "auditsink.text" $value | quote }}
        {{- end }}
      {{- with $secrets }}
      envFrom:
        {{- range . }}
        - secretRef: {name: {{ quote . }}}
        {{- end }}
      {{- end }}
      {{- if .uses.metrics }}
      ports:
        - {name: metrics, containerPort: {{ $own.port }}}
      # Neither probe depends on the store or on Kafka. Checking a large spool after a crash can take minutes.
      startupProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 2
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        timeoutSeconds: 5
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        timeoutSeconds: 5
        failureThreshold: 6
      {{- end }}
      resources: {{- toYaml $own.resources | nindent 8 }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts: {{- concat $mounts ($own.extraVolumeMounts | default list) | toYaml | nindent 8 }}
  volumes: {{- concat $volumes ($own.extraVolumes | default list) | toYaml | nindent 4 }}
{{- end }}

{{- define "auditsink.image" -}}
{{- $image := ternary .root.Values.toolsImage .root.Values.image (not (empty .uses.tools)) -}}
{{- if $image.digest -}}
{{ printf "%s@%s" $image.repository $image.digest | quote }}
{{- else -}}
{{ printf "%s:%s" $image.repository ($image.tag | default .root.Chart.AppVersion) | quote }}
{{- end -}}
{{- end }}
