//! What the random histories of waves leave out: new policies, Secrets, patches, work that is done once, and lost state.

use super::stage::*;

const ONE_THEN_APPROVAL: &str = "[{count: 1, approval: true}]";

fn policy() -> Key {
    cluster_policy("policy")
}

fn valued(name: &str, value: &str) -> Value {
    with(generate_rule(name, for_teams()), [("/generate/data/data/value", json!(value))])
}

/// A rule without `synchronize` that makes a ConfigMap of this name.
fn once(name: &str) -> Value {
    with(valued("once", "a"), [("/generate/synchronize", json!(false)), ("/generate/name", json!(name))])
}

impl Stage {
    async fn apply_in_waves<const N: usize>(&self, rules: [Value; N]) {
        let metadata = json!({"annotations": {"offshoot.dev/waves": ONE_THEN_APPROVAL}});
        self.kubectl().create_or_patch(&policy(), json!({"metadata": metadata, "spec": {"rules": rules.as_slice()}}));
        self.settle().await;
    }

    async fn order(&self, order: &str) {
        let version = json!(self.kubectl().get(&policy()).unwrap().version.to_string());
        self.annotate(&policy(), order, version);
        self.settle().await;
    }

    /// Each team's, with `-` for none.
    fn values(&self, name: &str) -> String {
        TEAMS.map(|team| self.field(&config_map(team, name), "/data/value").as_str().unwrap_or("-").to_owned()).concat()
    }

    fn rollout(&self, field: &str) -> Value {
        self.field(&policy(), &format!("/status/rollout/{field}"))
    }

    fn stored_revisions(&self) -> Vec<Key> {
        let stored = self.kubectl().select(|object| object.label("offshoot.dev/revision").is_some());
        stored.iter().map(|object| object.key.clone()).collect()
    }

    async fn complete<const N: usize>(&self, rules: [Value; N]) {
        self.apply_in_waves(rules).await;
        self.order("promote").await;
        assert_eq!(self.rollout("state"), "Complete");
    }
}

#[test]
fn a_new_policy_goes_by_its_waves_and_a_new_namespace_does_not_wait() {
    play(async |stage| {
        stage.apply_in_waves([valued("deny", "a")]).await;
        stage.create(&namespace("team-new"), json!({}));
        stage.while_down(async |_| ()).await;
        assert_eq!((stage.values("deny"), stage.rollout("state")), ("a---".into(), json!("Paused")));
        assert!(stage.exists(&config_map("team-new", "deny")));

        stage.order("abort").await;
        assert!(stage.message(&policy()).contains("there is no previous revision to put back"));
        stage.order("promote").await;
        stage.order("promote").await;
        assert_eq!((stage.values("deny"), stage.calls("POST"), stage.calls("PUT")), ("aaaa".into(), 5, 0));
    });
}

#[test]
fn a_promotion_counts_only_for_the_revision_that_it_names() {
    play(async |stage| {
        stage.complete([valued("deny", "a")]).await;
        stage.apply_in_waves([valued("deny", "b")]).await;
        for (order, expected) in [
            ("revision=1 wave=1", "baaa"),
            ("revision=1,wave=1", "baaa"),
            ("revision=2 wave=2", "baaa"),
            ("revision=2 wave=1", "bbbb"),
        ] {
            stage.annotate(&policy(), "promote", json!(order));
            stage.settle().await;
            assert_eq!(stage.values("deny"), expected);
        }
    });
}

