{{- with .Values.settings -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: offshoot
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "offshoot.labels" $ | nindent 4 }}
data:
  {{- range $key, $value := . }}
  {{ quote $key }}: {{ kindIs "string" $value | ternary $value (toJson $value) | quote }}
  {{- end }}
{{- end }}
