//! A running rule and its items: one for each trigger that it could match.

use std::sync::Arc;

use super::{
    policies::PolicyState,
    queue::Lane,
    slots::ClaimEnd,
    state::{Role, State},
    triggers::Trigger,
    undecided::Undecided,
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{
        resource::{ObjectKey, Resource, Text},
        selection::Selection,
    },
    plan::Observed,
    policy::{Admission, Binding, Exception, Operations, Read, Rule, RuleId, Scope},
};

/// These live only in memory and in an UpdateRequest, so failing ones cannot pile up for ever.
const MAX_ONE_OFFS: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItemId {
    /// The trigger's UID, or the identity of an admission request.
    pub trigger: Text,
    pub rule: Arc<RuleId>,
}

pub struct RuleState {
    pub rule: Arc<Rule>,
    pub binding: Binding,
    pub exceptions: Vec<Arc<Exception>>,
    pub scope: Scope,
    /// Its watches have settled and its items have been brought in line with them.
    pub running: bool,
    /// The trigger watches whose objects it has been given.
    pub seeded: Vec<Selection>,
    pub items: HashMap<Text, Item>,
    /// Items that wait for a lookup's first answer.
    pub pending: HashSet<Text>,
    pub undecided: Undecided,
    pub one_offs: usize,
    has_run: bool,
    /// An edit changed what it matches, so it may be about to see triggers that it did not watch.
    pub rematched: bool,
}

pub struct Item {
    pub trigger: Arc<Trigger>,
    /// The trigger before its last change, for a rule that reads `request.oldObject`.
    pub old: Option<Arc<Trigger>>,
    /// The version of the last change that we saw happen; zero if we saw none.
    pub changed_at: u64,
    /// What has happened to the trigger under the rule. For work that is done once, what is still to be done.
    pub operations: Operations,
    /// It is not one of the old triggers that the rule leaves alone.
    pub eligible: bool,
    /// Whether the rule applied when that was last decided; for a patch, whether the trigger matched.
    pub applied: Option<bool>,
    /// For a patch, the version of the namespace by whose labels that was decided.
    pub namespace_version: u64,
    /// What has changed since its last complete evaluation.
    pub changed: Changed,
    /// It stands for a deletion or an admission request, and ends when that has been served.
    pub one_off: bool,
    /// For a rule that needs one: the request to serve, or whose requester to go on serving.
    pub admission: Option<Arc<Admission>>,
    /// Someone else's object holds a name that it wants. No watch shows that one go, so any change is a new try.
    pub is_blocked: bool,
    pub standing: Standing,
    pub queued: Option<Lane>,
    pub claims: Box<[ObjectKey]>,
    pub reads: Box<[Arc<Read>]>,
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
pub enum Standing {
    Known,
    /// Known, with a source missing.
    Waiting,
    Unknown,
    Excepted,
}

impl Item {
    pub fn new(trigger: Arc<Trigger>) -> Self {
        Self {
            trigger,
            old: None,
            changed_at: 0,
            operations: Operations::NONE,
            eligible: false,
            applied: None,
            namespace_version: 0,
            changed: Changed::Nothing,
            one_off: false,
            admission: None,
            is_blocked: false,
            standing: Standing::Known,
            queued: None,
            claims: Box::default(),
            reads: Box::default(),
        }
    }

    pub fn is_known(&self) -> bool {
        self.queued.is_none() && matches!(self.standing, Standing::Known | Standing::Waiting)
    }
}

impl RuleState {
    pub fn new(rule: Arc<Rule>, binding: Binding, exceptions: Vec<Arc<Exception>>, scope: Scope) -> Self {
        let (running, seeded, items, pending, undecided, one_offs, has_run, rematched) = Default::default();
        Self {
            rule,
            binding,
            exceptions,
            scope,
            running,
            seeded,
            items,
            pending,
            undecided,
            one_offs,
            has_run,
            rematched,
        }
    }

    /// Stops the rule until its watches suit the new version. Its items and their claims stay meanwhile.
    pub fn revise(&mut self, rule: Arc<Rule>, binding: Binding, exceptions: Vec<Arc<Exception>>) {
        let same_exceptions = self.exceptions.iter().map(Arc::as_ptr).eq(exceptions.iter().map(Arc::as_ptr));
        if !(Arc::ptr_eq(&self.rule, &rule) && self.binding == binding && same_exceptions) {
            self.rematched |= self.has_run && self.rule.matcher != rule.matcher;
            (self.rule, self.binding, self.exceptions) = (rule, binding, exceptions);
            self.running = false;
            self.seeded.clear();
        }
    }