#[test]
fn a_rotated_secret_goes_in_waves_and_its_previous_value_is_kept_only_in_a_secret() {
    play(async |stage| {
        let (source, tokens) = (secret("default", "pull"), ["b2xkLXRva2Vu", "bmV3LXRva2Vu"]);
        stage.create(&source, json!({"data": {"token": tokens[0]}}));
        let changes = [
            ("/generate/kind", json!("Secret")),
            ("/generate/data", Value::Null),
            ("/generate/clone", json!({"namespace": "default", "name": "pull"})),
        ];
        stage.complete([with(generate_rule("pull", for_teams()), changes)]).await;
        stage
            .while_down(async |stage| {
                stage.patch(&source, json!({"data": {"token": tokens[1]}}));
                stage.delete(&secret("team-b", "pull"));
            })
            .await;
        let held = |stage: &Stage| TEAMS.map(|team| stage.field(&secret(team, "pull"), "/data/token"));
        assert_eq!(held(stage), [1, 0, 0, 0].map(|index| json!(tokens[index])));
        let has_token = |text: String| tokens.iter().any(|token| text.contains(token));
        let leaks =
            stage.kubectl().select(|object| *object.key.resource != *"secrets" && has_token(object.value.to_string()));
        assert!(leaks.is_empty(), "{leaks:?}");

        stage.order("abort").await;
        assert_eq!(held(stage), [0; 4].map(|index| json!(tokens[index])));
        stage.annotate(&policy(), "waves", Value::Null);
        stage.settle().await;
        assert_eq!((held(stage), stage.stored_revisions()), ([1; 4].map(|index| json!(tokens[index])), Vec::new()));
        assert_eq!(stage.field(&policy(), "/status/rollout"), Value::Null);
    });
}

#[test]
fn a_renamed_rule_and_another_selector_delete_nothing_on_the_way_there_or_back() {
    play(async |stage| {
        for team in TEAMS {
            stage.patch(&namespace(team), json!({"metadata": {"labels": {"old": "yes", "new": "yes"}}}));
        }
        let selecting =
            |label, value| with(valued("deny", value), [("/match/any", json!([{"resources": for_label(label)}]))]);
        stage.complete([selecting("old", "a")]).await;
        stage.apply_in_waves([selecting("new", "b")]).await;
        stage.patch(&namespace("team-a"), json!({"metadata": {"labels": {"old": null}}}));
        stage.patch(&namespace("team-b"), json!({"metadata": {"labels": {"new": null}}}));
        stage.settle().await;
        assert_eq!(stage.values("deny"), "baaa");

        stage.patch(&namespace("team-a"), labelled("old"));
        stage.apply_in_waves([with(selecting("old", "c"), [("/name", json!("renamed"))])]).await;
        assert_eq!(stage.values("deny"), "caaa");
        stage.order("abort").await;
        assert_eq!(stage.values("deny"), "aaaa");
        stage.order("promote").await;
        stage.order("promote").await;
        assert_eq!(
            (stage.values("deny"), stage.calls("DELETE"), stage.message(&policy())),
            ("cccc".into(), 0, "Ready".into())
        );
    });
}

#[test]
fn work_that_is_done_once_waits_for_its_wave_across_a_restart() {
    play(async |stage| {
        stage.complete([once("first")]).await;
        stage.delete(&config_map("team-c", "first"));
        stage.apply_in_waves([once("second")]).await;
        stage.while_down(async |_| ()).await;
        assert_eq!([stage.values("first"), stage.values("second")], ["aa-a", "a---"]);
        stage.order("promote").await;
        assert_eq!([stage.values("first"), stage.values("second")], ["aa-a", "aaaa"]);
    });
}

#[test]
fn patches_go_by_their_targets_namespaces_and_each_is_made_once() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        let everywhere = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "journal"}]);
        let changes = [("/mutate/targets", everywhere), ("/mutate/mutateExistingOnPolicyUpdate", json!(true))];
        stage.apply_in_waves([with(append_rule(json!({"kinds": ["Namespace"], "names": ["default"]})), changes)]).await;
        stage.while_down(async |_| ()).await;
        assert_eq!(TEAMS.map(|team| stage.runs_in(team)), [1, 0, 0, 0]);
        stage.order("abort").await;
        assert!(stage.message(&policy()).contains("patches that were made cannot be put back"));
        stage.order("promote").await;
        assert_eq!(TEAMS.map(|team| stage.runs_in(team)), [1, 1, 0, 0]);
        stage.order("promote").await;
        assert_eq!((TEAMS.map(|team| stage.runs_in(team)), stage.rollout("state")), ([1; 4], json!("Complete")));
    });
}

