//! One budget for the replies to lookups that no watch follows: those to calls, and all that patches have read.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use crate::{ambient::HashMap, controller::queue::Party, message::draft, policy::Unavailable};

/// A party that holds less than this may pass the limit, so that another's large replies cannot fail its small ones.
const SMALL_SHARE_BYTES: usize = 256 << 10;
/// It may pass it by this part of it.
const RESERVE_DIVISOR: usize = 4;

#[derive(Clone)]
pub struct ReplyMemory {
    limit: usize,
    held: Arc<Mutex<Held>>,
}

#[derive(Default)]
struct Held {
    total: usize,
    by_party: HashMap<Party, usize>,
}

impl ReplyMemory {
    pub fn new(limit: usize) -> Self {
        Self { limit, held: Arc::default() }
    }

    /// An empty list, whose objects will count as the party's.
    pub fn begin(&self, party: Party) -> HeldJson {
        HeldJson { objects: Vec::new(), bytes: 0, party, memory: self.clone() }
    }

    pub fn hold(&self, party: Party, objects: &[Value]) -> Result<HeldJson, Unavailable> {
        let mut held = self.begin(party);
        objects.iter().try_for_each(|object| held.push(object)).map(|()| held)
    }
}

/// Objects as JSON, which takes a tenth of the memory of their parsed form. They count until this is dropped.
pub struct HeldJson {
    objects: Vec<Box<str>>,
    bytes: usize,
    party: Party,
    memory: ReplyMemory,
}

impl HeldJson {
    pub fn push(&mut self, object: &Value) -> Result<(), Unavailable> {
        let (json, limit) = (object.to_string(), self.memory.limit);
        let mut held = self.memory.held.lock();
        let of_party = held.by_party.get(&self.party).copied().unwrap_or_default() + json.len();
        let reserve = if of_party <= SMALL_SHARE_BYTES { limit / RESERVE_DIVISOR } else { 0 };
        if held.total + json.len() > limit + reserve {
            return Err(Unavailable::Failed(draft![
                "the replies to lookups would take more than ",
                limit >> 20,
                " MiB of memory: ask for less, or raise --lookup-memory"
            ]));
        }
        held.total += json.len();
        held.by_party.insert(self.party.clone(), of_party);
        self.bytes += json.len();
        self.objects.push(json.into());
        Ok(())
    }
}

impl AsRef<[Box<str>]> for HeldJson {
    fn as_ref(&self) -> &[Box<str>] {
        &self.objects
    }
}

impl Drop for HeldJson {
    fn drop(&mut self) {
        let mut held = self.memory.held.lock();
        held.total -= self.bytes;
        let left = held.by_party.remove(&self.party).unwrap_or_default() - self.bytes;
        if left > 0 {
            held.by_party.insert(self.party.clone(), left);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_that_fills_it_leaves_room_for_small_replies_and_gives_all_back() {
        let memory = ReplyMemory::new(1 << 20);
        let hold = |tenant: &str, kibibytes: usize| {
            memory.hold(Party::Tenant(tenant.into()), &["x".repeat((kibibytes << 10) - 2).into()])
        };
        let large = hold("greedy", 1024).ok().unwrap();
        assert!(hold("greedy", 1).is_err() && hold("other", 257).is_err());
        assert!(hold("other", 256).is_ok());

        drop(large);
        assert!(hold("other", 1024).is_ok());
    }
}
