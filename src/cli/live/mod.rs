//! The commands that talk to a cluster.

mod connection;
mod doctor;
mod explain;
mod installation;
mod leader;
mod plan;
mod published;
mod records;
mod rollout;
mod status;
mod steer;

pub use connection::Connection;
pub use doctor::Doctor;
pub use explain::Explain;
pub use plan::Plan;
pub use rollout::Rollout;
pub use status::Status;
pub use steer::{Order, Steer};
