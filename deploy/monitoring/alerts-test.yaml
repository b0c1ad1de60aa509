# promtool test rules alerts-test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: One replica is enough
    interval: 1m
    input_series:
      - series: up{job="offshoot", instance="a"}
        values: 1x4 0x30
      - series: up{job="offshoot", instance="b"}
        values: 1x19 0x15
    alert_rule_test:
      - {alertname: OffshootDown, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootDown, eval_time: 24m, exp_alerts: []}
      - alertname: OffshootDown
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica of Offshoot answers.
              description: Nothing is generated or repaired until one runs.
  - name: A standby, or standing by for Kyverno, is no fault
    interval: 1m
    input_series:
      - series: offshoot_leader{job="offshoot", instance="a"}
        values: 1x9 0x30
      - series: offshoot_leader{job="offshoot", instance="b"}
        values: 0x40
      - series: offshoot_kyverno_active{job="offshoot", instance="a"}
        values: 0x9 1x9 0x20
    alert_rule_test:
      - {alertname: OffshootNoLeader, eval_time: 9m, exp_alerts: []}
      - {alertname: OffshootNoLeader, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootNoLeader, eval_time: 24m, exp_alerts: []}
      - alertname: OffshootNoLeader
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: critical}
            exp_annotations:
              summary: No replica of Offshoot holds the Lease.
              description: Nothing is generated or repaired until one does.
  - name: A switch has a quarter of an hour
    interval: 1m
    input_series:
      - series: offshoot_kyverno_active{job="offshoot", instance="a"}
        values: 0x19 1x20
    alert_rule_test:
      - {alertname: OffshootKyvernoActive, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootKyvernoActive, eval_time: 34m, exp_alerts: []}
      - alertname: OffshootKyvernoActive
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: Offshoot is standing by for Kyverno.
              description: Kyverno's background controller holds its Lease, so Offshoot writes nothing.
  - name: It fires at once, because the brake lets go by itself
    interval: 1m
    input_series:
      - series: offshoot_policy_deletions_waiting{job="offshoot", instance="a", scope="cluster", policy_kind="ClusterPolicy", policy_name="quota"}
        values: 0x4 250x4 0x5
      - series: offshoot_policy_deletions_waiting{job="offshoot", instance="b", scope="cluster", policy_kind="ClusterPolicy", policy_name="quota"}
        values: 0x15
    alert_rule_test:
      - {alertname: OffshootDeletionsWaiting, eval_time: 4m, exp_alerts: []}
      - alertname: OffshootDeletionsWaiting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: critical, scope: cluster, policy_kind: ClusterPolicy, policy_name: quota}
            exp_annotations:
              summary: A mass deletion is waiting.
              policy: ClusterPolicy quota
              description: 250 downstreams are about to be deleted. If that is not meant, stop the clock with offshoot hold POLICY.
      - {alertname: OffshootDeletionsWaiting, eval_time: 10m, exp_alerts: []}
  - name: A failure that passes is not reported
    interval: 1m
    input_series:
      - series: offshoot_policy_failing_items{job="offshoot", instance="a", scope="cluster", policy_kind="ClusterPolicy", policy_name="quota"}
        values: 250x9 0x9 250x20
      - series: offshoot_policy_failing_items{job="offshoot", scope="namespaced", policy_kind="Policy", policy_namespace="shop", policy_name="own"}
        values: 0x19 1x20
    alert_rule_test:
      - {alertname: OffshootItemsFailing, eval_time: 9m, exp_alerts: []}
      - {alertname: OffshootItemsFailing, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootItemsFailing, eval_time: 34m, exp_alerts: []}
      - alertname: OffshootItemsFailing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning, scope: cluster, policy_kind: ClusterPolicy, policy_name: quota}
            exp_annotations:
              summary: Some of a policy's work keeps failing.
              policy: ClusterPolicy quota
              description: 250 items are failing. offshoot status POLICY names the causes.
          - exp_labels: {job: offshoot, severity: info, scope: namespaced, policy_kind: Policy, policy_namespace: shop, policy_name: own}
            exp_annotations:
              summary: Some of a policy's work keeps failing.
              policy: Policy shop/own
              description: 1 items are failing. offshoot status POLICY names the causes.
  - name: Ready policies do not count
    interval: 1m
    input_series:
      - series: offshoot_policy_not_ready{job="offshoot", instance="a", scope="cluster", policy_kind="ClusterPolicy", policy_name="quota"}
        values: 0x19 1x20
      - series: offshoot_policy_not_ready{job="offshoot", instance="a", scope="cluster", policy_kind="ClusterPolicy", policy_name="sound"}
        values: 0x40
    alert_rule_test:
      - {alertname: OffshootPolicyNotReady, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootPolicyNotReady, eval_time: 34m, exp_alerts: []}
      - alertname: OffshootPolicyNotReady
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning, scope: cluster, policy_kind: ClusterPolicy, policy_name: quota}
            exp_annotations:
              summary: A policy is not ready.
              policy: ClusterPolicy quota
              description: It is invalid, or has a rule that cannot run. offshoot status POLICY says why.
  - name: A suspension is reported once it looks forgotten
    interval: 1m
    input_series:
      - series: offshoot_policy_suspended{job="offshoot", instance="a", scope="cluster", policy_kind="ClusterPolicy", policy_name="quota"}
        values: 1x1450
    alert_rule_test:
      - {alertname: OffshootPolicySuspended, eval_time: 1439m, exp_alerts: []}
      - alertname: OffshootPolicySuspended
        eval_time: 1441m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: info, scope: cluster, policy_kind: ClusterPolicy, policy_name: quota}
            exp_annotations:
              summary: A policy has been suspended for a day.
              policy: ClusterPolicy quota
              description: Nothing is generated or repaired for it.
  - name: Only the leader's queue counts
    interval: 1m
    input_series:
      - series: offshoot_queue_oldest_seconds{job="offshoot", instance="a"}
        values: 20x19 400+60x20
      - series: offshoot_queue_oldest_seconds{job="offshoot", instance="b"}
        values: 900x40
      - series: offshoot_leader{job="offshoot", instance="a"}
        values: 1x40
      - series: offshoot_leader{job="offshoot", instance="b"}
        values: 0x40
    alert_rule_test:
      - {alertname: OffshootQueueStalled, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootQueueStalled, eval_time: 29m, exp_alerts: []}
      - alertname: OffshootQueueStalled
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: Offshoot's queue is not draining.
              description: Work has waited for over five minutes.
  - name: Polling is slow, but works
    interval: 1m
    input_series:
      - series: offshoot_watches{job="offshoot", instance="a", health="denied"}
        values: 0x19 1x20
      - series: offshoot_watches{job="offshoot", instance="a", health="polling"}
        values: 2x40
    alert_rule_test:
      - {alertname: OffshootWatchesFailing, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootWatchesFailing, eval_time: 34m, exp_alerts: []}
      - alertname: OffshootWatchesFailing
        eval_time: 36m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: Offshoot cannot watch a kind.
              description: Changes to it go unnoticed. The status of the policies that need it says why.
  - name: An idle watch is silent until it is renewed
    interval: 1m
    input_series:
      - series: offshoot_watch_staleness_seconds{job="offshoot", instance="a"}
        values: 290x19 350+60x20
    alert_rule_test:
      - {alertname: OffshootWatchStalled, eval_time: 19m, exp_alerts: []}
      - {alertname: OffshootWatchStalled, eval_time: 24m, exp_alerts: []}
      - alertname: OffshootWatchStalled
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: A watch of Offshoot has stalled.
              description: It has been silent for longer than any --watch-timeout allows.
  - name: Conflicts and a few errors are normal
    interval: 1m
    input_series:
      - series: offshoot_api_calls_total{job="offshoot", instance="a", code="200"}
        values: 0+60x60
      - series: offshoot_api_calls_total{job="offshoot", instance="a", code="409"}
        values: 0+60x60
      - series: offshoot_api_calls_total{job="offshoot", instance="a", code="503"}
        values: 0+1x29 90+60x30
    alert_rule_test:
      - {alertname: OffshootAPIErrors, eval_time: 29m, exp_alerts: []}
      - {alertname: OffshootAPIErrors, eval_time: 40m, exp_alerts: []}
      - alertname: OffshootAPIErrors
        eval_time: 50m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: The API server fails or throttles Offshoot's calls.
              description: More than a tenth of them get no reply, 429 or a server error.
  - name: Work for what is gone is meant to be dropped
    interval: 1m
    input_series:
      - series: offshoot_work_dropped_total{job="offshoot", instance="a", reason="over_limit"}
        values: 0x19 3x80
      - series: offshoot_work_dropped_total{job="offshoot", instance="a", reason="namespace_gone"}
        values: 0+5x100
    alert_rule_test:
      - {alertname: OffshootWorkOverLimit, eval_time: 19m, exp_alerts: []}
      - alertname: OffshootWorkOverLimit
        eval_time: 21m
        exp_alerts:
          - exp_labels: {job: offshoot, severity: warning}
            exp_annotations:
              summary: Offshoot dropped work past a limit.
              description: That work is not retried.
      - {alertname: OffshootWorkOverLimit, eval_time: 90m, exp_alerts: []}
