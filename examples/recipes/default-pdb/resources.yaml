apiVersion: v1
kind: Namespace
metadata:
  name: search
  labels:
    example.com/team: search
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: index
  namespace: search
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: index}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
  namespace: search
spec:
  replicas: 3
  selector:
    matchLabels: {app: frontend}
  template:
    metadata:
      labels: {app: frontend}
    spec:
      containers:
        - {name: main, image: "registry.example.com/frontend:1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: crawler
  namespace: search
spec:
  replicas: 1
  selector:
    matchLabels: {app: crawler}
  template:
    metadata:
      labels: {app: crawler}
    spec:
      containers:
        - {name: main, image: "registry.example.com/crawler:1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: index
  namespace: search
spec:
  replicas: 3
  selector:
    matchLabels: {app: index}
  template:
    metadata:
      labels: {app: index}
    spec:
      containers:
        - {name: main, image: "registry.example.com/index:1"}
