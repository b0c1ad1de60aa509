//! What one object is to the policies: a downstream, a trigger, or something that they read.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};

use super::{
    condition::Condition, failures::reference, inspection::Inspection, rules::ItemId, state::State, trial::Findings,
};
use crate::{
    api::{labels, raw::Raw, resource::ObjectKey, update_request::Reference},
    plan::Owner,
    policy::{PolicyId, RuleId},
};

/// A `foreach` can want thousands, and each may cost a call.
const MAX_OBJECTS: usize = 100;

pub struct Explanation {
    pub exists: bool,
    /// First for the rule that has it, then for any other that wants it.
    pub lineages: Vec<Lineage>,
    pub rules: Vec<RuleOutcome>,
    /// The rules that clone or look up the object, each with the number of triggers that it does so for.
    pub readers: BTreeMap<Arc<RuleId>, usize>,
    /// Policies that could not be compiled, so that nobody knows what they match.
    pub invalid: Vec<(PolicyId, String)>,
}

pub struct Lineage {
    pub rule: Arc<RuleId>,
    pub trigger: Reference,
    pub downstream: Downstream,
}

pub struct Downstream {
    pub key: ObjectKey,
    pub source: Option<ObjectKey>,
    pub condition: Condition,
    /// What lies behind the condition.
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

impl Inspection {
    pub async fn explain(&self, key: &ObjectKey) -> Result<Explanation> {
        let raw = self.read(key).await?;
        let (claimants, rules, readers, invalid) = {
            let state = self.shared.state.lock();
            let is_of_its_kind = |id: &&Arc<RuleId>| {
                let mut kinds = state.rule(id).into_iter().flat_map(|own| own.rule.matcher.kinds());
                kinds.any(|(_, pattern)| pattern.names_kind(&key.resource))
            };
            let rules: Vec<_> = state.rules().map(|own| &own.rule.id).filter(is_of_its_kind).cloned().collect();
            let mut readers = BTreeMap::<_, usize>::new();
            state.reads.readers_of(key).into_iter().for_each(|id| *readers.entry(id.rule.clone()).or_default() += 1);
            let invalid =
                state.policies.iter().filter_map(|(id, own)| Some((id.clone(), own.invalid.as_ref()?.to_string())));
            (state.claimants(key), rules, readers, invalid.collect())
        };
        let mut explanation =
            Explanation { exists: raw.is_some(), lineages: Vec::new(), rules: Vec::new(), readers, invalid };
        for id in claimants {
            explanation.lineages.push(self.lineage(key, raw.as_ref(), id).await?);
        }
        for (rule, raw) in rules.into_iter().filter_map(|rule| Some((rule, raw.as_ref()?))) {
            explanation.rules.push(self.outcome(rule, key, raw).await?);
        }
        Ok(explanation)
    }

    async fn read(&self, key: &ObjectKey) -> Result<Option<Raw>> {
        self.client().get(key).await.with_context(|| format!("cannot read {key}"))
    }

    async fn try_rule(&self, rule: &RuleId, key: &ObjectKey, raw: &Raw) -> Findings {
        let trial = self.shared.state.lock().trial(rule, key, raw);
        match trial {
            Some(trial) => trial.run(&self.shared).await,
            None => Findings::default(),
        }
    }

    async fn lineage(&self, key: &ObjectKey, raw: Option<&Raw>, id: ItemId) -> Result<Lineage> {
        let (trigger, trigger_key) = self.shared.state.lock().trigger_of(key, raw, &id);
        let mut findings = Findings::default();
        if let Some(trigger_key) = &trigger_key {
            match self.read(trigger_key).await?.filter(|own| id.trigger.is_empty() || *own.uid() == *id.trigger) {
                Some(own) => findings = self.try_rule(&id.rule, trigger_key, &own).await,
                None => findings.skipped = Some("it is gone".into()),
            }
        }
        let source = findings.wanted.into_iter().find(|(own, _)| own == key).and_then(|(_, source)| source);
        let mut downstream = self.shared.state.lock().downstream(key.clone(), source, &id);
        let of_trigger = findings.skipped.map(|why| format!("the rule passes over its trigger: {why}"));
        let why = of_trigger.or(findings.problems.first().map(ToString::to_string));
        downstream.cause = downstream.cause.or(why.filter(|_| downstream.condition != Condition::InSync));
        Ok(Lineage { rule: id.rule, trigger, downstream })
    }

