//! What the cluster looks like, as the watches have shown it.
//!
//! **Owns** the watches and what they bring: kinds, namespaces, settings and exceptions, triggers, sources and lookups.
//!
//! **Guarantees** that each part says whether it has seen a whole list, so that an absence can be told from ignorance,
//! and that a relist removes what it no longer shows. A part only reports what changed; the engine acts on that.
//!
//! **Calls** `queue`, for the names of its lanes and parties. Watch events leave through a [`Sink`].

mod answers;
mod calls;
mod configuration;
mod core_watches;
mod frozen;
mod interner;
mod kinds;
mod kyverno_install;
mod lookup_objects;
mod lookup_watches;
mod lookups;
mod memory;
mod namespaces;
mod permission;
mod permissions;
mod recent;
mod shared_results;
mod store;
mod trigger;
mod trigger_watch;
mod triggers;
mod watch;

pub use answers::{Asked, CacheLookups, read_and_keep};
pub use configuration::{Configuration, SettingsChange};
pub use core_watches::{CoreWatch, CoreWatches};
pub use frozen::FrozenInputs;
pub use interner::Interner;
pub use kinds::Kinds;
pub use kyverno_install::KyvernoInstall;
pub use lookup_watches::Grace;
pub use lookups::{LookupCache, Woken};
pub use memory::HeldJson;
pub use namespaces::{Namespace, NamespaceChange, Namespaces};
pub use permission::{Permission, Review};
pub use permissions::Permissions;
pub use recent::RecentEvents;
pub use store::Store;
pub use trigger::{Maker, OneOff, Sighting, Trigger, Via, change_digest};
pub use trigger_watch::{Interest, TriggerEvent, TriggerWatch};
pub use triggers::{PolicyInterests, Triggers};
pub use watch::{Sink, Watch, WatchId, Watcher};

use crate::policy::{Family, PolicyId, Problem};

/// The parts, each of which keeps its own state private.
pub struct Cache {
    pub core: CoreWatches,
    pub configuration: Configuration,
    pub kyverno: KyvernoInstall,
    pub kinds: Kinds,
    pub namespaces: Namespaces,
    pub triggers: Triggers,
    pub lookups: LookupCache,
    pub permissions: Permissions,
    pub recent: RecentEvents,
    pub names: Interner<str>,
}

impl Cache {
    pub fn new(watcher: &Watcher, own_namespace: &str, cache_bytes: usize) -> Self {
        let pool = memory::MemoryPool::new(cache_bytes);
        Self {
            core: CoreWatches::new(watcher.clone()),
            configuration: Configuration::new(own_namespace),
            kyverno: KyvernoInstall::default(),
            kinds: Kinds::default(),
            namespaces: Namespaces::default(),
            triggers: Triggers::new(watcher.clone(), own_namespace, pool.clone()),
            lookups: LookupCache::new(watcher.clone(), cache_bytes, pool),
            permissions: Permissions::new(watcher.clone()),
            recent: RecentEvents::default(),
            names: Interner::default(),
        }
    }

    /// Why it cannot be told whether a policy exists, or which exceptions it has.
    pub fn unread_kind(&self, policy: &PolicyId) -> Option<Problem> {
        let needed = [policy.family.resource(policy.is_namespaced()), CoreWatch::of_exceptions(policy.family).1];
        match needed.into_iter().find(|kind| self.kinds.is_undiscovered(kind)) {
            Some(kind) => {
                let message =
                    format!("the API server does not serve {} yet: check its CRD's status", kind.qualified_plural());
                Some(Problem::at("", message))
            }
            None => self.core.unread_kind(policy),
        }
    }

    pub fn lacks_a_kind_of_policy_or_exception(&self) -> bool {
        let kinds =
            |family: Family| [family.resource(false), family.resource(true), CoreWatch::of_exceptions(family).1];
        Family::ALL.into_iter().flat_map(kinds).any(|kind| self.kinds.is_undiscovered(kind))
    }
}
