{{- if .Values.createNamespace }}
{{- /* Kept, because it holds the key and the ledgers. */}}
{{ include "offshoot.shared" (dict "root" $ "path" "files/base/namespace.yaml" "keep" true) }}
{{- end }}
{{- if or (ne .Values.install "kyverno") .Values.kyverno.createServiceAccount }}
{{ include "offshoot.shared" (dict "root" $ "path" "files/base/service-account.yaml") }}
{{- end }}
{{- range list "role" "cluster-roles" "reader-role" "metrics-service" }}
{{ include "offshoot.shared" (dict "root" $ "path" (printf "files/base/%s.yaml" .)) }}
{{- end }}
