//! A rule that keeps its targets patched.

use super::stage::*;

fn marking(patch: Value) -> Value {
    let targets = json!([{"apiVersion": "v1", "kind": "ConfigMap", "selector": {"matchLabels": {"kept": "yes"}}}]);
    json!({
        "name": "mark",
        "match": {"any": [{"resources": {"kinds": ["Namespace"], "names": ["default"]}}]},
        "mutate": {"mutateExistingOnPolicyUpdate": true, "targets": targets, "patchStrategicMerge": {"data": patch}},
    })
}

fn keep(stage: &Stage, rule: Value) {
    let metadata = json!({"annotations": {"offshoot.dev/keep-patched": "true"}});
    stage.create(&cluster_policy("policy"), json!({"metadata": metadata, "spec": {"rules": [rule]}}));
}

fn marks(stage: &Stage) -> [bool; 4] {
    TEAMS.map(|team| stage.field(&config_map(team, "target"), "/data/mark") == "ours")
}

fn change_back(stage: &Stage, team: &str) {
    stage.patch(&config_map(team, "target"), json!({"data": {"mark": "theirs"}}));
}

#[test]
fn a_target_that_appears_comes_to_match_or_is_changed_back_gets_one_write() {
    play(async |stage| {
        stage.create(&config_map("team-a", "target"), labelled("kept"));
        stage.create(&config_map("team-b", "target"), json!({}));
        keep(stage, marking(json!({"mark": "ours"})));
        stage.settle().await;
        assert_eq!(marks(stage), [true, false, false, false]);

        change_back(stage, "team-a");
        stage.patch(&config_map("team-b", "target"), labelled("kept"));
        stage.create(&config_map("team-c", "target"), labelled("kept"));
        stage.settle().await;
        assert_eq!((marks(stage), stage.calls("PUT")), ([true, true, true, false], 4));

        stage
            .while_down(async |stage| {
                change_back(stage, "team-a");
                stage.create(&config_map("team-d", "target"), labelled("kept"));
            })
            .await;
        let calls = stage.cluster.plane().calls.len();
        wait(600).await;
        assert_eq!((marks(stage), stage.calls("PUT")), ([true; 4], 6));
        assert_eq!(stage.cluster.plane().calls.len(), calls);

        stage.annotate(&cluster_policy("policy"), "keep-patched", Value::Null);
        stage.settle().await;
        change_back(stage, "team-a");
        stage.settle().await;
        assert_eq!(marks(stage), [false, true, true, true]);
    });
}

#[test]
fn a_patch_that_is_not_idempotent_is_refused_by_name_before_any_write() {
    for value in ["{{ target.data.mark }}x", "{{ random('[a-z]{12}') }}", "{{ time_now_utc() }}"] {
        play(async |stage| {
            stage.create(&config_map("team-a", "target"), with(labelled("kept"), [("/data/mark", json!("-"))]));
            keep(stage, marking(json!({"mark": value})));
            stage.settle().await;
            let message = stage.message(&cluster_policy("policy"));
            assert!(message.contains("rule mark is not idempotent") && stage.calls("PUT") == 0, "{message}");
        });
    }
}

#[test]
fn a_fight_over_a_target_is_slowed_down_and_reported() {
    play(async |stage| {
        stage.create(&config_map("team-a", "target"), labelled("kept"));
        keep(stage, marking(json!({"mark": "ours"})));
        let mut was_reported = false;
        for _ in 0..600 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            change_back(stage, "team-a");
            was_reported |= stage.message(&cluster_policy("policy")).contains("keeps being changed back");
        }
        assert!(was_reported && stage.calls("PUT") <= 12, "{} writes", stage.calls("PUT"));
        stage.until("it is patched", || marks(stage)[0] && stage.message(&cluster_policy("policy")) == "Ready").await;
    });
}

#[test]
fn a_mutating_policy_follows_the_labels_of_its_targets_namespaces() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.create(&config_map(team, "target"), json!({})));
        let rules = |resource| json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": ["CREATE"]}]);
        let patch = json!({"expression": "[JSONPatch{op: 'add', path: '/data', value: {'mark': 'ours'}}]"});
        let spec = json!({
            "evaluation": {"mutateExisting": {"enabled": true}},
            "matchConstraints": {"resourceRules": rules("namespaces")},
            "targetMatchConstraints": {"resourceRules": rules("configmaps"), "namespaceSelector": {"matchLabels": {"gold": "yes"}}},
            "mutations": [{"patchType": "JSONPatch", "jsonPatch": patch}],
        });
        let policy = Key::new("mutatingpolicies.policies.kyverno.io", "", "policy");
        stage
            .create(&policy, json!({"metadata": {"annotations": {"offshoot.dev/keep-patched": "true"}}, "spec": spec}));
        stage.settle().await;
        stage.patch(&namespace("team-b"), labelled("gold"));
        stage.settle().await;
        change_back(stage, "team-b");
        stage.settle().await;
        assert_eq!((marks(stage), stage.calls("PUT")), ([false, true, false, false], 2));
    });
}

#[test]
fn a_lookup_that_comes_to_name_another_target_has_that_patched() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.create(&config_map(team, "target"), labelled("kept")));
        stage.create(&config_map("default", "chosen"), json!({"data": {"team": "team-a"}}));
        let changes = [
            ("/context", json!([{"name": "chosen", "configMap": {"namespace": "default", "name": "chosen"}}])),
            (
                "/mutate/targets",
                json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{ chosen.data.team }}"}]),
            ),
        ];
        keep(stage, with(marking(json!({"mark": "ours"})), changes));
        stage.settle().await;
        stage.patch(&config_map("default", "chosen"), json!({"data": {"team": "team-b"}}));
        stage.settle().await;
        assert_eq!(marks(stage), [true, true, false, false]);
    });
}
