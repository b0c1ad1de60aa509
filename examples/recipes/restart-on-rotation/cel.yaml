# When the data of a Secret labelled example.com/rotates changes, restarts the Deployments beside it that are labelled
# example.com/restart-with=NAME-OF-THE-SECRET. Installing or editing the policy restarts nothing. Neither does a rotation
# while Offshoot is down, which CEL cannot tell from an install; classic.yaml catches that too. Needs rights.yaml.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: restart-on-rotation
spec:
  evaluation:
    admission: {enabled: false}
    mutateExisting: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [secrets]
        operations: [UPDATE]
    objectSelector:
      matchExpressions:
        - {key: example.com/rotates, operator: Exists}
  matchConditions:
    # A new or edited MutatingPolicy runs once for each Secret that exists. That run has no oldObject.
    - name: data-changed
      expression: oldObject != null && object.?data.orValue({}) != oldObject.?data.orValue({})
  targetMatchConstraints:
    expression: >-
      resource.List("apps/v1", "deployments", object.metadata.namespace, {"example.com/restart-with": object.metadata.name})
  mutations:
    # A time would restart them again if the patch were repeated, and a hash would tell something about the data.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{template: Object.spec.template{metadata: Object.spec.template.metadata{
            annotations: {"example.com/secret-version": "v" + request.object.metadata.resourceVersion}
          }}}}
