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
    spec:
      containers:
        - {name: main, image: "registry.example.com/api:1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
  namespace: orders
  labels:
    example.com/restart-with: queue
spec:
  replicas: 1
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      containers:
        - {name: main, image: "registry.example.com/worker:1"}
