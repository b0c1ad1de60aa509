# Offshoot has no cluster-wide access to Secrets, and may only read Deployments, until it is given more.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:restart-on-rotation
  labels:
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch, update]
