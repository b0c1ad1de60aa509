//! Makes the revisions of the policies that have waves, and binds the previous one's rules beside the latest's.

use std::sync::Arc;

use super::state::Work;
use crate::{
    ambient,
    api::{resource::well_known, selection::Selection},
    controller::{
        cache::FrozenInputs,
        context::Context,
        generate,
        ledger::{Latest, Phase, WaveProgress},
        mutate,
        policies::{self, BoundRule, NewRule},
        queue::Lane,
        staging::{Previous, Revision, Staged, policy_digest},
    },
    message::{Secrecy, draft},
    plan::ItemId,
    policy::{PolicyId, Problem, Read, Unavailable},
};

/// For when the ledgers have been read. No work begins until each of these has been asked for once.
pub fn note_stored(cx: &mut Context) {
    if cx.options.dry_run {
        return;
    }
    for policy in cx.policies.ids().filter(|policy| cx.stagings.get(policy).is_none()).cloned().collect::<Vec<_>>() {
        // A revision can outlast its ledger.
        let may_be_stored = match cx.ledgers.waves(&policy) {
            Some(progress) => progress.previous.is_some(),
            None if cx.policies.waves(&policy).is_some() => true,
            None => continue,
        };
        cx.stagings.get_or_add(&policy).previous = if may_be_stored { Previous::Unread } else { Previous::None };
    }
}

/// Without its previous revision, a policy with waves cannot tell what most namespaces are to have.
pub(super) fn obstacle(cx: &Context, policy: &PolicyId) -> Option<Problem> {
    match &cx.stagings.get(policy).filter(|_| cx.policies.waves(policy).is_some())?.previous {
        Previous::Unreadable(why) => Some(Problem::at("", why.clone())),
        _ => None,
    }
}

/// For a policy that is valid or gone, before its rules are replaced by these.
pub(super) fn align(cx: &mut Context, policy: &PolicyId, rules: &mut Vec<NewRule>) {
    if !cx.leadership.leads() || cx.options.dry_run {
        return;
    }
    let Some(waves) = cx.policies.waves(policy).cloned() else { return drop_revisions(cx, policy) };
    if cx.ledgers.waves(policy).is_none_or(|progress| progress.phase == Phase::Dropped) {
        if rules.is_empty() {
            return;
        }
        begin_to_stage(cx, policy, rules);
    }
    cx.stagings.note_possible_news();
    let (digest, sees_admission) = (policy_digest(&waves.document, &cx.signing_key), cx.sees_admission(policy));
    let staged = cx.stagings.get_or_add(policy);
    staged.latest.take_if(|latest| latest.id.policy != digest);
    staged.input_versions.clear();
    let compiled = match &mut staged.previous {
        Previous::Known(revision, _) if revision.id.policy == digest => return,
        Previous::Known(revision, compiled) => {
            *compiled = compiled.take().or_else(|| revision.compile());
            compiled.clone()
        }
        _ => None,
    };
    let bind =
        |compiled: Arc<_>| cx.policies.bind_rules(policy, &compiled, cx.cache.kinds.catalog(), sees_admission).ok();
    policies::compare(rules, compiled.and_then(bind));
}

fn begin_to_stage(cx: &mut Context, policy: &PolicyId, rules: &[NewRule]) {
    let (Some(live), recorded) = (cx.policies.live(policy), cx.ledgers.get(policy).content()) else { return };
    let mut progress = WaveProgress::default();
    // An edit of the annotations alone leaves the generation as it is.
    let is_reshaped = cx.policies.rules_of(policy).zip(rules).any(|(old, new)| old.rule.shaping != new.rule.shaping);
    progress.baseline = (recorded.uid == live.uid && !is_reshaped).then_some(recorded.generation);
    progress.orders = live.controls.orders();
    let found = cx.stagings.get(policy).and_then(Staged::previous);
    progress.has_secret = recorded.waves.as_ref().is_some_and(|dropped| dropped.has_secret)
        || found.is_some_and(Revision::has_secret_data);
    if let Some(found) = found {
        (progress.revision, progress.id, progress.previous) = (1, found.id, Some(1));
        (progress.cause, progress.began) = ("found without its ledger".into(), ambient::now().as_second());
    }
    cx.ledgers.get_mut(policy).set_waves(Some(progress));
}

fn drop_revisions(cx: &mut Context, policy: &PolicyId) {
    let Some(progress) = cx.ledgers.waves(policy) else { return cx.stagings.remove(policy) };
    if progress.phase != Phase::Dropped {
        let mut dropped = WaveProgress::default();
        (dropped.phase, dropped.has_secret) = (Phase::Dropped, progress.has_secret);
        cx.ledgers.get_mut(policy).set_waves(Some(dropped));
        *cx.stagings.get_or_add(policy) = Staged::default();
    }
}

