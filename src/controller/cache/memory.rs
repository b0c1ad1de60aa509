//! A budget of memory that parties draw on, and JSON that counts towards it for as long as anything holds it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    ambient::HashMap, api::object::Digest, controller::queue::Party, expr, message::draft, policy::Unavailable,
};

/// A party that holds less than this may pass the limit, so that another's large objects cannot fail its small ones.
const SMALL_SHARE_BYTES: usize = 256 << 10;
/// It may pass it by this part of it.
const RESERVE_DIVISOR: usize = 4;
/// A smaller reply is not worth looking for among those that are held.
const SHARED_FROM_BYTES: usize = 16 << 10;

#[derive(Debug, Clone)]
pub struct MemoryPool {
    limit: usize,
    held: Arc<Mutex<Held>>,
    replies: Arc<Mutex<HashMap<Vec<Digest>, Weak<HeldJson>>>>,
}

#[derive(Debug, Default)]
struct Held {
    total: usize,
    by_party: HashMap<Party, usize>,
}

impl MemoryPool {
    pub fn new(limit: usize) -> Self {
        Self { limit, held: Arc::default(), replies: Arc::default() }
    }

    pub fn limit_in_mebibytes(&self) -> usize {
        self.limit >> 20
    }

    pub fn free_bytes(&self) -> usize {
        self.limit.saturating_sub(self.held.lock().total)
    }

    /// It begins with no bytes.
    pub fn share_for(&self, party: Party) -> Share {
        Share { bytes: 0, party, pool: self.clone() }
    }

    /// An empty list, whose objects will count as the party's.
    pub fn begin(&self, party: Party) -> HeldJson {
        HeldJson { objects: Vec::new(), share: self.share_for(party) }
    }

    /// The many jobs that read one large reply share one copy of it.
    pub fn hold(&self, party: Party, objects: &[Value]) -> Result<Arc<HeldJson>, Unavailable> {
        let is_large = |object| expr::footprint(object).is_ok_and(|bytes| bytes > SHARED_FROM_BYTES);
        let key = (objects.len() > 1 || objects.iter().any(is_large)).then(|| objects.iter().map(Digest::of).collect());
        if let Some(held) = key.as_ref().and_then(|key| self.replies.lock().get(key)?.upgrade()) {
            return Ok(held);
        }
        let mut held = self.begin(party);
        objects.iter().try_for_each(|object| held.push(object))?;
        let held = Arc::new(held);
        if let Some(key) = key {
            let mut replies = self.replies.lock();
            replies.retain(|_, other| other.strong_count() > 0);
            replies.insert(key, Arc::downgrade(&held));
        }
        Ok(held)
    }
}

/// Bytes that are taken from a pool until this is dropped.
#[derive(Debug)]
pub struct Share {
    bytes: usize,
    party: Party,
    pool: MemoryPool,
}

impl Share {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether there was room, counting the bytes that are about to be given back.
    pub fn grow(&mut self, bytes: usize, in_place_of: usize) -> bool {
        let (mut held, limit) = (self.pool.held.lock(), self.pool.limit);
        let of_party = held.by_party.get(&self.party).copied().unwrap_or_default() + bytes;
        let reserve = if of_party <= SMALL_SHARE_BYTES { limit / RESERVE_DIVISOR } else { 0 };
        let has_room = bytes <= in_place_of || held.total + bytes <= limit + reserve + in_place_of;
        if has_room {
            held.total += bytes;
            held.by_party.insert(self.party.clone(), of_party);
            self.bytes += bytes;
        }
        has_room
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        let mut held = self.pool.held.lock();
        held.total -= self.bytes;
        let left = held.by_party.remove(&self.party).unwrap_or_default() - self.bytes;
        if left > 0 {
            held.by_party.insert(self.party.clone(), left);
        }
    }
}

/// The objects of a reply as JSON, which takes a tenth of the memory of their parsed form.
pub struct HeldJson {
    objects: Vec<Box<str>>,
    share: Share,
}

impl HeldJson {
    pub fn objects(&self) -> &[Box<str>] {
        &self.objects
    }

    pub fn push(&mut self, object: &Value) -> Result<(), Unavailable> {
        let json = object.to_string();
        if !self.share.grow(json.len(), 0) {
            return Err(Unavailable::Failed(draft![
                "large triggers and the replies to lookups would take more than ",
                self.share.pool.limit_in_mebibytes(),
                " MiB of memory: ask for less, or raise --cache-memory"
            ]));
        }
        self.objects.push(json.into());
        Ok(())
    }
}

impl AsRef<[Box<str>]> for HeldJson {
    fn as_ref(&self) -> &[Box<str>] {
        &self.objects
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_party_that_fills_it_leaves_room_for_small_replies_and_gives_all_back() {
        let memory = MemoryPool::new(1 << 20);
        let hold = |tenant: &str, kibibytes: usize| {
            memory.hold(Party::Tenant(tenant.into()), &[tenant[..1].repeat((kibibytes << 10) - 2).into()])
        };
        let large = hold("greedy", 1024).ok().unwrap();
        assert!(hold("greedy", 1).is_err() && hold("other", 257).is_err());
        assert!(hold("other", 256).is_ok());

        drop(large);
        assert!(hold("other", 1024).is_ok());
    }

    #[test]
    fn a_reply_that_many_hold_counts_once() {
        let (memory, reply) = (MemoryPool::new(1 << 20), [Value::from("x".repeat(600 << 10))]);
        let held: Vec<_> = (0..36).filter_map(|_| memory.hold(Party::Nobody, &reply).ok()).collect();
        assert_eq!((held.len(), memory.free_bytes() >> 10), (36, 423));
    }
}
