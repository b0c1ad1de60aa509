//! Evaluates items from the caches, and turns what they want into claims.

use tokio::time::Instant;

use super::{
    cache_lookups::{Asked, CacheLookups},
    failures::summarise,
    namespaces::Presence,
    queue::Lane,
    rules::{Changed, Item, ItemId, RuleState, Standing},
    slots::{Claim, ClaimEnd, Mode, Slot},
    state::State,
    triggers::Maker,
};
use crate::{
    ambient::{self, HashSet},
    api::{object::Digest, raw::TooDeep, resource::ObjectKey},
    plan::{self, Desired, Lineage, Owner, RandomSeed, Rendering},
    policy::{self, Candidate, Entropy, Environment, Extent, Operations, Problem, Read, Request, RuleId},
};

/// A rule whose downstreams trigger it again would otherwise never end.
const MAX_CHAIN: u8 = 8;

struct Evaluated {
    rendering: Rendering,
    asked: Asked,
    /// Only says what the trigger would want if the rule served it.
    dormant: bool,
    /// No verdict is possible, and that is nobody's fault.
    undecided: bool,
    /// What the trigger might want, if the evaluation failed.
    extents: Vec<Extent>,
}

impl State {
    pub fn evaluate_item(&mut self, id: &ItemId, lane: Lane) {
        let (began, was_queued) = (Instant::now(), self.item_mut(id).is_some_and(|item| item.queued.take().is_some()));
        let Some((rule, item)) = self.rule(&id.rule).filter(|rule| rule.running).zip(self.item(id)) else { return };
        if rule.rule.patches() {
            return self.take_up_patch(id, lane);
        }
        let once = !rule.rule.synchronize || item.one_off;
        let follows_surroundings = item.eligible && rule.rule.follows_surroundings();
        let may_inherit = once && item.operations == Operations::NONE && self.may_inherit(&id.rule);
        if once && item.operations == Operations::NONE && !follows_surroundings && !may_inherit {
            return self.rest(id, lane);
        }
        let Evaluated { rendering: Rendering { evaluation, desired }, mut asked, mut dormant, undecided, extents } =
            self.run(id, rule, item);
        if was_queued && !evaluation.pending {
            let (failed, applied) = (!evaluation.errors.is_empty(), evaluation.applies && !dormant);
            self.count_run(&rule.rule, &item.trigger, item.operations, failed, applied, began);
        }
        let decided = !undecided && !evaluation.pending && evaluation.errors.is_empty();
        let vanishing = !item.one_off && self.namespaces.presence(&item.trigger.key.namespace) != Presence::Live;

        let Some(item) = self.item_mut(id) else { return };
        if once && dormant && follows_surroundings && evaluation.applies && item.applied == Some(false) {
            (item.operations, dormant) = (Operations::ANY_LIVE, false);
        }
        // A requester is worth remembering only if the rule applied to them.
        if decided && !evaluation.applies && item.applied.is_none() && !item.one_off && item.admission.take().is_some()
        {
            item.operations = Operations::NONE;
        }
        let stops_applying = decided && item.applied == Some(true) && !evaluation.applies;
        if decided {
            item.applied = Some(evaluation.applies);
        }
        item.standing = match (decided, evaluation.excepted, evaluation.missing.is_empty()) {
            (false, ..) => Standing::Unknown,
            (true, true, _) => Standing::Excepted,
            (true, false, false) => Standing::Waiting,
            (true, false, true) => Standing::Known,
        };
        let passed_over = !once && dormant && evaluation.applies && item.operations != Operations::NONE;
        let (trigger, has_verdict) = (item.trigger.clone(), item.is_known());
        if let Some(rule) = self.rule_mut(&id.rule) {
            if has_verdict || (once && !may_inherit) {
                rule.undecided.remove(&id.trigger);
            } else {
                rule.undecided.insert(&id.trigger, &trigger.key, extents, !dormant);
            }
        }
        if stops_applying && once && follows_surroundings {
            self.save_progress(&id.rule.policy);
        }
        if once && dormant && !evaluation.pending {
            asked = Asked::default();
        }
        asked.kept.into_iter().for_each(|read| self.reads.keep(read, &id.rule.policy));
        self.set_reads(id, asked.reads.into_iter().collect());
        self.set_pending(id, evaluation.pending);
        if evaluation.pending {
            self.set_claims(id, Vec::new(), Mode::Passive, true, lane);
            return;
        }

        if vanishing && !(evaluation.errors.is_empty() && evaluation.missing.is_empty()) {
            self.namespaces.unreported.entry(trigger.key.namespace.clone()).or_default().insert(id.clone());
        }
        let problems = evaluation.errors.iter().chain(&evaluation.missing).filter(|_| !dormant && !vanishing);
        self.set_failure(id, None, summarise(problems));
        let mode = match (once, dormant) {
            (true, true) if !may_inherit => return self.rest(id, lane),
            (true, false) => Mode::Once,
            (_, true) => Mode::Passive,
            (false, false) => Mode::Standing,
        };
        if passed_over {
            self.note_passed_over(id);
        }
        let is_suspended = self.is_suspended(&id.rule.policy);
        for source in
            desired.iter().filter_map(|own| own.unlabelled_source.as_ref()).filter(|_| !dormant && !is_suspended)
        {
            self.note_unmarked_source(source);
        }
        self.set_claims(id, desired, mode, !decided, lane);
        self.wake_held(&id.trigger);
        self.finish_if_done(id);
    }

