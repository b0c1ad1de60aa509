{{- /* Values that the schema accepts one by one, but that would be ignored or do harm together. */}}
{{- range $value := list "url" "certificateSecret" "clientCAConfigMap" }}
  {{- if and (get $.Values.webhook $value) (ne $.Values.install "webhook") }}
    {{- fail (printf "webhook.%s needs install=webhook" $value) }}
  {{- end }}
{{- end }}
{{- if and .Values.kyverno.createServiceAccount (ne .Values.install "kyverno") }}
  {{- fail "kyverno.createServiceAccount needs install=kyverno" }}
{{- end }}
{{- if and .Values.createNamespace (eq .Values.install "kyverno") }}
  {{- fail "with install=kyverno the namespace belongs to Kyverno: unset createNamespace" }}
{{- end }}
{{- if hasKey .Values.podLabels "app.kubernetes.io/name" }}
  {{- fail "app.kubernetes.io/name selects the Pods: take it out of podLabels" }}
{{- end }}
{{- if and .Values.dryRun (eq .Values.install "webhook") }}
  {{- fail "a dry run serves no webhook: unset dryRun, or choose another install" }}
{{- end }}
{{- if and .Values.webhook.failClosed (ne .Values.install "webhook") }}
  {{- fail "webhook.failClosed needs install=webhook" }}
{{- end }}
{{- with .Values.tenancy }}
  {{- if and .writePolicies (not .defaultServiceAccount) (not $.Values.webhook.failClosed) }}
    {{- fail "tenancy.writePolicies would lend the controller's rights to tenants: set tenancy.defaultServiceAccount, or webhook.failClosed" }}
  {{- end }}
  {{- if and .serviceAccountNames (not .impersonate) (not .defaultServiceAccount) }}
    {{- fail "tenancy.serviceAccountNames needs tenancy.impersonate or tenancy.defaultServiceAccount" }}
  {{- end }}
  {{- if and .serviceAccountNames .defaultServiceAccount (not (has .defaultServiceAccount .serviceAccountNames)) }}
    {{- fail "no policy could act as tenancy.defaultServiceAccount: add it to tenancy.serviceAccountNames" }}
  {{- end }}
{{- end }}
{{- if and (.Values.crds).supply (ne .Values.install "kyverno") }}
  {{- fail "crds.supply needs install=kyverno: the other installs bring every CRD" }}
{{- end }}
