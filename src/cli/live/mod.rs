//! The commands that talk to a cluster.

mod connection;
mod diff;
mod plan;
mod status;
mod steer;

pub use plan::Plan;
pub use status::Status;
pub use steer::{Order, Steer};
