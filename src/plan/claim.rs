//! Items, and the claims that they make on the objects that they want.

use std::sync::Arc;

use super::{content::Fingerprint, desired::Execution, observed::Owner, stamp::RandomSeed};
use crate::{api::identity::Uid, policy::RuleId};

/// An item is one rule together with one trigger.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItemId {
    /// The trigger's UID. An admission request has a digest of its event here.
    pub trigger: Uid,
    pub rule: Arc<RuleId>,
}

impl ItemId {
    pub fn new(rule: &Arc<RuleId>, trigger: &Uid) -> Self {
        Self { trigger: trigger.clone(), rule: rule.clone() }
    }

    /// The item that a downstream says it was made for.
    pub fn of_owner(owner: &Owner) -> Self {
        Self::new(&owner.rule, &owner.trigger_uid)
    }

    pub fn is_owner(&self, owner: &Owner) -> bool {
        self.trigger == owner.trigger_uid && self.rule == owner.rule
    }
}

/// One item's wish for one object. It holds digests only; the content is rendered again for a write.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub item: ItemId,
    /// `None` while the item cannot be evaluated. Such a claim keeps the object, and never writes it.
    pub fingerprint: Option<Fingerprint>,
    pub seed: Option<Box<RandomSeed>>,
    /// Only for a Job or Pod that is kept in step.
    pub execution: Option<Box<Execution>>,
    pub mode: ClaimMode,
    pub kibibytes: u16,
}

impl Claim {
    pub fn is_active(&self) -> bool {
        self.mode != ClaimMode::Dormant
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClaimMode {
    /// It lasts for as long as the item wants the object.
    Synchronized,
    /// It is withdrawn once the object is there.
    Once,
    /// The rule does not serve the trigger, but will if the trigger turns out to have this downstream already.
    Dormant,
}

/// Why a claim ended. It is recorded where that happens, and never inferred from what is missing later.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClaimEnd {
    /// A watch event showed the trigger go, or stop matching.
    TriggerLeft,
    /// A watch event showed the trigger change, nothing else changed, and the rule now wants other objects.
    TriggerChanged,
    /// The trigger left while an exception covered it.
    Excepted,
    /// A complete list of what the rule matches lacks the trigger: the rule was edited, or an event was missed.
    NotListed,
    /// The rule, a source, a lookup or the trigger's namespace changed.
    InputChanged,
}

impl ClaimEnd {
    /// Every other cause can reach all of a policy's downstreams at once, so it counts towards the brake.
    pub fn is_trigger_event(self) -> bool {
        matches!(self, Self::TriggerLeft | Self::TriggerChanged | Self::Excepted)
    }
}
