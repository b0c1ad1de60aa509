{{- if .Values.monitoring.dashboard -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: offshoot-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (include "offshoot.monitoringLabels" . | fromYaml) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  offshoot.json: {{ .Files.Get "files/monitoring/dashboard.json" | quote }}
{{- end }}
