# Copies the Secret platform/registry into each namespace labelled example.com/team, follows it when it is rotated, and
# adds it to the default ServiceAccount there. The pull Secrets that the team has listed stay. Needs rights.yaml.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: pull-secret
spec:
  evaluation:
    generateExisting: {enabled: true}
    synchronize: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [namespaces]
        operations: [CREATE, UPDATE]
    objectSelector:
      matchExpressions:
        - {key: example.com/team, operator: Exists}
  variables:
    - name: source
      expression: resource.Get("v1", "secrets", "platform", "registry")
  generate:
    - expression: generator.Apply(object.metadata.name, [variables.source])
---
# The ServiceAccount is the trigger, so the policy runs when it appears, and again if someone takes the entry out.
apiVersion: policies.kyverno.io/v1
kind: MutatingPolicy
metadata:
  name: attach-pull-secret
spec:
  evaluation:
    admission: {enabled: false}
    mutateExisting: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [serviceaccounts]
        resourceNames: [default]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchExpressions:
        - {key: example.com/team, operator: Exists}
  matchConditions:
    - name: lacks-the-secret
      expression: >-
        !object.?imagePullSecrets.orValue([]).exists(entry, entry.?name.orValue("") == "registry")
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          has(object.imagePullSecrets)
            ? [JSONPatch{op: "add", path: "/imagePullSecrets/-", value: {"name": "registry"}}]
            : [JSONPatch{op: "add", path: "/imagePullSecrets", value: [{"name": "registry"}]}]
