apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: group-bindings-classic
policies: [classic.yaml]
resources: [resources.yaml]
results:
  - policy: group-bindings
    rule: editors
    kind: Namespace
    resources: [billing]
    generatedResource: expected.yaml
    result: pass
  - policy: group-bindings
    rule: editors
    kind: Namespace
    resources: [unshared]
    result: skip
  - policy: group-bindings
    rule: viewers
    kind: Namespace
    resources: [billing]
    generatedResource: expected.yaml
    result: pass
  - policy: group-bindings
    rule: viewers
    kind: Namespace
    resources: [unshared]
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: group-bindings-cel
policies: [cel.yaml]
resources: [resources.yaml]
results:
  - policy: group-bindings-editors
    isGeneratingPolicy: true
    kind: Namespace
    resources: [billing]
    generatedResource: expected.yaml
    result: pass
  - policy: group-bindings-editors
    isGeneratingPolicy: true
    kind: Namespace
    resources: [unshared]
    result: skip
  - policy: group-bindings-viewers
    isGeneratingPolicy: true
    kind: Namespace
    resources: [billing]
    generatedResource: expected.yaml
    result: pass
  - policy: group-bindings-viewers
    isGeneratingPolicy: true
    kind: Namespace
    resources: [unshared]
    result: skip
