apiVersion: v1
kind: Namespace
metadata:
  name: offshoot
  labels:
    pod-security.kubernetes.io/enforce: restricted
