//! Custom kinds are followed as their CRDs come and go.

use crate::fixtures::*;

#[test]
fn a_policy_waits_for_its_crd_and_deletes_nothing_else_when_that_goes() {
    let cluster = running_with(&[WIDGET]);
    let note = Rule::for_objects("note", json!({"kinds": ["example.com/v1/Widget"], "names": ["trigger"]}));
    let from_widgets = cluster.submit_policy("from", [note.config_map("note", "")]);
    let rules = [
        Rule::for_namespaces("custom", "team").data(WIDGET, "made", json!({"spec": {"size": 1}})),
        Rule::for_namespaces("built-in", "team").config_map("settings", ""),
    ];
    let to_widgets = cluster.submit_policy("to", rules);
    cluster.namespace("shop", &["team"]);
    cluster.await_not_ready(&from_widgets, &["Widget"]);
    cluster.await_not_ready(&to_widgets, &["Widget"]);

    let crd = cluster.define_widgets();
    cluster.await_healthy(&from_widgets);
    cluster.await_healthy(&to_widgets);
    cluster.api.create(&WIDGET.at("shop", "trigger"), json!({}));
    let [note, settings] = ["note", "settings"].map(|name| CONFIG_MAP.at("shop", name));
    for downstream in [&WIDGET.at("shop", "made"), &note, &settings] {
        cluster.api.await_object(downstream);
    }

    cluster.api.delete(&crd);
    cluster.api.await_gone(&crd);
    cluster.await_not_ready(&from_widgets, &["Widget"]);
    cluster.await_not_ready(&to_widgets, &["Widget"]);

    cluster.define_widgets();
    cluster.api.await_object(&WIDGET.at("shop", "made"));
    cluster.await_no_failure(&to_widgets);
    cluster.audit().all().downstream_deletes().on(&settings).assert_none();
}
