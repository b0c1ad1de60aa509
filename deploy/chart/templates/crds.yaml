{{- /* Templates, because Helm never upgrades a chart's crds/ folder. Kept, because the policies would go with them. */}}
{{- if and (ne .Values.install "kyverno") (ne (toString (.Values.crds).install) "false") }}
{{- range $path, $_ := .Files.Glob "files/crds/*.yaml" }}
{{ include "offshoot.shared" (dict "root" $ "path" $path "keep" true) }}
{{- end }}
{{- else }}
{{- /* Named by the user, because `lookup` finds nothing under `helm template` and Argo CD. */}}
{{- range (.Values.crds).supply }}
{{ include "offshoot.shared" (dict "root" $ "path" (printf "files/crds/%s.yaml" .) "keep" true "labels" (dict "offshoot.dev/supplied" "true")) }}
{{- end }}
{{- end }}
