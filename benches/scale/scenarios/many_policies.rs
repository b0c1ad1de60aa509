//! Many small policies, applied one by one. Each should cost the same, however many there are already.

use super::WRONG;
use crate::clients::Clients;
use crate::fixtures::*;
use crate::machine::open_files;
use crate::meter::Cost;
use crate::report::Report;
use crate::subject;
use crate::tenants::{Downstream, add_tenants, addresses, count_wrong, names};
use crate::writes::time_until_written;

const TENANTS_OF_CLUSTER_POLICIES: usize = 10;
const ALLOWED_OPEN_FILES: usize = 100;

pub fn run_cluster_wide(size: usize, report: &mut Report) {
    let (cluster, tenants) = (subject::started(), names("tenant", 0..TENANTS_OF_CLUSTER_POLICIES));
    add_tenants(&Clients::administrator(&cluster), &tenants);
    let wanted: Vec<_> = names("policy", 0..size).iter().map(|name| Downstream::config_map(name)).collect();
    let policies = wanted.iter().map(|downstream| (CLUSTER_POLICY.named(&downstream.name), downstream.data_rule()));
    apply_and_restart(cluster, policies, &wanted, &tenants, report);
}

/// Each namespace has one Policy, and one trigger.
pub fn run_namespaced(size: usize, report: &mut Report) {
    let (cluster, tenants) = (subject::started(), names("tenant", 0..size));
    let clients = Clients::administrator(&cluster);
    add_tenants(&clients, &tenants);
    clients.each(&tenants, |api, tenant| drop(api.create(&CONFIG_MAP.at(tenant, "trigger"), json!({}))));
    let rule = Rule::for_objects("rule", CONFIG_MAP.named("trigger").as_trigger()).config_map("out", "out");
    let policy = |tenant: &String| {
        (POLICY.at(tenant, "policy"), rule.clone().generate_existing().generate("namespace", tenant.as_str()))
    };
    apply_and_restart(cluster, tenants.iter().map(policy), &[Downstream::config_map("out")], &tenants, report);
}

fn apply_and_restart(
    mut cluster: Cluster,
    policies: impl Iterator<Item = (Address, Rule)>,
    wanted: &[Downstream],
    tenants: &[String],
    report: &mut Report,
) {
    cluster.settle();
    let create =
        |(policy, rule): (Address, Rule)| drop(cluster.api.create(&policy, json!({"spec": {"rules": [rule.json]}})));
    let cost =
        Cost::of(&cluster, || time_until_written(&cluster, &addresses(wanted, tenants), || policies.for_each(create)));
    report.phase("The policies are applied", &cost);
    report.note(format!("Lists meanwhile: {}", cost.calls.matching(|call| call.verb == "list").count()));
    let files = open_files(cluster.controller().process.id());
    report.check(files <= ALLOWED_OPEN_FILES, format!("Open files: {files}, with {ALLOWED_OPEN_FILES} allowed"));
    report.check_none(count_wrong(&cluster.api, wanted, tenants), WRONG);

    let restart = Cost::of_restart(&mut cluster);
    report.phase("Restart", &restart);
    report.check_no_calls(&restart.calls.downstream_writes(), "Writes of downstreams on a restart");
}