/// Starts a roll-out for each policy that, with its inputs, is no longer its latest revision. It has to come before any
/// evaluation.
pub fn look_for_new(work: &mut Work, cx: &mut Context) {
    if !cx.stagings.take_possible_news() || !cx.leadership.leads() {
        return;
    }
    for policy in cx.stagings.policies() {
        let Some(latest) = make_revision(cx, &policy) else { continue };
        let (Some(staged), Some(live), Some(waves)) =
            (cx.stagings.get_mut(&policy), cx.policies.live(&policy), cx.policies.waves(&policy))
        else {
            continue;
        };
        let (id, stored) = (latest.id, staged.previous().map(|previous| previous.id));
        staged.latest = Some(Arc::new(latest));
        (staged.wave_began, staged.checks, staged.storage_error, staged.has_written_ahead) = Default::default();
        let Some(mut progress) = cx.ledgers.waves(&policy).cloned() else { continue };
        let latest = Latest { id, generation: live.generation, first_wave: waves.listed.first() };
        let earlier = progress.id;
        progress.note_latest(latest, stored, ambient::now().as_second());
        // An approval is for what its giver has seen. An aborted edit keeps its number when a source changes.
        if progress.id != earlier {
            progress.orders.0 = live.controls.orders().0;
        }
        cx.ledgers.get_mut(&policy).set_waves(Some(progress));
        serve_anew(work, cx, &policy);
    }
}

/// `None` if the latest revision stands, or if what the policy reads is not known.
fn make_revision(cx: &mut Context, policy: &PolicyId) -> Option<Revision> {
    let waves = cx.policies.waves(policy).filter(|_| cx.policies.invalid(policy).is_none())?;
    let staged = cx.stagings.get_mut(policy).filter(|staged| staged.being_stored.is_none())?;
    let rules = cx.policies.rules_of(policy);
    let selections: Vec<&Selection> = rules.clone().flat_map(staged_inputs).collect();
    let versions: Vec<_> = selections.iter().map(|selection| cx.cache.lookups.version_of(selection)).collect();
    if staged.latest.is_some() && staged.input_error.is_none() && staged.input_versions == versions {
        return None;
    }
    staged.input_error = None;
    let mut inputs = FrozenInputs::default();
    for selection in &selections {
        let read = Read::Objects(Selection::clone(selection));
        match cx.cache.lookups.answer(&read, policy) {
            Ok(objects) => inputs.insert(selection, objects),
            Err(Unavailable::Pending) => {
                cx.cache.lookups.keep_open(&read, policy);
                return None;
            }
            Err(lack) => {
                staged.input_error = Some(Secrecy::NONE.clear(draft!["no change is rolled out: ", lack]).to_string());
                return None;
            }
        }
    }
    let mut kinds = selections.iter().map(|own| &own.resource).chain(rules.flat_map(|bound| &bound.binding.targets));
    let made = Revision::new(waves.document.clone(), inputs, kinds.any(|kind| kind.is_secret()), &cx.signing_key);
    staged.input_versions = versions;
    let made = made.map_err(|why| staged.input_error = Some(why)).ok()?;
    staged.latest.as_ref().is_none_or(|latest| latest.id != made.id).then_some(made)
}

/// What a rule reads for every trigger, and that changes only when someone means it to. Another lookup, such as that of
/// a Deployment or of all Secrets, would start one roll-out after another.
fn staged_inputs(bound: &BoundRule) -> impl Iterator<Item = &Selection> {
    bound.binding.reads.iter().filter_map(|read| {
        let Read::Objects(selection) = read else { return None };
        let kind = &selection.resource;
        let holds_settings =
            kind.is_secret() || *kind == *well_known::CONFIG_MAP || bound.binding.targets.contains(kind);
        (holds_settings && (selection.key().is_some() || !selection.namespace.is_empty())).then_some(selection)
    })
}

/// For when any namespace may be due another revision than it has.
pub fn serve_anew(work: &mut Work, cx: &mut Context, policy: &PolicyId) {
    for rule in cx.policies.rules_of(policy).map(BoundRule::id) {
        let items = work.generator.items().of_rule(rule).map(|(uid, _)| ItemId::new(rule, uid));
        for id in items.collect::<Vec<_>>() {
            generate::triggers::input_changed(&mut work.generator, id, Lane::Bulk);
        }
    }
    generate::turns::wake_unclaimed_of(&mut work.generator, policy);
    mutate::waves::release(&mut work.mutator, cx, policy);
}
