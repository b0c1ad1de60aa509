//! UpdateRequests that someone else made.

use super::stage::*;

#[test]
fn a_suspended_policys_requests_keep_no_other_policys_waiting() {
    play(async |stage| {
        let request = |name: &str, policy: &str| {
            let trigger = json!({"apiVersion": "v1", "kind": "Namespace", "name": "team-a"});
            let spec = json!({"requestType": "generate", "policy": policy, "ruleContext": [{"rule": policy, "trigger": trigger}]});
            stage.create(&Key::new("updaterequests.kyverno.io", HOME, name), json!({"spec": spec}));
        };
        for name in ["suspended", "running"] {
            stage.apply(name, [with(generate_rule(name, for_teams()), [("/generate/synchronize", json!(false))])]);
        }
        stage.settle().await;
        stage.patch(
            &cluster_policy("suspended"),
            json!({"metadata": {"annotations": {"offshoot.dev/suspend": "true"}}}),
        );
        stage.delete(&config_map("team-a", "suspended"));
        stage.delete(&config_map("team-a", "running"));
        wait(1).await;

        (0..300).for_each(|count| request(&format!("flood-{count}"), "suspended"));
        request("other", "running");
        wait(8).await;
        assert_eq!(["suspended", "running"].map(|name| stage.exists(&config_map("team-a", name))), [false, true]);
    });
}
