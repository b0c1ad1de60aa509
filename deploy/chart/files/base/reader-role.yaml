# What `offshoot plan`, `explain` and `status` need. Nothing is bound to it, and it can read no Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:reader
aggregationRule:
  clusterRoleSelectors:
    - matchLabels:
        rbac.authorization.k8s.io/aggregate-to-view: "true"
    - matchLabels:
        offshoot.dev/aggregate-to-reader: "true"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:reader:core
  labels:
    offshoot.dev/aggregate-to-reader: "true"
rules:
  - apiGroups: [kyverno.io]
    resources: [clusterpolicies, globalcontextentries, policies, policyexceptions, updaterequests]
    verbs: [get, list, watch]
  - apiGroups: [policies.kyverno.io]
    resources:
      - generatingpolicies
      - mutatingpolicies
      - namespacedgeneratingpolicies
      - namespacedmutatingpolicies
      - policyexceptions
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [kyverno-resource-validating-webhook-cfg]
    verbs: [get, list, watch]
  # The kinds that the controller may write by default, and that `view` leaves out.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, rolebindings, roles]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io]
    resources: [ingressclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims, resourceclaimtemplates]
    verbs: [get, list, watch]
  # To ask which rights the controller has. A review stores nothing.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
