{{- if .Values.extraRules -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:extra
  labels:
    {{- include "offshoot.labels" . | nindent 4 }}
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules: {{- toYaml .Values.extraRules | nindent 2 }}
{{- end }}