    /// Whether a trigger that has no item is one that the rule does not match.
    pub fn sees_every_trigger(&self) -> bool {
        self.running && self.binding.unknown_triggers.is_empty() && self.seeded.len() == self.binding.triggers.len()
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.rule.tests_namespace_labels() || self.exceptions.iter().any(|exception| exception.tests_namespace_labels())
    }

    pub fn lacks_a_kind(&self) -> bool {
        !self.binding.unknown_triggers.is_empty() || !self.binding.unknown_targets.is_empty()
    }

    pub fn may_make(&self, resource: &Resource) -> bool {
        self.binding.has_open_targets || self.binding.targets.iter().any(|own| own.is(&resource.group, &resource.kind))
    }
}

impl State {
    pub fn watches_have_settled(&self, rule: &RuleState) -> bool {
        let trigger = |selection| {
            self.triggers
                .get(selection)
                .is_some_and(|watch| watch.serves(&rule.rule.id) || watch.feed.trouble().is_some())
        };
        rule.binding.triggers.iter().all(trigger)
            && rule.binding.targets.iter().all(|kind| self.slots.feeds.get(kind).is_some_and(|feed| feed.is_settled()))
            && rule.binding.reads.iter().all(|read| self.reads.is_settled(read))
    }

    pub fn start_ready_rules(&mut self) {
        if self.role != Role::Leader {
            return;
        }
        let mut changed = Vec::new();
        // A policy's rules start together, so that each trigger gets all its objects at once.
        let settled =
            |policy: &&PolicyState| policy.rules.values().all(|rule| rule.running || self.watches_have_settled(rule));
        for rule in self.policies.values().filter(settled).flat_map(|policy| policy.rules.values()) {
            let served =
                |selection: &&Selection| self.triggers.get(*selection).is_some_and(|w| w.serves(&rule.rule.id));
            let usable: Vec<Selection> = rule.binding.triggers.iter().filter(served).cloned().collect();
            if !rule.running || usable != rule.seeded {
                changed.push((rule.rule.id.clone(), usable));
            }
        }
        if changed.is_empty() {
            return;
        }
        for (id, usable) in changed {
            self.note_progress(&id.policy);
            self.seed(&id, usable);
        }
        // Trigger by trigger, in the order in which a checkpoint can pass them. The server's quota admission also
        // looks a namespace up once for writes that come together.
        let mut items = std::mem::take(&mut self.queue.items.bulk);
        items.make_contiguous().sort_by_cached_key(|id| self.item(id).map(|item| item.trigger.history.version));
        self.queue.items.bulk = items;
    }

    /// Brings a rule's items in line with its trigger watches.
    fn seed(&mut self, id: &Arc<RuleId>, usable: Vec<Selection>) {
        let watches = usable.iter().filter_map(|selection| self.triggers.get(selection));
        let scan = self.scan_trigger(id);
        let triggers: Vec<Arc<Trigger>> = watches.flat_map(|watch| watch.triggers()).cloned().chain(scan).collect();
        let Some(rule) = self.rule_mut(id) else { return };
        (rule.running, rule.seeded) = (true, usable);
        let is_first_run = !std::mem::replace(&mut rule.has_run, true);
        let present: HashSet<&Text> = triggers.iter().map(|trigger| &trigger.uid).collect();
        let absent = rule.items.values().filter(|item| !item.one_off && !present.contains(&item.trigger.uid));
        let absent: Vec<_> = absent.map(|item| item.trigger.clone()).collect();
        let (complete, seeded) = (rule.sees_every_trigger(), rule.seeded.clone());
        if self.record(id).is_some_and(|own| {
            own.progress.start.is_takeover() && own.progress.checkpoints.is_empty() && !own.synchronize
        }) {
            self.save_progress(&id.policy);
        }
        if is_first_run {
            self.resume_rounds(id);
        }
        for trigger in absent {
            let ObjectKey { resource, namespace, .. } = &trigger.key;
            let covers = |s: &Selection| {
                let is_its_kind = s.resource.is(&resource.group, &resource.kind);
                is_its_kind && s.labels.is_empty() && (s.namespace.is_empty() || s.namespace == *namespace)
            };
            // A watch keeps only what some rule matches, so this absence may be the rule's doing and not the trigger's.
            let end = if complete { ClaimEnd::NotListed } else { ClaimEnd::InputChanged };
            if seeded.iter().any(covers) {
                self.trigger_deleted(id, trigger, end);
            } else {
                self.trigger_left(id, &trigger.uid, end);
            }
        }
        triggers.iter().for_each(|trigger| self.trigger_seen(id, trigger, None, None, Lane::Bulk));
        self.requeue_items(Lane::Bulk, |rule| rule.rule.id == *id, |item| item.one_off);
        self.save_first_revisions(id);
    }

