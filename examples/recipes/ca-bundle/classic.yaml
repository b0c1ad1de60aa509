# Joins the ca.crt of every ConfigMap in the namespace trust that is labelled example.com/ca=true, in order of name,
# into a ConfigMap ca-bundle in each namespace labelled example.com/team. The bundle follows its sources, so a CA is
# rotated by adding the new one and, later, deleting the old. The default rights suffice.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: ca-bundle
spec:
  rules:
    - name: bundle
      match:
        any:
          - resources:
              kinds: [Namespace]
              selector:
                matchExpressions:
                  - {key: example.com/team, operator: Exists}
      context:
        - name: certificates
          apiCall:
            urlPath: /api/v1/namespaces/trust/configmaps?labelSelector=example.com/ca=true
            jmesPath: items[].data."ca.crt"
        # A source need not end in a line break, so one is put between every two.
        - name: bundle
          variable:
            jmesPath: join(`"\n"`, map(&trim(@, `" \r\n"`), certificates))
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: ConfigMap
        namespace: "{{ request.object.metadata.name }}"
        name: ca-bundle
        data:
          data:
            ca.crt: |
              {{ bundle }}