    /// Drops what is left of an earlier evaluation, for an item that has nothing to do until its trigger changes.
    fn rest(&mut self, id: &ItemId, lane: Lane) {
        self.set_reads(id, Vec::new());
        self.set_pending(id, false);
        self.set_claims(id, Vec::new(), Mode::Passive, false, lane);
        if let Some(rule) = self.rule_mut(&id.rule) {
            rule.undecided.remove(&id.trigger);
        }
        if let Some(item) = self.item_mut(id).filter(|item| item.standing == Standing::Unknown) {
            item.standing = Standing::Known;
        }
        self.wake_held(&id.trigger);
    }

    fn run(&self, id: &ItemId, state: &RuleState, item: &Item) -> Evaluated {
        let (rule, trigger) = (&state.rule, &item.trigger);
        let mut result = Evaluated {
            rendering: Rendering::default(),
            asked: Asked::default(),
            dormant: item.operations == Operations::NONE,
            undecided: false,
            extents: Vec::new(),
        };
        if rule.admission.is_some() && item.admission.is_none() {
            result.undecided = item.applied != Some(false);
            return result;
        }
        let depth = match trigger.maker {
            // The request is known not to be ours, whoever made its object.
            _ if item.admission.is_some() => 0,
            _ if trigger.is_skipped_by(rule) => return result,
            Maker::Unproven if rule.skip_generated_triggers && self.slots.is_being_adopted(&trigger.key) => {
                return result;
            }
            Maker::Us { depth, .. } => depth.saturating_add(1),
            Maker::Other | Maker::Unproven => 0,
        };
        let part = item.admission.as_ref().map_or("", |admission| admission.cause().subresource);
        if self.foundation.settings.filters_out(&trigger.key, part) {
            result.rendering.evaluation.excepted = true;
            return result;
        }
        let namespace = self.namespaces.get(&trigger.key.namespace);
        if namespace.is_none() && !trigger.key.namespace.is_empty() && state.tests_namespace_labels() && !item.one_off {
            result.undecided = true;
            result.extents.push(Extent::default());
            return result;
        }

        let is_own = |named: &RuleId| self.counts_as_own(&rule.id, named);
        let lookups = CacheLookups::new(&self.reads, &rule.id.policy, &is_own);
        let environment = Environment {
            catalog: &self.kinds.catalog,
            scope: &state.scope,
            settings: &self.foundation.settings,
            exceptions: &state.exceptions,
            lookups: &lookups,
        };
        let lineage =
            Lineage { rule, trigger: &trigger.key, trigger_uid: &trigger.uid, depth, signing_key: &self.seal };
        let (object, old_object) = (trigger.object(), item.old.as_ref().map(|old| old.object()));
        let namespace_labels = namespace.map(|namespace| &*namespace.labels).unwrap_or_default();
        // A deletion can reach us twice, by watch and by UpdateRequest, and must render the same names both times.
        let nonce = if item.one_off { Digest::of(&(&id.trigger, &rule.id)).short() } else { ambient::random() };
        let fresh = RandomSeed::new(nonce, ambient::now().as_second());
        let admission = item.admission.as_deref();
        let candidate = Candidate { resource: &trigger.key.resource, object: &object, namespace_labels, admission };
        let request = |operations| Request { trigger: candidate, old_object: old_object.as_ref(), operations };
        let render_with = |operations, roll: &RandomSeed| {
            let earlier = |desired: &[Desired]| self.earlier_rolls(state, item, desired);
            plan::render(request(operations), environment, lineage, roll, earlier)
        };
        let render = |operations| {
            let mut rendering = render_with(operations, &fresh);
            let found = lookups.take_downstreams();
            if !found.is_empty() && rule.synchronize && !item.one_off && !rendering.evaluation.pending {
                let is_made =
                    |key: &ObjectKey| self.slots.get(key).and_then(Slot::owner).is_some_and(|o| is_own(&o.rule));
                let exists = |key: &ObjectKey| found.iter().any(|downstream| downstream.is(key)) || is_made(key);
                let is_at_stake = found.iter().any(|downstream| {
                    let is_its =
                        *downstream.trigger_uid == *trigger.uid || item.claims.iter().any(|key| downstream.is(key));
                    is_its && !rendering.desired.iter().any(|object| downstream.is(&object.key))
                });
                let unseeing = lookups.hiding_downstreams(|| render_with(operations, &fresh));
                rendering.keep_existing(unseeing, exists, is_at_stake);
            }
            rendering
        };
        let operations = if result.dormant { Operations::ANY_LIVE } else { item.operations };
        if trigger.too_deep {
            result.rendering.evaluation.errors.push(Problem::at("", format!("cannot read the trigger: {TooDeep}")));
        } else {
            result.rendering = render(operations);
        }
        let inapplicable =
            |rendering: &Rendering| !rendering.evaluation.applies && rendering.evaluation.errors.is_empty();
        if rule.synchronize && !item.one_off && inapplicable(&result.rendering) {
            if !result.dormant && rule.tells_operations_apart() && item.operations != Operations::ANY_LIVE {
                (result.rendering, result.dormant) = (render(Operations::ANY_LIVE), true);
            }
            // The change that made it apply, and the object before it, were lost with the last process.
            result.undecided = rule.reads_old_object && item.changed_at == 0;
        }
        if depth >= MAX_CHAIN && !result.rendering.desired.is_empty() {
            result.rendering.desired.clear();
            let message =
                format!("stopped a chain of {MAX_CHAIN} downstreams that each trigger the next: narrow match");
            result.rendering.evaluation.errors.push(Problem::at("skipBackgroundRequests", message));
        }
        if !result.rendering.evaluation.errors.is_empty() && !result.rendering.evaluation.pending {
            let entropy = Entropy { seed: Default::default(), now: ambient::now() };
            result.extents = policy::extents(rule, request(operations), environment, entropy);
        }
        result.asked = lookups.take_asked();
        let evaluation = &mut result.rendering.evaluation;
        // Each evaluation would make a new call, and none would ever find its answer.
        if evaluation.volatile && evaluation.pending && result.asked.reads.iter().any(|r| matches!(r, Read::Call(_))) {
            render_with(operations, &fresh.other());
            if !lookups.take_asked().reads.is_subset(&result.asked.reads) {
                let message = "in a generate rule, a lookup cannot depend on random() or the time: leave them out";
                (evaluation.pending, evaluation.errors) = (false, vec![Problem::at("context", message)]);
                result.asked = Asked::default();
            }
        }
        result
    }

