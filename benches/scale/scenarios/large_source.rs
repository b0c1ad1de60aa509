//! A large cloned Secret: memory must not grow with the number of its copies.

use super::WRONG;
use crate::clients::Clients;
use crate::meter::{Cost, MEMORY_NOISE};
use crate::report::Report;
use crate::subject;
use crate::tenants::{Downstream, add_tenants, addresses, count_wrong, names};
use crate::writes::time_until_written;

const SOURCE_KIB: usize = 500;

/// Calls in flight take memory at any size, so the comparison is with a third of the copies and not with none.
pub fn run(size: usize, report: &mut Report) {
    let few = size / 3;
    let (peak_of_few, peak_of_all) = (peak_memory(few, report), peak_memory(size, report));
    let added_mebibytes = ((size - few) * SOURCE_KIB) as f64 / 1024.0;
    let what = format!("Peak memory with {added_mebibytes:.0} MiB more in copies");
    report.check_growth(&what, peak_of_few, peak_of_all, MEMORY_NOISE + added_mebibytes / 8.0);
}

fn peak_memory(copies: usize, report: &mut Report) -> f64 {
    let mut cluster = subject::started();
    let tenants = names("tenant", 0..copies);
    add_tenants(&Clients::administrator(&cluster), &tenants);
    let [first, second] = [1, 2].map(|revision| Downstream::secret("bundle", SOURCE_KIB * 1024, revision));
    let source = first.at("default");
    cluster.api.create(&source, first.body.clone());
    let objects = addresses(std::slice::from_ref(&first), &tenants);

    let submit = || drop(cluster.submit_policy("bundle", [first.clone_rule(&source)]));
    let backfill = Cost::of(&cluster, || time_until_written(&cluster, &objects, submit));
    report.phase(&format!("Backfill, {copies} copies"), &backfill);
    let edit = || drop(cluster.api.patch(&source, second.body.clone()));
    let rotate = Cost::of(&cluster, || time_until_written(&cluster, &objects, edit));
    report.phase(&format!("Rotate, {copies} copies"), &rotate);
    report.check_none(count_wrong(&cluster.api, &[second], &tenants), &format!("{WRONG}, of {copies}"));

    let restart = Cost::of_restart(&mut cluster);
    report.phase(&format!("Restart, {copies} copies"), &restart);
    report.check_no_calls(&restart.calls.writes(), &format!("Writes on a restart with {copies} copies"));
    rotate.memory.peak.max(restart.memory.peak)
}
