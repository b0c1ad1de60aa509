apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - clusterpolicies.yaml
  - globalcontextentries.yaml
  - policies.yaml
  - policyexceptions.yaml
  - updaterequests.yaml
