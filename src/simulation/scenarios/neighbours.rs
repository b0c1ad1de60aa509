//! A healthy policy beside one that is costly, hangs or reads a lot.

use std::time::Duration;

use tokio::time::Instant;

use super::stage::*;

/// A watch event, an evaluation and a call or two, as this stage sees them.
const PROMPTLY: Duration = Duration::from_millis(300);

fn for_label(label: &str) -> Value {
    json!({"kinds": ["Namespace"], "selector": {"matchLabels": {label: "yes"}}})
}

fn labelled(label: &str) -> Value {
    json!({"metadata": {"labels": {label: "yes"}}})
}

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

fn evaluations(stage: &Stage) -> f64 {
    let page = stage.cluster.leader().unwrap().metrics.text().unwrap();
    let series = page.lines().filter(|line| line.starts_with("kyverno_policy_results_total"));
    series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn a_listing_lookup_wakes_its_readers_only_for_what_they_read() {
    play(async |stage| {
        let (web, out) = (deployment("team-a", "web"), config_map("team-b", "out"));
        let query = "items[?spec.paused] | length(@)";
        let context =
            json!([{"name": "paused", "apiCall": {"urlPath": "/apis/apps/v1/deployments", "jmesPath": query}}]);
        let changes = [("/context", context), ("/generate/data/data/value", json!("n{{paused}}"))];
        stage.create(&web, json!({"spec": {"replicas": 1}}));
        stage.apply("policy", [with(generate_rule("out", for_teams()), changes)]);
        stage.settle().await;
        let before = evaluations(stage);

        stage.patch(&web, json!({"spec": {"replicas": 2}}));
        stage.settle().await;
        assert_eq!((evaluations(stage), stage.field(&out, "/data/value")), (before, "n0".into()));

        stage.patch(&web, json!({"spec": {"paused": true}}));
        stage.settle().await;
        assert_eq!((evaluations(stage), stage.field(&out, "/data/value")), (before + 4.0, "n1".into()));
    });
}

#[test]
fn a_widened_watch_fetches_a_large_object_only_once_a_rule_reads_it() {
    play(async |stage| {
        let context = json!([{"name": "own", "configMap": {"namespace": "team-a", "name": "{{request.name}}"}}]);
        let changes = [("/context", context), ("/generate/data/data/value", json!("n{{length(own.data.text)}}"))];
        let (names, sized) =
            ((0..12).map(|count| format!("app-{count}")), |bytes| json!({"data": {"text": "x".repeat(bytes)}}));
        names.clone().chain(["late".into()]).for_each(|name| stage.create(&config_map("team-a", &name), sized(9_000)));
        names.for_each(|name| stage.create(&namespace(&name), labelled("app")));
        stage.apply("policy", [with(generate_rule("out", for_label("app")), changes)]);
        stage.settle().await;
        let reads = || stage.cluster.plane().calls.iter().filter(|call| call.uri.ends_with("/configmaps/late")).count();
        assert_eq!((stage.field(&config_map("app-11", "out"), "/data/value"), reads()), ("n9000".into(), 0));

        stage.create(&namespace("late"), labelled("app"));
        stage.settle().await;
        assert_eq!((stage.field(&config_map("late", "out"), "/data/value"), reads()), ("n9000".into(), 1));
        stage.patch(&config_map("team-a", "late"), sized(9_001));
        stage.settle().await;
        assert_eq!((stage.field(&config_map("late", "out"), "/data/value"), reads()), ("n9001".into(), 1));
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
