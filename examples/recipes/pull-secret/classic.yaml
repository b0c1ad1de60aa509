# Copies the Secret platform/registry into each namespace labelled example.com/team, follows it when it is rotated, and
# adds it to the default ServiceAccount there. The pull Secrets that the team has listed stay. Needs rights.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: pull-secret
spec:
  rules:
    - name: copy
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
        name: registry
        clone:
          namespace: platform
          name: registry
    # The ServiceAccount is the trigger, so the rule runs when it appears, and again if someone takes the entry out.
    - name: attach
      match:
        any:
          - resources:
              kinds: [ServiceAccount]
              names: [default]
              namespaceSelector:
                matchExpressions:
                  - {key: example.com/team, operator: Exists}
      mutate:
        mutateExistingOnPolicyUpdate: true
        targets:
          - apiVersion: v1
            kind: ServiceAccount
            namespace: "{{ request.object.metadata.namespace }}"
            name: default
            preconditions:
              all:
                - key: "{{ contains(target.imagePullSecrets[].name || `[]`, 'registry') }}"
                  operator: Equals
                  value: false
        # A strategic merge would replace the whole list, which has no merge key.
        patchesJson6902: |-
          - op: add
            path: /imagePullSecrets/-
            value: {name: registry}
