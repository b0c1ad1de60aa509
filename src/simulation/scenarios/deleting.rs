//! What is deleted, what waits behind the brake, and what stays.

use super::stage::*;
use crate::simulation::{cluster::BRAKE, server::Object};

#[test]
fn every_edit_that_drops_many_downstreams_waits_behind_the_brake() {
    let filter = |resources: Value| json!({"any": [{"resources": resources}]});
    let edits = [
        ("/match", filter(json!({"kinds": ["Namespace"], "names": ["taem-*"]}))),
        ("/match", filter(json!({"kinds": ["Namespace"], "selector": {"matchLabels": {"no": "one"}}}))),
        ("/match", filter(json!({"kinds": ["ServiceAccount"], "names": ["nobody"]}))),
        ("/exclude", filter(json!({"names": ["team-*"]}))),
        ("/preconditions", json!({"all": [{"key": "a", "operator": "Equals", "value": "b"}]})),
    ];
    for edit in edits {
        play(async |stage| {
            let rule = generate_rule("deny", for_teams());
            stage.apply("policy", [rule.clone()]);
            stage.settle().await;

            stage.apply("policy", [with(rule.clone(), [edit.clone()])]);
            wait(6).await;
            assert!(stage.message(&cluster_policy("policy")).contains("4 downstreams will be deleted"), "{edit:?}");

            stage.apply("policy", [rule]);
            stage.settle().await;
            assert_eq!((stage.calls("DELETE"), stage.message(&cluster_policy("policy"))), (0, "Ready".into()));
        });
    }
}

#[test]
fn triggers_that_go_one_by_one_pass_the_brake() {
    play(async |stage| {
        let accounts = TEAMS.map(|team| service_account(team, "app"));
        accounts.iter().for_each(|account| stage.create(account, json!({})));
        stage.apply("policy", [generate_rule("deny", json!({"kinds": ["ServiceAccount"]}))]);
        stage.settle().await;

        accounts.iter().for_each(|account| stage.delete(account));
        wait(2).await;
        assert_eq!(stage.calls("DELETE"), TEAMS.len());
    });
}

#[test]
fn a_namespace_that_is_restored_secret_first_keeps_its_password() {
    play(async |stage| {
        let (team, settings, login) =
            (namespace("team-a"), config_map("team-a", "settings"), secret("team-a", "login"));
        let lookup = json!([{"name": "settings", "configMap": {"name": "settings", "namespace": "{{request.name}}"}}]);
        let data = json!({"stringData": {"user": "{{settings.data.user}}", "password": "{{random('[a-z]{8}')}}"}});
        let rule = generate_rule("login", json!({"kinds": ["Namespace"], "names": ["team-a"]}));
        stage.create(&settings, json!({"data": {"user": "shop"}}));
        stage.apply(
            "policy",
            [with(rule, [("/context", lookup), ("/generate/kind", json!("Secret")), ("/generate/data", data)])],
        );
        stage.settle().await;
        let backup = stage.field(&login, "");
        assert!(backup["data"]["password"].is_string());

        stage.delete(&team);
        stage.until("the namespace is gone", || !stage.exists(&team)).await;
        stage.create(&team, json!({}));
        stage.create(&login, backup.clone());
        wait(60).await;
        stage.create(&settings, json!({"data": {"user": "shop"}}));
        stage.settle().await;

        assert_eq!((stage.calls("DELETE"), stage.field(&login, "/data")), (0, backup["data"].clone()));
    });
}

#[test]
fn a_trigger_that_goes_with_its_crd_keeps_its_downstream() {
    play(async |stage| {
        stage.define_widgets("a.example", &["v1"]);
        stage.define_widgets("b.example", &["v1"]);
        stage.create(&Key::new("widgets.a.example", "team-a", "one"), json!({}));
        stage.apply("policy", [generate_rule("note", json!({"kinds": ["Widget"]}))]);
        stage.settle().await;

        stage.delete(&widget_crd("a.example"));
        stage.settle().await;
        stage.while_down(async |_| ()).await;
        assert!(stage.exists(&config_map("team-a", "note")));
    });
}