#[test]
fn a_refused_patch_halts_the_roll_out() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        stage.cluster.plane().server.refusing.insert("team-a".into());
        stage
            .apply_in_waves([with(append_rule(for_teams()), [("/mutate/mutateExistingOnPolicyUpdate", json!(true))])])
            .await;
        stage.until("it halts", || stage.has_event("RolloutHalted", "an admission policy denied")).await;
        assert_eq!((TEAMS.map(|team| stage.runs_in(team)), stage.rollout("state")), ([0; 4], json!("Halted")));
    });
}

#[test]
fn lost_state_lets_no_revision_past_its_wave() {
    play(async |stage| {
        stage.complete([valued("deny", "a")]).await;
        stage.apply_in_waves([valued("deny", "b")]).await;
        let ledger = stage.kubectl().select(|object| object.label("offshoot.dev/ledger").is_some())[0].key.clone();
        stage
            .while_down(async |stage| {
                stage.delete(&ledger);
                stage.delete(&config_map("team-c", "deny"));
            })
            .await;
        assert_eq!(stage.values("deny"), "baaa");

        let tampered = json!({"data": {"signature": "0"}});
        stage.while_down(async |stage| stage.patch(&stage.stored_revisions()[0], tampered)).await;
        assert_eq!((stage.values("deny"), stage.rollout("previousRevision")), ("baaa".into(), Value::Null));
        stage.order("promote").await;
        assert_eq!((stage.values("deny"), stage.calls("DELETE")), ("bbbb".into(), 0));
    });
}

#[test]
fn the_first_wave_has_a_namespace_that_the_change_touches_or_it_halts() {
    play(async |stage| {
        stage.patch(&namespace("team-c"), labelled("gold"));
        stage.patch(&namespace("team-d"), labelled("gold"));
        let gold = |value| with(valued("gold", value), [("/match/any", json!([{"resources": for_label("gold")}]))]);
        stage.complete([valued("deny", "a"), gold("a")]).await;
        stage.apply_in_waves([valued("deny", "a"), gold("b")]).await;
        assert_eq!(stage.values("gold"), "--ba");

        stage.order("abort").await;
        stage.annotate(&policy(), "waves", json!("[{namespaceSelector: {matchLabels: {misspelt: 'yes'}}}]"));
        stage.order("promote").await;
        assert_eq!((stage.values("gold"), stage.rollout("state")), ("--aa".into(), json!("Halted")));
    });
}

#[test]
fn a_change_that_writes_nothing_yet_waits_only_if_it_is_an_edit() {
    play(async |stage| {
        let source = config_map("default", "source");
        stage.create(&source, json!({"data": {"value": "a"}}));
        let context = json!([{"name": "source", "configMap": {"namespace": "default", "name": "source"}}]);
        let rule = with(valued("deny", "{{ source.data.value }}"), [("/context", context)]);
        stage.complete([rule.clone()]).await;
        stage.patch(&source, json!({"data": {"unread": "b"}}));
        stage.settle().await;
        assert_eq!([stage.rollout("revision"), stage.rollout("state")], [json!(2), json!("Complete")]);

        stage.create_journal("team-d");
        stage.apply_in_waves([rule, append_rule(for_teams())]).await;
        stage.patch(&namespace("team-d"), labelled("touched"));
        stage.settle().await;
        assert_eq!((stage.runs_in("team-d"), stage.rollout("state")), (0, json!("Paused")));
        stage.order("promote").await;
        assert_eq!(stage.runs_in("team-d"), 1);
    });
}

#[test]
fn waves_that_come_with_another_annotation_stage_that() {
    play(async |stage| {
        stage.apply("policy", [valued("deny", "a")]);
        stage.settle().await;
        let annotations = json!({"offshoot.dev/waves": ONE_THEN_APPROVAL, "offshoot.dev/add-labels": "a=b"});
        stage.patch(&policy(), json!({"metadata": {"annotations": annotations}}));
        stage.settle().await;
        assert_eq!(stage.calls("PUT"), 1);
    });
}

