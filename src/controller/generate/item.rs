//! One rule that generates, together with one trigger that it could match.

use std::sync::Arc;

use crate::{
    api::{identity::Version, resource::ObjectKey},
    controller::{
        cache::{OneOff, Trigger},
        ledger::{Eligibility, TriggerProgress},
    },
    plan::ClaimEnd,
    policy::{Admission, Operations, Rule},
};

pub struct Item {
    trigger: Arc<Trigger>,
    /// The trigger before its last change, for a rule that reads `request.oldObject`.
    old: Option<Arc<Trigger>>,
    /// The version of the last change that we saw happen.
    changed_at: Option<Version>,
    /// What has changed since its last complete evaluation.
    changed: Changed,
    coverage: Coverage,
    /// The rule applied to the trigger when it was last evaluated.
    applies: bool,
    /// Its wave has not come, and will change what it wants.
    awaits_wave: bool,
    claims: Box<[Arc<ObjectKey>]>,
    state: State,
}

enum State {
    /// Its rule keeps its downstreams in step.
    Synchronized {
        /// What has happened to the trigger under the rule. With nothing, the rule does not serve it.
        happened: Operations,
    },
    /// Its rule keeps its downstreams in step, and needs to know who asked for the trigger.
    Requested(Requester),
    /// Its rule runs once for each change.
    Once { due: Operations, eligibility: Eligibility },
    /// It stands for a deletion or an admission request, and ends when that has been served.
    OneOff { operations: Operations, admission: Option<Arc<Admission>> },
}

/// The first requester that the rule applies to stays, so that a later editor does not get their downstream.
enum Requester {
    Unknown,
    /// The rule did not apply to the last one, who has been forgotten.
    Refused,
    Untested(Arc<Admission>),
    Served(Arc<Admission>),
    /// The rule applied to this one, and no longer does.
    Lapsed(Arc<Admission>),
}

/// A later variant outweighs an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Changed {
    Nothing,
    /// A watch event showed the trigger change.
    Trigger,
    /// The rule, a source, a lookup or anything else that reaches many triggers at once.
    Input,
}

/// How far an item's claims can be trusted to be all that it wants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Coverage {
    Complete,
    /// They are complete, but for a source that is confirmed absent.
    LacksSource,
    Unknown,
    Excepted,
}

impl Item {
    fn new(trigger: Arc<Trigger>, state: State) -> Self {
        Self {
            trigger,
            old: None,
            changed_at: None,
            changed: Changed::Nothing,
            coverage: Coverage::Complete,
            applies: false,
            awaits_wave: false,
            claims: Box::default(),
            state,
        }
    }

    /// `was_unmatched` says that the ledger has the trigger as waiting to match.
    pub fn watched(rule: &Rule, trigger: Arc<Trigger>, was_unmatched: bool) -> Self {
        let eligibility = if was_unmatched { Eligibility::Unmatched } else { Eligibility::TooOld };
        let state = if rule.synchronize {
            State::Synchronized { happened: Operations::NONE }
        } else {
            State::Once { due: Operations::NONE, eligibility }
        };
        Self::new(trigger, state)
    }

    pub fn requested(trigger: Arc<Trigger>, requester: Option<Arc<Admission>>) -> Self {
        Self::new(trigger, State::Requested(requester.map_or(Requester::Unknown, Requester::Untested)))
    }

    pub fn one_off(OneOff { trigger, old, operations, admission }: OneOff) -> Self {
        Self { old, ..Self::new(trigger, State::OneOff { operations, admission }) }
    }

    pub fn trigger(&self) -> &Arc<Trigger> {
        &self.trigger
    }

    pub fn old(&self) -> Option<&Trigger> {
        self.old.as_deref()
    }

    pub fn changed_at(&self) -> Option<Version> {
        self.changed_at
    }

    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    pub fn applies(&self) -> bool {
        self.applies
    }

    pub fn awaits_wave(&self) -> bool {
        self.awaits_wave && self.operations() != Operations::NONE
    }

    pub fn claims(&self) -> &[Arc<ObjectKey>] {
        &self.claims
    }

    /// The operations under which the rule is evaluated. With none, the item is dormant.
    pub fn operations(&self) -> Operations {
        match &self.state {
            State::Synchronized { happened: operations }
            | State::Once { due: operations, .. }
            | State::OneOff { operations, .. } => *operations,
            State::Requested(_) => Operations::ANY_LIVE.when(self.admission().is_some()),
        }
    }

    pub fn admission(&self) -> Option<&Arc<Admission>> {
        match &self.state {
            State::Requested(
                Requester::Untested(admission) | Requester::Served(admission) | Requester::Lapsed(admission),
            ) => Some(admission),
            State::OneOff { admission, .. } => admission.as_ref(),
            _ => None,
        }
    }

    pub fn is_one_off(&self) -> bool {
        matches!(self.state, State::OneOff { .. })
    }

