//! Work that is done once is neither repeated nor missed, whatever happens to what records it.

use std::time::Duration;

use super::stage::*;
use crate::simulation::kyverno;

fn unsynchronized(name: &str, resources: Value) -> Value {
    with(generate_rule(name, resources), [("/generate/synchronize", json!(false))])
}

#[test]
fn a_new_version_of_a_crd_changes_no_trigger() {
    play(async |stage| {
        let widgets = json!({"kinds": ["Widget"]});
        stage.define_widgets("a.example", &["v1"]);
        stage.create_journal("team-a");
        stage.create(&Key::new("widgets.a.example", "team-b", "old"), json!({"spec": {}}));
        wait(2).await;
        let for_new = with(generate_rule("note", widgets.clone()), [("/generate/generateExisting", json!(false))]);
        stage.apply("policy", [append_rule(widgets), for_new]);
        stage.settle().await;
        stage.create(&Key::new("widgets.a.example", "team-a", "new"), json!({"spec": {}}));
        stage.settle().await;

        stage.define_widgets("a.example", &["v1", "v2"]);
        stage.settle().await;
        assert_eq!((stage.runs_in("team-a"), stage.exists(&config_map("team-b", "note"))), (1, false));
    });
}

#[test]
fn lost_ledgers_repeat_nothing() {
    for is_corrupted_while_running in [false, true] {
        play(async |stage| {
            let (accounts, note) = (json!({"kinds": ["ServiceAccount"]}), config_map("team-a", "note"));
            stage.create_journal("team-a");
            stage.apply("policy", [append_rule(accounts.clone()), unsynchronized("note", accounts)]);
            stage.settle().await;
            stage.create(&service_account("team-a", "app"), json!({}));
            stage.settle().await;
            stage.delete(&note);

            let ledger = stage.kubectl().select(|object| object.label("offshoot.dev/ledger").is_some())[0].key.clone();
            if is_corrupted_while_running {
                stage.patch(&ledger, json!({"data": {"ledger.json": "{"}}));
                stage.settle().await;
                stage.while_down(async |_| ()).await;
            } else {
                stage.while_down(async |stage| stage.delete(&ledger)).await;
            }
            assert_eq!((stage.runs_in("team-a"), stage.exists(&note)), (1, false));
            assert_eq!(stage.has_event("LedgerLost", "taken to have run"), !is_corrupted_while_running);
        });
    }
}

#[test]
fn a_lost_ledger_is_noticed_beside_kyverno_and_for_a_policy_that_is_not_ready() {
    for is_beside_kyverno in [true, false] {
        play(async |stage| {
            let (policy, note) = (cluster_policy("policy"), config_map("team-a", "note"));
            stage.create_journal("team-a");
            stage.create(&service_account("team-a", "app"), json!({}));
            if is_beside_kyverno {
                kyverno::install(&stage.cluster, &[], json!({}));
                stage.cluster.configure = kyverno::with_a_lease_of_our_own;
                stage.while_down(async |_| ()).await;
                stage.apply("policy", [unsynchronized("note", for_teams())]);
                stage.kubectl().patch_status(&policy, json!({"conditions": [{"type": "Ready", "status": "True"}]}));
            } else {
                let existing = [("/mutate/mutateExistingOnPolicyUpdate", json!(true))];
                let unknown = with(append_rule(json!({"kinds": ["Widget"]})), [("/name", json!("unknown"))]);
                stage.apply("policy", [with(append_rule(json!({"kinds": ["ServiceAccount"]})), existing), unknown]);
            }
            stage.settle().await;
            stage.kubectl().delete(&note);

            let ledger = stage.kubectl().select(|object| object.label("offshoot.dev/ledger").is_some())[0].key.clone();
            stage.while_down(async |stage| stage.delete(&ledger)).await;
            assert_eq!((stage.runs_in("team-a"), stage.exists(&note)), (usize::from(!is_beside_kyverno), false));
            assert!(stage.has_event("LedgerLost", "taken to have run"));
        });
    }
}

#[test]
fn a_policy_that_is_restored_into_another_cluster_repeats_nothing_and_one_made_again_starts_afresh() {
    for is_another_cluster in [true, false] {
        play(async |stage| {
            let (team, system) = (json!({"kinds": ["Namespace"], "names": ["team-a"]}), namespace("kube-system"));
            let patch = with(append_rule(team.clone()), [("/mutate/mutateExistingOnPolicyUpdate", json!(true))]);
            let once = |name| unsynchronized(name, team.clone());
            let has = |stage: &Stage, name| stage.exists(&config_map("team-a", name));
            stage.create_journal("team-a");
            stage.apply("policy", [patch.clone(), once("note")]);
            stage.settle().await;
            stage.delete(&config_map("team-a", "note"));

            stage
                .while_down(async |stage| {
                    stage.delete(&cluster_policy("policy"));
                    stage.apply("policy", [patch, once("note"), once("added")]);
                    if is_another_cluster {
                        stage.delete(&system);
                        stage.until("it is gone", || !stage.exists(&system)).await;
                        stage.create(&system, json!({}));
                    }
                })
                .await;
            let runs = if is_another_cluster { 1 } else { 2 };
            assert_eq!(
                (stage.runs_in("team-a"), has(stage, "note"), has(stage, "added")),
                (runs, !is_another_cluster, true)
            );
            assert_eq!(stage.has_event("LedgerLost", "comes from another cluster"), is_another_cluster);

            stage.patch(&namespace("team-a"), labelled("changed"));
            stage.settle().await;
            assert_eq!((stage.runs_in("team-a"), has(stage, "note")), (runs + 1, true));
        });
    }
}

