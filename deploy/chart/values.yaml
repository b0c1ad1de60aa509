# standalone: for a cluster without Kyverno. webhook: the same, with the admission webhook.
# kyverno: in Kyverno's namespace, in the place of its background controller, and without CRDs.
install: standalone

# For a parent chart's `condition`. This chart does not read it.
enabled: true

crds:
  # Turn it off to install them some other way. install=kyverno never does.
  install: true
  # With install=kyverno: those that Kyverno no longer has, of clusterpolicies, policies and policyexceptions.
  supply: []

serviceAccount:
  # If empty, kyverno-background-controller with install=kyverno, and otherwise offshoot.
  name: ""
  # For the account that this chart creates.
  annotations: {}

# Render the Namespace too, for `helm template`. `helm install` needs --create-namespace instead.
createNamespace: false

image:
  repository: offshoot
  # The chart's appVersion if empty.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: ""
  # Names of Secrets.
  pullSecrets: []

# One leads; the others keep their caches warm and take over.
replicas: 2
resources:
  requests:
    cpu: 100m
    memory: 48Mi
  limits:
    cpu: "1"
    memory: 192Mi
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
affinity: {}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels:
        app.kubernetes.io/name: offshoot
priorityClassName: ""
# Leave the user and group to OpenShift. Helm finds that out by itself where it can ask the cluster.
openShift: false
# Merged over the defaults, which meet the restricted Pod Security Standard.
podSecurityContext: {}
securityContext: {}
# More environment variables, as in a container.
env: []
podLabels: {}
podAnnotations: {}
podDisruptionBudget:
  enabled: false

# The keys of Kyverno's ConfigMap, such as resourceFilters. Beside Kyverno, its own apply unless these are set.
settings: {}
# Where PolicyExceptions count: a namespace or "*". If empty, where Kyverno's do, and otherwise nowhere.
exceptionNamespace: ""

# Report what would be written, and write none of it.
dryRun: false
# If empty, Kyverno's Lease with install=kyverno (but not in a dry run), and otherwise the controller's own.
leaseName: ""
massDeletion:
  # The controller's defaults apply unless these are set.
  # limit: 100
  # waitSeconds: 300
  requireApproval: false
# More flags of `offshoot run`.
extraArgs: []
# RBAC rules for the kinds that your policies read and write.
extraRules: []

kyverno:
  # Where Kyverno runs. If empty, the release's namespace with install=kyverno, and otherwise the controller's default.
  namespace: ""
  # Create kyverno-background-controller, for when Kyverno's chart no longer does.
  createServiceAccount: false

webhook:
  port: 9443
  # Register this URL instead of the Service.
  url: ""
  # A Secret with tls.crt, tls.key and ca.crt. If empty, the controller makes and renews its own.
  certificateSecret: ""
  # A ConfigMap with ca.crt. If set, callers need a client certificate from that authority.
  clientCAConfigMap: ""
  # Refuse policies and exceptions while no replica can check them.
  failClosed: false

tenancy:
  # Let policies act as the ServiceAccount in their annotation offshoot.dev/service-account.
  impersonate: false
  # The same, and a namespaced policy that names none acts as this one in its namespace.
  defaultServiceAccount: ""
  # The only names that the controller may act as. If empty, any.
  serviceAccountNames: []
  # Which of view, edit and admin may read namespaced policies, and which of edit and admin may write them.
  readPolicies: []
  writePolicies: []

# Limits ingress only.
networkPolicy:
  enabled: false
  # Who may reach the webhook; anyone if empty.
  apiServerCIDRs: []
  # NetworkPolicy peers that may reach the metrics; anyone if empty.
  metricsFrom: []

monitoring:
  # These two need the Prometheus operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Added to all three, for the selectors of your Prometheus and Grafana.
  labels: {}
