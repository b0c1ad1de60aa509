apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:webhook
rules:
  # RBAC cannot limit `create` to one name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [offshoot]
    verbs: [get, list, watch, update]
  # Whether the author of a namespaced policy could write its objects.
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  # For rules that test a requester's clusterRoles.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: offshoot:webhook
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: offshoot:webhook
subjects:
  - kind: ServiceAccount
    name: offshoot
    namespace: offshoot
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: offshoot:webhook
  namespace: offshoot
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [offshoot-webhook-tls]
    verbs: [get, list, watch, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: offshoot:webhook
  namespace: offshoot
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: offshoot:webhook
subjects:
  - kind: ServiceAccount
    name: offshoot
    namespace: offshoot
