//! A healthy policy beside one that is costly, hangs, is refused or has a broken kind.

use std::time::Duration;

use tokio::time::Instant;

use super::stage::*;
use crate::telemetry::{heartbeat::STUCK_AFTER, server::Health};

/// A watch event, an evaluation and a call or two, as this stage sees them.
const PROMPTLY: Duration = Duration::from_millis(300);

/// A new namespace is served, an edit reaches it, and its downstream goes when it stops matching.
async fn assert_healthy(stage: &Stage, name: &str) {
    let (out, began) = (config_map(name, "out"), Instant::now());
    stage.create(&namespace(name), labelled("healthy"));
    stage.until("the new namespace is served", || stage.exists(&out)).await;
    stage.apply(
        "healthy",
        [with(generate_rule("out", for_label("healthy")), [("/generate/data/data/value", json!(name))])],
    );
    stage.until("the edit arrives", || stage.field(&out, "/data/value") == name).await;
    stage.patch(&namespace(name), json!({"metadata": {"labels": null}}));
    stage.until("its downstream goes", || !stage.exists(&out)).await;
    assert!(began.elapsed() <= 3 * PROMPTLY, "it took {:?}", began.elapsed());
}

async fn start_healthy(stage: &mut Stage) {
    stage.cluster.configure = |options| options.workers = 12;
    stage.while_down(async |stage| stage.apply("healthy", [generate_rule("out", for_label("healthy"))])).await;
}

#[test]
fn writes_that_hang_hold_up_no_other_policy() {
    for (was_sound, policies) in [(false, 1), (true, 1), (false, 15)] {
        play(async |stage| {
            start_healthy(stage).await;
            (0..30).for_each(|count| stage.create(&namespace(&format!("stuck-{count}")), labelled("stuck")));
            let apply = |stage: &Stage, value: &str| {
                for name in (0..policies).map(|count| format!("stuck-{count}")) {
                    let as_secret =
                        [("/generate/kind", json!("Secret")), ("/generate/data", json!({"stringData": {"a": value}}))];
                    stage.apply(&name, [with(generate_rule(&name, for_label("stuck")), as_secret)]);
                }
            };
            if was_sound {
                apply(stage, "first");
                stage.settle().await;
            }
            stage.cluster.plane().network.hanging = Some("/secrets");
            apply(stage, "second");
            for round in 0..4 {
                wait(7).await;
                assert_healthy(stage, &format!("late-{round}")).await;
            }
            let stuck = cluster_policy("stuck-0");
            stage
                .until("it says that it is slowed", || stage.message(&stuck).contains("slowed down, because a write"))
                .await;

            stage.cluster.plane().network.hanging = None;
            stage.until("it recovers", || stage.message(&stuck) == "Ready").await;
        });
    }
}

#[test]
fn writes_that_are_refused_hold_up_no_other_policy() {
    play(async |stage| {
        start_healthy(stage).await;
        (0..100).for_each(|count| stage.create(&namespace(&format!("refused-{count}")), labelled("refused")));
        stage
            .apply("refused", [with(generate_rule("bad", for_label("refused")), [("/generate/data/dada", json!({}))])]);
        for round in 0..4 {
            assert_healthy(stage, &format!("late-{round}")).await;
            wait(2).await;
        }
        assert!(stage.message(&cluster_policy("refused")).contains("unknown field"));
    });
}

#[test]
fn a_broken_kind_holds_up_no_other_policy() {
    play(async |stage| {
        start_healthy(stage).await;
        stage.define_widgets("example.com", &["v1"]);
        let apply = |stage: &Stage, size: u32| {
            let as_widget = [
                ("/generate/apiVersion", json!("example.com/v1")),
                ("/generate/kind", json!("Widget")),
                ("/generate/data", json!({"spec": {"size": size}})),
            ];
            stage.apply("broken", [with(generate_rule("out", for_teams()), as_widget)]);
        };
        apply(stage, 1);
        stage.settle().await;

        stage.cluster.plane().network.broken = Some("/widgets");
        stage.cluster.plane().strike_watches("widgets.example.com", WatchFault::Break);
        apply(stage, 2);
        for round in 0..4 {
            wait(7).await;
            assert_healthy(stage, &format!("late-{round}")).await;
        }
        assert!(stage.message(&cluster_policy("broken")).contains("conversion webhook failed"));

        stage.cluster.plane().network.broken = None;
        let widget = Key::new("widgets.example.com", "team-d", "out");
        stage.until("it recovers", || stage.field(&widget, "/spec/size") == 2).await;
    });
}

