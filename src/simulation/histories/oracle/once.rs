//! Work that is done once: how often it may be done, and when it must have been.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    View,
    lives::{Certainty, TriggerEvent},
};
use crate::simulation::{
    histories::{
        model::{self, Item, Maker, Outcome, Policy},
        policies::{ACTING, PolicyName, RuleSpec, Select},
    },
    server::{Key, Object},
};

/// A rule's signature, and a trigger's UID.
type Id = (String, String);

/// The occasions that a rule has had to run for a trigger.
#[derive(Clone, Default)]
struct Allowance {
    policy_uid: String,
    granted: usize,
    used: usize,
    /// Something was written after the last occasion, so the ledger was stored soon after.
    was_written: bool,
}

#[derive(Clone, Default)]
pub struct OnceWork {
    allowances: BTreeMap<Id, Allowance>,
    /// Runs that wrote nothing, which a crash repeats until the ledger is next stored. Each with its policy's UID.
    unstored: BTreeMap<Id, String>,
    /// The rule came to apply without a change to the trigger, which it may notice at any later time.
    came_to_apply: BTreeSet<Id>,
    /// The work that must be done.
    owed: BTreeMap<Id, Item>,
    /// The items whose namespace did not match when the controller last settled.
    unmatched: BTreeSet<Id>,
    /// The signatures of the rules that were synchronized at some moment of this window.
    synchronized: BTreeSet<String>,
    /// The triggers that went in this window. A watch that is behind still shows them to a rule that is younger.
    gone: Vec<Arc<Object>>,
    /// The policies that lost a rule, or were deleted, in this window.
    with_deleted_rules: BTreeSet<PolicyName>,
    last_patch: Option<Id>,
}

fn id_of(item: &Item) -> Id {
    (item.rule().signature(&item.policy.name), item.trigger.uid().into())
}

/// Whether an edit can make a rule see triggers that it did not see before.
fn is_rematched(old: &RuleSpec, new: &RuleSpec) -> bool {
    let reach = |rule: &RuleSpec| {
        (rule.trigger, rule.select, rule.excludes_team, rule.synchronize, rule.on_delete, rule.patches())
    };
    reach(old) != reach(new)
}

impl OnceWork {
    fn grant(&mut self, policy: &Policy, rule: &RuleSpec, trigger: &Object) {
        let allowance = self.allowances.entry((rule.signature(&policy.name), trigger.uid().into())).or_default();
        allowance.policy_uid = policy.object.uid().into();
        allowance.granted += 1;
        allowance.was_written = false;
    }

    fn grant_all(&mut self, policy: &Policy, rule: &RuleSpec, view: &View<'_>, which: impl Fn(&Object) -> bool) {
        model::triggers(view.store)
            .into_iter()
            .filter(|trigger| which(trigger))
            .for_each(|t| self.grant(policy, rule, t));
    }

    fn owe(&mut self, item: Item) {
        self.owed.insert(id_of(&item), item);
    }

    pub fn note_trigger(&mut self, trigger: &Arc<Object>, event: TriggerEvent, view: &View<'_>) {
        self.gone.extend(matches!(event, TriggerEvent::Deleted | TriggerEvent::Nothing).then(|| trigger.clone()));
        for policy in view.policies.values() {
            for (place, rule) in policy.spec.rules.iter().enumerate().filter(|(_, rule)| rule.runs_once()) {
                let has_changed = || view.lives.has_changed(policy, &rule.name, trigger);
                let is_known = view.lives.is_known(policy, &rule.name);
                let (may_run, must_run) = match event {
                    TriggerEvent::Deleted => (rule.on_delete, rule.on_delete && is_known),
                    TriggerEvent::Nothing => (rule.on_delete, false),
                    TriggerEvent::Status => (!is_known && has_changed() != Certainty::No, false),
                    // A later edit may turn the rule into one that runs on a change.
                    _ if rule.on_delete => (false, false),
                    TriggerEvent::Changed => (true, is_known || policy.object.value["metadata"]["generation"] == 1),
                    TriggerEvent::Unlabelled => (true, is_known),
                };
                if may_run {
                    self.grant(policy, rule, trigger);
                }
                let is_its = model::is_trigger_of(&policy.name, rule, trigger) && !policy.spec.is_invalid;
                if must_run && is_its && !view.window.has_lost_ledgers {
                    self.owe(Item::new(policy, place, trigger, view.store));
                }
            }
        }
    }

