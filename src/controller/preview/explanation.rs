//! What one object is to the policies: a downstream, a trigger, a target, or something that they read.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    candidates,
    downstream_state::DownstreamState,
    trial::{Trial, try_rule},
};
use crate::{
    api::{labels, raw::Raw, resource::ObjectKey, update_request::Reference},
    controller::{
        engine::Engine,
        generate::{Slot, brake, facts},
        policies::BoundRule,
        report::reference,
        runtime::{Action, DryRun, PlannedWrite, Shared},
        staging::namespace_of,
        status,
    },
    message::Secrecy,
    plan::{self, Attempt, Decision, ItemId, Observed, Wait},
    policy::{PolicyId, RuleId, Scope, TargetSelector},
};

/// A `foreach` can want thousands, and each may cost a call.
const MAX_OBJECTS: usize = 100;

pub struct Explanation {
    pub exists: bool,
    /// What the controller would do with it now, if it is a downstream.
    pub decision: Option<Decision>,
    /// First for the rule that has it, then for any other that wants it.
    pub origins: Vec<Origin>,
    pub rules: Vec<RuleOutcome>,
    /// The rules that would patch it, each with one trigger for which it would.
    pub patchers: Vec<(Arc<RuleId>, Reference)>,
    pub patched_at: Option<Timestamp>,
    /// The rules that clone or look up the object, each with the number of triggers that it does so for.
    pub readers: BTreeMap<Arc<RuleId>, usize>,
    /// Policies that could not be compiled, so that nobody knows what they match.
    pub invalid: Vec<(PolicyId, String)>,
}

pub struct Origin {
    pub rule: Arc<RuleId>,
    pub trigger: Reference,
    pub downstream: Downstream,
}

pub struct Downstream {
    pub key: ObjectKey,
    pub source: Option<ObjectKey>,
    pub state: DownstreamState,
    /// What lies behind the state.
    pub cause: Option<String>,
}

pub struct RuleOutcome {
    pub rule: Arc<RuleId>,
    pub trigger_uid: String,
    pub skipped: Option<String>,
    pub downstreams: Vec<Downstream>,
    /// How many more it has than are listed.
    pub unlisted: usize,
    pub targets: Vec<String>,
    pub problems: Vec<String>,
}

pub async fn explain(shared: &Shared, dry_run: &DryRun, key: &ObjectKey) -> Result<Explanation> {
    let raw = read(shared, key).await?;
    let mut explanation = shared.read(|engine| Explanation {
        exists: raw.is_some(),
        decision: decision(engine, dry_run, key),
        origins: Vec::new(),
        rules: Vec::new(),
        patchers: Vec::new(),
        patched_at: raw.as_ref().and_then(plan::last_patched),
        readers: readers(engine, key),
        invalid: invalid_policies(engine),
    });
    let mut ids = shared.read(|engine| claimants(engine, dry_run, key));
    for of_rule in shared.read(|engine| candidates::failing(engine, key)) {
        let found = first_that(shared, of_rule, |trial| trial.extents.iter().any(|extent| extent.covers(key))).await?;
        ids.extend(found.map(|(id, _)| id).filter(|id| ids.iter().all(|known| known.rule != id.rule)));
    }
    for id in ids {
        explanation.origins.push(origin(shared, dry_run, key, raw.as_ref(), id).await?);
    }
    if let Some(raw) = &raw {
        for rule in shared.read(|engine| rules_on_its_kind(engine, key)) {
            explanation.rules.push(outcome(shared, dry_run, rule, key, raw).await?);
        }
        let covers_it = |trial: &Trial| trial.selectors.iter().any(|selector| covers(selector, key, raw));
        for of_rule in shared.read(|engine| candidates::patching(engine, key)) {
            let found = first_that(shared, of_rule, covers_it).await?;
            explanation.patchers.extend(found.map(|(id, trigger)| (id.rule, reference(&trigger, &id.trigger))));
        }
    }
    Ok(explanation)
}

/// The first of a rule's items whose trial has a property.
async fn first_that(
    shared: &Shared,
    items: Vec<(ItemId, ObjectKey)>,
    holds: impl Fn(&Trial) -> bool,
) -> Result<Option<(ItemId, ObjectKey)>> {
    for (id, trigger) in items {
        if let Some(raw) = read(shared, &trigger).await?
            && holds(&try_rule(shared, &id.rule, &trigger, &raw).await)
        {
            return Ok(Some((id, trigger)));
        }
    }
    Ok(None)
}

fn covers(selector: &TargetSelector, key: &ObjectKey, raw: &Raw) -> bool {
    selector.selection.has_place_for(key) && selector.covers(&raw.outline())
}

