# Copies the Secret platform/registry-credentials into every team's namespace, and follows it when it is rotated.
# Needs the rights in secrets-role.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: registry-credentials
spec:
  rules:
    - name: copy-credentials
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions:
                  - {key: example.com/team, operator: Exists}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: Secret
        namespace: "{{ request.object.metadata.name }}"
        name: registry-credentials
        clone:
          namespace: platform
          name: registry-credentials
