//! Acts on each decision about a downstream as far as that takes no call, and says which call it takes.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    adoption, brake, claims, evaluation, executions, facts,
    generator::Generator,
    handover,
    outcomes::{set_failures, set_failures_beside, succeed},
    provenance,
    recent_renderings::MANY_OBJECTS,
    slot::Slot,
    slots::{Awaited, Turn},
    triggers,
};
use crate::{
    api::{identity::Uid, labels::TAKE_OVER, resource::ObjectKey},
    controller::{
        context::Context,
        queue::{Lane, Party, Purpose},
        report::Event,
    },
    message::{Draft, Message, Secrecy, draft},
    plan::{
        self, Attempt, Carryover, Check, Claim, ClaimMode, Comparison, Decision, Desired, ItemId, Likeness, Observed,
        Wait,
    },
    policy::{Operations, Scope},
};

/// How often a downstream is read by name when we may not list its kind.
const READ_EVERY: Duration = Duration::from_secs(30);

/// What the worker is to do next.
pub enum Step {
    /// There is nothing to do until something changes.
    Stop,
    /// The object is as it should be.
    Done,
    /// Someone else's object has the name. No watch shows that one go, so this is retried like a call that failed.
    Fail(ItemId, Message),
    Read(Scope),
    Confirm(ItemId, Vec<Check>),
    Write(Box<WriteRequest>),
    /// Ask the server what it would make of the write. If that is what is there, this receipt spares the write.
    Try(Box<WriteRequest>, u64),
    Remove(RemoveRequest),
}

pub struct WriteRequest {
    pub item: ItemId,
    pub decision: Decision,
    pub mode: ClaimMode,
    pub scope: Scope,
    pub desired: Desired,
    pub observed: Option<Observed>,
    pub carryover: Carryover,
}

pub struct RemoveRequest {
    pub item: ItemId,
    /// A deletion or a release, with its reason.
    pub decision: Decision,
    pub scope: Scope,
    pub uid: Uid,
    pub version: Option<String>,
}

pub fn next(generator: &mut Generator, cx: &mut Context, turn: &Turn, attempt: &Attempt) -> Step {
    let key = &turn.key;
    serve_dormant_owners(generator, cx, turn);
    let decision = facts::decide(generator, cx, key, attempt);
    tracing::debug!("decided: {decision}");
    // While a rule or a watch starts anew, nothing is known to be wrong.
    if !matches!(decision, Decision::InSync(_) | Decision::Read | Decision::Wait(Wait::Watches)) {
        generator.slots.get_mut(key).into_iter().for_each(Slot::note_out_of_sync);
    }
    let Some(slot) = generator.slots.get(key) else { return Step::Stop };
    let winner = facts::winner(generator, cx, slot).cloned();
    let Some(item) = winner.as_ref().map(|winner| winner.item.clone()).or_else(|| slot.owner().map(ItemId::of_owner))
    else {
        stop_without_item(generator, cx, turn, decision);
        return Step::Stop;
    };
    // A write whose reply was lost has done its work all the same, and a restart must not do that again.
    let is_done_once = winner.as_ref().is_some_and(|winner| winner.mode != ClaimMode::Synchronized);
    if is_done_once && slot.retry().failures() > 0 && matches!(decision, Decision::InSync(_) | Decision::LeaveAlone) {
        cx.ledgers.get_mut(&item.rule.policy).save_soon();
    }
    match (decision, winner) {
        (Decision::InSync(comparison), Some(winner)) => {
            settle(generator, cx, key, &winner, comparison);
            Step::Done
        }
        (decision @ (Decision::Create | Decision::Update), Some(winner)) => {
            prepare_write(generator, cx, turn, &winner, decision, attempt)
        }
        (Decision::LeaveAlone, Some(winner)) if winner.mode == ClaimMode::Synchronized => {
            let remedy = draft!["delete it, or annotate the policy with ", TAKE_OVER, "=true"];
            Step::Fail(item, Secrecy::NONE.clear(draft![key, " already exists, and someone else made it: ", remedy]))
        }
        (Decision::LeaveAlone, Some(winner)) => {
            leave_alone(generator, cx, turn, &winner, attempt);
            Step::Done
        }
        (decision @ (Decision::Delete(_) | Decision::Release(_)), _) => {
            slot.observed().map_or(Step::Stop, |observed| {
                let scope = cx.scope_of(&item.rule.policy);
                Step::Remove(RemoveRequest {
                    item,
                    decision,
                    scope,
                    uid: observed.uid.clone(),
                    version: observed.resource_version(),
                })
            })
        }
        (Decision::Confirm(checks), _) => Step::Confirm(item, checks),
        (Decision::Read, _) => {
            generator.slots.push_at(key, Instant::now() + READ_EVERY);
            Step::Read(cx.scope_of(&item.rule.policy))
        }
        // Every object that is counted is then either waiting or let through, so this recurs only once.
        (Decision::CountDeletions, _) => {
            brake::count(generator, cx, &item.rule.policy);
            next(generator, cx, turn, attempt)
        }
        (Decision::Conflict(maker), _) => {
            let message = Secrecy::NONE.clear(plan::conflict_message(key, &maker.rule));
            // No watch shows an object go that has lost its labels.
            if slot.observed().is_some_and(|observed| !observed.labelled) {
                return Step::Fail(item, message);
            }
            set_failures(generator, cx, key, vec![(item, message)]);
            generator.slots.set_aside(key, Awaited::Verdict(maker.trigger), turn.lane);
            Step::Stop
        }
        (decision @ Decision::Wait(Wait::Resume(_)), Some(winner)) => {
            report_wait_for_suspended(generator, cx, key, &winner);
            stop_without_item(generator, cx, turn, decision);
            Step::Stop
        }
        (Decision::Wait(Wait::Ledger), _) => {
            generator.slots.await_ledger(key, &item.rule.policy, turn.lane);
            Step::Stop
        }
        (Decision::Keep(_), _) => {
            keep(generator, cx, turn, &item, item.trigger.clone());
            Step::Stop
        }
        (Decision::Wait(Wait::Verdict(trigger)), _) => {
            keep(generator, cx, turn, &item, trigger);
            Step::Stop
        }
        (decision, _) => {
            stop_without_item(generator, cx, turn, decision);
            Step::Stop
        }
    }
}