#[test]
fn a_leader_whose_work_is_stuck_fails_its_probe_and_leaves_the_lease_to_a_standby() {
    play(async |stage| {
        let (stuck, lease) =
            (stage.cluster.leader().unwrap(), Key::new("leases.coordination.k8s.io", HOME, "offshoot"));
        let holder = stage.field(&lease, "/spec/holderIdentity");
        stage.cluster.start_replica();
        wait(100).await;
        assert!(!stuck.is_stuck() && stage.field(&lease, "/spec/holderIdentity") == holder, "idle is not stuck");

        stuck.heartbeat.freeze();
        wait(STUCK_AFTER.as_secs() + 2).await;
        assert!(stuck.is_stuck() && !stuck.leads());
        stage.apply("policy", [generate_rule("out", for_teams())]);
        wait(2).await;
        assert!(stage.exists(&config_map("team-a", "out")) && stage.field(&lease, "/spec/holderIdentity") != holder);
    });
}

fn create_list(stage: &Stage) {
    stage.create(&config_map("team-a", "list"), json!({"data": {"text": json!(vec![json!({}); 15_000]).to_string()}}));
}

/// The rule then parses that list for each trigger.
fn costly(rule: Value) -> Value {
    let context = json!([{"name": "list", "configMap": {"namespace": "team-a", "name": "list"}}]);
    with(rule, [("/context", context), ("/generate/data/data/value", json!("n{{length(parse_json(list.data.text))}}"))])
}

#[test]
fn costly_expressions_hold_up_no_other_policy() {
    play_seed(0, async |stage| {
        start_healthy(stage).await;
        let (policy, triggers) = (Key::new("policies.kyverno.io", "team-a", "costly"), 0..100);
        let rule = costly(generate_rule("out", json!({"kinds": ["ServiceAccount"]})));
        let rule = with(rule, [("/generate/name", json!("{{request.name}}"))]);
        create_list(stage);
        triggers.clone().for_each(|count| stage.create(&service_account("team-a", &format!("app-{count}")), json!({})));
        stage.create(&policy, json!({"spec": {"rules": [rule]}}));
        let made =
            || triggers.clone().filter(|count| stage.exists(&config_map("team-a", &format!("app-{count}")))).count();

        stage.until("it says that it is slowed", || stage.message(&policy).contains("take long to evaluate")).await;
        assert_healthy(stage, "late").await;
        assert!(made() < triggers.len(), "the costly policy was not made to wait");
        stage.until("its own work is done", || made() == triggers.len() && stage.message(&policy) == "Ready").await;
    });
}

#[test]
fn a_costly_policy_that_rests_keeps_its_rank_and_is_repaired_amid_its_backlog() {
    play_seed(0, async |stage| {
        create_list(stage);
        let of_accounts = || generate_rule("out", json!({"kinds": ["ServiceAccount"]}));
        let once = with(costly(generate_rule("out", for_label("new"))), [("/generate/synchronize", json!(false))]);
        let kept =
            with(costly(of_accounts()), [("/name", json!("kept")), ("/generate/name", json!("{{request.name}}"))]);
        stage.create(&service_account("team-a", "first"), json!({}));
        stage.apply("older", [once, kept]);
        wait(2).await;
        stage.apply("younger", [generate_rule("out", for_label("new"))]);
        wait(12).await;

        (0..60).for_each(|count| stage.create(&service_account("team-b", &format!("app-{count}")), json!({})));
        stage.patch(&config_map("team-a", "first"), json!({"data": {"value": "edited"}}));
        stage.create(&namespace("new"), labelled("new"));
        stage.until("it is repaired", || stage.field(&config_map("team-a", "first"), "/data/value") == "n15000").await;
        assert!(!stage.exists(&config_map("team-b", "app-59")), "the repair waited for the backlog");
        stage.until("the name is taken", || stage.exists(&config_map("new", "out"))).await;
        assert_eq!(stage.field(&config_map("new", "out"), "/data/value"), "n15000");
    });
}
