# Lets each group in a namespace's annotation, such as `example.com/viewers: support, audit`, view that namespace.
# Taking a group off the list deletes its RoleBinding.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: viewer-groups
spec:
  rules:
    - name: bind-each-group
      match:
        any:
          - resources:
              kinds: [Namespace]
              annotations:
                example.com/viewers: "?*"
      generate:
        generateExisting: true
        synchronize: true
        foreach:
          # Spaces around a name, and a comma too many, make no group.
          - list: map(&trim(@, ' '), split(request.object.metadata.annotations."example.com/viewers", ','))[?@ != '']
            apiVersion: rbac.authorization.k8s.io/v1
            kind: RoleBinding
            namespace: "{{ request.object.metadata.name }}"
            name: "viewers-{{ element }}"
            data:
              roleRef:
                apiGroup: rbac.authorization.k8s.io
                kind: ClusterRole
                name: view
              subjects:
                - apiGroup: rbac.authorization.k8s.io
                  kind: Group
                  name: "{{ element }}"
