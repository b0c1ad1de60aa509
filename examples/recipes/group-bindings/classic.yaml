# Binds the groups in a namespace's annotations, such as `example.com/editors: shop-developers, on-call`, to the roles
# edit and view there. A group that is taken off a list loses its access. Whoever may annotate a namespace can grant
# these roles in it. Needs rights.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: group-bindings
spec:
  rules:
    - name: editors
      match:
        any:
          - resources:
              kinds: [Namespace]
              annotations:
                example.com/editors: "?*"
      context:
        # Spaces around a name, and a comma too many, make no group.
        - name: groups
          variable:
            jmesPath: map(&trim(@, ' '), split(request.object.metadata.annotations."example.com/editors", ','))[?@ != '']
        - name: subjects
          variable:
            jmesPath: "groups[].{apiGroup: 'rbac.authorization.k8s.io', kind: 'Group', name: @}"
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        namespace: "{{ request.object.metadata.name }}"
        name: editors
        data:
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: ClusterRole
            name: edit
          subjects: "{{ subjects }}"
    - name: viewers
      match:
        any:
          - resources:
              kinds: [Namespace]
              annotations:
                example.com/viewers: "?*"
      context:
        # Spaces around a name, and a comma too many, make no group.
        - name: groups
          variable:
            jmesPath: map(&trim(@, ' '), split(request.object.metadata.annotations."example.com/viewers", ','))[?@ != '']
        - name: subjects
          variable:
            jmesPath: "groups[].{apiGroup: 'rbac.authorization.k8s.io', kind: 'Group', name: @}"
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        namespace: "{{ request.object.metadata.name }}"
        name: viewers
        data:
          roleRef:
            apiGroup: rbac.authorization.k8s.io
            kind: ClusterRole
            name: view
          subjects: "{{ subjects }}"