async fn read(shared: &Shared, key: &ObjectKey) -> Result<Option<Raw>> {
    let found = shared.client(&Scope::CONTROLLER).get(key).await;
    let secrecy = if key.hidden.namespace || key.hidden.name { Secrecy::full() } else { Secrecy::NONE };
    found.map_err(|error| anyhow::anyhow!("cannot read {key}: {}", secrecy.clear(&error)))
}

async fn origin(shared: &Shared, dry_run: &DryRun, key: &ObjectKey, raw: Option<&Raw>, id: ItemId) -> Result<Origin> {
    let (trigger, trigger_key) = shared.read(|engine| trigger_of(engine, key, raw, &id));
    let mut trial = Trial::default();
    if let Some(trigger_key) = &trigger_key {
        trial = match read(shared, trigger_key).await? {
            Some(found) if !id.trigger.is_known() || *found.uid() == *id.trigger => {
                try_rule(shared, &id.rule, trigger_key, &found).await
            }
            _ => Trial::skipped("it is gone".into()),
        };
    }
    let source = trial.wanted.into_iter().find(|(wanted, _)| wanted == key).and_then(|(_, source)| source);
    let mut downstream = shared.read(|engine| downstream(engine, dry_run, key.clone(), source, &id));
    if downstream.cause.is_none() && downstream.state != DownstreamState::InSync {
        let of_trigger = trial.skipped.map(|why| format!("the rule passes over its trigger: {why}"));
        downstream.cause = of_trigger.or(trial.problems.first().map(ToString::to_string));
    }
    Ok(Origin { rule: id.rule, trigger, downstream })
}

async fn outcome(
    shared: &Shared,
    dry_run: &DryRun,
    rule: Arc<RuleId>,
    key: &ObjectKey,
    raw: &Raw,
) -> Result<RuleOutcome> {
    let Trial { skipped, mut wanted, targets, problems, .. } = try_rule(shared, &rule, key, raw).await;
    let id = ItemId::new(&rule, &raw.uid().into());
    let mut problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
    let mut downstreams: Vec<Downstream> = shared.read(|engine| {
        restore_random_names(engine, &id, &mut wanted);
        if problems.is_empty() {
            let target = engine.work.mutator.work(&id).and_then(|work| work.failing_target());
            problems.extend(engine.cx.reports.failures.message(&id, target));
        }
        wanted.into_iter().map(|(key, source)| downstream(engine, dry_run, key, source, &id)).collect()
    });
    // Those that are in sync are the first to be left out.
    if downstreams.len() > MAX_OBJECTS {
        downstreams.sort_by_key(|downstream| downstream.state == DownstreamState::InSync);
    }
    let unlisted = downstreams.drain(downstreams.len().min(MAX_OBJECTS)..).count();
    // No watch shows an object without our labels.
    for downstream in downstreams.iter_mut().filter(|downstream| downstream.state == DownstreamState::NotMadeAgain) {
        if read(shared, &downstream.key).await?.is_some() {
            downstream.state = DownstreamState::Taken;
        }
    }
    Ok(RuleOutcome { rule, trigger_uid: raw.uid().into(), skipped, downstreams, unlisted, targets, problems })
}

/// A decision that takes a write has gone to the dry run. Any other is the same whenever it is asked for.
fn decision(Engine { cx, work, .. }: &Engine, dry_run: &DryRun, key: &ObjectKey) -> Option<Decision> {
    if let Some(PlannedWrite { decision: Some(decision), rule, trigger, .. }) = dry_run.planned_for(key) {
        let trigger = work.item(&ItemId::new(&rule, &trigger));
        let namespace = namespace_of(trigger.as_ref().map_or(key, |item| &item.trigger.key));
        if cx
            .ledgers
            .waves(&rule.policy)
            .is_some_and(|progress| progress.is_unfinished() && !progress.has_reached(namespace))
        {
            return Some(Decision::Wait(Wait::Wave));
        }
        let is_held = brake::holds(&work.generator, cx, &rule.policy, key);
        return Some(if is_held { Decision::Wait(Wait::Brake) } else { decision });
    }
    work.generator.slots().get(key)?;
    Some(facts::decide(&work.generator, cx, key, &Attempt { has_read: true, ..Attempt::default() }))
}

fn readers(engine: &Engine, key: &ObjectKey) -> BTreeMap<Arc<RuleId>, usize> {
    let mut readers = BTreeMap::new();
    for id in engine.cx.cache.lookups.readers_of(key) {
        *readers.entry(id.rule).or_default() += 1;
    }
    readers
}

fn invalid_policies(Engine { cx, .. }: &Engine) -> Vec<(PolicyId, String)> {
    cx.policies.ids().filter_map(|id| Some((id.clone(), cx.policies.invalid(id)?.to_string()))).collect()
}

