//! Runs a rule for one item, from the caches. It changes nothing.

use super::{
    handover,
    item::Item,
    provenance,
    serving::{RuleRevision, Serving, serving},
    slot::Slot,
    slots::Slots,
};
use crate::{
    ambient::{self, HashSet},
    api::{object::Digest, resource::ObjectKey},
    controller::{
        cache::{Asked, CacheLookups, Maker},
        context::Context,
        policies::BoundRule,
    },
    message::draft,
    plan::{self, Desired, Inputs, ItemId, Lineage, Owner, RandomSeed, Rendering},
    policy::{self, Entropy, Evaluation, Extent, Operations, Problem, Read, Rule, RuleId, Unavailable},
};

#[derive(Default)]
pub struct Rendered {
    pub rendering: Rendering,
    pub asked: Asked,
    /// It only says what the trigger would want if the rule served it.
    pub is_dormant: bool,
    /// No verdict is possible, and that is nobody's fault.
    pub is_undecided: bool,
    /// What the trigger might want, if there is no verdict.
    pub extents: Vec<Extent>,
    /// The policy's account may not read the trigger.
    pub is_trigger_unreadable: bool,
    /// Its wave has not come, and will change what it wants.
    pub awaits_wave: bool,
    pub steps: usize,
}

pub fn render(slots: &Slots, cx: &Context, id: &ItemId, bound: &BoundRule, item: &Item) -> Rendered {
    let render = |revision| render_revision(slots, cx, id, (bound, revision), item);
    let is_dormant = item.operations() == Operations::NONE;
    let (mut result, coming) = match serving(cx, bound, item) {
        Serving::Now(revision) => return render(revision),
        Serving::Until(previous, coming) => (render(previous), coming),
        Serving::Nothing(coming) => (Rendered { is_dormant, ..Rendered::default() }, coming),
        Serving::Held(coming) => (Rendered { is_dormant, is_undecided: true, ..Rendered::default() }, Some(coming)),
    };
    let trial = coming.map(render).unwrap_or_default();
    result.steps += trial.steps;
    result.awaits_wave = !is_dormant && differ(&result, &trial);
    // Work that is done once would be over before its wave.
    result.is_undecided |= !item.is_synchronized() && !item.is_one_off() && may_apply(&trial) && !may_apply(&result);
    result
}

/// Whether the second may want something else than the first.
fn differ(first: &Rendered, second: &Rendered) -> bool {
    let [wanted, to_come] =
        [first, second].map(|own| own.rendering.desired.iter().map(|object| (&object.key, object.fingerprint)));
    let Evaluation { pending, errors, missing, .. } = &second.rendering.evaluation;
    !wanted.eq(to_come) || *pending || !errors.is_empty() || !missing.is_empty()
}

fn may_apply(rendered: &Rendered) -> bool {
    let evaluation = &rendered.rendering.evaluation;
    evaluation.applies || evaluation.pending || !evaluation.errors.is_empty()
}

