# Joins the ca.crt of every ConfigMap in the namespace trust that is labelled example.com/ca=true, in order of name,
# into a ConfigMap ca-bundle in each namespace labelled example.com/team. The bundle follows its sources, so a CA is
# rotated by adding the new one and, later, deleting the old. The default rights suffice.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: ca-bundle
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
    - name: sources
      expression: >-
        dyn(resource.List("v1", "configmaps", "trust", {"example.com/ca": "true"})).items
          .filter(source, source.?data[?"ca.crt"].hasValue())
    # A source need not end in a line break, so one is put between every two.
    - name: bundle
      expression: variables.sources.map(source, source.data["ca.crt"].trim()).join("\n") + "\n"
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: v1
          kind: ConfigMap
          metadata:
            name: ca-bundle
            namespace: (( object.metadata.name ))
          data:
            ca.crt: (( variables.bundle ))
