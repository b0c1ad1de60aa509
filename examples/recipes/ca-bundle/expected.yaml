apiVersion: v1
kind: ConfigMap
metadata:
  name: ca-bundle
  namespace: payments
data:
  ca.crt: |
    -----BEGIN CERTIFICATE-----
    Y29ycG9yYXRl
    -----END CERTIFICATE-----
    -----BEGIN CERTIFICATE-----
    cGFydG5lcg==
    -----END CERTIFICATE-----
