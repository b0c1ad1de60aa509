//! One change that would delete many downstreams waits.

use crate::fixtures::*;

fn copies(cluster: &Cluster) -> usize {
    cluster.api.list(CONFIG_MAP, "").iter().filter(|own| own["metadata"]["name"] == "settings").count()
}

#[track_caller]
fn await_brake(cluster: &Cluster, policy: &Address, words: &str) -> Address {
    let waiting = || {
        let record = cluster.records(policy, "deletion").pop()?;
        let name =
            record["metadata"]["name"].as_str().filter(|_| record["status"]["message"].to_string().contains(words))?;
        Some(UPDATE_REQUEST.at(OWN_NAMESPACE, name))
    };
    wait::poll(wait::PATIENCE, waiting).unwrap_or_else(|| panic!("no mass deletion says {words:?}"))
}

#[test]
fn it_waits_across_restarts_until_it_is_approved_undone_or_its_time_is_up() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--mass-deletion-limit=2".into()];
    cluster.start();
    let rule = |label: &str| Rule::for_namespaces("defaults", label).config_map("settings", "ours");
    let policy = cluster.policy("settings", [rule("team")]);
    let teams: Vec<_> = (0..12).map(|index| cluster.namespace(&format!("team-{index}"), &["team"])).collect();
    eventually("every team is served", || copies(&cluster) == 12);

    // Each of these is its trigger's own doing.
    teams.iter().take(3).for_each(|team| cluster.remove_label(team, "team"));
    eventually("three copies go", || copies(&cluster) == 9);

    let settled = cluster.settle();
    cluster.stop();
    cluster.api.delete(&policy);
    cluster.start();
    await_brake(&cluster, &policy, "9 downstreams will be deleted at");
    assert_eq!(cluster.controller().metric("offshoot_deletions_waiting", &[]), Some(9.0));
    cluster.policy("settings", [rule("team")]);
    eventually("nothing waits any more", || cluster.records(&policy, "deletion").is_empty());
    cluster.audit().since(settled).downstream_writes().assert_none();

    teams.iter().skip(7).for_each(|team| cluster.set_label(team, "core", "true"));
    cluster.policy("settings", [rule("core")]);
    let record = await_brake(&cluster, &policy, "4 downstreams will be deleted at");
    cluster.annotate(&record, "offshoot.dev/hold", "true");
    await_brake(&cluster, &policy, "4 downstreams wait");
    cluster.launch.flags.push("--mass-deletion-wait=1".into());
    cluster.restart();
    cluster.settle();
    assert_eq!(copies(&cluster), 9);
    cluster.annotate(&record, "offshoot.dev/approve", "true");
    eventually("the approved four go", || copies(&cluster) == 5);

    cluster.api.delete(&policy);
    eventually("the rest go when their time is up", || copies(&cluster) == 0);
    assert!(cluster.log().contains("would delete 5 downstreams"));
    eventually("no UpdateRequest is left", || cluster.api.list(UPDATE_REQUEST, "").is_empty());
}

#[test]
fn a_hold_outlasts_a_start_without_the_right_to_list() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--mass-deletion-limit=2".into()];
    cluster.grant(SECRET, READ_AND_WRITE);
    cluster.start();
    let rule = Rule::for_namespaces("token", "team").data(SECRET, "token", json!({}));
    let policy = cluster.policy("token", [rule]);
    (0..9).for_each(|index| drop(cluster.namespace(&format!("team-{index}"), &["team"])));
    let tokens = |cluster: &Cluster| {
        cluster.api.list(SECRET, "").iter().filter(|own| own["metadata"]["name"] == "token").count()
    };
    eventually("every team is served", || tokens(&cluster) == 9);
    cluster.api.delete(&policy);
    await_brake(&cluster, &policy, "9 downstreams will be deleted at");
    assert_eq!(cluster.offshoot(&["hold", "token"]).0, 0);
    let record = await_brake(&cluster, &policy, "9 downstreams wait");

    cluster.stop();
    cluster.api.delete(&CLUSTER_ROLE.named(&format!("granted:secrets:{}", READ_AND_WRITE.join("-"))));
    eventually("the right is gone", || !cluster.controller_may(json!({"verb": "list", "resource": "secrets"})));
    cluster.start();
    eventually("it has listed in vain", || cluster.log().contains("cannot watch"));
    cluster.settle();
    cluster.grant(SECRET, READ_AND_WRITE);
    eventually("it sees them again", || cluster.controller().metric("offshoot_deletions_waiting", &[]) == Some(9.0));
    assert_eq!((tokens(&cluster), await_brake(&cluster, &policy, "9 downstreams wait").name), (9, record.name));
}
