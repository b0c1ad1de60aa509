apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: quota-by-tier-classic
policies: [classic.yaml]
resources: [resources.yaml]
results:
  - policy: quota-by-tier
    rule: quota
    kind: Namespace
    resources: [warehouse, sandbox]
    generatedResource: expected.yaml
    result: pass
  - policy: quota-by-tier
    rule: quota
    kind: Namespace
    resources: [untiered]
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: quota-by-tier-cel
policies: [cel.yaml]
resources: [resources.yaml]
results:
  - policy: quota-by-tier
    isGeneratingPolicy: true
    kind: Namespace
    resources: [warehouse, sandbox]
    generatedResource: expected.yaml
    result: pass
  - policy: quota-by-tier
    isGeneratingPolicy: true
    kind: Namespace
    resources: [untiered]
    result: skip
