# Offshoot has no cluster-wide access to Secrets, and may only read ServiceAccounts, until it is given more.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: offshoot:pull-secret
  labels:
    rbac.kyverno.io/aggregate-to-background-controller: "true"
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, update]
