//! A tenant who tries to get out from under a cluster policy, or to borrow the controller's rights.

use super::stage::*;
use crate::simulation::server::REVOCATION;

fn for_team_a() -> Value {
    json!({"kinds": ["Namespace"], "names": ["team-a"]})
}

#[test]
fn a_generating_policy_takes_back_its_own_name_and_fails_on_any_other() {
    play(async |stage| {
        let (replaced, squatted, policy) =
            (config_map("team-a", "deny"), config_map("team-b", "deny"), generating_policy());
        stage.create(&squatted, json!({"data": {"value": "theirs"}}));
        stage.create(&policy, generating());
        stage.settle().await;
        stage.delete(&replaced);
        stage.create(&replaced, json!({"data": {"value": "theirs"}}));
        stage.settle().await;

        assert_eq!([&replaced, &squatted].map(|key| stage.field(key, "/data/value")), ["ours", "theirs"]);
        assert!(stage.message(&policy).contains("team-b/deny already exists, and someone else made it"));

        stage.patch(&policy, json!({"metadata": {"annotations": {"offshoot.dev/take-over": "true"}}}));
        stage.settle().await;
        assert_eq!((stage.field(&squatted, "/data/value"), stage.message(&policy)), ("ours".into(), "Ready".into()));
    });
}