    /// For a policy that was created, edited or deleted.
    pub fn note_policy(&mut self, policy: &Arc<Policy>, old: Option<&Policy>, view: &View<'_>) {
        self.owed.retain(|_, item| item.policy.name != policy.name);
        self.unmatched
            .retain(|(signature, _)| policy.spec.rules.iter().all(|rule| rule.signature(&policy.name) != *signature));
        let is_live = view.policies.contains_key(&policy.name);
        for (place, rule) in policy.spec.rules.iter().enumerate().filter(|_| is_live) {
            if !rule.runs_once() {
                self.synchronized.insert(rule.signature(&policy.name));
                continue;
            }
            self.gone.clone().iter().for_each(|trigger| self.grant(policy, rule, trigger));
            let earlier = old.filter(|old| !old.spec.is_invalid).and_then(|old| old.rule(&rule.name));
            if rule.existing && earlier != Some(rule) {
                self.grant_all(policy, rule, view, |_| true);
            } else if earlier.is_none_or(|earlier| is_rematched(earlier, rule)) {
                self.grant_all(policy, rule, view, |trigger| {
                    view.lives.has_changed(policy, &rule.name, trigger) != Certainty::No
                });
            }
            // An existing trigger has no operation, and only a GeneratingPolicy or a generate rule makes one up.
            if old.is_none()
                && rule.existing
                && !rule.on_delete
                && !policy.spec.is_invalid
                && !view.window.has_lost_ledgers
            {
                let triggers =
                    model::triggers(view.store).into_iter().filter(|t| model::is_trigger_of(&policy.name, rule, t));
                triggers.for_each(|trigger| self.owe(Item::new(policy, place, trigger, view.store)));
            }
        }
        if old.is_some_and(|old| !is_live || old.spec.rules.iter().any(|rule| policy.rule(&rule.name).is_none())) {
            self.with_deleted_rules.insert(policy.name.clone());
        }
        // An heir may also come just after the deletion, before the clean-up has run.
        self.with_deleted_rules.clone().iter().for_each(|name| self.grant_to_heirs(name, view));
    }

    /// A rule of the same policy or in the other language runs for the triggers whose downstreams it may inherit.
    fn grant_to_heirs(&mut self, of: &PolicyName, view: &View<'_>) {
        for heir in view.policies.values().filter(|policy| policy.name == *of || policy.name.language != of.language) {
            for rule in heir.spec.rules.iter().filter(|rule| rule.runs_once() && !rule.patches()) {
                self.grant_all(heir, rule, view, |_| true);
            }
        }
    }

    /// A policy whose status does not show that it has run cannot be told from a new one.
    pub fn note_lost_ledgers(&mut self, view: &View<'_>) {
        self.owed.clear();
        self.unmatched.clear();
        for policy in view.policies.values() {
            let stored = view.store.get(&policy.object.key).map(|object| &object.value["status"]);
            let condition = stored.map(|status| &status.get("conditionStatus").unwrap_or(status)["conditions"][0]);
            if condition.is_none_or(|condition| condition["status"] != "True") || !policy.is_active(view.store) {
                policy.spec.rules.iter().for_each(|rule| self.grant_all(policy, rule, view, |_| true));
            }
        }
    }

    pub fn note_ledger(&mut self, ledger: &Object) {
        let text = ledger.value["data"]["ledger.json"].as_str().unwrap_or_default();
        self.unstored.retain(|_, policy_uid| !text.contains(&format!("\"uid\":\"{policy_uid}\"")));
    }

    /// A patch whose reply was lost is repeated if its target has changed since.
    pub fn note_lost_reply(&mut self) {
        if let Some(allowance) = self.last_patch.take().and_then(|id| self.allowances.get_mut(&id)) {
            allowance.granted += 1;
        }
    }

    /// A round that is still open patches a target that was made anew.
    pub fn note_new_journal(&mut self) {
        self.allowances.values_mut().for_each(|allowance| allowance.used = 0);
    }

