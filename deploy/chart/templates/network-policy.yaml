{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: offshoot
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "offshoot.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: offshoot
  # Egress stays open, because policies may call any service.
  policyTypes: [Ingress]
  ingress:
    - ports:
        - {port: 8000, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if eq .Values.install "webhook" }}
    - ports:
        - {port: {{ int .Values.webhook.port }}, protocol: TCP}
      {{- with .Values.networkPolicy.apiServerCIDRs }}
      from:
        {{- range . }}
        - ipBlock:
            cidr: {{ quote . }}
        {{- end }}
      {{- end }}
    {{- end }}
{{- end }}