/// Acts on the decisions that end the turn and concern no item in particular.
fn stop_without_item(generator: &mut Generator, cx: &mut Context, turn: &Turn, decision: Decision) {
    let (key, slots) = (&turn.key, &mut generator.slots);
    match decision {
        Decision::Drop => drop_with_namespace(generator, cx, key),
        // A live trigger's claim stays, because a namespace of that name may come.
        Decision::Nothing | Decision::Wait(Wait::Namespace) => succeed(generator, cx, key, Vec::new()),
        Decision::Wait(Wait::OwnEvaluation) => set_failures(generator, cx, key, Vec::new()),
        Decision::Wait(Wait::Until(until)) => slots.push_at(key, until),
        Decision::Wait(Wait::Watches) => slots.set_aside(key, Awaited::Progress, turn.lane),
        Decision::Wait(Wait::Evaluations) => slots.await_evaluations(key, turn.lane),
        Decision::Wait(Wait::Resume(_)) => slots.set_aside(key, Awaited::Resume, turn.lane),
        // The brake has a list of what waits for it.
        _ => {}
    }
}

/// Serves a dormant trigger once it turns out to have this downstream: after a restore, a rename or a hand-over.
fn serve_dormant_owners(generator: &mut Generator, cx: &mut Context, turn: &Turn) {
    let Some((slot, owner)) = generator.slots.get(&turn.key).and_then(|slot| Some((slot, slot.owner()?))) else {
        return;
    };
    let dormant =
        slot.claims().iter().filter(|claim| !claim.is_active() && claim.fingerprint.is_some()).map(|claim| &claim.item);
    let is_on_offer_to = |id: &ItemId| {
        id.trigger == owner.trigger_uid
            && !owner.rule.policy.distrusts(&id.rule.policy)
            && brake::is_on_offer(generator, cx, &owner.rule.policy, &turn.key)
    };
    let is_its = |id: &&ItemId| handover::is_made_for(&generator.items, cx, owner, id) || is_on_offer_to(id);
    let owners: Vec<ItemId> = dormant.filter(is_its).cloned().collect();
    for id in owners {
        if let Some(item) = generator.items.get_mut(&id) {
            item.add_operations(Operations::ANY_LIVE);
        }
        evaluation::evaluate_for_write(generator, cx, &id, turn.lane);
    }
}

