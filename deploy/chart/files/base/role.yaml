# What the controller keeps in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offshoot
  namespace: offshoot
rules:
  # The settings and the ledger.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  # The fingerprint key. RBAC cannot limit `create` to one name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [offshoot-key]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  - apiGroups: [kyverno.io]
    resources: [updaterequests]
    verbs: [get, list, watch, create, update, patch, delete]
  - apiGroups: [kyverno.io]
    resources: [updaterequests/status]
    verbs: [get, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offshoot
  namespace: offshoot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offshoot
subjects:
  - kind: ServiceAccount
    name: offshoot
    namespace: offshoot
