# Kubernetes lets an account bind only a role whose rights it has, unless it has the verb bind on that role.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:group-bindings
  labels:
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [edit, view]
    verbs: [bind]
