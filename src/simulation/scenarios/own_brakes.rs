//! The brake on mass deletion, as a policy sets it for itself.

use super::stage::*;

fn count(stage: &Stage, name: &str) -> usize {
    stage.kubectl().select(|object| object.key.name == name && object.key.namespace.starts_with("team-")).len()
}

#[test]
fn with_a_limit_of_zero_a_policy_is_split_in_either_order_and_nothing_is_deleted() {
    for (serves_existing, is_made_first) in [(true, false), (false, false), (true, true), (false, true)] {
        play(async |stage| {
            stage.create(&namespace("team-e"), labelled("gold"));
            let (kept, moved) = (generate_rule("kept", for_teams()), generate_rule("moved", for_label("gold")));
            stage.apply("old", [kept.clone(), moved.clone()]);
            stage.annotate(&cluster_policy("old"), "mass-deletion-limit", json!("0"));
            stage.settle().await;
            let moved = with(moved, [("/generate/generateExisting", json!(serves_existing))]);
            let mut commands = [("old", kept), ("new", moved)];
            commands.rotate_left(usize::from(is_made_first));
            for (name, rule) in commands {
                stage.apply(name, [rule]);
                wait(5).await;
            }
            wait(30).await;
            let maker =
                stage.field(&config_map("team-e", "moved"), "/metadata/labels/generate.kyverno.io~1policy-name");
            assert_eq!((maker, stage.calls("DELETE")), (json!("new"), 0));
            assert_eq!(stage.message(&cluster_policy("old")), "Ready");
        });
    }
}

#[test]
fn its_settings_count_after_the_policy_is_deleted() {
    let cases = [
        (vec![("mass-deletion-limit", "100%")], [0, 0]),
        (vec![("mass-deletion-limit", "75%"), ("mass-deletion-wait", "1m")], [4, 0]),
        (vec![("require-approval", "true")], [4, 4]),
    ];
    for (settings, expected) in cases {
        play(async |stage| {
            stage.apply("policy", [generate_rule("deny", for_teams())]);
            settings.iter().for_each(|(name, value)| stage.annotate(&cluster_policy("policy"), name, json!(value)));
            stage.settle().await;
            stage.cluster.stop_leader().await;
            stage.delete(&cluster_policy("policy"));
            stage.cluster.start_replica();
            wait(if expected[0] == 0 { 8 } else { 40 }).await;
            let soon = count(stage, "deny");
            wait(60).await;
            assert_eq!([soon, count(stage, "deny")], expected, "{settings:?}");
        });
    }
}

#[test]
fn copies_are_kept_when_their_source_goes_and_not_when_their_trigger_does() {
    play(async |stage| {
        let source = config_map("default", "source");
        stage.create(&source, json!({"data": {"value": "a"}}));
        TEAMS.iter().for_each(|team| stage.patch(&namespace(team), labelled("gold")));
        let clone =
            [("/generate/data", Value::Null), ("/generate/clone", json!({"namespace": "default", "name": "source"}))];
        stage.apply("policy", [with(generate_rule("copy", for_label("gold")), clone)]);
        stage.annotate(&cluster_policy("policy"), "keep-copies", json!("true"));
        stage.settle().await;
        stage.delete(&source);
        stage.settle().await;
        stage.while_down(async |_| ()).await;
        assert_eq!(count(stage, "copy"), 4);

        stage.patch(&namespace("team-a"), json!({"metadata": {"labels": {"gold": null}}}));
        stage.settle().await;
        stage.create(&source, json!({"data": {"value": "b"}}));
        stage.settle().await;
        assert_eq!((count(stage, "copy"), stage.field(&config_map("team-b", "copy"), "/data/value")), (3, json!("b")));
    });
}