    /// For when a leader has ended without storing its ledgers.
    pub fn allow_replay(&mut self) {
        // The next leader may find the work done, write nothing, and so not store its ledger either.
        self.allowances.values_mut().for_each(|allowance| allowance.was_written = false);
        self.note_new_journal();
        for (id, policy_uid) in std::mem::take(&mut self.unstored) {
            let allowance = self.allowances.entry(id).or_default();
            allowance.policy_uid = policy_uid;
            allowance.granted += 1;
        }
    }

    pub fn evaluate(&mut self, view: &View<'_>, earlier: &[Item]) {
        for item in
            view.items.iter().filter(|item| item.rule().runs_once() && item.rule().select == Select::NamespaceLabelled)
        {
            let id = id_of(item);
            let before = earlier.iter().find(|old| old.trigger.uid() == item.trigger.uid() && id_of(old) == id);
            let is_eligible = item.rule().existing
                || view.lives.has_changed(&item.policy, &item.rule().name, &item.trigger) != Certainty::No;
            let has_news = before
                .is_none_or(|old| old.is_selected != item.is_selected || (old.outcome != item.outcome && !old.wants()));
            if has_news
                && item.is_selected
                && before.is_some()
                && (is_eligible || view.lives.serves(item) != Certainty::No)
            {
                self.grant(&item.policy, item.rule(), &item.trigger);
                self.came_to_apply.insert(id.clone());
            }
            let is_sure = item.rule().existing
                || view.lives.has_changed(&item.policy, &item.rule().name, &item.trigger) == Certainty::Yes;
            if item.is_selected && self.unmatched.remove(&id) && is_sure {
                self.owe(item.clone());
            }
        }
        self.owed.retain(|id, owed| {
            let now = if owed.rule().on_delete {
                Some(&*owed)
            } else {
                view.items.iter().find(|item| item.trigger.uid() == id.1 && id_of(item) == *id)
            };
            let is_there = view.store.get(&owed.key).is_some();
            now.is_some_and(Item::wants) && is_there == owed.rule().patches() && has_namespace(&owed.key, view)
        });
    }

    fn spend(&mut self, id: Id, what: &Key, counts: bool) -> Result<(), String> {
        self.owed.remove(&id);
        let came_to_apply = self.came_to_apply.remove(&id);
        match self.allowances.get_mut(&id) {
            Some(allowance) if !counts || allowance.used < allowance.granted => {
                allowance.used += 1;
                allowance.was_written = true;
                Ok(())
            }
            _ if came_to_apply => {
                self.allowances
                    .insert(id, Allowance { granted: 1, used: 1, was_written: true, ..Allowance::default() });
                Ok(())
            }
            _ => Err(format!("{} wrote {what} for the trigger {}, with no occasion to", id.0, id.1)),
        }
    }

    pub fn check_patch(&mut self, journal: &Object, as_account: bool) -> Result<(), String> {
        let entry = journal.value["data"]["log"].as_str().and_then(|log| log.rsplit(' ').next()).unwrap_or_default();
        let (signature, uid) = entry.split_at(entry.rfind('/').ok_or("the journal was patched with no entry")? + 1);
        let tenant = signature.split('/').nth(1).filter(|namespace| !namespace.is_empty());
        if tenant.is_some_and(|tenant| tenant != journal.key.namespace) {
            return Err(format!("{signature} patched {}, outside its namespace", journal.key));
        }
        if as_account != (signature.split('/').nth(2) == Some(ACTING)) {
            return Err(format!("{signature} patched {} with another's rights", journal.key));
        }
        self.last_patch = Some((signature.into(), uid.into()));
        self.spend((signature.into(), uid.into()), &journal.key, true)
    }

    pub fn check_create(&mut self, object: &Object, maker: &Maker, view: &View<'_>) -> Result<(), String> {
        let signature = RuleSpec { name: maker.rule.clone(), ..RuleSpec::default() }.signature(&maker.policy);
        if !self.synchronized.contains(&signature) {
            return self.spend((signature, maker.trigger_uid.clone()), &object.key, false);
        }
        let is_its = |item: &&Item| id_of(item) == (signature.clone(), maker.trigger_uid.clone());
        let item =
            view.items_at(&object.key).find(is_its).filter(|item| view.lives.is_known(&item.policy, &maker.rule));
        match item.map(|item| view.lives.serves(item)) {
            Some(Certainty::No) => {
                Err(format!("{} was made for {}, which is older than its rule", object.key, maker.trigger))
            }
            _ => Ok(()),
        }
    }

