apiVersion: v1
kind: Namespace
metadata:
  name: platform
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: platform
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "example", "password": "example"}}}'
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: platform
---
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels:
    example.com/team: shop
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: shop
imagePullSecrets:
  - name: the-teams-own
---
apiVersion: v1
kind: Namespace
metadata:
  name: blog
  labels:
    example.com/team: blog
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: blog
---
apiVersion: v1
kind: Namespace
metadata:
  name: wiki
  labels:
    example.com/team: wiki
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: wiki
imagePullSecrets:
  - name: registry