#[test]
fn the_deletions_of_all_waves_count_together_towards_the_brake() {
    play(async |stage| {
        stage.complete([valued("deny", "a"), valued("other", "a")]).await;
        stage.annotate(&policy(), "require-approval", json!("true"));
        stage.annotate(&policy(), "waves", json!("[{count: 2, wait: 10m}]"));
        stage.apply("policy", [valued("deny", "a")]);
        wait(900).await;
        assert_eq!((stage.values("other"), stage.field(&policy(), "/status/state")), ("--aa".into(), json!("Braked")));
    });
}

#[test]
fn an_edit_that_turns_synchronize_on_deletes_nothing_before_its_wave() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.patch(&namespace(team), labelled("gold")));
        let rule = |synchronize: bool| {
            let changes = [
                ("/match/any", json!([{"resources": for_label("gold")}])),
                ("/generate/synchronize", json!(synchronize)),
            ];
            with(valued("gold", "a"), changes)
        };
        stage.complete([rule(false)]).await;
        stage.apply_in_waves([rule(true)]).await;
        stage.order("abort").await;
        stage.patch(&namespace("team-c"), json!({"metadata": {"labels": {"gold": null}}}));
        stage.settle().await;
        stage.apply_in_waves([rule(false)]).await;
        assert_eq!((stage.values("gold"), stage.calls("DELETE")), ("aaaa".into(), 0));
    });
}

#[test]
fn a_first_wave_whose_namespace_has_gone_takes_another() {
    play(async |stage| {
        stage.complete([valued("deny", "a")]).await;
        stage.apply_in_waves([valued("deny", "b")]).await;
        stage.delete(&namespace("team-a"));
        stage.settle().await;
        stage.apply_in_waves([valued("deny", "c")]).await;
        assert!(stage.values("deny").ends_with("caa"), "{}", stage.values("deny"));
    });
}

#[test]
fn a_patch_that_fails_in_a_later_wave_too_halts_it_again() {
    play(async |stage| {
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        stage.cluster.plane().server.refusing.extend(["team-a".into(), "team-b".into()]);
        let changes = [
            ("/mutate/mutateExistingOnPolicyUpdate", json!(true)),
            (
                "/mutate/targets",
                json!([{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "team-*", "name": "journal"}]),
            ),
        ];
        let rule = with(append_rule(json!({"kinds": ["Namespace"], "names": ["team-d"]})), changes);
        let metadata = json!({"annotations": {"offshoot.dev/waves": "[{count: 1}, {count: 1}]"}});
        stage.kubectl().create_or_patch(&policy(), json!({"metadata": metadata, "spec": {"rules": [rule]}}));
        stage.until("it halts", || stage.rollout("state") == "Halted").await;
        stage.order("promote").await;
        stage.until("it halts again", || stage.rollout("state") == "Halted" && stage.rollout("wave") == 2).await;
        assert_eq!(TEAMS.map(|team| stage.runs_in(team)), [0; 4]);
    });
}

#[test]
fn an_abort_says_what_it_does_not_put_back() {
    play(async |stage| {
        stage.complete([once("first")]).await;
        stage.apply_in_waves([once("second")]).await;
        stage.annotate(&policy(), "suspend", json!("true"));
        stage.order("abort").await;
        let message = stage.rollout("message").to_string();
        assert!(message.contains("once the policy is resumed; rule once does not synchronize"), "{message}");
    });
}

#[test]
fn a_promotion_of_an_aborted_edit_does_not_cover_a_source_that_changed_after_it() {
    play(async |stage| {
        let source = config_map("default", "source");
        stage.create(&source, json!({"data": {"value": "a"}}));
        let context = json!([{"name": "source", "configMap": {"namespace": "default", "name": "source"}}]);
        let rule = |value| with(valued("deny", value), [("/context", context.clone())]);
        stage.complete([rule("{{ source.data.value }}")]).await;
        stage.apply_in_waves([rule("{{ to_upper(source.data.value) }}")]).await;
        stage.order("abort").await;
        stage
            .while_down(async |stage| {
                stage.annotate(&policy(), "promote", json!("full"));
                stage.patch(&source, json!({"data": {"value": "b"}}));
            })
            .await;
        assert_eq!((stage.values("deny"), stage.rollout("state")), ("aaaa".into(), json!("Aborted")));
    });
}
