//! `offshoot explain`.

use crate::fixtures::*;

#[track_caller]
fn explain(cluster: &Cluster, object: &str, namespace: &str) -> Value {
    let (code, text) = cluster.offshoot(&["explain", object, "-n", namespace, "-ojson"]);
    assert_eq!(code, 0, "{text}");
    // Warnings may follow.
    serde_json::Deserializer::from_str(&text).into_iter().next().unwrap().unwrap()
}

#[track_caller]
fn state_of(cluster: &Cluster, config_map: &str, namespace: &str) -> Value {
    explain(cluster, &format!("cm/{config_map}"), namespace)["asDownstream"][0].take()
}

#[track_caller]
fn assert_says(text: &Value, words: &str) {
    assert!(text.as_str().is_some_and(|text| text.contains(words)), "{text} lacks {words}");
}

fn run_of<'a>(explained: &'a Value, rule: &str) -> &'a Value {
    explained["asTrigger"].as_array().unwrap().iter().find(|own| own["rule"] == rule).unwrap()
}

#[test]
fn a_downstream_has_its_policy_rule_trigger_source_and_state() {
    let mut cluster = running();
    let source = cluster.config_map("default", "bundle", "shared");
    let team = |name| Rule::for_namespaces(name, "team");
    let rules = [team("copy").clone_of(&source), team("once").config_map("first", "x").unsynchronized()];
    let policy = cluster.policy("starter", rules);
    let (shop, copy) = (cluster.namespace("shop", &["team"]), CONFIG_MAP.at("shop", "bundle"));
    cluster.api.await_object(&copy);
    let settled = cluster.settle();

    let expected = "ConfigMap shop/bundle\n\nAs a downstream:\n  Policy:  clusterpolicy/starter\n  Rule:    copy\n  \
                    Trigger: Namespace shop\n  Source:  ConfigMap default/bundle\n  State:   InSync: it is as the rule wants it\n  \
                    Action:  nothing: it is as the rule wants it\n";
    assert_eq!(cluster.offshoot(&["explain", "configmaps/bundle", "-n", "shop"]), (0, expected.into()));
    assert_eq!(state_of(&cluster, "first", "shop")["state"], "Unsynchronized");
    let readers = json!([{"policy": "clusterpolicy/starter", "rule": "copy", "triggers": 1}]);
    assert_eq!(explain(&cluster, "ConfigMap/bundle", "default")["readBy"], readers);
    cluster.assert_silent_since(settled);

    let closed = cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    cluster.set_label(&closed, "team", "true");
    cluster.await_retries(&policy, 1);
    let refused = state_of(&cluster, "bundle", "closed");
    assert_eq!(refused["state"], "Failing");
    assert_says(&refused["cause"], Cluster::REFUSAL);

    cluster.stop();
    for command in [&["status"][..], &["explain", "ns/shop"]] {
        let (code, text) = cluster.offshoot(command);
        assert!(code == 0 && text.contains("warning: no Offshoot controller holds a Lease"), "{text}");
    }
    cluster.set_value(&copy, "edited");
    assert_eq!(state_of(&cluster, "bundle", "shop")["state"], "Differs");
    cluster.annotate(&policy, "offshoot.dev/suspend", "true");
    assert_eq!(state_of(&cluster, "bundle", "shop")["state"], "Suspended");
    cluster.annotate(&policy, "offshoot.dev/suspend", "false");
    cluster.remove_label(&shop, "team");
    let unwanted = state_of(&cluster, "bundle", "shop");
    assert_eq!((&unwanted["state"], &unwanted["trigger"]), (&json!("ToDelete"), &json!("Namespace shop")));
    assert_says(&unwanted["cause"], "selector does not match");
    cluster.api.delete(&policy);
    assert_eq!(state_of(&cluster, "first", "shop")["state"], "Orphaned");
}

