apiVersion: v1
kind: ResourceQuota
metadata:
  name: tier
  namespace: warehouse
spec:
  hard:
    pods: "400"
    requests.cpu: "32"
    requests.memory: 64Gi
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tier
  namespace: sandbox
spec:
  hard:
    pods: "20"
    requests.cpu: "2"
    requests.memory: 4Gi