#[test]
fn a_trigger_that_a_finalizer_holds_keeps_its_downstreams_and_gets_no_new_ones() {
    play(async |stage| {
        let (web, deny) = (deployment("team-a", "web"), config_map("team-a", "deny"));
        let rule = |name| generate_rule(name, json!({"kinds": ["Deployment"]}));
        stage.create(&web, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
        stage.apply("policy", [rule("deny")]);
        stage.settle().await;

        stage.delete(&web);
        stage.settle().await;
        stage.while_down(async |stage| stage.apply("policy", [rule("deny"), rule("later")])).await;
        assert_eq!((stage.calls("DELETE"), stage.exists(&config_map("team-a", "later"))), (0, false));
        stage.delete(&deny);
        stage.settle().await;
        assert!(stage.exists(&deny), "deleting it does not shake it off either");

        stage.patch(&web, json!({"metadata": {"finalizers": null}}));
        stage.settle().await;
        assert!(!stage.exists(&deny));
    });
}

#[test]
fn a_stamp_exempts_only_the_content_that_it_was_written_for() {
    for replaces in [true, false] {
        play(async |stage| {
            let (seed, guard) = (config_map("team-a", "seed"), secret("team-a", "guard"));
            let once = with(generate_rule("seed", for_team_a()), [("/generate/synchronize", json!(false))]);
            let guarding = generate_rule("guard", json!({"kinds": ["ConfigMap"], "names": ["seed"]}));
            let as_secret = [("/generate/kind", json!("Secret")), ("/generate/data", json!({}))];
            stage.apply("policy", [once, with(guarding, as_secret)]);
            stage.settle().await;
            stage.while_down(async |_| ()).await;
            assert!(!stage.exists(&guard), "our own object is no trigger");

            let theirs = with(stage.field(&seed, ""), [("/data", json!({"all": "mine"}))]);
            let folder = "/api/v1/namespaces/team-a/configmaps";
            if replaces {
                stage.delete(&seed);
                stage.cluster.call("POST", &format!("{folder}?fieldManager=offshoot"), &theirs);
            } else {
                stage.cluster.call("PUT", &format!("{folder}/seed?fieldManager=offshoot"), &theirs);
            }
            stage.settle().await;
            assert!(stage.exists(&guard));
        });
    }
}

#[test]
fn copied_labels_choose_no_random_value() {
    for is_down in [false, true] {
        play(async |stage| {
            let out = config_map("team-a", "out");
            let data = json!({"data": {"token": "{{random('[a-z]{12}')}}"}});
            stage.apply("policy", [with(generate_rule("out", for_team_a()), [("/generate/data", data)])]);
            stage.settle().await;

            let theirs =
                json!({"metadata": {"labels": stage.field(&out, "/metadata/labels")}, "data": {"token": "mine"}});
            let replace = async |stage: &Stage| {
                stage.delete(&out);
                stage.create(&out, theirs);
            };
            if is_down {
                stage.while_down(replace).await;
            } else {
                replace(stage).await;
                stage.settle().await;
            }
            assert_eq!(stage.field(&out, "/data/token").as_str().unwrap().len(), 12);
        });
    }
}

#[test]
fn an_object_that_cannot_be_repaired_fails_and_names_the_obstacle_to_its_tenant() {
    play(async |stage| {
        stage.apply("policy", [generate_rule("out", for_teams())]);
        stage.settle().await;
        let frozen =
            json!({"metadata": {"finalizers": ["example.com/keep"]}, "immutable": true, "data": {"value": "mine"}});
        stage.patch(&config_map("team-a", "out"), frozen);
        stage.settle().await;

        assert!(stage.message(&cluster_policy("policy")).contains("the finalizer example.com/keep"));
        assert!(notes_in(stage, "team-a").concat().contains("the finalizer example.com/keep"));
        assert_eq!((stage.calls("DELETE"), notes_in(stage, "team-b").len()), (0, 0));
    });
}

fn notes_in(stage: &Stage, team: &str) -> Vec<String> {
    let events =
        stage.kubectl().select(|object| object.key.resource.starts_with("events") && object.key.namespace == team);
    events
        .iter()
        .map(|event| format!("{} {} {}", event.value["type"], event.value["regarding"], event.value["note"]))
        .collect()
}

#[test]
fn a_tenants_events_are_bounded_and_name_no_other_tenant() {
    play(async |stage| {
        let place = "{{request.object.metadata.labels.settings}}";
        let lookup = json!([{"name": "settings", "configMap": {"name": "private", "namespace": place}}]);
        let rule = generate_rule("note", json!({"kinds": ["ServiceAccount"]}));
        stage.apply(
            "policy",
            [with(rule, [("/context", lookup), ("/generate/data/data/value", json!("{{settings.data.a}}"))])],
        );
        stage.settle().await;
        let reading = |team: &str| json!({"metadata": {"labels": {"settings": team}}});
        (0..40).for_each(|count| stage.create(&service_account("team-a", &format!("app-{count}")), reading("team-b")));
        stage.create(&service_account("team-c", "app"), reading("team-c"));
        stage.settle().await;

        let (of_a, of_c) = (notes_in(stage, "team-a"), notes_in(stage, "team-c"));
        assert_eq!(of_a.len(), 10);
        assert!(of_a.iter().all(|note| note.contains("found no configmaps named (hidden) in (hidden)")), "{of_a:?}");
        assert!(
            matches!(&*of_c, [note] if note.starts_with("\"Warning\"") && note.contains("named private in team-c")),
            "{of_c:?}"
        );
    });
}

#[test]
fn losing_a_right_stops_a_policy_within_a_minute_and_deletes_nothing() {
    play(async |stage| {
        let (policy, copy) = (Key::new("policies.kyverno.io", "team-a", "own"), config_map("team-a", "copy"));
        let (settings, revocation) = (config_map("team-a", "settings"), config_map("team-a", REVOCATION));
        let lookup = json!([{"name": "settings", "configMap": {"name": "settings"}}]);
        let rule = generate_rule("copy", json!({"kinds": ["ServiceAccount"]}));
        let rule = with(rule, [("/context", lookup), ("/generate/data/data/value", json!("{{settings.data.value}}"))]);
        stage.create(&settings, json!({"data": {"value": "first"}}));
        stage.create(&service_account("team-a", "private-name"), json!({}));
        let annotations = json!({"offshoot.dev/service-account": "deployer"});
        stage.create(&policy, json!({"metadata": {"annotations": annotations}, "spec": {"rules": [rule]}}));
        stage.settle().await;
        let calls = stage.cluster.plane().calls.len();
        wait(300).await;
        assert_eq!(stage.cluster.plane().calls.len(), calls, "answers that run out are not asked for again");

        stage.patch(&settings, json!({"data": {"value": "second"}}));
        wait(1).await;
        stage.create(&revocation, json!({"data": {"lost": "reading"}}));
        wait(60).await;
        stage.patch(&settings, json!({"data": {"value": "third"}}));
        wait(100).await;
        assert_eq!((stage.field(&copy, "/data/value"), stage.calls("DELETE")), ("second".into(), 0));
        let message = stage.message(&policy);
        assert!(
            message.contains("may not list serviceaccounts in team-a") && !message.contains("private-name"),
            "{message}"
        );

        stage.delete(&revocation);
        wait(35).await;
        assert_eq!((stage.field(&copy, "/data/value"), stage.message(&policy)), ("third".into(), "Ready".into()));
    });
}

#[test]
fn inserted_text_widens_no_lookup_and_no_target_and_directs_no_patch() {
    let text = "{{request.object.metadata.annotations.text}}";
    let looking_up = |path: String| {
        let context = json!([{"name": "found", "apiCall": {"urlPath": path}}]);
        let changes = [("/context", context), ("/generate/data/data/value", json!("{{to_string(found)}}"))];
        with(generate_rule("loot", json!({"kinds": ["ServiceAccount"]})), changes)
    };
    let patching = |pointer: &str, value: Value| {
        let mut rule = append_rule(json!({"kinds": ["ServiceAccount"]}));
        rule["mutate"]["targets"][0]["selector"] = json!({});
        *rule.pointer_mut(pointer).unwrap() = value;
        rule
    };
    let (name, namespace, patch) =
        ("/mutate/targets/0/name", "/mutate/targets/0/namespace", "/mutate/patchStrategicMerge");
    let parsed = json!({"data": "{{parse_json(request.object.metadata.annotations.text)}}"});
    let cases = [
        (looking_up(format!("/api/v1/namespaces/team-b/secrets/{text}")), "", "segment of the path empty"),
        (looking_up(format!("/api/v1/namespaces/{text}?limit=9")), "", "segment of the path empty"),
        (looking_up(format!("/api/v1/secrets?labelSelector={text}")), "", "leaves the selector empty"),
        (looking_up(format!("/api/v1/secrets?labelSelector={text}%3Da")), "owner!", "invert the selector"),
        (looking_up(format!("/api/v1/secrets?labelSelector={text}")), " ", "leaves the selector empty"),
        (looking_up(format!("/api/v1/secrets?labelSelector={text}")), "!owner", "invert the selector"),
        (looking_up(format!("/api/v1/secrets?labelSelector={text}")), "a notin(b)", "invert the selector"),
        (patching(name, json!(text)), "", "name: an expression leaves it empty"),
        (patching(name, json!(format!("j{text}"))), "*", "inserts * or ?"),
        (patching(namespace, json!(text)), "", "namespace: an expression leaves it empty"),
        (patching(namespace, json!(text)), "team-?", "inserts * or ?"),
        (patching("/mutate/targets/0/selector", json!({"matchLabels": {"a": text}})), "*", "inserts * or ?"),
        (patching(patch, json!({"data": {text: "delete"}})), "$patch", "reads as an anchor or $patch"),
        (patching(patch, json!({"data": {text: "x", "log": "x"}})), " <(log)", "reads as an anchor or $patch"),
        (patching(patch, json!({"data": {format!("{text}(log)"): "x"}})), "+", "reads as an anchor or $patch"),
        (patching(patch, parsed), r#"{"$patch": "replace"}"#, "reads as an anchor or $patch"),
    ];
    for (rule, inserted, refusal) in cases {
        play(async |stage| {
            TEAMS.iter().for_each(|team| stage.create_journal(team));
            stage.apply("policy", [rule.clone()]);
            stage.settle().await;
            stage.create(&service_account("team-a", "app"), json!({"metadata": {"annotations": {"text": inserted}}}));
            stage.until(refusal, || stage.message(&cluster_policy("policy")).contains(refusal)).await;
            assert_eq!((stage.calls("PUT"), stage.exists(&config_map("team-a", "loot"))), (0, false));
        });
    }
}

#[test]
fn a_forged_object_that_cannot_be_repaired_is_a_trigger() {
    play(async |stage| {
        let guarding = generate_rule("guard", json!({"kinds": ["ConfigMap"], "names": ["out"]}));
        stage.apply("policy", [generate_rule("out", for_team_a())]);
        stage.apply("guard", [guarding]);
        stage.settle().await;
        assert!(!stage.exists(&config_map("team-a", "guard")));
        let frozen =
            json!({"metadata": {"finalizers": ["example.com/keep"]}, "immutable": true, "data": {"value": "mine"}});
        stage.patch(&config_map("team-a", "out"), frozen);
        stage.settle().await;
        assert!(stage.exists(&config_map("team-a", "guard")));
    });
}

#[test]
fn a_tenants_policy_chooses_no_random_value_and_uses_up_no_chain() {
    play(async |stage| {
        let policy = Key::new("namespacedgeneratingpolicies.policies.kyverno.io", "team-a", "own");
        let object =
            "{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': 'out'}, 'data': {'token': 'mine'}}";
        let changes = [
            (
                "/spec/matchConstraints/resourceRules",
                json!([{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["serviceaccounts"], "operations": ["CREATE"]}]),
            ),
            ("/spec/matchConditions", json!([])),
            ("/spec/generate", json!([{"expression": format!("generator.Apply([{object}])")}])),
        ];
        stage.create(&service_account("team-a", "app"), json!({}));
        stage.create(&policy, with(generating(), changes));
        let growing =
            [("/skipBackgroundRequests", json!(false)), ("/generate/name", json!("{{request.object.metadata.name}}x"))];
        let chain = with(generate_rule("chain", json!({"kinds": ["ConfigMap"], "names": ["link-*"]})), growing);
        stage.create(&config_map("team-a", "link-x"), json!({}));
        stage.create(&Key::new("policies.kyverno.io", "team-a", "chain"), json!({"spec": {"rules": [chain]}}));
        stage.settle().await;
        assert_eq!(stage.field(&config_map("team-a", "out"), "/data/token"), "mine");

        let data = json!({"data": {"token": "{{random('[a-z]{12}')}}"}});
        let guard = generate_rule("guard", json!({"kinds": ["ConfigMap"], "names": ["link-xxxxxxxxx"]}));
        stage.apply("policy", [with(generate_rule("out", for_team_a()), [("/generate/data", data)]), guard]);
        stage.settle().await;
        assert_eq!(stage.field(&config_map("team-a", "out"), "/data/token").as_str().unwrap().len(), 12);
        assert!(stage.exists(&config_map("team-a", "guard")));
    });
}
