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
{{ (.Values.serviceAccount).name | default (eq .Values.install "kyverno" | ternary "kyverno-background-controller" "offshoot") }}
{{- end }}

{{/* The defaults are here and not in values.yaml, where an upgrade with --reuse-values would not find them. */}}
{{- define "offshoot.podSecurityContext" -}}
{{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- /* OpenShift gives each namespace its own range of IDs, and refuses any other. */}}
{{- if not (or .Values.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
  {{- $context = merge $context (dict "runAsUser" 65532 "runAsGroup" 65532) }}
{{- end }}
{{- mergeOverwrite $context (.Values.podSecurityContext | default dict) | toYaml }}
{{- end }}

{{- define "offshoot.securityContext" -}}
{{- $context := dict "allowPrivilegeEscalation" false "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
{{- mergeOverwrite $context (.Values.securityContext | default dict) | toYaml }}
{{- end }}

{{/*
The objects in the file `path`, which is a copy of the kustomizations' own, moved into the release.
They get the `labels` too. With `keep`, uninstalling leaves them. It always leaves a role that aggregates others: deleted along with those, it may
be made again by Kubernetes, without the marks that Helm needs to install over it.
*/}}
{{- define "offshoot.shared" -}}
{{- $root := .root }}
{{- range $root.Files.Get .path | required (printf "%s is missing from the chart" .path) | splitList "\n---\n" }}
  {{- $object := fromYaml . }}
  {{- $metadata := $object.metadata }}
  {{- $_ := set $metadata "labels" (merge (include "offshoot.labels" $root | fromYaml) ($metadata.labels | default dict) ($.labels | default dict)) }}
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
    {{- with ($root.Values.serviceAccount).annotations }}
      {{- $_ = set $metadata "annotations" . }}
    {{- end }}
  {{- end }}
  {{- range $object.subjects }}
    {{- $_ = set . "name" (include "offshoot.serviceAccount" $root) }}
    {{- $_ = set . "namespace" $root.Release.Namespace }}
  {{- end }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
