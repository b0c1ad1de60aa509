{{- if .Values.monitoring.serviceMonitor -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: offshoot
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "offshoot.monitoringLabels" . | nindent 4 }}
spec:
  # The alerts expect job="offshoot".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: offshoot
  endpoints:
    - port: metrics
{{- end }}
