//! A dry run that a command can question: what `offshoot plan`, `explain` and `doctor` are built on.
//!
//! **Owns** an [`Inspection`], which is the controller as it is, with the dry run as its executor.
//!
//! **Guarantees** that it writes nothing, because its client cannot, and that what it reports is what the controller
//! would decide.
//!
//! **Calls** `runtime` to run it, and reads everything below.

mod applying;
mod candidates;
mod downstream_state;
mod explanation;
mod inspection;
mod outlook;
mod proposal;
mod trial;

pub use downstream_state::DownstreamState;
pub use explanation::{Downstream, Explanation, RuleOutcome};
pub use inspection::{Inspection, InspectionOptions};
pub use outlook::{Outlook, PlannedWave};
pub use proposal::Proposal;
