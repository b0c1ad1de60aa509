apiVersion: v1
kind: Namespace
metadata:
  name: billing
  annotations:
    example.com/editors: billing-developers, oidc:on-call,
    example.com/viewers: audit
---
apiVersion: v1
kind: Namespace
metadata:
  name: unshared
