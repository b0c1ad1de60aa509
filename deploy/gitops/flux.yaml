# A merge patch for a Flux Kustomization that applies policies. It needs Flux 2.5 or later.
spec:
  wait: true
  healthCheckExprs:
    - apiVersion: kyverno.io/v1
      kind: ClusterPolicy
      inProgress: &inProgress "!has(status.observedGeneration) || status.observedGeneration != metadata.generation"
      failed: &failed "status.conditions.exists(c, c.type == 'Stalled' && c.status == 'True')"
      current: &current >-
        status.conditions.all(c, c.type != 'Reconciling')
        && (status.state == 'Suspended' || status.state == 'Ready' && status.counts.pending == 0)
    - apiVersion: kyverno.io/v1
      kind: Policy
      inProgress: *inProgress
      failed: *failed
      current: *current
    - apiVersion: policies.kyverno.io/v1
      kind: GeneratingPolicy
      inProgress: *inProgress
      failed: *failed
      current: *current
    - apiVersion: policies.kyverno.io/v1
      kind: MutatingPolicy
      inProgress: *inProgress
      failed: *failed
      current: *current
    - apiVersion: policies.kyverno.io/v1
      kind: NamespacedGeneratingPolicy
      inProgress: *inProgress
      failed: *failed
      current: *current
    - apiVersion: policies.kyverno.io/v1
      kind: NamespacedMutatingPolicy
      inProgress: *inProgress
      failed: *failed
      current: *current