/// Renders the winner's content. An object that Kyverno made may then turn out to be right as it is.
fn prepare_write(
    generator: &mut Generator,
    cx: &mut Context,
    turn: &Turn,
    winner: &Claim,
    decision: Decision,
    attempt: &Attempt,
) -> Step {
    let (key, id) = (&turn.key, &winner.item);
    // If the item wants something else by now, its evaluation has queued the slot again.
    let Some(mut desired) = rendering_of(generator, cx, turn, winner) else {
        if generator.items.is_pending(id) {
            generator.slots.set_aside(key, Awaited::Progress, turn.lane);
        }
        return Step::Stop;
    };
    if !desired.secrecy.is_needed() {
        desired.secrecy = Secrecy::of_stored(key);
    }
    let likeness = adoption::likeness(generator, cx, id, &desired);
    let has_unread_values = |observed| adoption::has_unread_values(cx, &id.rule, &desired, observed);
    let is_to_be_read = !attempt.has_tried && generator.slots.observed(key).is_some_and(has_unread_values);
    if likeness.filter(|_| !is_to_be_read).is_some_and(|likeness| {
        adoption::try_to_adopt(&mut generator.slots, &mut cx.ledgers, &id.rule, &desired, likeness)
    }) {
        settle(generator, cx, key, winner, Comparison::JustWritten);
        return Step::Done;
    }
    let Some(slot) = generator.slots.get(key) else { return Step::Stop };
    let takeover = provenance::takeover(cx, &id.rule.policy);
    let request = Box::new(WriteRequest {
        item: id.clone(),
        decision,
        mode: winner.mode,
        scope: cx.scope_of(&id.rule.policy),
        carryover: slot
            .observed()
            .map(|observed| plan::carryover(observed, slot.former_stamp(), &desired, takeover))
            .unwrap_or_default(),
        observed: slot.observed().cloned(),
        desired,
    });
    match likeness {
        Some(Likeness::Unproven(receipt)) if !attempt.has_tried => Step::Try(request, receipt),
        _ => Step::Write(request),
    }
}

fn rendering_of(generator: &mut Generator, cx: &mut Context, turn: &Turn, winner: &Claim) -> Option<Desired> {
    let (id, wanted) = (&winner.item, winner.fingerprint?);
    // An unproven trigger may have turned out to be a downstream since it was evaluated.
    let is_current = !generator.items.is_queued(id) && !generator.items.get(id)?.trigger().maker.is_uncertain();
    let recent = generator.renderings.take(&turn.key, wanted);
    if is_current && recent.is_some() {
        return recent;
    }
    // In another party's turn it would be started again at once.
    let party = generator.slots.get(&turn.key)?.party();
    if party == Party::of(&id.rule.policy) && cx.pace.rest_of(&party, Purpose::Write).is_some() {
        generator.slots.push(&turn.key, turn.lane);
        return None;
    }
    evaluation::evaluate_for_write(generator, cx, id, turn.lane);
    // The item's other objects are written while their content is at hand.
    if let Some(item) = generator.items.get(id).filter(|item| item.claims().len() >= MANY_OBJECTS) {
        generator.slots.hasten(item.claims());
    }
    generator.renderings.take(&turn.key, wanted)
}

/// The object is as the winner wants it. The other claimants learn that they have lost.
fn settle(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, winner: &Claim, comparison: Comparison) {
    let (Some(slot), Some(wanted)) = (generator.slots.get_mut(key), winner.fingerprint) else { return };
    slot.note_met(wanted);
    match comparison {
        Comparison::Same => slot.set_receipt(None),
        Comparison::SameByReceipt(receipt) => slot.set_receipt(Some(receipt)),
        _ => {}
    }
    let (mut failures, mut finished, mut has_synchronized) = (Vec::new(), Vec::new(), false);
    for claim in slot.claims().iter().filter(|claim| claim.is_active()) {
        let loss = plan::loss(key, claim, winner).map(|draft| Secrecy::NONE.clear(draft));
        if claim.mode == ClaimMode::Once {
            finished.push((claim.item.clone(), loss));
        } else {
            has_synchronized = true;
            failures.extend(loss.map(|message| (claim.item.clone(), message)));
        }
    }
    for (id, loss) in finished {
        if let Some(message) = loss.filter(|_| id.rule != winner.item.rule) {
            cx.emit(&id.rule, Event::rule_error(&id.rule, message));
        }
        claims::finish(generator, cx, key, &id);
    }
    // The winner's claim has ended, so the next claimant has to find out what it is waiting for.
    if winner.mode == ClaimMode::Once && has_synchronized {
        generator.slots.push(key, Lane::Bulk);
    }
    failures.extend(describe_fight(generator, key).map(|message| (winner.item.clone(), message)));
    succeed(generator, cx, key, failures);
    executions::note(generator.slots.get_or_add(key), &mut cx.ledgers);
}

