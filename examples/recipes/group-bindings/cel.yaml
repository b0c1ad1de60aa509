# Binds the groups in a namespace's annotations, such as `example.com/editors: shop-developers, on-call`, to the roles
# edit and view there. A group that is taken off a list loses its access. Whoever may annotate a namespace can grant
# these roles in it. Needs rights.yaml.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: group-bindings-editors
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
  matchConditions:
    - name: lists-editors
      expression: object.metadata.?annotations[?"example.com/editors"].orValue("") != ""
  variables:
    # Spaces around a name, and a comma too many, make no group.
    - name: groups
      expression: object.metadata.annotations["example.com/editors"].split(",").map(g, g.trim()).filter(g, g != "")
    - name: subjects
      expression: >-
        variables.groups.map(g, {"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": g})
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata:
            name: editors
            namespace: (( object.metadata.name ))
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: ClusterRole
            name: edit
          subjects: (( variables.subjects ))
---
# The same for example.com/viewers and the role view.
apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: group-bindings-viewers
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
  matchConditions:
    - name: lists-viewers
      expression: object.metadata.?annotations[?"example.com/viewers"].orValue("") != ""
  variables:
    # Spaces around a name, and a comma too many, make no group.
    - name: groups
      expression: object.metadata.annotations["example.com/viewers"].split(",").map(g, g.trim()).filter(g, g != "")
    - name: subjects
      expression: >-
        variables.groups.map(g, {"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": g})
  generate:
    - template:
        interpolate: cel
        value: |
          apiVersion: rbac.authorization.k8s.io/v1
          kind: RoleBinding
          metadata:
            name: viewers
            namespace: (( object.metadata.name ))
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: ClusterRole
            name: view
          subjects: (( variables.subjects ))
