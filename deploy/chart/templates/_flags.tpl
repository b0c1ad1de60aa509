{{/* The container's arguments, as a list. */}}
{{- define "offshoot.args" -}}
{{- $besideKyverno := eq .Values.install "kyverno" -}}
- run
- --namespace=$(POD_NAMESPACE)
- --listen=:8000
{{- if eq .Values.install "webhook" }}
{{- with .Values.webhook }}
- --webhook-listen=:{{ int .port }}
{{- if .url }}
- {{ print "--webhook-url=" .url | quote }}
{{- else }}
- --webhook-service=offshoot-webhook
{{- end }}
{{- if .certificateSecret }}
- --webhook-cert-dir=/etc/offshoot/certificate
{{- end }}
{{- if .failClosed }}
- --webhook-fail-closed
{{- end }}
{{- if .clientCAConfigMap }}
- --webhook-client-ca=/etc/offshoot/client-ca/ca.crt
{{- end }}
{{- end }}
{{- end }}
{{- if or $besideKyverno .Values.kyverno.namespace }}
- --kyverno-namespace={{ .Values.kyverno.namespace | default "$(POD_NAMESPACE)" }}
{{- end }}
{{- /* A trial that held Kyverno's Lease would stop Kyverno, and then nobody would write. */}}
{{- if or .Values.leaseName (and $besideKyverno (not .Values.dryRun)) }}
- --lease-name={{ .Values.leaseName | default "kyverno-background-controller" }}
{{- end }}
{{- if .Values.dryRun }}
- --dry-run
{{- end }}
{{- with .Values.exceptionNamespace }}
- {{ print "--exception-namespace=" . | quote }}
{{- end }}
{{- if .Values.settings }}
- --config-map=offshoot
{{- end }}
{{- with .Values.tenancy.defaultServiceAccount }}
- --default-service-account={{ . }}
{{- end }}
{{- with .Values.massDeletion }}
{{- if hasKey . "limit" }}
- --mass-deletion-limit={{ int64 .limit }}
{{- end }}
{{- if hasKey . "waitSeconds" }}
- --mass-deletion-wait={{ int64 .waitSeconds }}
{{- end }}
{{- if .requireApproval }}
- --require-approval
{{- end }}
{{- end }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}
