{{- define "offshoot.labels" -}}
app.kubernetes.io/name: offshoot
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "offshoot.monitoringLabels" -}}
{{ merge (include "offshoot.labels" . | fromYaml) .Values.monitoring.labels | toYaml }}
{{- end }}

{{- define "offshoot.serviceAccount" -}}
{{ eq .Values.install "kyverno" | ternary "kyverno-background-controller" "offshoot" }}
{{- end }}

{{/*
The objects in the file `path`, which is shared with the kustomizations, moved into the release.
With `keep`, uninstalling leaves them. It always leaves a role that aggregates others: deleted along with those, it may
be made again by Kubernetes, without the marks that Helm needs to install over it.
*/}}
{{- define "offshoot.shared" -}}
{{- $root := .root }}
{{- range $root.Files.Get .path | required (printf "%s is missing: files/ needs symbolic links" .path) | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- $metadata := $object.metadata }}
  {{- $_ := set $metadata "labels" (merge (include "offshoot.labels" $root | fromYaml) ($metadata.labels | default dict)) }}
  {{- if or $.keep $object.aggregationRule }}
    {{- $_ = merge $metadata (dict "annotations" (dict "helm.sh/resource-policy" "keep")) }}
  {{- end }}
  {{- if $metadata.namespace }}
    {{- $_ = set $metadata "namespace" $root.Release.Namespace }}
  {{- end }}
  {{- if eq $object.kind "Namespace" }}
    {{- $_ = set $metadata "name" $root.Release.Namespace }}
  {{- else if eq $object.kind "ServiceAccount" }}
    {{- $_ = set $metadata "name" (include "offshoot.serviceAccount" $root) }}
  {{- end }}
  {{- range $object.subjects }}
    {{- $_ = set . "name" (include "offshoot.serviceAccount" $root) }}
    {{- $_ = set . "namespace" $root.Release.Namespace }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
