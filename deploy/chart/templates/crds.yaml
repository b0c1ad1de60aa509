{{- /* Templates, because Helm never upgrades a chart's crds/ folder. Kept, because the policies would go with them. */}}
{{- if ne .Values.install "kyverno" }}
{{- range (.Files.Get "files/crds/kustomization.yaml" | fromYaml).resources }}
{{ include "offshoot.shared" (dict "root" $ "path" (print "files/crds/" .) "keep" true) }}
{{- end }}
{{- end }}
