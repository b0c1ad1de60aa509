//! Content is not kept with a claim. This only spares evaluating a rule again for each of its objects.

use std::collections::VecDeque;

use crate::{
    ambient::HashMap,
    api::resource::ObjectKey,
    plan::{Desired, Fingerprint},
};

/// An item with this many objects is costly to render again for each.
pub const MANY_OBJECTS: usize = 8;
/// A trigger's rules are evaluated together, and its downstreams written together soon after.
const MAX_OF_FEW: usize = 8;
const LARGE_KIB: usize = 128;
const MAX_KIB_OF_MANY: usize = 8 << 10;
/// What a parsed object takes besides its text.
const KIB_PER_OBJECT: usize = 4;

struct Objects {
    by_key: HashMap<ObjectKey, Desired>,
    kibibytes: usize,
}

/// Each list has the latest first. They are apart, so that a stream of small renderings cannot push out a costly one.
#[derive(Default)]
pub struct RecentRenderings {
    of_few: VecDeque<Objects>,
    of_many: VecDeque<Objects>,
}

fn kibibytes(object: &Desired) -> usize {
    KIB_PER_OBJECT + usize::from(object.kibibytes())
}

impl RecentRenderings {
    /// The latest is kept whatever its size.
    pub fn remember(&mut self, desired: Vec<Desired>) {
        let objects = Objects {
            kibibytes: desired.iter().map(kibibytes).sum(),
            by_key: desired.into_iter().map(|object| (object.key.clone(), object)).collect(),
        };
        if objects.by_key.len() >= MANY_OBJECTS {
            let mut total = objects.kibibytes;
            self.of_many.retain(|earlier| {
                total += earlier.kibibytes;
                !earlier.by_key.is_empty() && total <= MAX_KIB_OF_MANY
            });
            self.of_many.push_front(objects);
        } else if !objects.by_key.is_empty() {
            self.of_few.truncate(if objects.kibibytes > LARGE_KIB { 0 } else { MAX_OF_FEW - 1 });
            self.of_few.push_front(objects);
        }
    }

    pub fn take(&mut self, key: &ObjectKey, wanted: Fingerprint) -> Option<Desired> {
        let has_it =
            |objects: &&mut Objects| objects.by_key.get(key).is_some_and(|object| object.fingerprint == wanted);
        let objects = self.of_few.iter_mut().chain(&mut self.of_many).find(has_it)?;
        objects.by_key.remove(key).inspect(|object| objects.kibibytes -= kibibytes(object))
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }
}