    pub fn as_one_off(&self) -> Option<OneOff> {
        let State::OneOff { operations, admission } = &self.state else { return None };
        Some(OneOff {
            trigger: self.trigger.clone(),
            old: self.old.clone(),
            operations: *operations,
            admission: admission.clone(),
        })
    }

    pub fn is_synchronized(&self) -> bool {
        matches!(self.state, State::Synchronized { .. } | State::Requested(_))
    }

    pub fn eligibility(&self) -> Eligibility {
        if let State::Once { eligibility, .. } = self.state { eligibility } else { Eligibility::TooOld }
    }

    /// Whether the rule was last found not to apply, so that it wants nothing even without a request.
    pub fn was_turned_down(&self) -> bool {
        matches!(
            self.state,
            State::Requested(Requester::Refused) | State::Once { eligibility: Eligibility::Unmatched, .. }
        )
    }

    pub fn progress(&self) -> TriggerProgress<'_> {
        TriggerProgress {
            trigger: &self.trigger,
            is_active: self.operations() != Operations::NONE,
            eligibility: self.eligibility(),
            requester: self.admission().map(|admission| &**admission),
        }
    }

    /// An edit can make a synchronized rule need admission requests, or stop needing them.
    pub fn set_trigger(&mut self, rule: &Rule, trigger: Arc<Trigger>) {
        self.trigger = trigger;
        match (&self.state, rule.admission.is_some()) {
            (State::Synchronized { .. }, true) => self.state = State::Requested(Requester::Unknown),
            (State::Requested(_), false) => self.state = State::Synchronized { happened: self.operations() },
            _ => {}
        }
    }

    pub fn note_trigger_change(&mut self, old: Option<Arc<Trigger>>) {
        self.changed_at = Some(self.trigger.history.version);
        self.old = old;
    }

    /// For a change that an UpdateRequest reports. Any other report of it is then a repeat.
    pub fn note_reported_change(&mut self, old: Option<Arc<Trigger>>) {
        let old = old.or(self.old.take());
        self.note_trigger_change(old);
    }

    pub fn add_operations(&mut self, added: Operations) {
        match &mut self.state {
            State::Synchronized { happened } => *happened |= added,
            State::Once { due, eligibility } => {
                *due |= added;
                if *due != Operations::NONE {
                    eligibility.admit();
                }
            }
            State::Requested(_) | State::OneOff { .. } => {}
        }
    }

    pub fn admit(&mut self) {
        if let State::Once { eligibility, .. } = &mut self.state {
            eligibility.admit();
        }
    }

    pub fn recall_match(&mut self) {
        if let State::Once { eligibility, due: Operations::NONE } = &mut self.state {
            eligibility.recall_match();
        }
    }

    /// For when the work that is done once is done.
    pub fn finish(&mut self) {
        if let State::Once { due, .. } = &mut self.state {
            *due = Operations::NONE;
        }
    }

    /// Returns whether the requester was taken, which it is unless the rule is serving another.
    pub fn offer_requester(&mut self, admission: Admission) -> bool {
        let is_free =
            matches!(self.state, State::Requested(Requester::Unknown | Requester::Refused | Requester::Lapsed(_)));
        if is_free {
            self.state = State::Requested(Requester::Untested(Arc::new(admission)));
        }
        is_free
    }

    /// Records whether the rule applies. Returns whether a trigger whose work is done once has just stopped matching.
    pub fn note_verdict(&mut self, applies: bool) -> bool {
        match &mut self.state {
            State::Once { eligibility, .. } => return eligibility.decide(applies),
            State::Requested(requester) => {
                *requester = match (std::mem::replace(requester, Requester::Unknown), applies) {
                    (
                        Requester::Untested(admission) | Requester::Served(admission) | Requester::Lapsed(admission),
                        true,
                    ) => Requester::Served(admission),
                    (Requester::Served(admission) | Requester::Lapsed(admission), false) => {
                        Requester::Lapsed(admission)
                    }
                    _ => Requester::Refused,
                };
            }
            State::Synchronized { .. } | State::OneOff { .. } => {}
        }
        false
    }

    pub fn note_evaluated(&mut self, applies: bool, awaits_wave: bool) {
        (self.applies, self.awaits_wave) = (applies, awaits_wave);
    }

    pub fn set_coverage(&mut self, coverage: Coverage) {
        self.coverage = coverage;
    }

    pub fn note_changed(&mut self, changed: Changed) {
        self.changed = self.changed.max(changed);
    }

    /// Why the claims end that a complete evaluation no longer makes.
    pub fn take_claim_end(&mut self) -> ClaimEnd {
        match std::mem::replace(&mut self.changed, Changed::Nothing) {
            Changed::Trigger => ClaimEnd::TriggerChanged,
            Changed::Nothing | Changed::Input => ClaimEnd::InputChanged,
        }
    }

    /// Returns the claims that it had. Only `claims.rs` calls this, which keeps the slots in step.
    pub fn replace_claims(&mut self, claims: Vec<Arc<ObjectKey>>) -> Vec<Arc<ObjectKey>> {
        std::mem::replace(&mut self.claims, claims.into()).into_vec()
    }
}
