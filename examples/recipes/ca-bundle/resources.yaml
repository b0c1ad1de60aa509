# The certificates are stand-ins.
apiVersion: v1
kind: Namespace
metadata:
  name: trust
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: corporate
  namespace: trust
  labels:
    example.com/ca: "true"
data:
  ca.crt: |-
    -----BEGIN CERTIFICATE-----
    Y29ycG9yYXRl
    -----END CERTIFICATE-----
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: partner
  namespace: trust
  labels:
    example.com/ca: "true"
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    cGFydG5lcg==
    -----END CERTIFICATE-----
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: retired
  namespace: trust
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    cmV0aXJlZA==
    -----END CERTIFICATE-----
---
apiVersion: v1
kind: Namespace
metadata:
  name: payments
  labels:
    example.com/team: payments
