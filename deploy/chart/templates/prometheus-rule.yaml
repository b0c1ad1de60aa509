{{- if .Values.monitoring.prometheusRule }}
{{- $spec := .Files.Get "files/monitoring/alerts.yaml" | fromYaml }}
{{- if .Values.dryRun }}
  {{- /* A trial is meant not to write. */}}
  {{- range $group := $spec.groups }}
    {{- $rules := list }}
    {{- range $group.rules }}
      {{- if not (has .alert (list "OffshootNoLeader" "OffshootKyvernoActive")) }}
        {{- $rules = append $rules . }}
      {{- end }}
    {{- end }}
    {{- $_ := set $group "rules" $rules }}
  {{- end }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: offshoot
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "offshoot.monitoringLabels" . | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
