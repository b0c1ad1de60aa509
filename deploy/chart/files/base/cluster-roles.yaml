# Collects the roles that were written for Kyverno's background controller, under either of its label sets.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        rbac.kyverno.io/aggregate-to-background-controller: "true"
    - matchLabels:
        app.kubernetes.io/component: background-controller
        app.kubernetes.io/instance: kyverno
        app.kubernetes.io/part-of: kyverno
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:core
  labels:
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, globalcontextentries, policies, policyexceptions]
    verbs: [get, list, watch]
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies/status, policies/status]
    verbs: [update, patch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies
      - mutatingpolicies
      - namespacedgeneratingpolicies
      - namespacedmutatingpolicies
      - policyexceptions
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies/status
      - mutatingpolicies/status
      - namespacedgeneratingpolicies/status
      - namespacedmutatingpolicies/status
    verbs: [update, patch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  # Whether Kyverno's background controller is at work, and whether its admission controller is installed.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kyverno-background-controller]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [kyverno-resource-validating-webhook-cfg]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
  # The kinds that Kyverno may write by default. They are watched too, and `view` does not cover them all.
  - apiGroups: [""]
    resources: [configmaps, limitranges, resourcequotas]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses, ingresses, networkpolicies]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings, roles]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offshoot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offshoot
subjects:
  - kind: ServiceAccount
    name: offshoot
    namespace: offshoot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offshoot:view
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: view
subjects:
  - kind: ServiceAccount
    name: offshoot
    namespace: offshoot
