apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: shop
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "example", "password": "example"}}}'
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: blog
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "example", "password": "example"}}}'
---
apiVersion: v1
kind: Secret
metadata:
  name: registry
  namespace: wiki
type: kubernetes.io/dockerconfigjson
stringData:
  .dockerconfigjson: '{"auths": {"registry.example.com": {"username": "example", "password": "example"}}}'
