//! One fault at a time: a bad start, a crash in the middle of a job, a broken watch, a new API server.

use std::time::Duration;

use crate::fixtures::*;
use crate::support::proxy::{Fault, Proxy, Scope};

pub fn running_behind_proxy(flags: &[&str]) -> (Cluster, Proxy) {
    let mut cluster = installed();
    let proxy = Proxy::start(&cluster.plane).unwrap();
    cluster.launch.kubeconfig = proxy.kubeconfig.clone();
    cluster.launch.flags = flags.iter().map(ToString::to_string).collect();
    cluster.start();
    (cluster, proxy)
}

/// Clones a source into the namespaces `tenant-0` and up, and returns the source.
fn share_bundle(cluster: &Cluster, tenants: usize) -> Address {
    cluster.namespace("platform", &[]);
    let source = cluster.config_map("platform", "bundle", "first");
    cluster.policy("bundle", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    for tenant in 0..tenants {
        cluster.namespace(&format!("tenant-{tenant}"), &["team"]);
    }
    eventually("every tenant has its copy", || copies(cluster) == tenants);
    source
}

fn copies(cluster: &Cluster) -> usize {
    let is_copy =
        |found: &&Value| found["metadata"]["name"] == "bundle" && found["metadata"]["namespace"] != "platform";
    cluster.api.list(CONFIG_MAP, "").iter().filter(is_copy).count()
}

#[test]
fn a_restart_with_slow_or_failing_lists_writes_nothing() {
    let (mut cluster, proxy) = running_behind_proxy(&[]);
    let source = share_bundle(&cluster, 3);
    let accounts = Rule::for_objects("account", json!({"kinds": ["ServiceAccount"], "names": ["app"]}));
    cluster.policy("accounts", [accounts.config_map("account", "")]);
    cluster.api.create(&SERVICE_ACCOUNT.at("tenant-0", "app"), json!({}));
    cluster.api.await_object(&CONFIG_MAP.at("tenant-0", "account"));
    let slow = Fault::SlowList(Duration::from_secs(2));
    let sources = Scope::CollectionsIn("platform");
    let [namespaces, accounts] = ["namespaces", "serviceaccounts"].map(Scope::ListsOf);
    let failing = Fault::ServerError(500);
    let rounds = [
        vec![(slow, sources, 1), (failing, accounts, 2)],
        vec![(failing, sources, 2), (slow, accounts, 1)],
        vec![(failing, namespaces, 1), (slow, namespaces, 1)],
    ];
    let settled = cluster.settle();

    for faults in rounds {
        cluster.stop();
        let expected = proxy.fired().len() + faults.iter().map(|(.., times)| times).sum::<usize>();
        faults.into_iter().for_each(|(fault, scope, times)| proxy.inject(fault, scope, times));
        cluster.start();
        eventually("every fault has fired and every watch is live", || {
            let watches = |labels| cluster.controller().metric("offshoot_watches", labels);
            proxy.fired().len() == expected && watches(&[r#"health="live""#]) == watches(&[])
        });
        cluster.settle();
        cluster.audit().since(settled).downstream_writes().assert_none();
    }

    cluster.set_value(&source, "second");
    cluster.await_value(&CONFIG_MAP.at("tenant-0", "bundle"), "second");
}

#[test]
fn the_next_start_finishes_deleting_the_copies_of_a_deleted_source() {
    const COPIES: usize = 100;
    const DELETES_BEFORE_CRASH: usize = 5;
    let (mut cluster, proxy) = running_behind_proxy(&[]);
    let source = share_bundle(&cluster, COPIES);
    let settled = cluster.settle();

    proxy.kill_after_write(DELETES_BEFORE_CRASH, Scope::DeletesOf("configmaps"), cluster.controller().process.id());
    cluster.api.delete(&source);
    eventually("the controller is killed", || proxy.has_killed());
    cluster.kill();
    proxy.spare();
    eventually("just the first few copies are gone", || copies(&cluster) == COPIES - DELETES_BEFORE_CRASH);
    cluster.start();

    eventually("every copy is gone", || copies(&cluster) == 0);
    cluster.settle();
    assert_eq!(cluster.audit().since(settled).downstream_writes().verbs(), ["delete"; COPIES]);
}

#[test]
fn a_watch_that_stalls_closes_or_expires_misses_nothing() {
    let (cluster, proxy) = running_behind_proxy(&["--watch-timeout", "2"]);
    let (source, copy) = (share_bundle(&cluster, 1), CONFIG_MAP.at("tenant-0", "bundle"));
    let metric = |name| cluster.controller().metric(name, &[]).unwrap_or_else(|| panic!("{name} is missing"));
    let edit_after = |fault: Fault| {
        proxy.inject(fault, Scope::CollectionsIn("platform"), 1);
        eventually("the fault fires", || proxy.fired().iter().any(|(fired, _)| *fired == fault));
        cluster.set_value(&source, &format!("{fault:?}"));
    };
    let settled = cluster.settle();

    edit_after(Fault::WatchStall);
    // A healthy watch reconnects every two seconds.
    eventually("the staleness shows", || metric("offshoot_watch_staleness_seconds") > 4.0);
    cluster.await_value(&copy, "WatchStall");
    eventually("the staleness has passed", || metric("offshoot_watch_staleness_seconds") < 3.0);

    edit_after(Fault::WatchClose);
    cluster.await_value(&copy, "WatchClose");

    let relists = metric("offshoot_watch_relists_total");
    edit_after(Fault::WatchExpiry);
    cluster.await_value(&copy, "WatchExpiry");
    eventually("the relist is counted", || metric("offshoot_watch_relists_total") > relists);

    cluster.settle();
    assert_eq!(cluster.audit().since(settled).downstream_writes().verbs(), ["update"; 3]);
}

#[test]
fn a_restart_of_the_api_server_costs_no_write() {
    let (mut cluster, _proxy) = running_behind_proxy(&[]);
    let source = share_bundle(&cluster, 1);
    let settled = cluster.settle();

    cluster.plane.restart_apiserver().unwrap();
    cluster.set_value(&source, "second");

    // A watch backs off for up to 30 seconds.
    eventually_within(Duration::from_secs(60), "the copy follows", || {
        cluster.api.field(&CONFIG_MAP.at("tenant-0", "bundle"), "/data/value") == "second"
    });
    cluster.settle();
    assert_eq!(cluster.audit().since(settled).downstream_writes().verbs(), ["update"]);
}

#[test]
fn work_that_is_done_once_is_not_done_from_a_stale_policy() {
    let (cluster, proxy) = running_behind_proxy(&["--watch-timeout=2"]);
    let rule = |value| [Rule::for_namespaces("once", "team").config_map("settings", value).unsynchronized()];
    cluster.policy("once", rule("stale"));
    cluster.settle();

    proxy.inject(Fault::WatchStall, Scope::Resource("clusterpolicies"), 1);
    cluster.submit_policy("once", rule("current"));
    eventually("the watch has stalled", || proxy.fired().len() == 1);
    cluster.namespace("shop", &["team"]);

    let made = cluster.api.await_object(&CONFIG_MAP.at("shop", "settings"));
    assert_eq!(made["data"]["value"], "current");
}
