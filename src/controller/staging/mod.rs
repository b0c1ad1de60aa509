//! Rolling out in waves: the revisions of the policies that have waves, and which of them a namespace is to have.
//!
//! **Owns** each such policy's latest and previous revision in memory, their stored format, and the checks under way.
//! How far a roll-out has come is in the ledger.
//!
//! **Guarantees** that a revision does not change once it is made, and that a stored one is used only if we signed it.
//!
//! **Calls** `ledger`, `policies` and `cache`, to read them, and `queue`.

mod checks;
mod describe;
mod revision;
mod staged;

pub use checks::{CheckOutcome, Checks};
pub use describe::describe;
pub use revision::{Revision, keys_of, policy_digest};
pub use staged::{Previous, Staged, Stagings, Standing, namespace_of, namespace_of_owner};
