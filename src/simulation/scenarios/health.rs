//! A policy's conditions and its roll-out say how the work really stands, as time passes and leaders change.

use super::stage::*;

impl Stage {
    fn health(&self) -> (Value, Vec<Value>) {
        let status = self.field(&cluster_policy("policy"), "/status");
        let conditions = status["conditions"].as_array().into_iter().flatten();
        (status["state"].clone(), conditions.skip(1).map(|condition| condition["type"].clone()).collect())
    }

    fn rollout_state(&self) -> Value {
        let records = self.kubectl().select(|object| object.label("offshoot.dev/record") == Some("rollout"));
        records.first().map(|record| record.value["status"]["state"].clone()).unwrap_or_default()
    }

    /// Makes a suspended policy named `older`, whose rule has yet to write anything.
    async fn want_as_suspended(&mut self, rule: Value) {
        self.apply("older", [generate_rule("deny", for_label("none"))]);
        self.patch(&cluster_policy("older"), json!({"metadata": {"annotations": {"offshoot.dev/suspend": "true"}}}));
        self.settle().await;
        self.apply("older", [rule]);
        wait(2).await;
    }

    #[track_caller]
    fn assert_health(&self, state: &str, condition: Option<&str>, rollout: &str) {
        assert_eq!(
            (self.health(), self.rollout_state()),
            ((json!(state), Vec::from_iter(condition.map(Value::from))), json!(rollout))
        );
    }
}

fn cloning() -> Value {
    let clone = json!({"namespace": "default", "name": "source"});
    with(generate_rule("copy", for_teams()), [("/generate/data", Value::Null), ("/generate/clone", clone)])
}

#[test]
fn a_missing_source_stalls_the_policy_after_twenty_seconds_and_a_restart_does_not_hide_that() {
    play(async |stage| {
        stage.apply("policy", [cloning()]);
        wait(15).await;
        stage.assert_health("Failing", Some("Reconciling"), "Failed");
        wait(10).await;
        stage.assert_health("Stalled", Some("Stalled"), "Failed");

        let version = stage.kubectl().get(&cluster_policy("policy")).unwrap().version;
        stage.while_down(async |_| ()).await;
        stage.assert_health("Stalled", Some("Stalled"), "Failed");
        assert_eq!(stage.kubectl().get(&cluster_policy("policy")).unwrap().version, version);

        stage.create(&config_map("default", "source"), json!({}));
        stage.settle().await;
        stage.assert_health("Ready", None, "Completed");
    });
}

#[test]
fn a_roll_out_is_not_over_while_the_brake_or_a_suspension_holds_it() {
    play(async |stage| {
        stage.cluster.configure = |options| options.brake.wait = Some(std::time::Duration::from_secs(40));
        stage.while_down(async |stage| stage.apply("policy", [generate_rule("deny", for_teams())])).await;
        stage.apply("policy", [generate_rule("deny", for_label("none"))]);
        wait(10).await;
        stage.assert_health("Braked", Some("Reconciling"), "Pending");
        wait(15).await;
        stage.assert_health("Braked", Some("Stalled"), "Pending");
        stage.settle().await;
        stage.assert_health("Ready", None, "Completed");

        let suspend = |value: Value| json!({"metadata": {"annotations": {"offshoot.dev/suspend": value}}});
        stage.patch(&cluster_policy("policy"), suspend(json!("true")));
        stage.apply("policy", [generate_rule("deny", for_teams())]);
        stage.while_down(async |_| ()).await;
        stage.assert_health("Suspended", Some("Reconciling"), "Pending");
        assert_eq!(stage.field(&cluster_policy("policy"), "/status/counts/pending"), 4);
        stage.patch(&cluster_policy("policy"), suspend(Value::Null));
        stage.settle().await;
        stage.assert_health("Ready", None, "Completed");
    });
}

