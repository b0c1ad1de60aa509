# For clusters without Kyverno: the CRDs here would replace Kyverno's own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../crds
  - namespace.yaml
  - service-account.yaml
  - role.yaml
  - cluster-roles.yaml
  - reader-role.yaml
  - deployment.yaml
  - metrics-service.yaml
labels:
  - pairs:
      app.kubernetes.io/name: offshoot
images:
  - name: offshoot
    newTag: 0.1.0
