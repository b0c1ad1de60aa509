//! Work follows the change: what has not moved is not listed, watched or evaluated again.

use super::stage::*;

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
fn what_a_query_makes_of_a_list_is_computed_once_unless_it_is_random() {
    play(async |stage| {
        let querying = |name: &str, query: &str| {
            let call = json!({"urlPath": "/apis/apps/v1/deployments", "jmesPath": query});
            let changes = [
                ("/context", json!([{"name": "found", "apiCall": call}])),
                ("/generate/data/data/value", json!("n{{found}}")),
            ];
            stage.apply(name, [with(generate_rule(name, for_teams()), changes)]);
        };
        stage.create(
            &deployment("team-a", "web"),
            json!({"spec": {"text": json!(vec![json!({}); 15_000]).to_string()}}),
        );
        (0..60).for_each(|count| stage.create(&namespace(&format!("team-{count}")), json!({})));

        // A policy rests after each evaluation that costs this much.
        querying("costly", "length(parse_json(items[0].spec.text))");
        wait(1).await;
        assert!(
            (0..60)
                .all(|count| stage.field(&config_map(&format!("team-{count}"), "costly"), "/data/value") == "n15000")
        );

        querying("random", "random('[a-z]{16}')");
        stage.settle().await;
        let [first, second] = ["team-a", "team-b"].map(|team| stage.field(&config_map(team, "random"), "/data/value"));
        assert!(first.is_string() && first != second);
    });
}

fn lists_of(stage: &Stage, path: &str) -> usize {
    let is_list = |uri: &str| uri.split('?').next() == Some(path) && !uri.contains("continue=");
    stage.cluster.plane().calls.iter().filter(|call| call.method == "GET" && is_list(&call.uri)).count()
}

#[test]
fn a_new_policy_starts_from_the_triggers_that_are_cached() {
    play(async |stage| {
        stage.create(&namespace("other"), json!({}));
        stage.apply("first", [generate_rule("first", for_teams())]);
        stage.settle().await;
        let before = lists_of(stage, "/api/v1/namespaces");
        for name in ["second", "third"] {
            stage.apply(name, [generate_rule(name, for_teams())]);
            stage.settle().await;
            assert!(TEAMS.iter().all(|team| stage.exists(&config_map(team, name))));
        }
        assert_eq!(lists_of(stage, "/api/v1/namespaces"), before);

        // The watch has left out the namespaces that this one matches.
        stage.apply("wider", [generate_rule("wider", json!({"kinds": ["Namespace"]}))]);
        stage.settle().await;
        assert!(stage.exists(&config_map("other", "wider")));
    });
}

#[test]
fn a_namespaces_labels_reach_only_its_own_items() {
    play(async |stage| {
        let selector = json!({"matchExpressions": [{"key": "closed", "operator": "DoesNotExist"}]});
        TEAMS.iter().for_each(|team| stage.create(&deployment(team, "web"), json!({})));
        stage.apply("policy", [generate_rule("out", json!({"kinds": ["Deployment"], "namespaceSelector": selector}))]);
        stage.settle().await;
        let before = evaluations(stage);

        stage.patch(&namespace("team-a"), labelled("other"));
        stage.settle().await;
        assert!(evaluations(stage) <= before + 1.0);
        stage.patch(&namespace("team-b"), labelled("closed"));
        stage.settle().await;
        assert_eq!(TEAMS.map(|team| stage.exists(&config_map(team, "out"))), [true, false, true, true]);
    });
}

#[test]
fn items_of_many_objects_are_rendered_once_for_their_writes() {
    play(async |stage| {
        let each = json!({
            "list": format!("`{}`", json!((0..40).collect::<Vec<_>>())),
            "apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{request.name}}", "name": "out-{{element}}",
            "data": {"data": {"value": "x".repeat(4_000)}},
        });
        let generate = json!({"synchronize": true, "generateExisting": true, "foreach": [each]});
        stage.apply("policy", [with(generate_rule("out", for_teams()), [("/generate", generate)])]);
        stage.settle().await;
        assert_eq!(stage.calls("POST"), 40 * TEAMS.len());
        let renderings = stage.cluster.leader().unwrap().times_rendered();
        assert!((TEAMS.len()..=2 * TEAMS.len()).contains(&renderings), "{renderings} renderings");
    });
}

#[test]
fn tenants_policies_share_one_watch_and_miss_nothing_when_it_breaks() {
    play(async |stage| {
        let rule = generate_rule("out", json!({"kinds": ["ServiceAccount"]}));
        let spec = json!({"spec": {"rules": [with(rule, [("/generate/name", json!("{{request.name}}"))])]}});
        let tenants = &TEAMS[..3];
        let apply = |team: &&str| stage.create(&Key::new("policies.kyverno.io", team, "policy"), spec.clone());
        tenants.iter().for_each(apply);
        let watches = || {
            stage.cluster.plane().network.watches.values().filter(|open| open.resource() == "serviceaccounts").count()
        };
        for (round, fault) in [WatchFault::Break, WatchFault::Expire(3), WatchFault::Stall].into_iter().enumerate() {
            stage.until("they share a watch", || watches() == 1).await;
            let name = format!("app-{round}");
            stage.cluster.plane().strike_watches("serviceaccounts", fault);
            TEAMS.iter().for_each(|team| stage.create(&service_account(team, &name), json!({})));
            stage.until("each is served", || tenants.iter().all(|team| stage.exists(&config_map(team, &name)))).await;
            assert!(!stage.exists(&config_map("team-d", &name)));
        }
    });
}
