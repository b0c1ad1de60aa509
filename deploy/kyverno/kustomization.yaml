# Beside a running Kyverno, in the place of its background controller. It changes nothing that Kyverno installed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kyverno
resources:
  - ../base
patches:
  # Kyverno's own are used.
  - target: {kind: CustomResourceDefinition|Namespace|ServiceAccount}
    patch: |
      {$patch: delete, apiVersion: v1, kind: Any, metadata: {name: any}}
  # Kyverno's admission controller knows this account's writes from anyone else's.
  - target: {kind: ClusterRoleBinding|RoleBinding}
    patch: |
      - op: replace
        path: /subjects/0
        value: {kind: ServiceAccount, name: kyverno-background-controller, namespace: kyverno}
  - target: {kind: Deployment}
    patch: |
      - {op: replace, path: /spec/template/spec/serviceAccountName, value: kyverno-background-controller}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --kyverno-namespace=$(POD_NAMESPACE)}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --lease-name=kyverno-background-controller}
