# Gives each Deployment of two or more replicas, in a namespace labelled example.com/team, a PodDisruptionBudget that lets
# one Pod go at a time. A Pod under two budgets cannot be evicted, so this one is withdrawn if the team has its own with
# the Deployment's selector. A selector that is written differently is not recognised. Needs rights.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: default-pdb
spec:
  rules:
    - name: budget
      match:
        any:
          - resources:
              kinds: [apps/v1/Deployment]
              namespaceSelector:
                matchExpressions:
                  - {key: example.com/team, operator: Exists}
      context:
        - name: covered
          apiCall:
            urlPath: /apis/policy/v1/namespaces/{{ request.object.metadata.namespace }}/poddisruptionbudgets
            jmesPath: items[?metadata.labels."example.com/default-pdb" != 'true'].spec.selector
      preconditions:
        all:
          - key: "{{ request.object.spec.replicas || `1` }}"
            operator: GreaterThan
            value: 1
          - key: "{{ contains(covered, request.object.spec.selector) }}"
            operator: Equals
            value: false
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: policy/v1
        kind: PodDisruptionBudget
        namespace: "{{ request.object.metadata.namespace }}"
        name: "{{ request.object.metadata.name }}-default"
        data:
          metadata:
            labels:
              example.com/default-pdb: "true"
          spec:
            maxUnavailable: 1
            unhealthyPodEvictionPolicy: AlwaysAllow
            selector: "{{ request.object.spec.selector }}"
