//! The controller.
//!
//! ```text
//! watches ─> items (rule, trigger) ─> evaluate ─> claims on slots ─> next step ─> call ─> status, records, Events
//! ```
//!
//! Watches update one [`state::State`]. Evaluating an *item* needs no call, and leaves a *claim* on the *slot* of each
//! object that it wants. Slots are what is queued for calls, so one object is never written by two workers, and an
//! object goes only when no claim is left on it. The items of a rule that patches leave no claim: each change to
//! their trigger becomes a job for [`patcher`].

mod admissions;
mod adoption;
mod brake;
mod cache_lookups;
mod calls;
mod chores;
mod condition;
mod confirm;
mod dispatch;
mod downstreams;
mod evaluation;
mod events;
mod executions;
mod explanation;
mod failures;
mod foundation;
mod handover;
mod health;
mod inspection;
mod intake;
#[cfg(test)]
mod invariants;
mod key;
mod kinds;
mod kyverno;
mod last_settings;
mod ledger;
mod ledger_format;
mod life;
mod marks;
mod namespaces;
mod outcomes;
mod own_writes;
mod ownership;
mod pace;
mod patch_progress;
mod patch_queue;
mod patch_target;
mod patch_waits;
mod patcher;
mod patches;
#[cfg(test)]
mod pins;
mod policies;
mod progress;
mod questions;
mod queue;
mod reads;
mod reconcile;
mod records;
mod redact;
mod registration;
mod rehearsal;
mod removal;
mod repetition;
mod requests;
mod retirement;
mod rollout;
mod rules;
mod slots;
mod state;
mod status;
mod steering;
mod steps;
mod trial;
mod triggers;
mod undecided;
mod uptake;

use std::{net::SocketAddr, sync::Arc, time::Duration};

pub use brake::BrakeOptions;
pub use condition::Condition;
pub use explanation::{Downstream, Explanation, RuleOutcome};
pub use inspection::{Inspection, Outlook};
pub use life::run;
pub use rehearsal::Action;
#[cfg(test)]
pub use {health::Probe, life::run_on};

use crate::{
    cluster::{RateLimit, outbound::AddressRange},
    webhook,
};

pub struct Options {
    pub namespace: String,
    pub listen: SocketAddr,
    pub exception_namespace: Option<String>,
    pub namespaced_deny_kinds: Arc<[String]>,
    pub allowed_service_addresses: Vec<AddressRange>,
    pub rate_limit: RateLimit,
    pub workers: usize,
    pub lease_name: String,
    pub kyverno_namespace: String,
    pub dry_run: bool,
    pub brake: BrakeOptions,
    pub webhook: Option<webhook::Options>,
    pub lease_duration: Duration,
    pub watch_seconds: u32,
}

#[cfg(test)]
impl Options {
    pub fn for_tests() -> Self {
        Self {
            namespace: "offshoot".into(),
            listen: ([127, 0, 0, 1], 0).into(),
            exception_namespace: None,
            namespaced_deny_kinds: Arc::default(),
            allowed_service_addresses: Vec::new(),
            rate_limit: RateLimit { per_second: 50, burst: 10 },
            lease_name: "offshoot".into(),
            kyverno_namespace: "kyverno".into(),
            dry_run: false,
            brake: BrakeOptions { limit: 100, wait: None },
            webhook: None,
            workers: 1,
            lease_duration: Duration::from_secs(15),
            watch_seconds: 60,
        }
    }
}
