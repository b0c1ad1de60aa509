apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: shop
imagePullSecrets:
  - name: the-teams-own
  - name: registry
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: default
  namespace: blog
imagePullSecrets:
  - name: registry
