apiVersion: v1
kind: Namespace
metadata:
  name: warehouse
  labels:
    example.com/tier: large
---
apiVersion: v1
kind: Namespace
metadata:
  name: sandbox
  labels:
    example.com/tier: unheard-of
---
apiVersion: v1
kind: Namespace
metadata:
  name: untiered
