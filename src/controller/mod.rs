//! The controller. `docs/architecture.md` is its guide.
//!
//! A folder imports only those that come after it here, which `tests/layout.rs` keeps free of cycles.
//!
//! | Folder | Job |
//! |---|---|
//! | `preview` | A dry run that `plan`, `explain` and `doctor` can question |
//! | `runtime` | The tasks, the one lock, and every write |
//! | `engine` | Applies watch events to the parts below, and keeps them in line with each other |
//! | `update_requests` | Takes in others' UpdateRequests, and writes our own records |
//! | `status` | What a policy's status says, and when it is written |
//! | `work` | The life of a rule, whether it generates or patches |
//! | `generate`, `mutate` | The two halves of the work |
//! | `context.rs`, `registration.rs` | What both halves work with; our webhook configuration |
//! | `staging` | The revisions of the policies that are rolled out in waves |
//! | `ledger` | What is stored about each policy |
//! | `report` | Failures, roll-outs and Events |
//! | `policies` | The compiled policies and their bound rules |
//! | `cache` | The cluster, as the watches have shown it |
//! | `queue` | The work queue, timers and backoff |
//!
//! What to write or delete is decided outside the controller, by the pure functions of [`crate::plan`].

mod cache;
mod context;
mod engine;
mod generate;
mod ledger;
mod mutate;
mod options;
#[cfg(test)]
mod pins;
mod policies;
mod preview;
mod queue;
mod registration;
mod report;
mod runtime;
mod staging;
mod status;
mod update_requests;
mod work;

pub use options::Options;
pub use preview::{
    Downstream, DownstreamState, Explanation, Inspection, InspectionOptions, Outlook, PlannedWave, Proposal,
    RuleOutcome,
};
pub use runtime::{Action, PlannedWrite, run};
#[cfg(test)]
pub use runtime::{Probe, run_on};
