# When the data of a Secret labelled example.com/rotates changes, restarts the Deployments beside it that are labelled
# example.com/restart-with=NAME-OF-THE-SECRET. Installing or editing the policy restarts nothing. If a Secret was edited
# while Offshoot was down, its old data is not known, and the edit counts as a rotation. Needs rights.yaml.
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: restart-on-rotation
spec:
  rules:
    - name: restart
      match:
        any:
          - resources:
              kinds: [Secret]
              operations: [UPDATE]
              selector:
                matchExpressions:
                  - {key: example.com/rotates, operator: Exists}
      preconditions:
        all:
          - key: "{{ (request.object.data || '') != (request.oldObject.data || '') }}"
            operator: Equals
            value: true
      mutate:
        mutateExistingOnPolicyUpdate: false
        targets:
          - apiVersion: apps/v1
            kind: Deployment
            namespace: "{{ request.object.metadata.namespace }}"
            selector:
              matchLabels:
                example.com/restart-with: "{{ request.object.metadata.name }}"
        # A time would restart them again if the patch were repeated, and a hash would tell something about the data.
        patchStrategicMerge:
          spec:
            template:
              metadata:
                annotations:
                  example.com/secret-version: "v{{ request.object.metadata.resourceVersion }}"
