//! Situations written by hand, for outcomes that a random history leaves open or seldom reaches.

mod deleting;
mod economy;
mod health;
mod looping;
mod memory;
mod neighbours;
mod patching;
mod repeating;
mod requests;
mod secrecy;
pub mod stage;
mod switching;
mod tenants;
