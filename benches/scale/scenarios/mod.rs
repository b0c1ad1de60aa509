//! A module per scenario. Each starts a control plane of its own.

mod churn;
mod deployments;
mod floor;
mod large_source;
mod leftover_requests;
mod many_policies;
mod namespaces;
mod neighbours;
mod patches;
mod refusal;
mod unrelated_secrets;

use crate::report::Report;

const WRONG: &str = "Downstreams that are missing, differ or are unwanted";

pub struct Scenario {
    pub name: &'static str,
    pub sizes: &'static [usize],
    /// What a size counts.
    pub unit: &'static str,
    pub run: fn(usize, &mut Report),
}

/// The first is the one that runs by default.
pub const SCENARIOS: &[Scenario] = &[
    Scenario { name: "namespaces", sizes: &[100, 1_000, 10_000], unit: "namespaces", run: namespaces::run },
    Scenario { name: "namespaces-cel", sizes: &[1_000], unit: "namespaces", run: namespaces::run_cel },
    Scenario { name: "unrelated-secrets", sizes: &[500, 5_000], unit: "Secrets", run: unrelated_secrets::run },
    Scenario { name: "large-source", sizes: &[300], unit: "copies", run: large_source::run },
    Scenario { name: "churn", sizes: &[3_600], unit: "triggers", run: churn::run },
    Scenario { name: "leftover-requests", sizes: &[100_000], unit: "UpdateRequests", run: leftover_requests::run },
    Scenario { name: "refusal", sizes: &[1_500], unit: "namespaces", run: refusal::run },
    Scenario { name: "costly-neighbour", sizes: &[200, 2_000], unit: "namespaces", run: neighbours::run_costly },
    Scenario { name: "hung-neighbour", sizes: &[200, 2_000], unit: "namespaces", run: neighbours::run_hung },
    Scenario { name: "refused-neighbour", sizes: &[200, 2_000], unit: "namespaces", run: neighbours::run_refused },
    Scenario { name: "broken-neighbour", sizes: &[200, 2_000], unit: "namespaces", run: neighbours::run_broken_kind },
    Scenario { name: "cluster-policies", sizes: &[100, 1_000], unit: "policies", run: many_policies::run_cluster_wide },
    Scenario { name: "tenant-policies", sizes: &[500, 5_000], unit: "policies", run: many_policies::run_namespaced },
    Scenario {
        name: "namespace-selector",
        sizes: &[300, 3_000],
        unit: "Deployments",
        run: deployments::run_namespace_selector,
    },
    Scenario {
        name: "listing-lookups",
        sizes: &[300, 3_000],
        unit: "Deployments",
        run: deployments::run_listing_lookups,
    },
    Scenario { name: "patches", sizes: &[300, 3_000], unit: "targets", run: patches::run },
];
