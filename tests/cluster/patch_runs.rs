//! How often a patch runs: once for each change to its trigger, whatever else goes on.

use crate::fixtures::*;

#[test]
fn a_burst_of_triggers_and_another_writer_lose_no_change_to_one_target() {
    const TRIGGERS: usize = 60;
    let cluster = running();
    cluster.namespace("team", &[]);
    let log = cluster.config_map("team", "log", "");
    let accounts = json!({"kinds": ["ServiceAccount"], "names": ["app-*"]});
    let policy =
        cluster.policy("roll-call", [Rule::patching("add", accounts, log.as_target()).append("{{request.name}},")]);

    std::thread::scope(|scope| {
        for first in 0..4 {
            let api = &cluster.api;
            scope.spawn(move || {
                for index in (first..TRIGGERS).step_by(4) {
                    api.create(&SERVICE_ACCOUNT.at("team", &format!("app-{index}")), json!({}));
                }
            });
        }
        (0..TRIGGERS).for_each(|index| cluster.annotate(&log, &format!("theirs-{index}"), "kept"));
    });

    let entries = || {
        cluster
            .api
            .field(&log, "/data/value")
            .as_str()
            .unwrap()
            .split_terminator(',')
            .map(String::from)
            .collect::<Vec<_>>()
    };
    eventually("every trigger is in the log", || entries().len() >= TRIGGERS);
    cluster.settle();
    let (mut found, mut expected) = (entries(), (0..TRIGGERS).map(|index| format!("app-{index}")).collect::<Vec<_>>());
    found.sort();
    expected.sort();
    assert_eq!(found, expected);
    assert_eq!(cluster.api.field(&log, "/metadata/annotations").as_object().unwrap().len(), TRIGGERS);
    assert_eq!(cluster.audit().all().on(&log).writes().matching(|call| call.code == 200).count(), TRIGGERS);
    cluster.await_no_failure(&policy);
}

#[test]
fn our_own_write_is_no_change_and_a_chain_of_them_ends() {
    let mut cluster = running();
    cluster.namespace("team", &[]);
    let [own, ping, pong] = ["own", "ping", "pong"].map(|name| cluster.config_map("team", name, ""));
    let rule = |from: &Address, to: &Address| {
        Rule::patching(&from.name, from.as_trigger(), to.as_target()).append("x").with("skipBackgroundRequests", false)
    };
    cluster.policy("own", [rule(&own, &own)]);
    cluster.set_label(&own, "unread", "field");
    cluster.await_value(&own, "x");
    cluster.restart();
    cluster.settle();
    cluster.await_value(&own, "x");

    let chain = cluster.policy("chain", [rule(&ping, &pong), rule(&pong, &ping)]);
    cluster.set_label(&ping, "serve", "true");
    cluster.await_failure(&chain, &["chain of 8"]);
    cluster.await_value(&ping, "xxxx");
    cluster.await_value(&pong, "xxxx");
}

#[test]
fn a_failing_target_neither_stops_nor_repeats_the_others_across_a_restart() {
    let mut cluster = running();
    let team = cluster.namespace("team", &[]);
    let [first, last] = ["log-a", "log-c"].map(|name| cluster.config_map("team", name, ""));
    let broken = CONFIG_MAP.at("team", "log-b");
    cluster.api.create(&broken, json!({}));
    let logs = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": "te*", "name": "log-*"});
    let rule = |text| Rule::patching("log", team.as_trigger(), logs.clone()).append(text).on_policy_update();
    let policy = cluster.policy("logs", [rule("x")]);

    cluster.await_failure(&policy, &["ConfigMap team/log-b", "patchStrategicMerge"]);
    cluster.await_retries(&policy, 2);
    cluster.restart();
    cluster.set_value(&broken, "");
    cluster.await_value(&broken, "x");
    cluster.await_no_failure(&policy);
    cluster.settle();
    assert_eq!(cluster.audit().all().downstream_writes().count(), 3);

    cluster.policy("logs", [rule("y")]);
    [&first, &broken, &last].into_iter().for_each(|log| cluster.await_value(log, "xy"));

    cluster.stop();
    cluster.set_label(&team, "changed", "while-down");
    cluster.start();
    [&first, &broken, &last].into_iter().for_each(|log| cluster.await_value(log, "xyy"));
}
