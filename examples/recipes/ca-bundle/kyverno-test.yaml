apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: ca-bundle-classic
policies: [classic.yaml]
resources: [resources.yaml]
results:
  - policy: ca-bundle
    rule: bundle
    kind: Namespace
    resources: [payments]
    generatedResource: expected.yaml
    result: pass
  - policy: ca-bundle
    rule: bundle
    kind: Namespace
    resources: [trust]
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: ca-bundle-cel
policies: [cel.yaml]
resources: [resources.yaml]
results:
  - policy: ca-bundle
    isGeneratingPolicy: true
    kind: Namespace
    resources: [payments]
    generatedResource: expected.yaml
    result: pass
  - policy: ca-bundle
    isGeneratingPolicy: true
    kind: Namespace
    resources: [trust]
    result: skip
