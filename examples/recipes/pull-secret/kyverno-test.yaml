apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: pull-secret-classic
policies: [classic.yaml]
resources: [resources.yaml]
results:
  - policy: pull-secret
    rule: copy
    kind: Namespace
    resources: [shop, blog, wiki]
    generatedResource: expected.yaml
    result: pass
  - policy: pull-secret
    rule: copy
    kind: Namespace
    resources: [platform]
    result: skip
  - policy: pull-secret
    rule: attach
    kind: ServiceAccount
    resources: [shop/default, blog/default]
    patchedResources: patched.yaml
    result: pass
  # One has the entry already, and the other is no team's.
  - policy: pull-secret
    rule: attach
    kind: ServiceAccount
    resources: [wiki/default, platform/default]
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: pull-secret-cel
policies: [cel.yaml]
resources: [resources.yaml]
results:
  - policy: pull-secret
    isGeneratingPolicy: true
    kind: Namespace
    resources: [shop, blog, wiki]
    generatedResource: expected.yaml
    result: pass
  - policy: pull-secret
    isGeneratingPolicy: true
    kind: Namespace
    resources: [platform]
    result: skip
  - policy: attach-pull-secret
    isMutatingPolicy: true
    kind: ServiceAccount
    resources: [shop/default, blog/default]
    patchedResources: patched.yaml
    result: pass
  # One has the entry already, and the other is no team's.
  - policy: attach-pull-secret
    isMutatingPolicy: true
    kind: ServiceAccount
    resources: [wiki/default, platform/default]
    result: skip
