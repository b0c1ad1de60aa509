apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - cel-generatingpolicies.yaml
  - cel-mutatingpolicies.yaml
  - cel-namespacedgeneratingpolicies.yaml
  - cel-namespacedmutatingpolicies.yaml
  - cel-policyexceptions.yaml
  - clusterpolicies.yaml
  - globalcontextentries.yaml
  - policies.yaml
  - policyexceptions.yaml
  - updaterequests.yaml
