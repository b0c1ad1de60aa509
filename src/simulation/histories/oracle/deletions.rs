//! What the controller may delete, what it must, and how soon.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{View, lives::Certainty};
use crate::simulation::{
    cluster::BRAKE,
    histories::{
        model::{self, Item, Maker, Outcome, Policy, may_be_wanted_on_delete},
        policies::{Condition, HUB, Language, PolicyName, RuleSpec, Select},
    },
    server::{Change, Key, Object},
};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Protection {
    None,
    Wanted,
    /// It is to be deleted once a failure or a suspension ends, unless it then turns out to be wanted.
    ForNow(&'static str),
    /// The controller may forget the object, so it may stay even if the reason goes.
    ForGood(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Origin {
    Controller,
    /// Restored from a backup ahead of its trigger.
    Backup,
    /// A user made it, or it was released.
    Foreign,
}

/// What is known of one object under a downstream's name.
#[derive(Clone)]
struct Downstream {
    uid: String,
    maker: Option<Maker>,
    origin: Origin,
    protection: Protection,
    /// It has been without protection at some moment of this window.
    was_exposed: bool,
    may_stay: bool,
    /// No update can turn it into what a rule wants.
    is_unwritable: bool,
    is_immutable: bool,
    has_labels: bool,
}

/// The objects that one change left unwanted, if they are more than the brake lets through.
#[derive(Clone)]
struct MassDeletion {
    keys: BTreeSet<Key>,
    deleted: usize,
    until: Instant,
}

#[derive(Clone, Default)]
pub struct Deletions {
    objects: BTreeMap<Key, Downstream>,
    /// What each policy has a use for, and what it has stopped having one for in this window.
    in_use: BTreeSet<(PolicyName, Key)>,
    dropped: BTreeSet<(PolicyName, Key)>,
    /// What any rule, synchronized or not, has wanted at some moment of this window.
    ever_wanted: BTreeSet<Key>,
    /// Each rule's versions in this window, the newest last. That one outlives the rule.
    versions: BTreeMap<(PolicyName, String), Vec<RuleSpec>>,
    /// The names that someone else's object has held since a GeneratingPolicy, which takes nothing over, last made one.
    contested: BTreeSet<Key>,
    /// The namespaces that have refused creates for the whole of this window.
    always_obstructed: BTreeSet<String>,
    mass_deletions: Vec<MassDeletion>,
    /// The brake's clock for a policy cannot have started before this.
    first_exposure: BTreeMap<PolicyName, Instant>,
    has_approval: bool,
}

/// Whether the item's trigger has the kind and name that the object was made for.
fn is_named(item: &Item, maker: &Maker) -> bool {
    item.trigger.key == maker.trigger
}

fn wanted_keys(view: &View<'_>) -> impl Iterator<Item = Key> {
    view.items.iter().filter(|item| item.wants()).map(|item| item.key.clone())
}

fn keeps_on_deletion(rule: &RuleSpec, maker: &Maker) -> bool {
    !rule.synchronize || rule.orphan.unwrap_or(maker.is_clone)
}

/// Whether it has labels and no stamp, and was there before a policy's first run.
fn passes_for_kyvernos(known: &Downstream, object: &Object, view: &View<'_>) -> bool {
    let created = |object: &Object| object.value["metadata"]["creationTimestamp"].as_str().map(str::to_owned);
    let mut ledgers = view.store.everything().filter(|other| other.label("offshoot.dev/ledger").is_some());
    known.maker.is_none() && known.has_labels && ledgers.any(|ledger| created(ledger) >= created(object))
}

/// Whether only other triggers want it, for labels of their namespaces that a broken watch may not have shown.
fn may_be_wanted_unseen(key: &Key, maker: &Maker, view: &View<'_>) -> bool {
    let is_unseen = |item: &Item| !is_named(item, maker) && item.rule().select == Select::NamespaceLabelled;
    view.window.is_disturbed && view.items_at(key).filter(|item| item.wants()).all(is_unseen)
}

impl Deletions {
    pub fn note_policy(&mut self, policy: &Policy) {
        for rule in &policy.spec.rules {
            self.versions.entry((policy.name.clone(), rule.name.clone())).or_default().push(rule.clone());
        }
    }

    pub fn note_approval(&mut self) {
        self.has_approval = true;
    }

    /// What an event on a trigger leaves unwanted does not wait behind the brake.
    pub fn note_trigger(&mut self, trigger: &Object, items: &[Item]) {
        let is_its = |key: &Key| {
            let maker = self.objects.get(key).and_then(|object| object.maker.as_ref());
            maker.is_some_and(|maker| maker.trigger == trigger.key)
                || items.iter().any(|item| item.key == *key && item.trigger.key == trigger.key)
        };
        self.mass_deletions.iter_mut().for_each(|deletion| deletion.keys.retain(|key| !is_its(key)));
    }

    pub fn note_change(&mut self, change: &Change, by_controller: bool) {
        let (key, old) = (&change.key, self.objects.remove(&change.key));
        let Some(after) = &change.after else { return };
        let maker = Maker::of(after);
        let origin = match (&maker, &old) {
            (None, _) => Origin::Foreign,
            (Some(maker), None) if maker.is_taken => Origin::Foreign,
            (Some(_), None) if !by_controller => Origin::Backup,
            (Some(_), None) => Origin::Controller,
            (Some(_), Some(old)) if old.origin == Origin::Backup && by_controller => Origin::Controller,
            // With labels that were there before its policy's ledger, it passes for Kyverno's.
            (Some(maker), Some(old)) if old.maker.is_none() && old.has_labels && !maker.is_taken => Origin::Controller,
            (Some(_), Some(old)) => old.origin,
        };
        // The write may rest on a state of the cluster that is past.
        let was_dropped =
            maker.as_ref().is_some_and(|maker| self.dropped.contains(&(maker.policy.clone(), key.clone())));
        let is_immutable = after.value["immutable"] == true;
        let is_foreign = origin == Origin::Foreign;
        let has_other_type = after.value["type"].as_str().is_some_and(|name| name != "Opaque");
        if is_foreign || maker.as_ref().is_some_and(|maker| !maker.is_labelled) {
            self.contested.insert(key.clone());
        } else if by_controller && maker.as_ref().is_some_and(|maker| maker.policy.language != Language::Classic) {
            self.contested.remove(key);
        }
        let object = Downstream {
            uid: after.uid().into(),
            protection: old.as_ref().map_or(Protection::None, |old| old.protection),
            was_exposed: old.as_ref().is_some_and(|old| old.was_exposed) || (by_controller && was_dropped),
            has_labels: after.label("generate.kyverno.io/policy-name").is_some(),
            may_stay: origin == Origin::Backup
                || after.is_terminating()
                // A copy that we repaired looks like a restored one again once a user has overwritten the repair.
                || !after.has_manager("offshoot")
                || old.is_some_and(|old| old.may_stay && !by_controller),
            is_unwritable: (is_foreign && (is_immutable || has_other_type)) || (is_immutable && after.has_finalizers()),
            is_immutable,
            maker,
            origin,
        };
        self.objects.insert(key.clone(), object);
    }

    pub fn unwritable(&self) -> impl Iterator<Item = &Key> {
        self.objects.iter().filter(|(_, object)| object.is_unwritable).map(|(key, _)| key)
    }

    /// The downstreams that have kept their stamp and lost their labels, so that no watch shows them.
    pub fn unlabelled(&self) -> impl Iterator<Item = (&Key, &Maker)> {
        let unlabelled = self.objects.iter().filter(|(_, object)| !object.has_labels);
        unlabelled.filter_map(|(key, object)| Some((key, object.maker.as_ref()?)))
    }

    pub fn unstamped(&self) -> impl Iterator<Item = &Key> {
        self.objects.iter().filter(|(_, object)| object.maker.is_none()).map(|(key, _)| key)
    }

    pub fn is_contested(&self, key: &Key) -> bool {
        self.contested.contains(key)
    }

    pub fn maker_at(&self, key: &Key) -> Option<&Maker> {
        self.objects.get(key)?.maker.as_ref()
    }

    fn protection(&self, key: &Key, maker: &Maker, view: &View<'_>) -> Protection {
        let policy = view.policies.get(&maker.policy);
        let rule = policy.and_then(|policy| policy.rule(&maker.rule));
        let is_used_by = |item: &&Item| {
            let other = &item.policy.name;
            let inherits =
                rule.is_none() && other.language != maker.policy.language && other.namespace == maker.policy.namespace;
            let is_its = item.key == *key && item.rule().synchronize;
            is_its
                && if *other == maker.policy {
                    is_named(item, maker) || view.lives.serves(item) == Certainty::Yes
                } else {
                    inherits && is_named(item, maker)
                }
        };
        if view.items.iter().filter(is_used_by).any(Item::wants) {
            return Protection::Wanted;
        }
        let of_maker =
            |item: &&Item| item.policy.name == maker.policy && item.rule().name == maker.rule && is_named(item, maker);
        let made_for = view.items.iter().find(of_maker);
        let is_sure_to_count = |item: &&Item| rule.is_none() || view.lives.serves(item) == Certainty::Yes;
        let mut others = view.items.iter().filter(is_used_by).filter(is_sure_to_count);
        let versions = self.versions.get(&(maker.policy.clone(), maker.rule.clone())).map_or(&[][..], Vec::as_slice);
        match rule {
            Some(rule) if !rule.synchronize => Protection::ForGood("its rule is not synchronized"),
            Some(rule) if rule.on_delete && view.store.get(&maker.trigger).is_none_or(|t| t.is_terminating()) => {
                Protection::ForGood("it was made for a deletion")
            }
            Some(rule) if maker.policy.language == Language::Classic && !maker.has_target_of(rule, key) => {
                Protection::ForGood("its rule has another target now")
            }
            Some(_)
                if view.lives.gone_with_crd.contains(&maker.trigger_uid)
                    || !model::is_served(view.store, &maker.trigger.resource) =>
            {
                Protection::ForGood("its trigger went with its CRD")
            }
            None if versions.last().is_none_or(|last| keeps_on_deletion(last, maker)) => {
                Protection::ForGood("its rule was to leave it behind")
            }
            _ if made_for.is_some_and(|item| item.outcome == Outcome::Excepted && item.is_selected) => {
                Protection::ForGood("an exception covers its trigger")
            }
            _ if policy.is_some_and(|policy| policy.spec.is_invalid) => Protection::ForNow("its policy is invalid"),
            _ if policy.is_some_and(|policy| policy.is_suspended()) => Protection::ForNow("its policy is suspended"),
            _ if made_for.is_some_and(|item| item.outcome == Outcome::Fails) => Protection::ForNow("its trigger fails"),
            // A rule that finds the object it looks for does not get as far as failing.
            _ if others
                .any(|item| item.outcome == Outcome::Fails && item.rule().condition != Condition::UnlessExists) =>
            {
                Protection::ForNow("a failing trigger may want it")
            }
            _ => Protection::None,
        }
    }

    /// Whether the controller may see a use for the object where the model sees none, or is unsure.
    fn is_in_doubt(key: &Key, maker: &Maker, view: &View<'_>) -> bool {
        let may_matter = |policy: &PolicyName| *policy == maker.policy || policy.language != maker.policy.language;
        view.items_at(key).any(|item| !matches!(item.outcome, Outcome::Skips | Outcome::LacksSource))
            || view
                .items
                .iter()
                .any(|item| may_matter(&item.policy.name) && matches!(item.outcome, Outcome::Fails | Outcome::Unsure))
            || view.policies.get(&maker.policy).is_some_and(|policy| policy.lacks_a_kind(view.store))
            || view.may_hold_a_deletions_claim(key)
            || view.policies.keys().chain([&maker.policy]).any(|policy| model::has_lost_rights(policy, view.store))
    }

    pub fn evaluate(&mut self, view: &View<'_>, is_one_input: bool) {
        let is_in_use = |item: &&Item| item.rule().synchronize && item.wants();
        let in_use =
            view.items.iter().filter(is_in_use).map(|item| (item.policy.name.clone(), item.key.clone())).collect();
        let earlier = std::mem::replace(&mut self.in_use, in_use);
        self.dropped.extend(earlier.difference(&self.in_use).cloned());
        self.ever_wanted.extend(wanted_keys(view));
        self.always_obstructed.retain(|team| view.obstructed.contains(team));

        let mut newly_unwanted = BTreeMap::<PolicyName, BTreeSet<Key>>::new();
        let mut objects = std::mem::take(&mut self.objects);
        for (key, object) in &mut objects {
            let Some(maker) = &object.maker else { continue };
            let mut protection = self.protection(key, maker, view);
            let has_trigger = view.store.get(&maker.trigger).is_some();
            if object.origin == Origin::Backup && (has_trigger || view.items_at(key).any(Item::wants)) {
                object.origin = Origin::Controller;
            } else if object.origin == Origin::Backup {
                protection = Protection::ForGood("it was restored, and its trigger may be yet to come");
            }
            let rule = view.policies.get(&maker.policy).and_then(|policy| policy.rule(&maker.rule));
            let team = if maker.trigger.namespace.is_empty() { &maker.trigger.name } else { &maker.trigger.namespace };
            let exception = view.store.find(maker.policy.exception_resource(), HUB, &maker.policy.exception_name(team));
            let is_invalid = view.policies.get(&maker.policy).is_some_and(|policy| policy.spec.is_invalid);
            let has_other_kind = rule.is_some_and(|rule| rule.target.resource() != &*key.resource);
            object.may_stay |= matches!(protection, Protection::ForGood(_))
                || !maker.is_labelled
                || self.versions_of(maker).any(|rule| rule.on_delete)
                // Only the ledger says which kinds a rule used to make.
|| (view.window.has_lost_ledgers && (is_invalid || has_other_kind))
                || exception.is_some()
                || (rule.is_none()
                    && (view.window.has_lost_ledgers
                        || self.versions_of(maker).any(|rule| keeps_on_deletion(rule, maker))));
            let was_wanted = std::mem::replace(&mut object.protection, protection) == Protection::Wanted;
            if protection != Protection::None {
                self.mass_deletions.iter_mut().for_each(|deletion| _ = deletion.keys.remove(key));
                continue;
            }
            self.first_exposure.entry(maker.policy.clone()).or_insert_with(Instant::now);
            let is_plain = object.origin == Origin::Controller && !object.may_stay && !object.was_exposed;
            if is_one_input && was_wanted && is_plain && !Self::is_in_doubt(key, maker, view) {
                newly_unwanted.entry(maker.policy.clone()).or_default().insert(key.clone());
            }
            object.was_exposed = true;
        }
        self.objects = objects;
        for (policy, keys) in newly_unwanted.into_iter().filter(|(_, keys)| keys.len() > BRAKE.limit) {
            // The brake's clock counts in whole seconds.
            let until = self.first_exposure[&policy] + BRAKE.wait.unwrap() - Duration::from_secs(1);
            self.mass_deletions.push(MassDeletion { keys, deleted: 0, until });
        }
    }

    fn versions_of(&self, maker: &Maker) -> impl Iterator<Item = &RuleSpec> {
        self.versions.get(&(maker.policy.clone(), maker.rule.clone())).into_iter().flatten()
    }

    /// For an object that the controller has just deleted.
    pub fn check(&mut self, deleted: &Object, view: &View<'_>) -> Result<(), String> {
        let (key, object) = (&deleted.key, &self.objects[&deleted.key]);
        assert_eq!(object.uid, deleted.uid());
        if object.is_immutable && self.ever_wanted.contains(key) && passes_for_kyvernos(object, deleted, view) {
            return Ok(());
        }
        let Some(maker) = object.maker.as_ref().filter(|_| object.origin != Origin::Foreign) else {
            return Err(format!("{key} was deleted, and the controller never made it"));
        };
        let was_wanted = self.ever_wanted.contains(key) || may_be_wanted_on_delete(view.policies, key);
        if object.is_immutable && was_wanted {
            let is_refused = self.always_obstructed.contains(&key.namespace) && !object.was_exposed;
            return if is_refused {
                Err(format!("{key} was deleted to be replaced, where creates are refused"))
            } else {
                Ok(())
            };
        }
        // With no replica to see the last edit of a deleted rule, the one before it counts.
        let is_rule_deleted = view.policies.get(&maker.policy).is_none_or(|policy| policy.rule(&maker.rule).is_none());
        let may_have_missed_an_edit = is_rule_deleted
            && (view.window.is_disturbed || view.window.has_stop)
            && self.versions_of(maker).any(|rule| !keeps_on_deletion(rule, maker));
        match object.protection {
            _ if object.was_exposed || may_have_missed_an_edit => {}
            Protection::None => {}
            Protection::Wanted if may_be_wanted_unseen(key, maker, view) => {}
            Protection::Wanted => return Err(format!("{key} was deleted, though it is wanted")),
            Protection::ForNow(why) | Protection::ForGood(why) => {
                return Err(format!("{key} was deleted, though {why}"));
            }
        }
        for deletion in self.mass_deletions.iter_mut().filter(|deletion| Instant::now() < deletion.until) {
            deletion.deleted += usize::from(deletion.keys.remove(key));
            if deletion.deleted > BRAKE.limit && !self.has_approval {
                return Err(format!("{key} was deleted past the brake"));
            }
        }
        Ok(())
    }

    pub fn check_nothing_is_left(&self, view: &View<'_>) -> Result<(), String> {
        for (key, object) in &self.objects {
            let is_due =
                object.protection == Protection::None && object.origin == Origin::Controller && !object.may_stay;
            if object.maker.as_ref().is_some_and(|maker| is_due && !Self::is_in_doubt(key, maker, view)) {
                return Err(format!("nothing wants {key}, and it is still there"));
            }
        }
        Ok(())
    }

    pub fn settle(&mut self, view: &View<'_>) {
        self.objects.values_mut().for_each(|object| object.was_exposed = object.protection == Protection::None);
        for versions in self.versions.values_mut() {
            versions.drain(..versions.len() - 1);
        }
        let may_be_braked = |policy: &PolicyName| {
            let is_its = |object: &&Downstream| object.maker.as_ref().is_some_and(|maker| maker.policy == *policy);
            self.objects.values().filter(is_its).any(|object| object.protection != Protection::Wanted)
        };
        self.first_exposure.retain(|policy, _| may_be_braked(policy));
        // The brake's clock runs while a policy is suspended, though nothing is exposed.
        for policy in view.policies.values().filter(|policy| policy.is_suspended()) {
            self.first_exposure.entry(policy.name.clone()).or_insert_with(Instant::now);
        }
        self.dropped.clear();
        self.ever_wanted = wanted_keys(view).collect();
        self.mass_deletions.clear();
        self.has_approval = false;
    }

    /// For when the controller has come to rest, whether or not a new window begins.
    pub fn note_rest(&mut self, view: &View<'_>) {
        self.always_obstructed.clone_from(view.obstructed);
    }
}
