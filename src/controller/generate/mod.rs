//! Generating: from a rule's triggers to the next call for each downstream.
//!
//! ```text
//! triggers ─> evaluation ─> claims ─> facts ─> plan::decide ─> steps ─> (the runtime's call) ─> outcomes
//! ```
//!
//! **Owns** the *items* (a rule with one trigger), the *slots* (a downstream's claims, and the object that is there),
//! the watches on downstreams, their queues, and each policy's brake.
//!
//! **Guarantees** that an item's claims and the slots' agree, that one downstream has one worker at a time, and that
//! nothing is written or deleted but by a [`Decision`](crate::plan::Decision).
//!
//! **Calls** `context` and the folders that it holds. It makes no API call.

pub mod adoption;
pub mod brake;
mod claims;
mod cycles;
pub mod downstreams;
pub mod evaluation;
pub mod executions;
pub mod facts;
mod generator;
mod handover;
mod item;
mod items;
mod observation;
pub mod outcomes;
pub mod progress;
pub mod provenance;
mod recent_renderings;
mod removal_facts;
mod rendering;
mod requesters;
mod serving;
mod slot;
mod slot_table;
mod slots;
mod sources;
pub mod stage;
pub mod steps;
pub mod triggers;
pub mod turns;
mod undecided;

pub use generator::Generator;
pub use item::{Coverage, Item};
pub use removal_facts::{awaits_clean_up, is_to_be_removed};
pub use slot::Slot;
