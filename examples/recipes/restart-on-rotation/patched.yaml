# In a test, an object without a resourceVersion has version 1.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
  namespace: orders
  labels:
    example.com/restart-with: database
spec:
  replicas: 1
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
      annotations:
        example.com/secret-version: v1
    spec:
      containers:
        - {name: main, image: "registry.example.com/api:1"}
