//! Past a budget of memory, which is 1 MiB here, the policy that asked fails until there is room.

use super::stage::*;

fn of_kibibytes(count: usize) -> Value {
    json!({"data": {"text": "x".repeat(count << 10)}})
}

/// Its ConfigMap holds the length of the text that `entry` looks up.
fn measuring(name: &str, resources: Value, entry: Value) -> Value {
    let context = json!([with(entry, [("/name", json!("found"))])]);
    with(
        generate_rule(name, resources),
        [("/context", context), ("/generate/data/data/value", json!("n{{length(found.data.text)}}"))],
    )
}

#[test]
fn a_lookup_that_takes_too_much_memory_fails_alone_and_deletes_nothing() {
    play(async |stage| {
        let reading = |namespace: &str| {
            let call = json!({"urlPath": format!("/api/v1/namespaces/{namespace}/secrets")});
            let count = ("/generate/data/data/value", json!("n{{length(found.items)}}"));
            with(
                generate_rule(namespace, for_teams()),
                [("/context", json!([{"name": "found", "apiCall": call}])), count],
            )
        };
        stage.apply("greedy", [reading("team-a")]);
        stage.apply("modest", [reading("team-b")]);
        stage.settle().await;

        let large = ["first", "second", "third"].map(|name| secret("team-a", name));
        large.iter().for_each(|key| stage.create(key, json!({"data": {"text": "eHh4".repeat(100_000)}})));
        stage.until("it says why", || stage.message(&cluster_policy("greedy")).contains("--cache-memory")).await;
        stage.create(&secret("team-b", "small"), json!({}));
        stage.settle().await;
        assert_eq!(stage.field(&config_map("team-c", "team-b"), "/data/value"), "n1");
        assert_eq!((stage.message(&cluster_policy("modest")), stage.calls("DELETE")), ("Ready".into(), 0));

        large[1..].iter().for_each(|key| stage.delete(key));
        stage.until("it recovers", || stage.message(&cluster_policy("greedy")) == "Ready").await;
        stage.settle().await;
        assert_eq!(stage.field(&config_map("team-c", "team-a"), "/data/value"), "n1");
    });
}

#[test]
fn a_rule_that_reads_too_much_of_its_triggers_fails_alone_and_deletes_nothing() {
    play(async |stage| {
        let making = |name: &str, value: &str| {
            let changes = [
                ("/generate/name", json!(format!("{name}-{{{{request.name}}}}"))),
                ("/generate/data/data/value", json!(value)),
            ];
            with(generate_rule("out", json!({"kinds": ["Secret"], "names": ["large-*"]})), changes)
        };
        let (names, sized) = (["large-0", "large-1", "large-2"], |size| json!({"data": {"text": "eHh4".repeat(size)}}));
        names.iter().for_each(|name| stage.create(&secret("team-a", name), sized(1)));
        stage.apply("greedy", [making("greedy", "n{{length(request.object.data.text)}}")]);
        stage.apply("modest", [making("modest", "{{request.object.metadata.labels.tier || 'none'}}")]);
        stage.settle().await;
        let values = |policy: &str| {
            names.map(|name| stage.field(&config_map("team-a", &format!("{policy}-{name}")), "/data/value"))
        };

        let grown = with(sized(100_000), [("/metadata/labels/tier", json!("gold"))]);
        names.iter().for_each(|name| stage.patch(&secret("team-a", name), grown.clone()));
        stage.until("it says why", || stage.message(&cluster_policy("greedy")).contains("--cache-memory")).await;
        wait(30).await;
        assert_eq!(values("greedy"), ["n400000", "n400000", "n4"]);
        assert_eq!(values("modest"), ["gold"; 3]);
        assert_eq!((stage.message(&cluster_policy("modest")), stage.calls("DELETE")), ("Ready".into(), 0));

        stage.patch(&secret("team-a", names[0]), sized(2));
        stage.until("it recovers", || values("greedy") == ["n8", "n400000", "n400000"]).await;
    });
}

#[test]
fn a_tenants_many_small_watches_do_not_push_out_anothers_large_one() {
    play(async |stage| {
        stage.create(&config_map("team-b", "bundle"), of_kibibytes(300));
        stage.apply(
            "modest",
            [measuring("modest", for_teams(), json!({"configMap": {"namespace": "team-b", "name": "bundle"}}))],
        );
        stage.create(&service_account("team-a", "app"), json!({}));
        let greedy = Key::new("policies.kyverno.io", "team-a", "greedy");
        let rule = |count| {
            let name = format!("part-{count}");
            stage.create(&config_map("team-a", &name), of_kibibytes(200));
            measuring(
                &format!("out-{count}"),
                json!({"kinds": ["ServiceAccount"]}),
                json!({"configMap": {"name": name}}),
            )
        };
        stage.create(&greedy, json!({"spec": {"rules": (0..6).map(rule).collect::<Value>()}}));
        stage.until("it says why", || stage.message(&greedy).contains("--cache-memory")).await;

        stage.create(&namespace("team-new"), json!({}));
        stage.settle().await;
        assert!(stage.exists(&config_map("team-new", "modest")) && stage.message(&cluster_policy("modest")) == "Ready");
    });
}

#[test]
fn work_that_is_done_once_gets_through_more_sources_than_fit_at_a_time() {
    play_seed(0, async |stage| {
        let names: Vec<_> = (0..30).map(|count| format!("app-{count}")).collect();
        for name in &names {
            stage.create(&config_map("team-a", name), of_kibibytes(100));
            stage.create(&namespace(name), labelled("app"));
        }
        let entry = json!({"configMap": {"namespace": "team-a", "name": "{{request.name}}"}});
        stage.apply(
            "policy",
            [with(measuring("out", for_label("app"), entry), [("/generate/synchronize", json!(false))])],
        );
        stage.until("all are served", || names.iter().all(|name| stage.exists(&config_map(name, "out")))).await;
        stage.until("it is healthy", || stage.message(&cluster_policy("policy")) == "Ready").await;
    });
}
