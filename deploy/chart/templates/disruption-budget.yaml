{{- if .Values.podDisruptionBudget.enabled -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: offshoot
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  # Neither a lone replica nor a broken one blocks a drain.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: offshoot
{{- end }}
