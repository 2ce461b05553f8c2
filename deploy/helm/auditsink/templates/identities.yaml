{{- range include "auditsink.workloads" . | fromYamlArray }}
{{- $_ := set . "root" $ }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "auditsink.metadata" . | nindent 2 }}
  {{- with (get $.Values .name).serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