    /// What is stored comes before what is only claimed, so that a restored password wins over a new one.
    fn earlier_rolls(&self, state: &RuleState, item: &Item, desired: &[Desired]) -> Vec<(ObjectKey, RandomSeed)> {
        let (trigger, policy) = (&item.trigger.key, &state.rule.id.policy);
        let lineage = Owner::lineage_of(policy, &trigger.resource.kind, &trigger.namespace, &trigger.name);
        let mut seen = HashSet::default();
        // Each request gets values of its own, whatever earlier ones for the same object got.
        let is_request = item.one_off && item.admission.is_some();
        let earlier = desired.iter().map(|object| &object.key).chain(self.slots.rolled_for(lineage));
        let keys = earlier.filter(|_| !is_request).chain(&item.claims);
        let slots: Vec<_> =
            keys.filter(|key| seen.insert(*key)).filter_map(|key| Some((key, self.slots.get(key)?))).collect();
        let stored = slots.iter().filter_map(|(key, slot)| {
            // Each deletion is an event of its own, also of a name that was deleted before.
            let fits = |owner: &Owner| {
                owner.rule.policy == *policy && (!item.one_off || owner.trigger_uid == item.trigger.uid)
            };
            let observed = slot.observed.as_ref().filter(|observed| observed.proven_owner().is_some_and(fits))?;
            Some((*key, observed.seed()?))
        });
        let claimed = slots.iter().flat_map(|(key, slot)| {
            let own = slot.claims.iter().filter(|claim| claim.item.rule == state.rule.id);
            own.filter_map(|claim| Some((*key, claim.roll.as_deref()?)))
        });
        stored.chain(claimed).map(|(key, roll)| (key.clone(), roll.clone())).collect()
    }

