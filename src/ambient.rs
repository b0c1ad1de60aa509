//! The wall clock and randomness, the order of hash maps included.
//!
//! The controller takes them from here and from nowhere else, so that the simulation can draw them from one seed.

use std::hash::BuildHasher;

use ahash::{AHasher, RandomState};
use jiff::Timestamp;
use rand::distr::{Distribution, StandardUniform};

pub type HashMap<K, V> = std::collections::HashMap<K, V, HashKey>;
pub type HashSet<T> = std::collections::HashSet<T, HashKey>;

pub fn now() -> Timestamp {
    #[cfg(test)]
    if let Some(now) = crate::simulation::chance::now() {
        return now;
    }
    Timestamp::now()
}

pub fn random<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    #[cfg(test)]
    if let Some(value) = crate::simulation::chance::random() {
        return value;
    }
    rand::random()
}

/// Keys one map's hash, so that nobody can choose names that collide.
#[derive(Debug, Clone, Copy)]
pub struct HashKey(u64);

impl Default for HashKey {
    fn default() -> Self {
        Self(random())
    }
}

impl BuildHasher for HashKey {
    type Hasher = AHasher;

    fn build_hasher(&self) -> AHasher {
        let [first, second, third, fourth] = [0, 16, 32, 48].map(|bits| self.0.rotate_left(bits));
        RandomState::with_seeds(first, second, third, fourth).build_hasher()
    }
}
