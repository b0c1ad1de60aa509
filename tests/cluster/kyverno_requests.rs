//! Beside Kyverno's admission controller: its UpdateRequests are drained, and its status is left to it.

use crate::fixtures::*;

fn entry(rule: &str, trigger: &Value, delete_downstream: bool) -> Value {
    let metadata = &trigger["metadata"];
    let named = json!({"apiVersion": "v1", "kind": trigger["kind"], "name": metadata["name"], "uid": metadata["uid"]});
    json!({"rule": rule, "trigger": named, "deleteDownstream": delete_downstream})
}

fn generate(policy: &str, entries: &[Value]) -> Value {
    let request_type = if policy == "limits" { "cel-generate" } else { "generate" };
    json!({"requestType": request_type, "policy": policy, "ruleContext": entries})
}

#[test]
fn every_kind_of_request_is_drained_and_no_work_is_done_twice() {
    let mut cluster = installed();
    cluster.install_kyverno_admission();
    let source = cluster.config_map("default", "bundle", "first");
    let (board, switch) = (cluster.config_map("default", "board", ""), CONFIG_MAP.at("default", "switch"));
    let tenants = cluster.submit_policy("tenants", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    cluster.submit(GENERATING_POLICY.named("limits"), generating("team", &[&cel_config_map("limits", "'5'")]));
    let mark = |name, text| Rule::patching(name, switch.as_trigger(), board.as_target()).append(text);
    let marks = [mark("mark", "[classic]").json, mark("gone", "[gone]").operations(&["DELETE"]).json];
    let classic = cluster.submit(POLICY.at("default", "mark"), json!({"rules": marks}));
    let append = json!({"expression": "Object{data: {'value': object.data.value + '[cel]'}}"});
    let mut constraint = resource_rule(CONFIG_MAP, &["UPDATE"]);
    constraint["resourceNames"] = json!(["switch"]);
    let cel = json!({
        "evaluation": {"mutateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [constraint]},
        "targetMatchConstraints": {"expression": "resource.Get('v1', 'configmaps', 'default', 'board')"},
        "mutations": [{"patchType": "ApplyConfiguration", "applyConfiguration": append}],
    });
    let patch_requests = |cluster: &Cluster, operation: &str, new: &Value, old: &Value| {
        let named = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "switch"});
        let rule = if operation == "DELETE" { "gone" } else { "mark" };
        let own = json!({"requestType": "mutate", "policy": "default/mark", "rule": rule, "resource": named});
        for own in [own, json!({"requestType": "cel-mutate", "policy": "mark"})] {
            cluster.kyverno_request(own, admission(operation, CONFIG_MAP, new, old));
        }
    };
    let drain = |cluster: &Cluster| {
        let is_ours = |request: &Value| request["metadata"]["labels"]["offshoot.dev/record"].is_string();
        eventually("Kyverno's requests are gone", || cluster.api.list(UPDATE_REQUEST, "").iter().all(is_ours));
    };

    // Kyverno served the first trigger. The second came after its background controller had stopped.
    let served = Rule::patching("served", source.as_trigger(), board.as_target()).append("[again]");
    let served = cluster.submit_policy("served", [served]);
    cluster.annotate(&source, "changed", "under-kyverno");
    let created = cluster.api.create(&switch, json!({}));
    patch_requests(&cluster, "CREATE", &created, &Value::Null);
    let theirs = json!({"conditions": [{
        "type": "Ready", "status": "True", "reason": "Succeeded", "message": "Kyverno's", "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]});
    [&classic, &served, &tenants].into_iter().for_each(|policy| drop(cluster.api.patch_status(policy, theirs.clone())));
    cluster.start();
    drain(&cluster);
    cluster.await_value(&board, "[classic]");
    cluster.api.delete(&served);

    cluster.submit(MUTATING_POLICY.named("mark"), cel);
    cluster.await_value(&board, "[classic][cel]");
    let shop = cluster.api.get(&cluster.namespace("shop", &["team"])).unwrap();
    let draft = cluster.draft_request(generate("tenants", &[entry("copy", &shop, false)]), None);
    for (policy, rule) in [("tenants", "copy"), ("limits", "limits")] {
        cluster.kyverno_request(
            generate(policy, &[entry(rule, &shop, false)]),
            admission("CREATE", NAMESPACE, &shop, &Value::Null),
        );
    }
    // A downstream or a source was edited; a source was deleted. Neither names the trigger but by UID.
    let by_uid = json!({"kind": "Namespace", "metadata": {"uid": shop["metadata"]["uid"]}});
    for delete_downstream in [false, true] {
        let mut nameless = entry("copy", &by_uid, delete_downstream);
        nameless["trigger"].as_object_mut().unwrap().remove("name");
        cluster.kyverno_request(generate("tenants", &[nameless]), None);
    }
    let edited = cluster.api.patch(&switch, json!({"data": {"on": "true"}}));
    patch_requests(&cluster, "UPDATE", &edited, &created);
    cluster.await_value(&CONFIG_MAP.at("shop", "bundle"), "first");
    cluster.settle();
    assert!(cluster.api.exists(&draft), "a request is left alone until it is Pending");
    cluster.api.patch_status(&draft, json!({"state": "Pending"}));
    cluster.api.delete(&switch);
    eventually("the deletion is served", || cluster.api.field(&board, "/data/value").to_string().contains("gone"));
    patch_requests(&cluster, "DELETE", &Value::Null, &edited);

    let unmatched = cluster.api.patch(&NAMESPACE.named("shop"), json!({"metadata": {"labels": {"team": null}}}));
    cluster.kyverno_request(
        generate("tenants", &[entry("copy", &shop, true)]),
        admission("UPDATE", NAMESPACE, &unmatched, &shop),
    );
    cluster.kyverno_request(
        generate("limits", &[entry("limits", &shop, false)]),
        admission("UPDATE", NAMESPACE, &unmatched, &shop),
    );
    cluster.kyverno_request(
        generate("limits", &[entry("limits", &shop, true)]),
        admission("DELETE", NAMESPACE, &Value::Null, &shop),
    );
    drain(&cluster);
    cluster.settle();
    let value = cluster.api.field(&board, "/data/value").as_str().unwrap().to_owned();
    assert_eq!(
        ["[classic]", "[cel]", "[gone]", "[again]"].map(|mark| value.matches(mark).count()),
        [2, 2, 1, 0],
        "{value}"
    );
    assert_eq!(
        cluster.audit().all().in_namespace("shop").downstream_writes().verbs(),
        ["create", "create", "delete", "delete"]
    );
    assert_eq!(cluster.api.field(&source, &label("generate.kyverno.io/clone-source")), "");
    assert_eq!(cluster.message(&tenants), "Kyverno's");
    let passes = ["policy_name=\"tenants\"", "rule_name=\"copy\"", "rule_result=\"pass\""];
    assert!(cluster.controller().metric("kyverno_policy_results_total", &passes) >= Some(1.0));
    assert_eq!(cluster.controller().metric("kyverno_policy_results_total", &["policy_name=\"served\""]), None);
}

#[test]
fn its_requests_name_the_requester_and_findings_go_to_events_and_records() {
    let mut cluster = installed();
    let configuration = cluster.install_kyverno_admission();
    cluster.start();
    let rule = Rule::for_namespaces("owner", "team").config_map("owner", "{{ request.userInfo.username }}");
    let owners =
        cluster.submit_policy("owners", [rule.with("exclude", json!({"any": [{"clusterRoles": ["cluster-admin"]}]}))]);
    let broken =
        cluster.submit_policy("broken", [Rule::for_namespaces("rule", "team").config_map("a", "{{ nothing }}")]);

    let shop = cluster.api.get(&cluster.namespace("shop", &["team"])).unwrap();
    cluster.kyverno_request(
        generate("owners", &[entry("owner", &shop, false)]),
        admission("CREATE", NAMESPACE, &shop, &Value::Null),
    );
    cluster.await_value(&CONFIG_MAP.at("shop", "owner"), "alice");
    cluster.await_event_naming("there is no variable");
    eventually("the invalid policy has a record", || cluster.records(&broken, "policy").len() == 1);
    assert_eq!(cluster.api.field(&broken, "/status/conditions"), Value::Null);

    cluster.api.delete(&configuration);
    cluster.await_not_ready(&owners, &["turn the webhook on"]);
    eventually("the status takes the record's place", || cluster.records(&broken, "policy").is_empty());
    cluster.await_value(&CONFIG_MAP.at("shop", "owner"), "alice");
}
