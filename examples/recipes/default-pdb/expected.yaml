apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: frontend-default
  namespace: search
  labels:
    example.com/default-pdb: "true"
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app: frontend}
