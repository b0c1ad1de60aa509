//! Which objects a patch reaches, and when.

use super::stage::*;

fn mutating_policy() -> Key {
    Key::new("mutatingpolicies.policies.kyverno.io", "", "policy")
}

/// A MutatingPolicy that appends the value of a CEL expression to a ConfigMap's `data.log`.
fn appending(trigger: &str, addition: &str) -> Value {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": [trigger], "operations": ["CREATE", "UPDATE"]});
    let patch = format!("[JSONPatch{{op: 'replace', path: '/data/log', value: object.data.log + {addition}}}]");
    json!({"spec": {
        "evaluation": {"mutateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [rule]},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    }})
}

#[test]
fn a_named_target_is_patched_if_it_appears_within_two_minutes() {
    for (delay, runs) in [(0, 1), (100, 1), (130, 0)] {
        play(async |stage| {
            stage.apply("policy", [append_rule(json!({"kinds": ["ServiceAccount"]}))]);
            stage.settle().await;

            stage.create(&service_account("team-a", "app"), json!({}));
            wait(delay).await;
            assert!(stage.calls("GET") <= 2, "it does not poll");
            assert_eq!(stage.message(&cluster_policy("policy")), "Ready");
            stage.create_journal("team-a");
            stage.settle().await;
            assert_eq!(stage.runs_in("team-a"), runs, "after {delay} seconds");
        });
    }
}

#[test]
fn labelling_a_namespace_runs_the_rule_for_its_triggers_once() {
    for operations in [json!(["CREATE", "UPDATE"]), json!(["UPDATE"])] {
        play(async |stage| {
            let (account, selector) = (service_account("team-a", "app"), json!({"matchLabels": {"on": "yes"}}));
            let resources =
                json!({"kinds": ["ServiceAccount"], "namespaceSelector": selector, "operations": operations});
            stage.create_journal("team-a");
            stage.apply("policy", [append_rule(resources)]);
            stage.settle().await;
            stage.create(&account, json!({}));
            stage.patch(&account, json!({"metadata": {"labels": {"edited": "yes"}}}));
            stage.settle().await;

            for label in ["on", "other"] {
                stage.patch(&namespace("team-a"), json!({"metadata": {"labels": {label: "yes"}}}));
                stage.settle().await;
            }
            stage.while_down(async |_| ()).await;
            assert_eq!(stage.runs_in("team-a"), 1, "{operations}");
        });
    }
}

#[test]
fn widening_a_namespace_selector_patches_nothing() {
    play(async |stage| {
        let rule = |selector: Value| append_rule(json!({"kinds": ["ServiceAccount"], "namespaceSelector": selector}));
        stage.create_journal("team-a");
        stage.apply("policy", [rule(json!({"matchLabels": {"on": "yes"}}))]);
        stage.settle().await;
        stage.create(&service_account("team-a", "app"), json!({}));
        stage.settle().await;

        stage.apply("policy", [rule(json!({"matchLabels": {"kubernetes.io/metadata.name": "team-a"}}))]);
        stage.settle().await;
        assert_eq!(stage.runs_in("team-a"), 0);
    });
}

#[test]
fn without_target_constraints_only_what_passes_the_match_conditions_is_patched() {
    play(async |stage| {
        let conditions = json!([{"name": "once", "expression": "object.?data.log.orValue('') == '-'"}]);
        stage.create_journal("team-a");
        stage.create(&config_map("team-b", "journal"), json!({"data": {"log": "other"}}));
        stage.create(&mutating_policy(), with(appending("configmaps", "'x'"), [("/spec/matchConditions", conditions)]));
        stage.settle().await;
        stage.create_journal("team-c");
        stage.settle().await;

        assert_eq!(["team-a", "team-b", "team-c"].map(|team| stage.runs_in(team)), [1, 0, 1]);
    });
}

#[test]
fn a_policy_that_reads_its_trigger_makes_no_first_run_without_one() {
    play(async |stage| {
        let targets = json!({"resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "resourceNames": ["journal"]},
        ]});
        let policy = appending("serviceaccounts", "request.object.metadata.labels.entry");
        stage.create_journal("team-a");
        stage.create(&mutating_policy(), with(policy, [("/spec/targetMatchConstraints", targets)]));
        stage.settle().await;

        stage.create(&service_account("team-a", "app"), json!({"metadata": {"labels": {"entry": "x"}}}));
        stage.settle().await;
        assert_eq!(stage.runs_in("team-a"), 1);
        assert!(!stage.message(&mutating_policy()).contains("fail"), "{}", stage.message(&mutating_policy()));
    });
}

#[test]
fn a_patch_that_fails_after_its_trigger_has_left_is_given_up_with_an_event() {
    play(async |stage| {
        let selector = json!({"matchExpressions": [{"key": "done", "operator": "DoesNotExist"}]});
        let targets = json!([
            {"apiVersion": "v1", "kind": "ServiceAccount", "namespace": "team-a", "name": "app"},
            {"apiVersion": "v1", "kind": "ConfigMap", "namespace": "team-b", "name": "journal"},
        ]);
        let mutate = json!({"targets": targets, "patchStrategicMerge": {"metadata": {"labels": {"done": "yes"}}}});
        stage.create_journal("team-b");
        stage.cluster.plane().server.refusing.insert("team-b".into());
        let rule = append_rule(json!({"kinds": ["ServiceAccount"], "selector": selector}));
        stage.apply("policy", [with(rule, [("/mutate", mutate)])]);
        stage.settle().await;

        stage.create(&service_account("team-a", "app"), json!({}));
        stage.until("it gives up", || stage.has_event("PolicyError", "gave up on a patch")).await;
        stage.settle().await;
        assert_eq!(stage.message(&cluster_policy("policy")), "Ready");
    });
}
