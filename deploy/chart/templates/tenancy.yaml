{{- with .Values.tenancy }}
{{- if or .impersonate .defaultServiceAccount }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:impersonate
  labels:
    {{- include "offshoot.labels" $ | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [impersonate]
    {{- with .serviceAccountNames }}
    resourceNames: {{- toYaml . | nindent 6 }}
    {{- end }}
---
{{- /* It is bound, because the label that aggregates a role would give this to Kyverno's own role too. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offshoot:impersonate
  labels:
    {{- include "offshoot.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offshoot:impersonate
subjects:
  - kind: ServiceAccount
    name: {{ include "offshoot.serviceAccount" $ }}
    namespace: {{ $.Release.Namespace }}
{{- end }}
{{- $reading := list "get" "list" "watch" }}
{{- $writing := concat $reading (list "create" "update" "patch" "delete") }}
{{- range list (dict "name" "read" "roles" .readPolicies "verbs" $reading) (dict "name" "write" "roles" .writePolicies "verbs" $writing) }}
{{- if .roles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:{{ .name }}-policies
  labels:
    {{- include "offshoot.labels" $ | nindent 4 }}
    {{- range .roles }}
    rbac.authorization.k8s.io/aggregate-to-{{ . }}: "true"
    {{- end }}
{{- /* Exceptions are left out: one would let a tenant exempt itself. */}}
rules:
  - apiGroups: [kyverno.io]
    resources: [policies]
    verbs: {{ toJson .verbs }}
  - apiGroups: [policies.kyverno.io]
    resources: [namespacedgeneratingpolicies, namespacedmutatingpolicies]
    verbs: {{ toJson .verbs }}
{{- end }}
{{- end }}
{{- end }}