fn render_revision(
    slots: &Slots,
    cx: &Context,
    id: &ItemId,
    (bound, revision): (&BoundRule, RuleRevision<'_>),
    item: &Item,
) -> Rendered {
    let (rule, trigger) = (revision.rule, item.trigger());
    let mut result = Rendered { is_dormant: item.operations() == Operations::NONE, ..Rendered::default() };
    if rule.admission.is_some() && item.admission().is_none() {
        result.is_undecided = !item.was_turned_down();
        return result;
    }
    let depth = match trigger.maker {
        // The request is known not to be ours, whoever made its object.
        _ if item.admission().is_some() => 0,
        _ if provenance::is_skipped(slots, cx, rule, trigger) => return result,
        Maker::Us { depth, for_tenant, .. } => rule.chain_length(depth.saturating_add(1), for_tenant),
        Maker::Other | Maker::Unproven(_) => 0,
    };
    let inputs = Inputs { rule: rule.clone(), ..bound.inputs(&cx.cache, trigger, item.old(), item.admission()) };
    if inputs.is_filtered_out() {
        result.rendering.evaluation.excepted = true;
        return result;
    }
    let lacks_namespace =
        !trigger.key.namespace.is_empty() && cx.cache.namespaces.get(&trigger.key.namespace).is_none();
    if lacks_namespace && bound.tests_namespace_labels() && !item.is_one_off() {
        result.is_undecided = true;
        result.extents.push(Extent::default());
        return result;
    }

    let is_own = |named: &RuleId| handover::counts_as_own(cx, &rule.id, named);
    // A deletion can reach us twice, by watch and by UpdateRequest, and must render the same names both times.
    let nonce = if item.is_one_off() { Digest::of(&(&id.trigger, &rule.id)).short() } else { ambient::random() };
    let renderer = Renderer {
        slots,
        item,
        inputs: &inputs,
        lookups: CacheLookups::new(&cx.cache.lookups, &cx.cache.permissions, (&rule.id.policy, &bound.scope), &is_own)
            .seeing(revision.frozen),
        is_own: &is_own,
        lineage: Lineage {
            rule,
            trigger: &trigger.key,
            trigger_uid: &trigger.uid,
            depth,
            signing_key: &cx.signing_key,
        },
        fresh_seed: RandomSeed::new(nonce, ambient::now().as_second()),
    };
    match bound.permissions_for(&trigger.key).into_iter().try_for_each(|wanted| renderer.lookups.permit(wanted)) {
        Ok(()) => renderer.fill(&mut result),
        Err(lack) => renderer.refuse(lack, &mut result),
    }
    result.steps = renderer.lookups.steps();
    result
}

struct Renderer<'a> {
    slots: &'a Slots,
    item: &'a Item,
    inputs: &'a Inputs,
    lookups: CacheLookups<'a>,
    is_own: &'a dyn Fn(&RuleId) -> bool,
    lineage: Lineage<'a>,
    fresh_seed: RandomSeed,
}

