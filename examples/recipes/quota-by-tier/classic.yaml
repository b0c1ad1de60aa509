# Gives each namespace labelled example.com/tier the ResourceQuota of that tier, and changes it when the label changes.
# An unknown tier gets the smallest quota, so that a typo lifts no limit. The default rights suffice.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: quota-by-tier
spec:
  rules:
    - name: quota
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions:
                  - {key: example.com/tier, operator: Exists}
      context:
        - name: tiers
          variable:
            value:
              small: {requests.cpu: "2", requests.memory: 4Gi, pods: "20"}
              medium: {requests.cpu: "8", requests.memory: 16Gi, pods: "100"}
              large: {requests.cpu: "32", requests.memory: 64Gi, pods: "400"}
        - name: limits
          variable:
            jmesPath: lookup(tiers, request.object.metadata.labels."example.com/tier") || tiers.small
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: ResourceQuota
        namespace: "{{ request.object.metadata.name }}"
        name: tier
        data:
          spec:
            hard: "{{ limits }}"
