# Gives each namespace labelled example.com/tier the ResourceQuota of that tier, and changes it when the label changes.
# An unknown tier gets the smallest quota, so that a typo lifts no limit. The default rights suffice.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: quota-by-tier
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
        - {key: example.com/tier, operator: Exists}
  variables:
    - name: tiers
      expression: >-
        {
          "small": {"requests.cpu": "2", "requests.memory": "4Gi", "pods": "20"},
          "medium": {"requests.cpu": "8", "requests.memory": "16Gi", "pods": "100"},
          "large": {"requests.cpu": "32", "requests.memory": "64Gi", "pods": "400"}
        }
    - name: limits
      expression: variables.tiers[?object.metadata.labels["example.com/tier"]].orValue(variables.tiers["small"])
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: v1
          kind: ResourceQuota
          metadata:
            name: tier
            namespace: (( object.metadata.name ))
          spec:
            hard: (( variables.limits ))