/// The winner writes nothing until its policy is resumed, and the policies that run must not look healthy meanwhile.
fn report_wait_for_suspended(generator: &mut Generator, cx: &mut Context, key: &ObjectKey, winner: &Claim) {
    let Some(slot) = generator.slots.get(key) else { return };
    let waiting = || {
        let policy = Draft::words(winner.item.rule.policy.to_string());
        draft![key, " waits for policy ", policy, ", which comes first and is suspended: resume or delete that policy"]
    };
    let is_running = |claim: &&Claim| claim.is_active() && !cx.policies.is_suspended(&claim.item.rule.policy);
    let failures =
        slot.claims().iter().filter(is_running).map(|claim| {
            (claim.item.clone(), Secrecy::NONE.clear(plan::loss(key, claim, winner).unwrap_or_else(waiting)))
        });
    let failures = failures.collect();
    set_failures_beside(generator, cx, key, Some(&winner.item), failures);
}

/// Says who keeps undoing our repairs, and arranges to look again when the fight would be over.
fn describe_fight(generator: &mut Generator, key: &ObjectKey) -> Option<Message> {
    let fight = generator.slots.get_mut(key)?.review_fight()?;
    let repairs = fight.repairs;
    let writer =
        fight.other_writer.as_ref().map_or("another writer".into(), |manager| format!("field manager {manager:?}"));
    generator.slots.push_at(key, repairs.end());
    repairs.is_slowed().then(|| {
        let remedy = ", so repairs are slowed down: stop it, or change the rule";
        Secrecy::NONE.clear(draft![Draft::words(writer), " keeps changing or deleting ", key, remedy])
    })
}

/// For a claim that is met once.
fn leave_alone(generator: &mut Generator, cx: &mut Context, turn: &Turn, claim: &Claim, attempt: &Attempt) {
    let (key, id) = (&turn.key, &claim.item);
    let is_ours =
        generator.slots.get(key).and_then(|slot| slot.owner()).is_some_and(|owner| owner.is_of(&id.rule.policy));
    if !is_ours && attempt.written.is_none() {
        let remedy = if id.rule.policy.family.is_classic() {
            "with synchronize it would be taken over"
        } else {
            "delete it and touch the trigger to have it generated"
        };
        let message = Secrecy::NONE.clear(draft![key, " already exists and is left as it is; ", remedy]);
        cx.emit(&id.rule, Event::rule_error(&id.rule, message));
    }
    claims::finish(generator, cx, key, id);
    // Whoever else claims the object gets a turn, and so does the clean-up that this claim held up.
    if generator.slots.get(key).is_some_and(Slot::has_active_claim) || claims::is_kept_in_step(generator, cx, key) {
        generator.slots.push(key, turn.lane);
    }
    if let Some(occupant) = generator.slots.observed(key).map(|observed| observed.uid.clone()) {
        triggers::reconsider(generator, cx, &occupant);
    }
    succeed(generator, cx, key, Vec::new());
}

/// Leaves an unclaimed object as it is until the awaited trigger is evaluated or goes.
fn keep(generator: &mut Generator, cx: &mut Context, turn: &Turn, maker: &ItemId, awaited: Uid) {
    // A rule without `synchronize` keeps everything whatever happens, so its many objects need not be set aside.
    if cx.policies.rule(&maker.rule).is_none_or(|bound| bound.rule.synchronize) {
        generator.slots.set_aside(&turn.key, Awaited::Verdict(awaited), turn.lane);
    }
    set_failures(generator, cx, &turn.key, Vec::new());
}

/// For a downstream whose namespace is terminating or gone. Nothing is called or reported for it.
pub fn drop_with_namespace(generator: &mut Generator, cx: &mut Context, key: &ObjectKey) {
    let Some(slot) = generator.slots.get(key) else { return };
    let is_unmet = |claim: &Claim| claim.is_active() && claim.fingerprint.is_some() && !slot.has_met(claim.fingerprint);
    if slot.claims().iter().any(is_unmet) || slot.retry().failures() > 0 || slot.claim_end().is_some() {
        cx.count_dropped("namespace_gone");
    }
    let claimants = slot.claims().iter().map(|claim| &claim.item);
    let one_offs: Vec<ItemId> =
        claimants.filter(|id| generator.items.get(id).is_some_and(|item| item.is_one_off())).cloned().collect();
    one_offs.iter().for_each(|id| claims::finish(generator, cx, key, id));
    succeed(generator, cx, key, Vec::new());
}
