apiVersion: v1
kind: Namespace
metadata:
  name: orders
---
apiVersion: v1
kind: Secret
metadata:
  name: database
  namespace: orders
  labels:
    example.com/rotates: "true"
stringData:
  password: example
---
apiVersion: v1
kind: Secret
metadata:
  name: queue
  namespace: orders
  labels:
    example.com/rotates: "true"
stringData:
  password: example