#[test]
fn a_trigger_has_each_rule_and_why_it_did_or_did_not_produce_something() {
    let mut cluster = installed();
    let flag = "--exception-namespace=default";
    cluster.launch.flags.push(flag.into());
    let arguments = json!([{"op": "add", "path": "/spec/template/spec/containers/0/args/-", "value": flag}]);
    cluster
        .api
        .send("PATCH", &DEPLOYMENT.at(OWN_NAMESPACE, "offshoot").path(), Some((api::JSON_PATCH, &arguments)))
        .accepted();
    let spec = json!({
        "exceptions": [{"policyName": "starter", "ruleNames": ["excepted"]}],
        "match": {"any": [{"resources": {"kinds": ["Namespace"]}}]},
    });
    cluster.api.create(&POLICY_EXCEPTION.at("default", "exempt"), json!({"spec": spec}));
    cluster.namespace("shop", &["team"]);
    let log = cluster.config_map("default", "log", "gold");
    cluster.config_map("shop", "theirs", "");
    cluster.start();

    let plain = |name, opt_in| Rule::for_namespaces(name, opt_in).config_map(name, "x");
    let existing = |name| plain(name, "team").generate_existing();
    let lookup = json!([{"name": "tier", "configMap": {"namespace": "default", "name": "log"}}]);
    let policy = cluster.policy(
        "starter",
        [
            existing("served"),
            existing("random").config_map("token-{{ random('[a-z]{8}') }}", "x"),
            existing("theirs").unsynchronized(),
            existing("conditional").with("context", lookup).only_if_equal("{{ tier.data.value }}", "silver"),
            existing("broken").config_map("broken", "{{ request.object.metadata.labels.absent }}"),
            existing("excepted"),
            plain("filtered", "core"),
            plain("later", "team"),
            Rule::patching("patch", json!({"kinds": ["Namespace"]}), log.as_target()).append("x"),
            Rule::for_objects("other-kind", json!({"kinds": ["Service"]})).config_map("other", "x"),
        ],
    );
    let mut spec = generating("team", &[&cel_config_map("cel", "''")]);
    spec["matchConditions"] = json!([{"name": "is-bank", "expression": "object.metadata.name == 'bank'"}]);
    cluster.await_ready(&cluster.submit(GENERATING_POLICY.named("cel"), spec));
    cluster.await_failure(&policy, &["absent"]);
    cluster.settle();

    let shop = explain(&cluster, "ns/shop", "default");
    assert_eq!(shop["asTrigger"].as_array().unwrap().len(), 10, "{shop:#}");
    for (rule, state) in [("served", "InSync"), ("random", "InSync"), ("theirs", "Taken"), ("later", "NotServed")] {
        assert_eq!(run_of(&shop, rule)["generates"][0]["state"], state, "{shop:#}");
    }
    for (rule, words) in [
        ("conditional", r#"preconditions.all[0] is false: "gold" Equals "silver""#),
        ("excepted", "exempt covers it"),
        ("filtered", r#""team":"true""#),
        ("cel", r#"(is-bank) is false: object.metadata.name is "shop""#),
    ] {
        assert_says(&run_of(&shop, rule)["skipped"], words);
    }
    assert_says(&run_of(&shop, "broken")["errors"][0], "absent");
    assert_eq!(run_of(&shop, "patch")["patches"], json!(["ConfigMap default/log"]));
    assert_says(&run_of(&explain(&cluster, "ns/kube-system", "default"), "patch")["skipped"], "resourceFilters");
}

#[test]
fn a_secret_is_not_shown_and_a_wrong_name_gets_a_remedy() {
    let cluster = installed();
    cluster.api.create(&SECRET.at("default", "login"), json!({"data": {"value": "aHVudGVyMg=="}}));
    let on_secrets = Rule::for_objects("seen", json!({"kinds": ["Secret"]})).config_map("seen", "");
    cluster.submit_policy("secrets", [on_secrets.only_if_equal("{{ request.object.data.value }}", "other")]);

    let (code, text) = cluster.offshoot(&["explain", "secret/login", "-n", "default"]);
    assert!(code == 0 && text.contains("(hidden) Equals") && !text.contains("aHVudGVyMg"), "{text}");
    for (object, code, words) in [
        ("login", 2, "use KIND/NAME"),
        ("secret/../x", 2, "use KIND/NAME"),
        ("secrit/login", 1, "has no kind \"secrit\""),
        ("secrets.apps/login", 1, "has no kind"),
        ("netpol.networking.k8s.io/none", 1, "NetworkPolicy default/none is not in the cluster"),
        ("deployments.v1.apps/a?b", 1, "Deployment default/a?b is not in the cluster"),
    ] {
        let (own, text) = cluster.offshoot(&["explain", object, "-n", "default"]);
        assert!(own == code && text.contains(words), "{object}: {text}");
    }
}

#[test]
fn it_explains_what_fails_to_be_made_and_what_is_patched() {
    let cluster = running();
    cluster.namespace("shop", &["team"]);
    let log = cluster.config_map("shop", "log", "");
    cluster.namespace("closed", &["team"]);
    cluster.refuse_config_maps("closed");
    let team = |name| Rule::for_namespaces(name, "team");
    let rules = [
        team("broken").config_map("broken", "{{ request.object.absent }}").generate_existing(),
        team("copy").clone_of(&CONFIG_MAP.at("default", "bundle")).generate_existing(),
        team("once").config_map("once", "x").unsynchronized().generate_existing(),
        Rule::patching("log", json!({"kinds": ["Namespace"], "names": ["shop"]}), log.as_target())
            .append("x")
            .on_policy_update(),
    ];
    let policy = cluster.policy("starter", rules);
    cluster.await_value(&log, "x");
    cluster.await_message(&policy, &["5 items fail"]);
    eventually("both triggers have a record", || cluster.records(&policy, "failure").len() == 2);
    eventually("the refusal has an Event", || {
        json!(cluster.api.list(EVENT, "default")).to_string().contains(Cluster::REFUSAL)
    });

    for (object, namespace, words) in [
        ("configmap/broken", "shop", ["Rule:    broken", "absent"]),
        ("configmap/bundle", "shop", ["State:   Failing", "default/bundle"]),
        ("configmap/once", "closed", ["State:   Failing", Cluster::REFUSAL]),
        ("configmap/log", "shop", ["starter, rule log, for Namespace shop", "last patched at"]),
    ] {
        let (code, text) = cluster.offshoot(&["explain", object, "-n", namespace]);
        assert!(code == 0 && words.iter().all(|words| text.contains(words)), "{text}");
    }
}

#[test]
fn a_trigger_past_the_records_gets_its_own_cause_and_a_tenant_can_ask_for_it() {
    let cluster = running();
    let teams: Vec<String> = (0..22).map(|index| format!("team-{index:02}")).collect();
    teams.iter().for_each(|team| drop(cluster.namespace(team, &["team"])));
    let quota = Rule::for_namespaces("quota", "team").data(QUOTA, "tier", json!({"spec": {"hard": {"memory": "4GB"}}}));
    let settings = Rule::for_namespaces("settings", "team").config_map("settings", "ours");
    let policy = cluster.policy("starter", [quota.generate_existing(), settings.generate_existing()]);
    cluster.await_message(&policy, &["22 items fail"]);
    eventually("the summary is there", || cluster.records(&policy, "summary").len() == 1);
    let recorded: Vec<_> =
        cluster.records(&policy, "failure").iter().map(|own| own["spec"]["resource"]["name"].clone()).collect();
    let team = teams.iter().rfind(|team| !recorded.contains(&json!(team))).unwrap();
    eventually("its namespace has an Event", || !cluster.api.list(EVENT, team).is_empty());
    let cause = format!("cannot create ResourceQuota {team}/tier");

    let (_, text) = cluster.offshoot(&["explain", "quota/tier", "-n", team]);
    assert!(text.contains("State:   Failing") && text.contains(&cause), "{text}");

    let tenant = cluster.account_with("view", team, ("", "events"));
    let (code, text) = cluster.offshoot_as(&tenant, &["explain", &format!("ns/{team}")]);
    assert!(code == 0 && text.contains(&cause) && text.contains("starter, rule settings"), "{text}");
    assert_eq!(text.matches("team-").count(), text.matches(team).count(), "{text}");
    let (code, text) = cluster.offshoot_as(&tenant, &["explain", "configmap/settings", "-n", team]);
    assert!(code == 0 && text.contains(&format!("Trigger: Namespace {team}")) && !text.contains(&cause), "{text}");
}
