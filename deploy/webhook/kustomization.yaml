# For clusters without Kyverno: `base`, plus the webhook that checks policies and sees who makes a request.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - configuration.yaml
  - rights.yaml
  - service.yaml
labels:
  - pairs:
      app.kubernetes.io/name: offshoot
patches:
  - target: {kind: Deployment}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: "--webhook-listen=:9443"}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-service=offshoot-webhook}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: webhook, containerPort: 9443}}