    async fn outcome(&self, rule: Arc<RuleId>, key: &ObjectKey, raw: &Raw) -> Result<RuleOutcome> {
        let Findings { skipped, mut wanted, targets, problems } = self.try_rule(&rule, key, raw).await;
        let id = ItemId { trigger: raw.uid().into(), rule };
        let mut problems: Vec<String> = problems.iter().map(ToString::to_string).collect();
        let mut downstreams = {
            let state = self.shared.state.lock();
            state.restore_random_names(&id, &mut wanted);
            if problems.is_empty() {
                problems
                    .extend(state.failure_of(&id, state.patches.works.get(&id).and_then(|own| own.blamed.as_ref())));
            }
            wanted.into_iter().map(|(key, source)| state.downstream(key, source, &id)).collect::<Vec<_>>()
        };
        // Those that are in sync are the first to be left out.
        if downstreams.len() > MAX_OBJECTS {
            downstreams.sort_by_key(|own| own.condition == Condition::InSync);
        }
        let unlisted = downstreams.drain(downstreams.len().min(MAX_OBJECTS)..).count();
        // No watch shows an object without our labels.
        for own in downstreams.iter_mut().filter(|own| own.condition == Condition::NotMadeAgain) {
            if self.read(&own.key).await?.is_some() {
                own.condition = Condition::Taken;
            }
        }
        Ok(RuleOutcome {
            rule: id.rule,
            trigger_uid: raw.uid().into(),
            skipped,
            downstreams,
            unlisted,
            targets,
            problems,
        })
    }
}

impl State {
    /// The item that has the object or is about to, and one item of each other rule that wants it.
    fn claimants(&self, key: &ObjectKey) -> Vec<ItemId> {
        let Some(slot) = self.slots.get(key) else { return Vec::new() };
        let owner = slot.owner().map(|owner| {
            // Kyverno's labels do not say whether a GeneratingPolicy is namespaced.
            let is_its = |id: &&Arc<RuleId>| owner.is_of(&id.policy) && id.name == owner.rule.name;
            let rule = self.rules().map(|own| &own.rule.id).find(is_its).unwrap_or(&owner.rule);
            ItemId { trigger: owner.trigger_uid.clone(), rule: rule.clone() }
        });
        let first = self.winner(slot).map(|claim| claim.item.clone()).or(owner);
        let mut claimants = Vec::from_iter(first);
        for claim in &slot.claims {
            if claimants.iter().all(|own| own.rule != claim.item.rule) {
                claimants.push(claim.item.clone());
            }
        }
        claimants
    }

    /// Without a key where the downstream does not say enough to find it.
    fn trigger_of(&self, key: &ObjectKey, raw: Option<&Raw>, id: &ItemId) -> (Reference, Option<ObjectKey>) {
        if let Some(item) = self.item(id) {
            return (reference(&item.trigger.key, &item.trigger.uid), Some(item.trigger.key.clone()));
        }
        let kind = raw.and_then(|raw| raw.label(labels::TRIGGER_KIND)).unwrap_or_default();
        let owner = self.slots.get(key).and_then(|slot| slot.owner());
        let (namespace, name) = owner.map(|own| (&*own.trigger_namespace, &*own.trigger_name)).unwrap_or_default();
        let mut kinds =
            self.rule(&id.rule).into_iter().flat_map(|rule| &rule.binding.triggers).map(|own| &own.resource);
        let found = kinds.find(|own| own.kind == kind).filter(|_| !name.is_empty());
        let found = found.map(|own| ObjectKey::new(own, if own.namespaced { namespace } else { "" }, name));
        let named = || Reference {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            uid: id.trigger.to_string(),
            ..Reference::default()
        };
        (found.as_ref().map_or_else(named, |own| reference(own, &id.trigger)), found)
    }

    fn downstream(&self, key: ObjectKey, source: Option<ObjectKey>, id: &ItemId) -> Downstream {
        let condition = self.condition_of(&key, id);
        let obstacle = || self.obstacles(self.policies.get(&id.rule.policy)?).into_iter().next();
        let cause = match condition {
            Condition::Undecided => self.failure_of(id, None).or_else(obstacle),
            _ => self.failure_of(id, Some(&key)),
        };
        Downstream { key, source, condition, cause }
    }

    /// A trial draws its own random values, so a name that holds one is taken from what was made or claimed.
    fn restore_random_names(&self, id: &ItemId, wanted: &mut [(ObjectKey, Option<ObjectKey>)]) {
        let is_its = |owner: &Owner| owner.rule == id.rule && owner.trigger_uid == id.trigger;
        let made = self.slots.iter().filter(|(_, slot)| match slot.claims.iter().find(|claim| claim.item == *id) {
            Some(claim) => claim.roll.is_some(),
            None => slot.observed.as_ref().is_some_and(|own| own.seed().is_some()) && slot.owner().is_some_and(is_its),
        });
        let mut spare: Vec<_> =
            made.map(|(key, _)| key).filter(|key| wanted.iter().all(|(own, _)| own != *key)).collect();
        for (key, _) in wanted.iter_mut().filter(|(key, _)| self.slots.get(key).is_none()) {
            if let Some(index) = spare.iter().position(|own| own.resource == key.resource) {
                key.clone_from(spare.remove(index));
            }
        }
    }
}
