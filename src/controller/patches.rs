//! The patches that are owed: for each item, the changes to its trigger that its rule has not finished with.

use std::sync::Arc;

use tokio::time::Instant;

use super::{
    foundation::Base,
    own_writes::{OwnWrites, Sighting},
    patch_queue::PatchQueue,
    queue::Lane,
    rollout::Ticket,
    rules::{Item, ItemId},
    state::State,
    triggers::{Maker, Trigger},
};
use crate::{
    ambient::{self, HashMap, HashSet},
    api::resource::ObjectKey,
    policy::{Entropy, Operations, RuleId},
};

#[derive(Default)]
pub struct Patches {
    pub works: HashMap<ItemId, Work>,
    pub queue: PatchQueue,
    pub own_writes: OwnWrites,
}

/// One change to a trigger, or several that came too quickly to be run apart.
#[derive(Clone)]
pub struct Change {
    pub operations: Operations,
    /// The trigger before the first of them, for a rule that reads `request.oldObject`.
    pub old: Option<Arc<Trigger>>,
    /// How many of our own patches led to it.
    pub depth: u8,
    /// What is read for it must be no older than this.
    pub seen: Instant,
}

#[derive(Default)]
pub struct Work {
    /// Tells a job that its item was ended and made anew.
    pub identity: Arc<()>,
    pub waiting: Option<Change>,
    /// A job is finding out whether the rule applies to it.
    pub examined: Option<Change>,
    /// The rule applies to it, and some target is not done.
    pub round: Option<Box<Round>>,
    pub failures: u32,
    pub retry_at: Option<Instant>,
    /// The target under which its failure is reported.
    pub blamed: Option<ObjectKey>,
    pub ticket: Option<Ticket>,
    /// The round is done but for named targets that do not exist. It ends at `retry_at`, unless one appears.
    pub awaits_targets: bool,
    /// Our own patch made the trigger stop matching, so the item ends with its work.
    pub leaving: bool,
}

pub struct Round {
    pub change: Change,
    /// All targets get the same time and random values, on every try.
    pub entropy: Entropy,
    /// Marks of the targets that need no other try.
    pub done: HashSet<u64>,
    /// For each target whose reply was lost, the digest of what was sent.
    pub doubtful: HashMap<u64, u64>,
}

impl Change {
    pub fn new(operations: Operations) -> Self {
        Self { operations, old: None, depth: 0, seen: Instant::now() }
    }

    pub fn join(earlier: Option<Self>, later: Option<Self>) -> Option<Self> {
        match (earlier, later) {
            (Some(earlier), Some(later)) => Some(Self {
                operations: earlier.operations | later.operations,
                old: earlier.old.or(later.old),
                depth: earlier.depth.min(later.depth),
                seen: later.seen,
            }),
            (earlier, later) => earlier.or(later),
        }
    }
}

impl Round {
    pub fn new(change: Change) -> Self {
        let entropy = Entropy { seed: ambient::random(), now: ambient::now() };
        Self { change, entropy, done: HashSet::default(), doubtful: HashMap::default() }
    }
}

impl Work {
    /// What has happened that no round is under way for.
    pub fn unexamined(&self) -> Operations {
        self.waiting.iter().chain(&self.examined).fold(Operations::NONE, |all, change| all | change.operations)
    }
}