impl Renderer<'_> {
    /// For a trigger that the rule does not get to see, and that might therefore want anything.
    fn refuse(&self, lack: Unavailable, result: &mut Rendered) {
        match lack {
            Unavailable::Pending => result.rendering.evaluation.pending = true,
            denial => result.rendering.evaluation.errors.push(Problem::at("match", denial)),
        }
        result.extents.push(Extent { namespace: self.inputs.scope.tenant().map(Into::into), ..Extent::default() });
        result.asked = self.lookups.take_asked();
        result.is_trigger_unreadable = true;
    }

    fn fill(&self, result: &mut Rendered) {
        let (item, rule) = (self.item, &self.inputs.rule);
        let operations = if result.is_dormant { Operations::ANY_LIVE } else { item.operations() };
        let mut views = [&**item.trigger()].into_iter().chain(item.old());
        if let Some(obstacle) = views.find_map(|view| view.obstacle(self.inputs)) {
            result.rendering.evaluation.errors.push(Problem::at("", obstacle));
        } else {
            result.rendering = self.render(operations);
        }
        let evaluation = &result.rendering.evaluation;
        if item.is_synchronized() && !evaluation.applies && evaluation.errors.is_empty() {
            // The rule may have served the trigger for an operation that we did not see, so it claims dormantly.
            if rule.tells_operations_apart() && operations != Operations::ANY_LIVE {
                result.rendering = self.render(Operations::ANY_LIVE);
                result.is_dormant = true;
            }
            // The change that made the rule apply, and the object before it, were lost with the last process.
            result.is_undecided = rule.reads_old_object && item.changed_at().is_none();
        }
        let Rendering { evaluation, desired } = &mut result.rendering;
        if self.lineage.depth >= Rule::MAX_CHAIN && !desired.is_empty() {
            desired.clear();
            let message = draft![
                "stopped a chain of ",
                usize::from(Rule::MAX_CHAIN),
                " downstreams that each trigger the next: narrow match"
            ];
            evaluation.errors.push(Problem::at("skipBackgroundRequests", message));
        }
        if !evaluation.errors.is_empty() && !evaluation.pending {
            let entropy = Entropy { seed: Default::default(), now: ambient::now() };
            result.extents =
                policy::extents(rule, self.inputs.request(operations), self.inputs.environment(&self.lookups), entropy);
        }
        result.asked = self.lookups.take_asked();
        if evaluation.volatile && evaluation.pending && self.has_random_calls(operations, &result.asked) {
            let message = "in a generate rule, a lookup cannot depend on random() or the time: leave them out";
            evaluation.pending = false;
            evaluation.errors = vec![Problem::at("context", message)];
            result.asked = Asked::default();
        }
    }

    /// With such calls, each evaluation would make a new one, and none would ever find its answer.
    fn has_random_calls(&self, operations: Operations, asked: &Asked) -> bool {
        if !asked.reads.iter().any(|read| matches!(read, Read::Call(_))) {
            return false;
        }
        self.render_with(operations, &self.fresh_seed.other());
        !self.lookups.take_asked().reads.is_subset(&asked.reads)
    }

    /// A downstream that a lookup finds stays if the rule would want it were its own downstreams absent.
    fn render(&self, operations: Operations) -> Rendering {
        let mut rendering = self.render_with(operations, &self.fresh_seed);
        let found = self.lookups.take_downstreams();
        if found.is_empty() || !self.item.is_synchronized() || rendering.evaluation.pending {
            return rendering;
        }
        let is_made =
            |key: &ObjectKey| self.slots.get(key).and_then(Slot::owner).is_some_and(|owner| (self.is_own)(&owner.rule));
        let exists = |key: &ObjectKey| found.iter().any(|downstream| downstream.is(key)) || is_made(key);
        let is_at_stake = found.iter().any(|downstream| {
            let is_its = downstream.trigger == self.item.trigger().uid
                || self.item.claims().iter().any(|key| downstream.is(key));
            is_its && !rendering.desired.iter().any(|object| downstream.is(&object.key))
        });
        let unseeing = self.lookups.hiding_downstreams(|| self.render_with(operations, &self.fresh_seed));
        rendering.keep_existing(unseeing, exists, is_at_stake);
        rendering
    }

    fn render_with(&self, operations: Operations, seed: &RandomSeed) -> Rendering {
        let (request, environment) = (self.inputs.request(operations), self.inputs.environment(&self.lookups));
        plan::render(request, environment, self.lineage, seed, |desired| self.earlier_seeds(desired))
    }

    /// What is stored comes before what is only claimed, so that a restored password wins over a new one.
    fn earlier_seeds(&self, desired: &[Desired]) -> Vec<(ObjectKey, RandomSeed)> {
        let (item, rule, trigger) = (self.item, &self.inputs.rule.id, &self.inputs.trigger);
        let mut keys: Vec<&ObjectKey> = Vec::new();
        // Each request gets values of its own, whatever earlier ones for the same object got.
        if !(item.is_one_off() && item.admission().is_some()) {
            let lineage = Owner::lineage_of(&rule.policy, &trigger.resource.kind, &trigger.namespace, &trigger.name);
            keys.extend(desired.iter().map(|object| &object.key).chain(self.slots.seeded_for(lineage)));
        }
        keys.extend(item.claims().iter().map(AsRef::as_ref));
        let mut seen = HashSet::default();
        let slots: Vec<_> = keys
            .into_iter()
            .filter(|key| seen.insert(*key))
            .filter_map(|key| Some((key, self.slots.get(key)?)))
            .collect();
        // Each deletion is an event of its own, also of a name that was deleted before.
        let fits = |owner: &Owner| {
            owner.rule.policy == rule.policy && (!item.is_one_off() || owner.trigger_uid == item.trigger().uid)
        };
        let stored = slots.iter().filter_map(|(key, slot)| {
            let observed = slot.observed().filter(|observed| observed.proven_owner().is_some_and(fits))?;
            Some((*key, observed.seed()?))
        });
        let claimed = slots.iter().flat_map(|(key, slot)| {
            let of_rule = slot.claims().iter().filter(|claim| claim.item.rule == *rule);
            of_rule.filter_map(|claim| Some((*key, claim.seed.as_deref()?)))
        });
        stored.chain(claimed).map(|(key, seed)| (key.clone(), seed.clone())).collect()
    }
}
