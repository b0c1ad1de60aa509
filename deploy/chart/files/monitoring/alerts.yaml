# Each alert has a section of its name in docs/runbooks.md.
groups:
  - name: offshoot
    rules:
      - alert: OffshootDown
        expr: absent(up{job="offshoot"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Offshoot answers.
          description: Nothing is generated or repaired until one runs.
      - alert: OffshootNoLeader
        expr: max by (job) (offshoot_leader) == 0 unless max by (job) (offshoot_kyverno_active) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica of Offshoot holds the Lease.
          description: Nothing is generated or repaired until one does.
      - alert: OffshootKyvernoActive
        expr: max by (job) (offshoot_kyverno_active) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Offshoot is standing by for Kyverno.
          description: Kyverno's background controller holds its Lease, so Offshoot writes nothing.
      # These four name the policy. A tenant's has the label scope=namespaced.
      - alert: OffshootDeletionsWaiting
        expr: max by (job, scope, policy_kind, policy_namespace, policy_name) (offshoot_policy_deletions_waiting) > 0
        labels:
          severity: '{{ if eq $labels.scope "cluster" }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: A mass deletion is waiting.
          policy: &policy '{{ or $labels.policy_kind "Policies past the limit" }} {{ with $labels.policy_namespace }}{{ . }}/{{ end }}{{ $labels.policy_name }}'
          description: "{{ $value }} downstreams are about to be deleted. If that is not meant, stop the clock with offshoot hold POLICY."
      - alert: OffshootItemsFailing
        expr: max by (job, scope, policy_kind, policy_namespace, policy_name) (offshoot_policy_failing_items) > 0
        for: 15m
        labels:
          severity: '{{ if eq $labels.scope "cluster" }}warning{{ else }}info{{ end }}'
        annotations:
          summary: Some of a policy's work keeps failing.
          policy: *policy
          description: "{{ $value }} items are failing. offshoot status POLICY names the causes."
      - alert: OffshootPolicyNotReady
        expr: max by (job, scope, policy_kind, policy_namespace, policy_name) (offshoot_policy_not_ready) > 0
        for: 15m
        labels:
          severity: '{{ if eq $labels.scope "cluster" }}warning{{ else }}info{{ end }}'
        annotations:
          summary: A policy is not ready.
          policy: *policy
          description: It is invalid, or has a rule that cannot run. offshoot status POLICY says why.
      - alert: OffshootPolicySuspended
        expr: max by (job, scope, policy_kind, policy_namespace, policy_name) (offshoot_policy_suspended) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: A policy has been suspended for a day.
          policy: *policy
          description: Nothing is generated or repaired for it.
      - alert: OffshootQueueStalled
        expr: max by (job) (offshoot_queue_oldest_seconds and on (job, instance) offshoot_leader == 1) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Offshoot's queue is not draining.
          description: Work has waited for over five minutes.
      - alert: OffshootWatchesFailing
        expr: max by (job) (offshoot_watches{health=~"denied|failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Offshoot cannot watch a kind.
          description: Changes to it go unnoticed. The status of the policies that need it says why.
      - alert: OffshootWatchStalled
        expr: max by (job) (offshoot_watch_staleness_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A watch of Offshoot has stalled.
          description: It has been silent for longer than any --watch-timeout allows.
      - alert: OffshootAPIErrors
        expr: |-
          sum by (job) (rate(offshoot_api_calls_total{code=~"0|429|5.."}[10m]))
            / sum by (job) (rate(offshoot_api_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server fails or throttles Offshoot's calls.
          description: More than a tenth of them get no reply, 429 or a server error.
      - alert: OffshootWorkOverLimit
        expr: sum by (job) (increase(offshoot_work_dropped_total{reason="over_limit"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Offshoot dropped work past a limit.
          description: That work is not retried.