#[test]
fn the_last_word_on_orphaning_counts_when_the_policy_goes_at_once() {
    for is_during_failover in [false, true] {
        play(async |stage| {
            let rule = generate_rule("deny", json!({"kinds": ["Namespace"], "names": ["team-a"]}));
            stage.apply("policy", [rule.clone()]);
            stage.cluster.start_replica();
            stage.settle().await;

            if is_during_failover {
                stage.cluster.crash_leader();
            }
            stage.apply("policy", [with(rule, [("/generate/orphanDownstreamOnPolicyDelete", json!(true))])]);
            stage.delete(&cluster_policy("policy"));
            stage.cluster.running();
            stage.settle().await;
            assert!(stage.exists(&config_map("team-a", "deny")));
        });
    }
}

#[test]
fn a_cache_that_stays_behind_is_reported_and_deletes_nothing() {
    play(async |stage| {
        let (account, policy) = (service_account("team-a", "app"), cluster_policy("policy"));
        let lookup = json!([{"name": "settings", "configMap": {"name": "settings", "namespace": "team-b"}}]);
        let is_enabled = json!({"all": [{"key": "{{settings.data.enabled}}", "operator": "Equals", "value": "yes"}]});
        let rule = generate_rule("note", json!({"kinds": ["ServiceAccount"]}));
        stage.create(&config_map("team-b", "settings"), json!({"data": {"enabled": "yes"}}));
        stage.create(&account, json!({}));
        stage.apply("policy", [with(rule, [("/context", lookup), ("/preconditions", is_enabled)])]);
        stage.settle().await;

        stage.patch(&config_map("team-b", "settings"), json!({"data": {"enabled": "no"}}));
        stage.cluster.plane().network.faults.push((CallFault::ServerError, 0));
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        stage.cluster.plane().strike_watches("configmaps", WatchFault::Lag(50));
        stage.patch(&config_map("team-b", "settings"), json!({"data": {"enabled": "yes"}}));

        stage.until("the status says so", || stage.message(&policy).contains("differs from the API server")).await;
        stage.settle().await;
        assert_eq!((stage.calls("DELETE"), stage.message(&policy)), (0, "Ready".into()));
    });
}

/// A rule that would inherit the objects of [`generating`], and fails for each team that has no ConfigMap `settings`.
fn undecided_heir() -> Value {
    let lookup = json!([{"name": "settings", "configMap": {"name": "settings", "namespace": "{{request.name}}"}}]);
    let is_enabled = json!({"all": [{"key": "{{settings.data.enabled}}", "operator": "Equals", "value": "yes"}]});
    with(generate_rule("deny", for_teams()), [("/context", lookup), ("/preconditions", is_enabled)])
}

#[test]
fn deletions_that_an_heir_frees_one_by_one_wait_behind_the_brake() {
    for is_held in [false, true] {
        play(async |stage| {
            stage.create(&generating_policy(), generating());
            stage.settle().await;
            stage.delete(&generating_policy());
            let is_brake = |object: &Object| object.value["status"]["message"].to_string().contains("offshoot approve");
            stage.until("the brake has a record", || !stage.kubectl().select(is_brake).is_empty()).await;
            if is_held {
                let record = stage.kubectl().select(is_brake).remove(0);
                stage.patch(&record.key, json!({"metadata": {"annotations": {"offshoot.dev/hold": "true"}}}));
            }
            stage.apply("heir", [undecided_heir()]);
            wait(30).await;

            for team in TEAMS {
                stage.create(&config_map(team, "settings"), json!({"data": {"enabled": "no"}}));
                wait(1).await;
            }
            wait(if is_held { 60 } else { 3 }).await;
            let kept = TEAMS.into_iter().filter(|team| stage.exists(&config_map(team, "deny"))).count();
            assert_eq!(kept, if is_held { TEAMS.len() } else { TEAMS.len() - BRAKE.limit });
        });
    }
}
