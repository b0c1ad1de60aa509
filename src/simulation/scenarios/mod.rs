//! Situations written by hand, for outcomes that a random history leaves open or seldom reaches.

mod deleting;
mod discovery;
mod economy;
mod health;
mod keeping;
mod looping;
mod memory;
mod neighbours;
mod own_brakes;
mod patching;
mod repeating;
mod requests;
mod secrecy;
pub mod stage;
mod switching;
mod tenants;
mod waves;
