# Gives each new team namespace a LimitRange to start from. It is not synchronized: the team may edit or delete it.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: starter-limits
spec:
  rules:
    - name: default-requests
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions:
                  - {key: example.com/team, operator: Exists}
      generate:
        synchronize: false
        apiVersion: v1
        kind: LimitRange
        namespace: "{{ request.object.metadata.name }}"
        name: starter-limits
        data:
          spec:
            limits:
              - type: Container
                defaultRequest: {cpu: 100m, memory: 128Mi}
