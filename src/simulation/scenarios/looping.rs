//! Rules and other writers that could keep the controller busy for ever.

use super::stage::*;

/// A rule for `team-a` that makes the ConfigMap `name` while the ConfigMap `looked_for` is there, or is not.
fn depending_on(name: &str, looked_for: &str, operator: &str) -> Value {
    let call = json!({"urlPath": "/api/v1/namespaces/team-a/configmaps", "jmesPath": "items[].metadata.name"});
    with(
        generate_rule(name, json!({"kinds": ["Namespace"], "names": ["team-a"]})),
        [
            ("/context", json!([{"name": "present", "apiCall": call}])),
            ("/preconditions", json!({"all": [{"key": looked_for, "operator": operator, "value": "{{present}}"}]})),
        ],
    )
}

#[test]
fn make_one_unless_one_exists_settles_and_is_kept_in_step() {
    play(async |stage| {
        let budget = config_map("team-a", "budget");
        stage.apply("policy", [depending_on("budget", "budget", "AllNotIn")]);
        stage.settle().await;
        stage.patch(&budget, json!({"data": {"value": "edited"}}));
        stage.settle().await;

        assert_eq!(stage.field(&budget, "/data/value"), "ours");
        assert_eq!(["POST", "PUT", "DELETE"].map(|method| stage.calls(method)), [1, 1, 0]);
    });
}

#[test]
fn rules_that_undo_each_other_slow_down_and_say_so() {
    play(async |stage| {
        stage.apply("policy", [depending_on("one", "two", "AllNotIn"), depending_on("two", "one", "AllIn")]);
        let is_reported = || stage.message(&cluster_policy("policy")).contains("keeps being created and deleted");
        stage.until("the cycle is reported", is_reported).await;

        wait(120).await;
        let before = stage.calls("POST");
        wait(120).await;
        assert!(stage.calls("POST") - before <= 10, "each of the two is made once in 30 seconds");
    });
}

#[test]
fn a_finished_job_runs_again_only_when_what_is_rendered_changes() {
    play(async |stage| {
        let job = Key::new("jobs.batch", "team-a", "migrate");
        let rule = |image: &str| {
            let spec = json!({"ttlSecondsAfterFinished": 5, "template": {"spec": {"containers": [{"image": image}]}}});
            with(
                generate_rule("migrate", json!({"kinds": ["Namespace"], "names": ["team-a"]})),
                [
                    ("/exclude", json!({"any": [{"resources": {"selector": {"matchLabels": {"skip": "yes"}}}}]})),
                    ("/generate/apiVersion", json!("batch/v1")),
                    ("/generate/kind", json!("Job")),
                    ("/generate/data", json!({"spec": spec})),
                ],
            )
        };
        stage.apply("policy", [rule("first")]);
        stage.settle().await;

        stage.delete(&job);
        stage.settle().await;
        assert!(stage.exists(&job), "one that had not finished is made again");

        for label in [json!("yes"), Value::Null] {
            stage.patch(&namespace("team-a"), json!({"metadata": {"labels": {"skip": label}}}));
            stage.settle().await;
        }
        assert!(stage.exists(&job), "and so is one that the controller deleted before it had finished");

        stage.kubectl().patch_status(&job, json!({"conditions": [{"type": "Complete", "status": "True"}]}));
        stage.delete(&job);
        stage.settle().await;
        stage.while_down(async |_| ()).await;
        assert!(!stage.exists(&job));

        stage.apply("policy", [rule("second")]);
        stage.settle().await;
        assert!(stage.exists(&job));
    });
}

#[test]
fn a_restart_annotation_and_injected_data_are_not_drift() {
    play(async |stage| {
        let for_team = json!({"kinds": ["Namespace"], "names": ["team-a"]});
        let workload = [
            ("/generate/apiVersion", json!("apps/v1")),
            ("/generate/kind", json!("Deployment")),
            ("/generate/data", json!({"spec": {"template": {"metadata": {"labels": {"app": "app"}}}}})),
        ];
        let empty = [("/generate/data", json!({"metadata": {"labels": {"inject": "bundle"}}}))];
        let rules =
            [with(generate_rule("app", for_team.clone()), workload), with(generate_rule("ca", for_team), empty)];
        stage.apply("policy", rules);
        stage.settle().await;

        let restarted = json!({"annotations": {"kubectl.kubernetes.io/restartedAt": "2027-01-15T08:00:00Z"}});
        stage.patch(&deployment("team-a", "app"), json!({"spec": {"template": {"metadata": restarted}}}));
        stage.patch(&config_map("team-a", "ca"), json!({"data": {"ca.crt": "injected"}}));
        stage.settle().await;
        stage.while_down(async |_| ()).await;
        assert_eq!(stage.calls("PUT"), 0);
    });
}
