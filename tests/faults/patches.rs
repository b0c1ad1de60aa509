//! A patch that is not idempotent runs once for each change, whatever breaks.

use crate::fixtures::*;
use crate::recovery::running_behind_proxy;
use crate::support::proxy::{Fault, Scope};

#[test]
fn a_changed_secret_causes_exactly_one_roll_out() {
    let (mut cluster, proxy) = running_behind_proxy(&[]);
    [SECRET, DEPLOYMENT].into_iter().for_each(|kind| cluster.grant(kind, READ_AND_WRITE));
    cluster.namespace("team", &[]);
    let (secret, deployment) = (SECRET.at("team", "login"), cluster.deployment("team", "web", Value::Null));
    cluster.api.create(&secret, json!({}));
    let stamp = json!({"metadata": {"annotations": {"restarted": "{{ time_now() }} {{ random('[a-z]{9}') }}"}}});
    let rule = Rule::patching("restart", secret.as_trigger(), deployment.as_target());
    cluster.policy("restart", [rule.merge(json!({"spec": {"template": stamp}}))]);
    let rotate = |cluster: &Cluster, password: &str, generation: u32| {
        cluster.api.patch(&secret, json!({"stringData": {"password": password}}));
        cluster.api.await_field(&deployment, "/metadata/generation", generation);
    };
    rotate(&cluster, "first", 2);

    let relists = |cluster: &Cluster| cluster.controller().metric("offshoot_watch_relists_total", &[]);
    let before = relists(&cluster);
    proxy.inject(Fault::WatchExpiry, Scope::Resource("secrets"), 1);
    eventually("the watch has listed again", || relists(&cluster) > before);
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.api.field(&deployment, "/metadata/generation"), 2);
    rotate(&cluster, "second", 3);
    cluster.settle();
    assert_eq!(cluster.audit().all().on(&deployment).writes().count(), 2);
}

#[test]
fn a_lost_reply_a_conflict_and_a_lagging_watch_repeat_no_patch() {
    let (mut cluster, proxy) = running_behind_proxy(&[]);
    cluster.grant(SERVICE_ACCOUNT, READ_AND_WRITE);
    let account = SERVICE_ACCOUNT.at("default", "counter");
    cluster.api.create(&account, json!({"metadata": {"annotations": {"runs": ""}}}));
    let count = json!({"metadata": {"annotations": {"runs": "{{ @ }}x"}}});
    let policy =
        cluster.policy("count", [Rule::patching("count", account.as_trigger(), account.as_target()).merge(count)]);

    for (fault, runs) in [(Fault::LostReply, "x"), (Fault::Conflict, "xx")] {
        proxy.inject(fault, Scope::Resource("serviceaccounts"), 1);
        cluster.set_label(&account, "change", runs);
        cluster.api.await_field(&account, "/metadata/annotations/runs", runs);
        cluster.settle();
    }
    assert_eq!(proxy.fired().len(), 2);

    // The controller stops before its watch has shown it its own write.
    cluster.stop();
    cluster.set_label(&account, "change", "while-down");
    proxy.inject(Fault::WatchStall, Scope::Resource("serviceaccounts"), 1);
    cluster.start();
    cluster.api.await_field(&account, "/metadata/annotations/runs", "xxx");
    cluster.restart();
    cluster.settle();
    assert_eq!(cluster.api.field(&account, "/metadata/annotations/runs"), "xxx");
    cluster.await_healthy(&policy);
}
