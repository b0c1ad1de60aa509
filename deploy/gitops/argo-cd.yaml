# A merge patch for Argo CD's ConfigMap argocd-cm. It takes the place of the checks that Argo CD has for these kinds.
data:
  resource.customizations.health.kyverno.io_ClusterPolicy: &check |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Offshoot has not reported on this generation yet"}
    end
    local holds = {}
    for _, condition in ipairs(status.conditions or {}) do
      if condition.status == "True" then
        holds[condition.type] = condition
      end
    end
    if holds.Stalled then
      return {status = "Degraded", message = holds.Stalled.message}
    end
    local reason = holds.Reconciling or holds.Ready or {}
    if status.state == "Suspended" then
      return {status = "Suspended", message = reason.message}
    end
    local is_done = status.state == "Ready" and status.counts.pending == 0
    return {status = is_done and "Healthy" or "Progressing", message = reason.message}
  resource.customizations.health.kyverno.io_Policy: *check
  resource.customizations.health.policies.kyverno.io_GeneratingPolicy: *check
  resource.customizations.health.policies.kyverno.io_NamespacedGeneratingPolicy: *check
  resource.customizations.health.policies.kyverno.io_MutatingPolicy: *check
  resource.customizations.health.policies.kyverno.io_NamespacedMutatingPolicy: *check
