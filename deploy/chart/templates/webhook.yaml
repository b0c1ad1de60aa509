{{- if eq .Values.install "webhook" }}
{{- range list "configuration" "rights" "service" }}
{{ include "offshoot.shared" (dict "root" $ "path" (printf "files/webhook/%s.yaml" .)) }}
{{- end }}
{{- end }}
