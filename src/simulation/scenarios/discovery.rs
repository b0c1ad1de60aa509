//! An API server that has just started serves discovery without the kinds that CRDs define.

use super::stage::*;

fn rules() -> [Value; 2] {
    [
        generate_rule("kept", for_teams()),
        with(generate_rule("once", for_teams()), [("/generate/synchronize", json!(false))]),
    ]
}

async fn assert_nothing_was_lost(stage: &Stage) {
    stage.cluster.plane().server.hides_custom_kinds = false;
    let is_served = || ["kept", "once"].iter().all(|name| stage.exists(&config_map("team-new", name)));
    stage.until("the new namespace is served", is_served).await;
    stage.settle().await;
    assert!(!stage.exists(&config_map("team-a", "once")), "work that was done once was done again");
    assert_eq!((stage.calls("DELETE"), stage.message(&cluster_policy("policy"))), (0, "Ready".into()));
}

#[test]
fn a_controller_that_starts_meanwhile_does_not_take_its_policies_for_deleted() {
    play(async |stage| {
        stage.apply("policy", rules());
        stage.settle().await;
        stage.delete(&config_map("team-a", "once"));
        stage.cluster.stop_leader().await;
        stage.cluster.plane().server.hides_custom_kinds = true;
        stage.create(&namespace("team-new"), json!({}));
        stage.cluster.start_replica();
        wait(3).await;
        assert_nothing_was_lost(stage).await;
    });
}

#[test]
fn nor_does_one_that_discovers_again_meanwhile() {
    play(async |stage| {
        stage.apply("policy", rules());
        stage.settle().await;
        stage.delete(&config_map("team-a", "once"));
        stage.cluster.plane().server.hides_custom_kinds = true;
        stage.define_widgets("example.com", &["v1"]);
        wait(20).await;
        stage.create(&namespace("team-new"), json!({}));
        assert_nothing_was_lost(stage).await;
    });
}