    /// `happened` is what the watch saw. Without it, the ledger and the trigger's own history tell.
    pub fn trigger_seen(
        &mut self,
        id: &Arc<RuleId>,
        trigger: &Arc<Trigger>,
        old: Option<&Arc<Trigger>>,
        happened: Option<Operations>,
        lane: Lane,
    ) {
        let Some(state) = self.rule(id) else { return };
        let rule = state.rule.clone();
        // What a list shows comes in the bulk lane.
        let is_event = happened.is_some() && lane == Lane::Fresh;
        if !rule.is_scan(&trigger.key.resource) && !rule.matcher.could_match(&trigger.key.resource, &trigger.object()) {
            let end = if is_event { ClaimEnd::TriggerLeft } else { ClaimEnd::NotListed };
            return self.trigger_left(id, &trigger.uid, end);
        }
        let changed = if is_event { Changed::Trigger } else { Changed::Input };
        if rule.admission.is_some() {
            return if rule.synchronize {
                self.requested_trigger_seen(id, trigger, changed, lane)
            };
        }
        if rule.patches() {
            return self.patch_trigger_seen(id, trigger, old, happened, lane);
        }
        let known = state.items.get(&trigger.uid).map(|item| item.trigger.clone());
        let missed = known.as_ref().map_or(Operations::NONE, |known| trigger.changes_since(known));
        let seen = rule.relevant_operations(happened.unwrap_or(missed));
        let recalled = happened.is_none().then(|| self.recall(id, trigger, known.is_some()));
        let applied = self.recall_applied(id, trigger, happened);
        let view_changed = known.is_none_or(|known| known.view != trigger.view || known.maker != trigger.maker);

        let Some(state) = self.rule_mut(id) else { return };
        let item =
            state.items.entry(trigger.uid.clone()).or_insert_with(|| Item { applied, ..Item::new(trigger.clone()) });
        let before = item.operations;
        item.trigger = trigger.clone();
        item.operations = before | seen | recalled.map_or(Operations::NONE, |(operations, _)| operations);
        item.eligible |= item.operations != Operations::NONE || recalled.is_some_and(|(_, eligible)| eligible);
        if seen != Operations::NONE {
            item.changed_at = trigger.history.version;
            item.old = old.filter(|_| rule.reads_old_object).cloned();
        }
        let reads_change = seen != Operations::NONE
            && (!rule.synchronize || rule.tells_operations_apart() || std::mem::take(&mut item.is_blocked));
        let starts = (before == Operations::NONE) != (item.operations == Operations::NONE);
        if view_changed || reads_change || starts || happened.is_none() {
            item.changed = item.changed.max(changed);
            self.queue_item(ItemId { trigger: trigger.uid.clone(), rule: id.clone() }, lane);
        } else if seen != Operations::NONE {
            let unaffected = item.claims.len();
            self.metrics.writes_skipped.inc_by(unaffected as u64);
        }
    }

    /// What a new item starts with as [`Item::applied`].
    pub fn recall_applied(&self, rule: &RuleId, trigger: &Trigger, happened: Option<Operations>) -> Option<bool> {
        let was_unmatched = happened.is_none() && self.record(rule)?.was_unmatched(&trigger.uid);
        was_unmatched.then_some(false)
    }

    /// A change gives such a rule nothing to do until it knows a requester, but it must know that the trigger is there.
    fn requested_trigger_seen(&mut self, rule: &Arc<RuleId>, trigger: &Arc<Trigger>, changed: Changed, lane: Lane) {
        let id = ItemId { trigger: trigger.uid.clone(), rule: rule.clone() };
        let admission = self.item(&id).is_none().then(|| self.recall_requester(rule, &trigger.uid)).flatten();
        let Some(state) = self.rule_mut(rule) else { return };
        let operations = Operations::ANY_LIVE.when(admission.is_some());
        let new = || Item { operations, admission, ..Item::new(trigger.clone()) };
        let item = state.items.entry(trigger.uid.clone()).or_insert_with(new);
        item.trigger = trigger.clone();
        item.changed = item.changed.max(changed);
        self.queue_item(id, lane);
    }

    /// The trigger no longer matches, or is gone.
    pub fn trigger_left(&mut self, rule: &Arc<RuleId>, uid: &Text, how: ClaimEnd) {
        let id = ItemId { trigger: uid.clone(), rule: rule.clone() };
        if self.lingers(&id) {
            return;
        }
        let Some(item) = self.item(&id) else { return };
        let end = if item.standing == Standing::Excepted { ClaimEnd::Excepted } else { how };
        if item.queued.is_some() || self.policies.get(&rule.policy).is_some_and(|policy| policy.failures.has(&id)) {
            self.metrics.work_dropped.with_label_values(&["trigger_gone"]).inc();
        }
        self.end_item(&id, end);
    }

