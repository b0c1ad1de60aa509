apiVersion: v1
kind: ServiceAccount
metadata:
  name: offshoot
  namespace: offshoot