    /// With `incomplete`, earlier claims stay, unable to write, so that their objects are not taken for unwanted.
    fn set_claims(&mut self, id: &ItemId, desired: Vec<Desired>, mode: Mode, incomplete: bool, lane: Lane) {
        let earlier = self.item_mut(id).map(|item| std::mem::take(&mut item.claims)).unwrap_or_default();
        let item = self.item_mut(id).filter(|_| !incomplete);
        let changed = item.map(|item| std::mem::replace(&mut item.changed, Changed::Nothing));
        let end = if changed == Some(Changed::Trigger) { ClaimEnd::TriggerChanged } else { ClaimEnd::InputChanged };
        let mut keys = Vec::with_capacity(desired.len());
        for object in &desired {
            let key =
                ObjectKey::new(&object.key.resource, self.text(&object.key.namespace), self.text(&object.key.name));
            let roll = object.stamp.seed.clone().map(Box::new);
            let execution = object.execution(&self.seal).filter(|_| mode != Mode::Once).map(Box::new);
            let claim = Claim {
                item: id.clone(),
                fingerprint: Some(object.fingerprint),
                roll,
                execution,
                mode,
                kibibytes: object.kibibytes(),
            };
            self.claim(&key, claim, lane);
            keys.push(key);
        }
        let current: HashSet<&ObjectKey> = desired.iter().map(|object| &object.key).collect();
        for key in earlier.into_iter().filter(|key| !current.contains(key)) {
            if incomplete {
                self.slots.suspend_claim(&key, id);
                self.queue_slot(&key, lane);
                keys.push(key);
            } else {
                self.withdraw(&key, id, end, lane);
            }
        }
        if let Some(item) = self.item_mut(id) {
            item.claims = keys.into();
        }
        self.slots.remember_rendering(desired);
    }

    /// Ends work that is done only once, when its last object is in place.
    pub fn finish_if_done(&mut self, id: &ItemId) {
        let synchronized = self.rule(&id.rule).is_some_and(|rule| rule.rule.synchronize);
        let done = |item: &&mut Item| {
            item.queued.is_none()
                && item.claims.is_empty()
                && matches!(item.standing, Standing::Known | Standing::Excepted)
        };
        match self.item_mut(id).filter(done) {
            Some(item) if item.one_off => self.end_item(id, ClaimEnd::TriggerLeft),
            Some(item) if !synchronized => {
                item.operations = Operations::NONE;
                self.set_reads(id, Vec::new());
                self.note_finished(&id.rule);
            }
            _ => {}
        }
    }
}