fn rules_on_its_kind(engine: &Engine, key: &ObjectKey) -> Vec<Arc<RuleId>> {
    let names_it =
        |bound: &&BoundRule| bound.rule.matcher.kinds().any(|(_, pattern)| pattern.names_kind(&key.resource));
    engine.cx.policies.rules().filter(names_it).map(|bound| bound.id().clone()).collect()
}

/// The item that has the object or is about to, and one item of each other rule that wants it.
fn claimants(Engine { cx, work, .. }: &Engine, dry_run: &DryRun, key: &ObjectKey) -> Vec<ItemId> {
    let Some(slot) = work.generator.slots().get(key) else {
        // Work that is done once leaves only its planned write.
        let planned = dry_run.planned_for(key).filter(|write| write.action == Action::Create);
        return Vec::from_iter(planned.map(|write| ItemId::new(&write.rule, &write.trigger)));
    };
    let owner = slot.owner().map(|owner| {
        // Kyverno's labels do not say whether a GeneratingPolicy is namespaced.
        let is_its = |id: &&Arc<RuleId>| owner.is_of(&id.policy) && id.name == owner.rule.name;
        ItemId::new(cx.policies.rules().map(BoundRule::id).find(is_its).unwrap_or(&owner.rule), &owner.trigger_uid)
    });
    let mut claimants =
        Vec::from_iter(facts::winner(&work.generator, cx, slot).map(|claim| claim.item.clone()).or(owner));
    for claim in slot.claims() {
        if claimants.iter().all(|known| known.rule != claim.item.rule) {
            claimants.push(claim.item.clone());
        }
    }
    claimants
}

/// The key is `None` where the downstream does not say enough to find its trigger.
fn trigger_of(
    Engine { cx, work, .. }: &Engine,
    key: &ObjectKey,
    raw: Option<&Raw>,
    id: &ItemId,
) -> (Reference, Option<ObjectKey>) {
    if let Some(item) = work.item(id) {
        return (reference(&item.trigger.key, &item.trigger.uid), Some(item.trigger.key.clone()));
    }
    let kind = raw.and_then(|raw| raw.label(labels::TRIGGER_KIND)).unwrap_or_default();
    let owner = work.generator.slots().get(key).and_then(Slot::owner);
    let (namespace, name) = owner.map(|owner| (&*owner.trigger_namespace, &*owner.trigger_name)).unwrap_or_default();
    let watched = cx.policies.rule(&id.rule).into_iter().flat_map(|bound| &bound.binding.triggers);
    match watched.map(|selection| &selection.resource).find(|resource| resource.kind == kind) {
        Some(resource) if !name.is_empty() => {
            let key = ObjectKey::new(resource, if resource.namespaced { namespace } else { "" }, name);
            (reference(&key, &id.trigger), Some(key))
        }
        _ => {
            let uid = id.trigger.to_string();
            (
                Reference {
                    kind: kind.into(),
                    namespace: namespace.into(),
                    name: name.into(),
                    uid,
                    ..Reference::default()
                },
                None,
            )
        }
    }
}

fn downstream(engine: &Engine, dry_run: &DryRun, key: ObjectKey, source: Option<ObjectKey>, id: &ItemId) -> Downstream {
    let (Engine { cx, work, .. }, state) = (engine, DownstreamState::of(engine, dry_run, &key, id));
    let cause = if state == DownstreamState::Undecided {
        cx.reports
            .failures
            .message(id, None)
            .or_else(|| status::obstacles(work, cx, &id.rule.policy).into_iter().next())
    } else {
        let of_item = || cx.reports.failures.message(id, None).filter(|_| state == DownstreamState::Failing);
        cx.reports.failures.message(id, Some(&key)).or_else(of_item)
    };
    Downstream { key, source, state, cause }
}

/// A trial draws its own random values, so a name that holds one is taken from what was made or claimed.
fn restore_random_names(engine: &Engine, id: &ItemId, wanted: &mut [(ObjectKey, Option<ObjectKey>)]) {
    let slots = engine.work.generator.slots();
    let has_random_values = |slot: &Slot| match slot.claim_of(id) {
        Some(claim) => claim.seed.is_some(),
        None => {
            slot.observed().and_then(Observed::seed).is_some() && slot.owner().is_some_and(|owner| id.is_owner(owner))
        }
    };
    let mut unmatched =
        slots.keys_where(|key, slot| has_random_values(slot) && wanted.iter().all(|(drawn, _)| drawn != key));
    for (drawn, _) in wanted.iter_mut().filter(|(drawn, _)| slots.get(drawn).is_none()) {
        if let Some(index) = unmatched.iter().position(|key| key.resource == drawn.resource) {
            *drawn = unmatched.remove(index);
        }
    }
}