#[test]
fn changes_after_a_restore_of_etcd_are_served() {
    play(async |stage| {
        stage.apply("policy", [generate_rule("deny", for_teams())]);
        stage.settle().await;
        let snapshot = stage.cluster.plane().server.store.clone();
        for count in 0..200 {
            stage.patch(&namespace("team-a"), json!({"metadata": {"labels": {"count": count.to_string()}}}));
        }
        stage.settle().await;

        stage.cluster.restart_server(Duration::from_secs(3), Some(snapshot)).await;
        stage.create(&namespace("team-e"), json!({}));
        stage.delete(&config_map("team-a", "deny"));
        stage.settle().await;
        assert!(stage.exists(&config_map("team-e", "deny")) && stage.exists(&config_map("team-a", "deny")));
    });
}

#[test]
fn a_label_that_is_removed_while_it_is_down_is_a_change_and_a_status_is_not() {
    play(async |stage| {
        let (relabelled, untouched) = (deployment("team-a", "app"), deployment("team-b", "app"));
        stage.create(&relabelled, json!({"metadata": {"labels": {"skip": "yes"}}}));
        stage.create(&untouched, json!({}));
        wait(2).await;
        let selector = json!({"matchExpressions": [{"key": "skip", "operator": "DoesNotExist"}]});
        let rule = generate_rule("note", json!({"kinds": ["Deployment"], "selector": selector}));
        stage.apply("policy", [with(rule, [("/generate/generateExisting", json!(false))])]);
        stage.settle().await;

        stage
            .while_down(async |stage| {
                stage.patch(&relabelled, json!({"metadata": {"labels": null}}));
                for workload in [&relabelled, &untouched] {
                    stage.kubectl().patch_status(workload, json!({"replicas": 1}));
                }
            })
            .await;
        assert_eq!(["team-a", "team-b"].map(|team| stage.exists(&config_map(team, "note"))), [true, false]);
    });
}

#[test]
fn a_deleted_unsynchronized_downstream_stays_deleted_when_its_namespace_is_annotated() {
    play(async |stage| {
        let (team, note) = (namespace("team-a"), config_map("team-a", "note"));
        let selector = json!({"matchLabels": {"on": "yes"}});
        stage.patch(&team, json!({"metadata": {"labels": {"on": "yes"}}}));
        stage.create(&service_account("team-a", "app"), json!({}));
        stage.apply(
            "policy",
            [unsynchronized("note", json!({"kinds": ["ServiceAccount"], "namespaceSelector": selector}))],
        );
        stage.settle().await;

        stage.delete(&note);
        stage
            .while_down(async |stage| stage.patch(&team, json!({"metadata": {"annotations": {"any": "thing"}}})))
            .await;
        assert!(!stage.exists(&note));
    });
}

#[test]
fn a_rule_that_gave_way_to_a_synchronized_one_does_not_run_again_after_a_crash() {
    for order in [["kept", "once"], ["once", "kept"]] {
        play(async |stage| {
            let note = config_map("team-a", "note");
            for policy in order {
                let rule = if policy == "kept" { generate_rule } else { unsynchronized };
                stage.apply(policy, [rule("note", for_label(policy))]);
                stage.settle().await;
            }
            // A rule's first run is always stored, so it is for another namespace.
            for (team, label) in [("team-b", "once"), ("team-a", "kept"), ("team-a", "once")] {
                stage.patch(&namespace(team), labelled(label));
                stage.settle().await;
            }
            stage.delete(&cluster_policy("kept"));
            stage.settle().await;
            assert!(!stage.exists(&note));

            stage.cluster.crash_leader();
            assert_eq!(stage.cluster.running(), 0);
            stage.cluster.start_replica();
            stage.settle().await;
            assert!(!stage.exists(&note));
        });
    }
}

#[test]
fn hundreds_of_unfinished_triggers_do_not_bring_back_a_deleted_downstream() {
    play(async |stage| {
        let rule = unsynchronized("note", json!({"kinds": ["ServiceAccount"]}));
        stage.apply(
            "policy",
            [with(rule, [("/generate/namespace", json!("{{request.object.metadata.labels.place}}"))])],
        );
        stage.settle().await;
        for count in 0..300 {
            stage.create(&service_account("team-b", &format!("failing-{count}")), json!({}));
        }
        stage.create(&service_account("team-a", "app"), json!({"metadata": {"labels": {"place": "team-a"}}}));
        stage.settle().await;

        stage.delete(&config_map("team-a", "note"));
        stage.while_down(async |_| ()).await;
        assert!(!stage.exists(&config_map("team-a", "note")));
        assert!(stage.message(&cluster_policy("policy")).starts_with("300 items fail"));
    });
}