    /// On a watch by label, a trigger that loses the label is deleted too.
    pub fn trigger_deleted(&mut self, rule: &Arc<RuleId>, trigger: Arc<Trigger>, end: ClaimEnd) {
        self.trigger_left(rule, &trigger.uid, end);
        let runs = |rule: &Rule| {
            let Rule { matcher, admission, .. } = rule;
            admission.is_none()
                && matcher.runs_on_delete()
                && matcher.could_match(&trigger.key.resource, &trigger.object())
        };
        if self.rule(rule).is_some_and(|state| runs(&state.rule)) {
            let id = ItemId { trigger: trigger.uid.clone(), rule: rule.clone() };
            self.end_item(&id, end);
            self.start_one_off(&id, Item { operations: Operations::DELETE, ..Item::new(trigger) });
        }
    }

    pub fn start_one_off(&mut self, id: &ItemId, item: Item) {
        let Some(state) = self.rule_mut(&id.rule) else { return };
        if state.one_offs >= MAX_ONE_OFFS {
            tracing::error!(rule = %id.rule, "too many deletions and requests are waiting; dropping {}", item.trigger.key);
            return self.metrics.work_dropped.with_label_values(&["over_limit"]).inc();
        }
        state.one_offs += 1;
        state.items.insert(id.trigger.clone(), Item { one_off: true, ..item });
        self.admissions.note_handled(id);
        self.queue_item(id.clone(), Lane::Fresh);
    }

    /// Forgets an item. Its downstreams are then judged like any that nothing claims.
    pub fn end_item(&mut self, id: &ItemId, end: ClaimEnd) {
        self.set_reads(id, Vec::new());
        let Some(rule) = self.rule_mut(&id.rule) else { return };
        let Some(item) = rule.items.remove(&id.trigger) else { return };
        rule.one_offs -= usize::from(item.one_off);
        rule.undecided.remove(&id.trigger);
        self.set_pending(id, false);
        self.drop_patch(id);
        self.set_failure(id, None, None);
        let lane = if end.is_trigger_event() { Lane::Fresh } else { Lane::Bulk };
        item.claims.iter().for_each(|key| self.withdraw(key, id, end, lane));
        let held = self.wake_held(&id.trigger);
        held.iter().for_each(|key| self.slots.note_claim_end(key, id, end));

        // A copy that was restored after its trigger went is waiting for that trigger's own copy.
        let watches = self.rule(&id.rule).into_iter().flat_map(|rule| &rule.seeded);
        let went_by = watches.filter_map(|selection| self.triggers.get(selection)).map(|watch| watch.version).min();
        let may_be_younger = |observed: &Observed| match end {
            ClaimEnd::NotListed => true,
            ClaimEnd::TriggerLeft | ClaimEnd::Excepted => Some(observed.version) > went_by,
            ClaimEnd::TriggerChanged | ClaimEnd::InputChanged => false,
        };
        for key in item.claims.iter().chain(&held) {
            let Some(slot) = self.slots.get_mut(key) else { continue };
            if slot.observed.as_ref().is_some_and(|observed| observed.is_copy && may_be_younger(observed)) {
                slot.forget_claim_end();
            }
        }
    }

    pub fn end_rule(&mut self, id: &Arc<RuleId>) {
        let triggers: Vec<Text> = self.rule(id).into_iter().flat_map(|rule| rule.items.keys()).cloned().collect();
        for trigger in triggers {
            self.end_item(&ItemId { trigger, rule: id.clone() }, ClaimEnd::InputChanged);
        }
        self.policies.get_mut(&id.policy).and_then(|policy| policy.rules.remove(&id.name));
    }

    pub fn requeue_items(&mut self, lane: Lane, of: impl Fn(&RuleState) -> bool, which: impl Fn(&Item) -> bool) {
        let mut chosen = Vec::new();
        for rule in self.rules().filter(|rule| of(rule)) {
            let items = rule.items.iter().filter(|(_, item)| which(item));
            chosen.extend(items.map(|(uid, _)| ItemId { trigger: uid.clone(), rule: rule.rule.id.clone() }));
        }
        chosen.into_iter().for_each(|id| self.input_changed(id, lane));
    }

    /// Queues an item because something other than its trigger changed.
    pub fn input_changed(&mut self, id: ItemId, lane: Lane) {
        if let Some(item) = self.item_mut(&id) {
            item.changed = Changed::Input;
        }
        self.queue_item(id, lane);
    }

    pub fn set_pending(&mut self, id: &ItemId, pending: bool) {
        let Some(rule) = self.rule_mut(&id.rule) else { return };
        if pending {
            rule.pending.insert(id.trigger.clone());
        } else if rule.pending.remove(&id.trigger) && rule.pending.is_empty() {
            self.queue.progressed = true;
        }
    }
}