impl State {
    /// `happened` is what the watch saw. Without it, the ledger and the trigger's own history tell.
    pub fn patch_trigger_seen(
        &mut self,
        rule: &Arc<RuleId>,
        trigger: &Arc<Trigger>,
        old: Option<&Arc<Trigger>>,
        happened: Option<Operations>,
        lane: Lane,
    ) {
        let id = ItemId { trigger: trigger.uid.clone(), rule: rule.clone() };
        let applied = self.recall_applied(rule, trigger, happened);
        let since_birth = self.record(rule).map(|record| trigger.history.since(record.born)).unwrap_or_default();
        let Some(state) = self.rule_mut(rule) else { return };
        let (rule, known) = (state.rule.clone(), state.items.get(&trigger.uid).map(|item| item.trigger.clone()));
        let item =
            state.items.entry(trigger.uid.clone()).or_insert_with(|| Item { applied, ..Item::new(trigger.clone()) });
        let changes = rule.relevant_operations(happened.unwrap_or(since_birth));
        item.eligible |= rule.serves_existing || applied.is_some() || changes != Operations::NONE;
        item.trigger = trigger.clone();
        item.changed_at = if happened.is_some_and(|own| rule.relevant_operations(own) != Operations::NONE) {
            trigger.history.version
        } else {
            item.changed_at
        };
        if let Some(work) = self.patches.works.get_mut(&id) {
            work.leaving = false;
        }
        let old = old.cloned().or(known.clone());
        let missed = old.as_ref().map_or(Operations::NONE, |old| trigger.changes_since(old));
        let recalled = happened.is_none().then(|| self.recall_patch(&id, trigger, known.is_some()));
        let is_ours = matches!(trigger.maker, Maker::Us { edited: false, .. }) && trigger.is_skipped_by(&rule);
        let relevant = |operations| rule.relevant_operations(operations).when(!is_ours);

        let owed = relevant(recalled.unwrap_or_default());
        if owed != Operations::NONE {
            self.note_change(&id, Change::new(owed), lane);
        } else if happened.is_none() {
            self.queue_patch(&id, lane);
        }
        let seen = relevant(happened.unwrap_or(missed));
        if seen != Operations::NONE {
            let previous = old.as_ref().map(|old| old.history.version).or((lane == Lane::Bulk).then_some(0));
            let change = Change { old: old.filter(|_| rule.reads_old_object), ..Change::new(seen) };
            self.attribute(Sighting { id, trigger: trigger.clone(), previous, change, lane });
        } else if happened.is_none() {
            self.run_if_namespace_now_matches(&id, lane);
        }
    }

    /// The policy itself, for a rule whose first run needs no trigger.
    pub fn scan_trigger(&self, rule: &RuleId) -> Option<Arc<Trigger>> {
        let live = self.policies.get(&rule.policy)?.live.as_ref()?;
        self.rule(rule)?.rule.scans().then(|| Arc::new(Trigger::standing_for(rule.policy.key(), live.uid.clone())))
    }

    pub fn note_change(&mut self, id: &ItemId, change: Change, lane: Lane) {
        if self.item(id).is_none() {
            return;
        }
        let work = self.patches.works.entry(id.clone()).or_default();
        work.waiting = Change::join(work.waiting.take(), Some(change));
        if work.ticket.is_none() {
            work.ticket = self.policies.get(&id.rule.policy).and_then(|policy| policy.rollout.as_ref()?.ticket());
        }
        self.queue_patch(id, lane);
    }

    /// For what reaches an item other than by its watch: a deletion, a request, a change of its surroundings.
    pub fn take_up_patch(&mut self, id: &ItemId, lane: Lane) {
        let has_work = self.patches.works.contains_key(id);
        let Some(item) = self.item_mut(id) else { return };
        let operations =
            if item.one_off { item.operations.when(!has_work) } else { std::mem::take(&mut item.operations) };
        let old = if item.one_off { item.old.clone() } else { item.old.take() };
        if operations == Operations::NONE {
            if !self.still_awaits_targets(id) {
                self.queue_patch(id, lane);
            }
            self.run_if_namespace_now_matches(id, lane);
        } else {
            self.note_change(id, Change { old, ..Change::new(operations) }, lane);
        }
    }

    /// Whether an item has to outlive its trigger's match, because our own patch ended that.
    pub fn lingers(&mut self, id: &ItemId) -> bool {
        let work = self.patches.works.get_mut(id);
        let work = work.filter(|_| self.patches.own_writes.has_touched(&id.trigger));
        work.map(|work| work.leaving = true).is_some()
    }

    pub fn drop_patch(&mut self, id: &ItemId) {
        if let Some(work) = self.patches.works.remove(id) {
            self.set_failure(id, work.blamed.as_ref(), None);
            self.set_reads(id, Vec::new());
            self.note_finished(&id.rule);
        }
    }

    /// Drops recorded rounds whose triggers went while we were down.
    pub fn sweep_patches(&mut self) {
        self.sweep_own_writes();
        if self.requests.may_hold_one_offs(self.is_synced(Base::Requests)) {
            return;
        }
        let is_orphan = |id: &&ItemId| {
            self.rule(&id.rule).is_none_or(|rule| rule.sees_every_trigger() && !rule.items.contains_key(&id.trigger))
        };
        for id in self.patches.works.keys().filter(is_orphan).cloned().collect::<Vec<_>>() {
            self.drop_patch(&id);
        }
        self.patches.works.shrink_to_fit();
    }
}