#[test]
fn a_policy_that_loses_to_a_suspended_one_says_so_until_that_one_goes() {
    for synchronize in [true, false] {
        play(async |stage| {
            stage.want_as_suspended(generate_rule("deny", for_teams())).await;
            let rule = with(generate_rule("deny", for_teams()), [("/generate/synchronize", json!(synchronize))]);
            stage.apply("policy", [rule]);
            wait(25).await;
            assert_eq!(stage.health(), (json!("Stalled"), vec![json!("Stalled")]));
            let message = stage.field(&cluster_policy("policy"), "/status/conditions/1/message").to_string();
            assert!(message.contains("belongs to rule deny of policy older"), "{message}");
            assert!(!stage.exists(&config_map("team-a", "deny")));

            stage.delete(&cluster_policy("older"));
            stage.settle().await;
            assert_eq!(stage.health(), (json!("Ready"), Vec::new()));
            assert!(stage.exists(&config_map("team-a", "deny")));
        });
    }
}

#[test]
fn a_policy_says_that_it_waits_for_its_suspended_twin_in_the_other_language() {
    play(async |stage| {
        stage.want_as_suspended(generate_rule("deny", for_teams())).await;
        stage.create(&generating_policy(), generating());
        wait(25).await;
        let message = stage.field(&generating_policy(), "/status/conditions/1/message").to_string();
        assert!(message.contains("waits for policy older, which comes first and is suspended"), "{message}");

        stage.patch(&cluster_policy("older"), json!({"metadata": {"annotations": {"offshoot.dev/suspend": null}}}));
        stage.settle().await;
        assert_eq!(stage.field(&generating_policy(), "/status/state"), "Ready");
    });
}

#[test]
fn a_roll_out_that_a_crash_cut_short_completes_only_with_its_last_object() {
    play(async |stage| {
        stage.cluster.configure = |options| options.rate_limit = crate::cluster::RateLimit { per_second: 5, burst: 5 };
        (0..200).for_each(|index| stage.create(&namespace(&format!("team-{index}")), json!({})));
        stage.while_down(async |_| ()).await;
        stage.apply("policy", [generate_rule("deny", for_teams())]);
        stage.until("it is under way", || stage.rollout_state() == "Pending").await;
        stage.cluster.crash_leader();
        stage.cluster.start_replica();
        stage.until("it is over", || stage.rollout_state() == "Completed" || stage.health().0 == "Ready").await;
        assert_eq!(stage.kubectl().select(|object| object.key.name == "deny").len(), 204);
    });
}

#[test]
fn work_resumes_soon_after_a_right_is_granted_however_long_it_was_missing() {
    play(async |stage| {
        let mut patch = append_rule(for_teams());
        patch["mutate"]["mutateExistingOnPolicyUpdate"] = true.into();
        TEAMS.iter().for_each(|team| stage.create_journal(team));
        stage.cluster.plane().server.denies_team_writes = true;
        stage.apply("policy", [generate_rule("deny", for_teams())]);
        stage.apply("patch", [patch]);
        wait(600).await;
        let before = stage.calls("PUT");
        wait(60).await;
        assert!(stage.calls("PUT") - before <= 8, "the denied writes go on backing off");

        stage.cluster.plane().server.denies_team_writes = false;
        wait(20).await;
        assert!(TEAMS.iter().all(|team| stage.exists(&config_map(team, "deny")) && stage.runs_in(team) == 1));
    });
}

#[test]
fn a_loop_that_removes_by_a_rising_index_gets_a_notice() {
    play(async |stage| {
        for (order, has_notice) in [("Ascending", true), ("Descending", false)] {
            let removal = "- {op: remove, path: '/metadata/finalizers/{{elementIndex}}'}";
            let each = json!([{"list": "target.metadata.finalizers", "order": order, "patchesJson6902": removal}]);
            let changes = [("/mutate/patchStrategicMerge", Value::Null), ("/mutate/foreach", each)];
            stage.apply("policy", [with(append_rule(for_teams()), changes)]);
            stage.settle().await;
            let message = stage.message(&cluster_policy("policy"));
            assert!(
                if has_notice { message.contains("set order: Descending") } else { message == "Ready" },
                "{message}"
            );
        }
    });
}
