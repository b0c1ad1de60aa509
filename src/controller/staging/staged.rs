//! What is kept in memory of each policy that has waves.

use std::{collections::BTreeMap, sync::Arc};

use tokio::time::Instant;

use super::{checks::Checks, revision::Revision};
use crate::{
    api::resource::{ObjectKey, Text, well_known},
    controller::{cache::Namespace, ledger::WaveProgress, queue::Throttle},
    plan::Owner,
    policy::{Policy, PolicyId},
};

#[derive(Default)]
pub struct Stagings {
    by_policy: BTreeMap<PolicyId, Staged>,
    /// A policy, a source or a lookup has changed, so there may be a new revision.
    may_have_news: bool,
}

#[derive(Default)]
pub struct Staged {
    pub previous: Previous,
    /// `None` until the sources and lookups of the policy as it now is are known.
    pub latest: Option<Arc<Revision>>,
    /// How the lookup cache stood when the latest revision was last looked for.
    pub input_versions: Vec<Option<u64>>,
    /// It may have taken the place of the previous revision, so no other is made until that is known.
    pub being_stored: Option<Arc<Revision>>,
    /// Why no revision can be made of the policy.
    pub input_error: Option<String>,
    pub storage_error: Option<String>,
    pub throttle: Throttle,
    /// When this term began to work on the wave.
    pub wave_began: Option<Instant>,
    pub checks: Option<Checks>,
    /// A wave had a downstream in a namespace that it had not reached.
    pub has_written_ahead: bool,
}

/// The last revision that reached every namespace.
#[derive(Default)]
pub enum Previous {
    Unread,
    Unreadable(String),
    #[default]
    None,
    /// With its compiled policy, once that has been needed.
    Known(Arc<Revision>, Option<Arc<Policy>>),
}

/// Which revision a namespace is to have.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    /// The policy has no waves.
    Unstaged,
    Reached(Option<&'a Revision>),
    Waiting {
        previous: Option<&'a Revision>,
        latest: Option<&'a Revision>,
        /// The namespace is younger than the latest revision.
        is_new: bool,
    },
}

impl Stagings {
    pub fn get(&self, policy: &PolicyId) -> Option<&Staged> {
        self.by_policy.get(policy)
    }

    pub fn get_mut(&mut self, policy: &PolicyId) -> Option<&mut Staged> {
        self.by_policy.get_mut(policy)
    }

    pub fn get_or_add(&mut self, policy: &PolicyId) -> &mut Staged {
        self.by_policy.entry(policy.clone()).or_default()
    }

    pub fn remove(&mut self, policy: &PolicyId) {
        self.by_policy.remove(policy);
    }

    pub fn policies(&self) -> Vec<PolicyId> {
        self.by_policy.keys().cloned().collect()
    }

    pub fn has_unread(&self) -> bool {
        self.by_policy.values().any(|staged| matches!(staged.previous, Previous::Unread))
    }

    pub fn note_possible_news(&mut self) {
        self.may_have_news = true;
    }

    pub fn take_possible_news(&mut self) -> bool {
        std::mem::take(&mut self.may_have_news)
    }
}

impl Staged {
    pub fn previous(&self) -> Option<&Revision> {
        if let Previous::Known(revision, _) = &self.previous { Some(revision) } else { None }
    }

    /// `found` is the namespace, unless it is so new that the watch has not shown it.
    pub fn standing(&self, progress: &WaveProgress, namespace: &str, found: Option<&Namespace>) -> Standing<'_> {
        let (previous, latest) = (self.previous(), self.latest.as_deref());
        let is_everywhere = previous.zip(latest).is_some_and(|(previous, latest)| previous.id == latest.id);
        if is_everywhere || progress.has_reached(namespace) {
            return Standing::Reached(latest);
        }
        Standing::Waiting { previous, latest, is_new: found.is_some_and(|found| found.created > progress.began) }
    }
}

/// The namespace by whose wave a trigger or a target goes. It is empty for what is cluster-scoped, which goes last.
pub fn namespace_of(key: &ObjectKey) -> &Text {
    if key.resource.is_namespace() { &key.name } else { &key.namespace }
}

/// The same, for the trigger that a downstream names.
pub fn namespace_of_owner(owner: &Owner) -> &Text {
    if owner.trigger_kind.names(&well_known::NAMESPACE) { &owner.trigger_name } else { &owner.trigger_namespace }
}
