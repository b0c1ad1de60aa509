//! A downstream goes when nothing wants it any more, and only then.

use crate::fixtures::*;

#[test]
fn only_the_downstream_that_is_no_longer_wanted_goes() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let sources = ["listed-a", "listed-b"].map(|name| cluster.config_map("platform", name, name));
    let rules = [
        Rule::for_namespaces("list", "team").clone_list(json!({"namespace": "platform", "kinds": ["v1/ConfigMap"]})),
        Rule::for_namespaces("stays", "team").config_map("stays", ""),
        Rule::for_namespaces("goes", "extra").config_map("goes", ""),
        Rule::for_namespaces("on-create", "team").operations(&["CREATE"]).config_map("on-create", ""),
    ];
    cluster.policy("siblings", rules);
    let namespace = cluster.namespace("shop", &["team", "extra"]);
    for name in ["listed-a", "listed-b", "stays", "goes", "on-create"] {
        cluster.api.await_object(&CONFIG_MAP.at("shop", name));
    }
    let settled = cluster.settle();

    cluster.api.delete(&sources[0]);
    cluster.api.await_gone(&CONFIG_MAP.at("shop", "listed-a"));
    // Also an UPDATE, which the rule `on-create` does not list.
    cluster.remove_label(&namespace, "extra");
    cluster.api.await_gone(&CONFIG_MAP.at("shop", "goes"));

    cluster.settle();
    assert_eq!(cluster.audit().since(settled).downstream_writes().verbs(), ["delete"; 2]);
}

#[test]
fn a_downstream_that_two_triggers_want_stays_until_both_are_gone() {
    let cluster = running();
    let rule = Rule::for_objects("shared", json!({"kinds": ["ServiceAccount"]})).config_map("shared", "");
    cluster.policy("shared", [rule]);
    // The labels name one trigger only, so each is the first to go once.
    let orders = [("oldest-first", ["a", "b"]), ("newest-first", ["b", "a"])];
    for (namespace, _) in orders {
        cluster.namespace(namespace, &[]);
        for name in ["a", "b"] {
            cluster.api.create(&SERVICE_ACCOUNT.at(namespace, name), json!({}));
            cluster.api.await_object(&CONFIG_MAP.at(namespace, "shared"));
        }
    }
    cluster.settle();

    for (namespace, [first, _]) in orders {
        cluster.api.delete(&SERVICE_ACCOUNT.at(namespace, first));
    }
    cluster.settle();
    cluster.audit().all().downstream_deletes().assert_none();

    for (namespace, [_, last]) in orders {
        cluster.api.delete(&SERVICE_ACCOUNT.at(namespace, last));
        cluster.api.await_gone(&CONFIG_MAP.at(namespace, "shared"));
    }
}

#[test]
fn opting_out_deletes_what_we_made_and_releases_what_we_took_over_or_holds_state() {
    let cluster = running_with(&[CLAIM]);
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let in_opted_namespaces =
        json!({"kinds": ["ServiceAccount"], "namespaceSelector": {"matchLabels": {"backup": "true"}}});
    let rules = [
        Rule::for_namespaces("selector", "backup").config_map("by-selector", ""),
        Rule::for_objects("namespace-selector", in_opted_namespaces).config_map("by-namespace-selector", ""),
        Rule::for_namespaces("precondition", "team")
            .only_if_equal("{{ request.object.metadata.labels.backup || '' }}", "true")
            .config_map("by-precondition", ""),
        Rule::for_namespaces("take-over", "backup").config_map("teams-own", "ours"),
        Rule::for_namespaces("claim", "backup").data(CLAIM, "precious", claim.clone()),
    ];
    cluster.policy("backup", rules);
    let disposable = cluster.policy("scratch", [Rule::for_namespaces("claim", "backup").data(CLAIM, "scratch", claim)]);
    cluster.annotate(&disposable, "offshoot.dev/delete-stateful", "true");
    let namespace = cluster.namespace("shop", &["team"]);
    let taken_over = cluster.config_map("shop", "teams-own", "theirs");
    cluster.set_label(&namespace, "backup", "true");
    cluster.api.create(&SERVICE_ACCOUNT.at("shop", "app"), json!({}));
    let made = ["by-selector", "by-namespace-selector", "by-precondition"].map(|name| CONFIG_MAP.at("shop", name));
    let [precious, scratch] = ["precious", "scratch"].map(|name| CLAIM.at("shop", name));
    for downstream in made.iter().chain([&precious, &scratch]) {
        cluster.api.await_object(downstream);
    }
    cluster.await_value(&taken_over, "ours");
    cluster.await_event_naming("teams-own");

    cluster.remove_label(&namespace, "backup");

    for downstream in &made {
        cluster.api.await_gone(downstream);
    }
    cluster.await_released(&taken_over);
    cluster.await_released(&precious);
    cluster.await_event_naming("precious");
    cluster.settle();
    // A finalizer keeps a deleted claim visible, so ask the audit log.
    let deletes = cluster.audit().all().downstream_deletes();
    assert_eq!(deletes.on(&scratch).count(), 1);
    assert_eq!(deletes.count(), made.len() + 1, "{deletes:#?}");
}
