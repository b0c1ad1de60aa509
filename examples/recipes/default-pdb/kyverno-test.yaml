apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: default-pdb-classic
policies: [classic.yaml]
resources: [resources.yaml]
results:
  - policy: default-pdb
    rule: budget
    kind: Deployment
    resources: [search/frontend]
    generatedResource: expected.yaml
    result: pass
  # One has a single replica, and the other a budget of its own.
  - policy: default-pdb
    rule: budget
    kind: Deployment
    resources: [search/crawler, search/index]
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: default-pdb-cel
policies: [cel.yaml]
resources: [resources.yaml]
results:
  - policy: default-pdb
    isGeneratingPolicy: true
    kind: Deployment
    resources: [search/frontend]
    generatedResource: expected.yaml
    result: pass
  # One has a single replica, and the other a budget of its own.
  - policy: default-pdb
    isGeneratingPolicy: true
    kind: Deployment
    resources: [search/crawler, search/index]
    result: skip