    pub fn check_nothing_is_owed(&self, view: &View<'_>) -> Result<(), String> {
        let may_be_lost = view.window.is_disturbed || view.window.has_stop;
        let is_due = |item: &&Item| {
            !(is_held_up(item, view) || (item.rule().on_delete && may_be_lost) || is_out_of_order(item, view))
        };
        self.owed.values().find(is_due).map_or(Ok(()), |item| {
            Err(format!("{} has not run for {}", item.rule().signature(&item.policy.name), item.trigger.key))
        })
    }

    pub fn settle(&mut self, view: &View<'_>) {
        self.owed.retain(|_, item| !item.rule().on_delete && !is_out_of_order(item, view));
        self.gone.clear();
        self.with_deleted_rules.clear();
        let rules =
            || view.policies.values().flat_map(|policy| policy.spec.rules.iter().map(move |rule| (policy, rule)));
        for (id, mut allowance) in std::mem::take(&mut self.allowances) {
            let item = view.items.iter().find(|item| item.trigger.uid() == id.1 && id_of(item) == id);
            let rule = rules().find(|(policy, rule)| rule.signature(&policy.name) == id.0);
            let may_be_waiting = match (item, rule) {
                (Some(item), _) => is_held_up(item, view),
                // A deletion waits for as long as its work fails or its target is missing.
                (None, Some((policy, rule))) => {
                    !policy.is_active(view.store) || (rule.on_delete && !allowance.was_written)
                }
                (None, None) => view.policies.values().any(|policy| policy.spec.is_invalid),
            };
            // The write may have been for an earlier occasion, and the last one then found nothing to do.
            let may_have_run_idle = view.window.has_late_watch
                && allowance.used < allowance.granted
                && rule.is_some_and(|(_, rule)| !rule.patches());
            if may_be_waiting {
                allowance.used = 0;
                self.allowances.insert(id, allowance);
            } else if !allowance.was_written || may_have_run_idle {
                self.unstored.insert(id, allowance.policy_uid);
            }
        }
        let is_unmatched = |item: &&Item| {
            item.rule().select == Select::NamespaceLabelled && !item.is_selected && item.outcome == Outcome::Skips
        };
        self.unmatched = view.items.iter().filter(is_unmatched).map(id_of).collect();
        let synchronized = rules().filter(|(_, rule)| !rule.runs_once());
        self.synchronized = synchronized.map(|(policy, rule)| rule.signature(&policy.name)).collect();
    }
}

/// Whether the controller cannot tell that the downstream went before the trigger changed. A list does not say when it
/// went, and an event is compared only with the change of the trigger that it was made for.
fn is_out_of_order(item: &Item, view: &View<'_>) -> bool {
    let is_its = |maker: &Maker| {
        maker.policy == item.policy.name && maker.rule == item.rule().name && maker.trigger_uid == item.trigger.uid()
    };
    view.window
        .deleted
        .get(&item.key)
        .is_some_and(|maker| view.window.is_disturbed || !maker.as_ref().is_some_and(is_its))
}

fn has_namespace(key: &Key, view: &View<'_>) -> bool {
    view.store.find("namespaces", "", &key.namespace).is_some_and(|namespace| !namespace.is_terminating())
}

/// Whether the item's work may be waiting for something.
fn is_held_up(item: &Item, view: &View<'_>) -> bool {
    let is_rival = |other: &Item| {
        let is_same_rule = other.policy.name == item.policy.name && other.rule().name == item.rule().name;
        !other.rule().patches() && other.outcome != Outcome::Skips && (!is_same_rule || other.outcome == Outcome::Fails)
    };
    let waits_for_target = if item.rule().patches() {
        view.store.get(&item.key).is_none()
    } else {
        view.items_at(&item.key).any(is_rival) || view.may_hold_a_deletions_claim(&item.key)
    };
    waits_for_target
        || matches!(item.outcome, Outcome::Fails | Outcome::LacksSource)
        || !view.policies.get(&item.policy.name).is_some_and(|policy| policy.is_active(view.store))
        || view.obstructed.contains(&item.key.namespace)
}
