# Gives each Deployment of two or more replicas, in a namespace labelled example.com/team, a PodDisruptionBudget that lets
# one Pod go at a time. A Pod under two budgets cannot be evicted, so this one is withdrawn if the team has its own with
# the Deployment's selector. A selector that is written differently is not recognised. Needs rights.yaml.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: default-pdb
spec:
  evaluation:
    generateExisting: {enabled: true}
    synchronize: {enabled: true}
  matchConstraints:
    resourceRules:
      - apiGroups: [apps]
        apiVersions: [v1]
        resources: [deployments]
        operations: [CREATE, UPDATE]
    namespaceSelector:
      matchExpressions:
        - {key: example.com/team, operator: Exists}
  matchConditions:
    - name: has-several-replicas
      expression: object.spec.?replicas.orValue(1) > 1
    - name: has-no-budget-of-its-own
      expression: >-
        !dyn(resource.List("policy/v1", "poddisruptionbudgets", object.metadata.namespace)).items.exists(budget,
          budget.metadata.?labels[?"example.com/default-pdb"].orValue("") != "true"
            && has(budget.spec.selector) && budget.spec.selector == object.spec.selector)
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: policy/v1
          kind: PodDisruptionBudget
          metadata:
            name: (( object.metadata.name ))-default
            namespace: (( object.metadata.namespace ))
            labels:
              example.com/default-pdb: "true"
          spec:
            maxUnavailable: 1
            unhealthyPodEvictionPolicy: AlwaysAllow
            selector: (( object.spec.selector ))
