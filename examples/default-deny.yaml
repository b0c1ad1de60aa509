# Every namespace labelled example.com/team denies all traffic until the team allows some with policies of its own.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: default-deny
spec:
  rules:
    - name: deny-all-traffic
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
        apiVersion: networking.k8s.io/v1
        kind: NetworkPolicy
        namespace: "{{ request.object.metadata.name }}"
        name: default-deny
        data:
          spec:
            podSelector: {}
            policyTypes: [Ingress, Egress]
