//! What an operator sees of the process: health, metrics, logs and its exit.

use crate::fixtures::*;

#[test]
fn it_serves_health_and_metrics_logs_json_and_exits_cleanly_on_sigterm() {
    let mut cluster = installed();
    cluster.launch.flags.push("--log-format=json".into());
    cluster.start();
    let controller = cluster.controller();
    controller.get("/healthz").unwrap();
    assert!(controller.get("/elsewhere").is_err());

    let rule = |value| [Rule::for_namespaces("settings", "team").config_map("settings", value)];
    let policy = cluster.policy("settings", rule("ours"));
    let open = cluster.namespace("open", &["team"]);
    cluster.api.await_object(&CONFIG_MAP.at("open", "settings"));
    let closed = cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    cluster.set_label(&closed, "team", "true");
    cluster.await_retries(&policy, 2);
    cluster.annotate(&open, "example.com/note", "changes nothing that is wanted");

    let await_positive = |name: &str, labels: &[&str]| {
        eventually(&format!("{name} {labels:?} is above zero"), || controller.metric(name, labels) > Some(0.0));
    };
    await_positive("offshoot_reconciles_total", &["outcome="]);
    await_positive("offshoot_reconcile_duration_seconds_count", &[]);
    await_positive("offshoot_writes_skipped_total", &[]);
    await_positive("offshoot_retries_total", &[]);
    await_positive("offshoot_api_calls_total", &["verb=", r#"code="201""#]);
    await_positive("offshoot_api_calls_total", &["verb=", r#"code="403""#]);
    await_positive("offshoot_update_requests", &[r#"state="Failed""#]);
    cluster.api.delete(&closed);
    await_positive("offshoot_work_dropped_total", &["reason="]);
    eventually("the queue is empty", || {
        controller.metric("offshoot_queue_depth", &["lane="]) == Some(0.0)
            && controller.metric("offshoot_queue_oldest_seconds", &[]) == Some(0.0)
    });

    cluster.stop();
    let log = cluster.log();
    assert!(!log.is_empty());
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|entry| entry.is_object()), "not JSON: {line}");
    }
}
