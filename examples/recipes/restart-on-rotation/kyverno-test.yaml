apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: restart-on-rotation-classic
policies: [classic.yaml]
resources: [resources.yaml]
targetResources: [targets.yaml]
variables: values.yaml
results:
  - policy: restart-on-rotation
    rule: restart
    kind: Deployment
    resources: [orders/api]
    operation: UPDATE
    patchedResources: patched.yaml
    result: pass
  - policy: restart-on-rotation
    rule: restart
    kind: Deployment
    resources: [orders/worker]
    operation: UPDATE
    result: skip
  - policy: restart-on-rotation
    rule: restart
    kind: Deployment
    resources: [orders/api]
    operation: CREATE
    result: skip
---
apiVersion: cli.kyverno.io/v1alpha1
kind: Test
metadata:
  name: restart-on-rotation-cel
policies: [cel.yaml]
resources: [resources.yaml]
targetResources: [targets.yaml]
variables: values.yaml
results:
  - policy: restart-on-rotation
    isMutatingPolicy: true
    kind: Deployment
    resources: [orders/api]
    operation: UPDATE
    patchedResources: patched.yaml
    result: pass
  - policy: restart-on-rotation
    isMutatingPolicy: true
    kind: Deployment
    resources: [orders/worker]
    operation: UPDATE
    result: skip
  - policy: restart-on-rotation
    isMutatingPolicy: true
    kind: Deployment
    resources: [orders/api]
    operation: CREATE
    result: skip
