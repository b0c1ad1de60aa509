//! The next step for one downstream, from what is known of it. Every write, wait and deletion is decided here.

use std::fmt;

use tokio::time::Instant;

use super::{
    check::Check,
    claim::ItemId,
    content::Fingerprint,
    removal::{DeleteCause, Verdict},
};
use crate::{api::identity::Uid, policy::PolicyId};

/// Whether a namespace can hold objects.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Presence {
    Live,
    Terminating,
    /// It is gone, or so new that the watch has not shown it yet.
    Absent,
}

#[derive(Debug, Clone)]
pub struct SlotFacts {
    pub namespace: Presence,
    /// One of its claims is for a deletion or an admission request, which nothing would bring back.
    pub has_one_off: bool,
    /// The end of a backoff, of the pause after a deletion, or of the pause in a fight with another writer.
    pub paused_until: Option<Instant>,
    pub demand: Demand,
}

#[derive(Debug, Clone)]
pub enum Demand {
    Claimed(Claimed),
    /// Nothing claims it, and it holds an object that we made.
    Unclaimed(Unclaimed),
    None,
}

/// The facts about the claim that wins.
#[derive(Debug, Clone)]
pub struct Claimed {
    pub item: ItemId,
    pub is_rule_running: bool,
    pub watch: DownstreamWatch,
    /// An object is there that the rule may not overwrite.
    pub is_name_taken: bool,
    /// The object's maker, if it outranks the claimant and may still want the object.
    pub prevailing_maker: Option<ItemId>,
    /// The name is free, and a rule that comes first and would not take it back has yet to be evaluated for the trigger.
    pub has_unevaluated_senior: bool,
    /// `None` while the item cannot be evaluated.
    pub comparison: Option<Comparison>,
    pub is_suspended: bool,
    pub is_ledger_stored: bool,
    /// The object has been created and deleted over and over, and may not be created again before this.
    pub cycle_pause: Option<Instant>,
    /// Empty for a synchronized claim, whose mistakes the next change corrects.
    pub checks: Vec<Check>,
}

/// How far the watch on the downstream's kind can be trusted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DownstreamWatch {
    Synced,
    /// We may not list the kind, so each object is read by name.
    Denied,
    Starting,
}

/// How what is there compares with what is wanted.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Comparison {
    Missing,
    Differs,
    Same,
    /// It differs only by what the server did to our write, as this receipt shows.
    SameByReceipt(u64),
    /// It was written in this turn.
    JustWritten,
    /// It is a Job or Pod that ran to its end and was cleaned up.
    HasRun,
}

#[derive(Debug, Clone)]
pub struct Unclaimed {
    pub maker: ItemId,
    pub verdict: Verdict,
    /// Every item that could want an object of its kind has been evaluated.
    pub has_every_claim: bool,
    pub brake: BrakeState,
    pub is_suspended: bool,
    /// Its wave is not stored yet, so after a crash the object would be made again.
    pub awaits_ledger: bool,
    pub checks: Vec<Check>,
}

/// How the brake on mass deletion stands for one object.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum BrakeState {
    /// The deletion does not count towards the brake, or has been let through.
    Passes,
    /// The policy's deletions cannot be counted yet. A part of them would pass for a small change.
    Uncountable,
    Uncounted,
    Waiting,
}

/// What one turn of a downstream has established so far.
#[derive(Debug, Default)]
pub struct Attempt {
    pub has_read: bool,
    pub confirmed: Vec<Check>,
    /// The server has been asked what it would make of the update.
    pub has_tried: bool,
    pub written: Option<Fingerprint>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    InSync(Comparison),
    Create,
    Update,
    Delete(DeleteCause),
    /// Take our labels off and leave it, for this reason.
    Release(&'static str),
    /// Nothing wants it, but it stays, for this reason.
    Keep(&'static str),
    /// Someone else's object has the name, and stays as it is. A synchronized claim fails for as long as that lasts.
    LeaveAlone,
    /// The object belongs to this other item.
    Conflict(ItemId),
    /// Its namespace is being deleted, so no call is made and nothing is reported.
    Drop,
    /// Nothing wants it, and nothing of ours is there.
    Nothing,
    /// Read the object by name, then decide again.
    Read,
    /// Count what else the policy would delete, then decide again.
    CountDeletions,
    /// Make sure that the caches are not behind, then decide again.
    Confirm(Vec<Check>),
    Wait(Wait),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Wait {
    Namespace,
    Until(Instant),
    /// For its rule to start, or for the list of its kind.
    Watches,
    Ledger,
    /// For the item that claims it to be evaluated without an error.
    OwnEvaluation,
    /// For all the items that might claim it or its like.
    Evaluations,
    /// For the trigger with this UID to be evaluated, or to go.
    Verdict(Uid),
    Resume(PolicyId),
    Brake,
    /// Only a dry run says this, for a write that it would make and the controller holds back.
    Wave,
}

pub fn decide(facts: &SlotFacts, attempt: &Attempt) -> Decision {
    match facts.namespace {
        Presence::Terminating => return Decision::Drop,
        // The watch on namespaces may only be behind. One-off work cannot wait for it, so the server gets to answer.
        Presence::Absent if !facts.has_one_off => return Decision::Wait(Wait::Namespace),
        Presence::Absent | Presence::Live => {}
    }
    if let Some(until) = facts.paused_until
        && attempt.written.is_none()
    {
        return Decision::Wait(Wait::Until(until));
    }
    match &facts.demand {
        Demand::Claimed(claimed) => decide_claimed(claimed, attempt),
        Demand::Unclaimed(unclaimed) => decide_unclaimed(unclaimed, attempt),
        Demand::None => Decision::Nothing,
    }
}

fn decide_claimed(facts: &Claimed, attempt: &Attempt) -> Decision {
    if !facts.is_rule_running || facts.watch == DownstreamWatch::Starting {
        return Decision::Wait(Wait::Watches);
    }
    if facts.watch == DownstreamWatch::Denied && !attempt.has_read {
        return Decision::Read;
    }
    if facts.is_name_taken {
        return Decision::LeaveAlone;
    }
    if let Some(maker) = &facts.prevailing_maker {
        return Decision::Conflict(maker.clone());
    }
    // A terminating object is repaired too, because a finalizer can keep it in force for ever.
    let write = match facts.comparison {
        None => return Decision::Wait(Wait::OwnEvaluation),
        Some(Comparison::Missing) => Decision::Create,
        Some(Comparison::Differs) => Decision::Update,
        Some(comparison) => return Decision::InSync(comparison),
    };
    if facts.has_unevaluated_senior {
        return Decision::Wait(Wait::Evaluations);
    }
    if facts.is_suspended {
        return Decision::Wait(Wait::Resume(facts.item.rule.policy.clone()));
    }
    // Without a stored ledger, nothing would clean the object up if its policy were deleted while we are down.
    if !facts.is_ledger_stored {
        return Decision::Wait(Wait::Ledger);
    }
    if let (Decision::Create, Some(until)) = (&write, facts.cycle_pause) {
        return Decision::Wait(Wait::Until(until));
    }
    after_checks(&facts.checks, attempt, write)
}

fn decide_unclaimed(facts: &Unclaimed, attempt: &Attempt) -> Decision {
    let removal = match &facts.verdict {
        Verdict::Keep(why) => return Decision::Keep(why),
        Verdict::Undecided(trigger) => return Decision::Wait(Wait::Verdict(trigger.clone())),
        Verdict::Release(why) => Decision::Release(why),
        Verdict::Delete(cause) => Decision::Delete(*cause),
    };
    if !facts.has_every_claim || facts.brake == BrakeState::Uncountable {
        return Decision::Wait(Wait::Evaluations);
    }
    if facts.is_suspended {
        return Decision::Wait(Wait::Resume(facts.maker.rule.policy.clone()));
    }
    if facts.awaits_ledger {
        return Decision::Wait(Wait::Ledger);
    }
    match facts.brake {
        BrakeState::Uncounted => Decision::CountDeletions,
        BrakeState::Waiting => Decision::Wait(Wait::Brake),
        BrakeState::Passes | BrakeState::Uncountable => after_checks(&facts.checks, attempt, removal),
    }
}

fn after_checks(checks: &[Check], attempt: &Attempt, then: Decision) -> Decision {
    if checks.is_empty() || checks == attempt.confirmed { then } else { Decision::Confirm(checks.to_vec()) }
}

/// The words of the debug log and of `offshoot explain`.
impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::InSync(Comparison::HasRun) => f.write_str("nothing: it has run to its end"),
            Self::InSync(_) => f.write_str("nothing: it is as the rule wants it"),
            Self::Create => f.write_str("create it"),
            Self::Update => f.write_str("update it"),
            Self::Delete(cause) => write!(f, "delete it: {cause}"),
            Self::Release(why) => write!(f, "release it: {why}"),
            Self::Keep(why) => write!(f, "keep it: {why}"),
            Self::LeaveAlone => f.write_str("leave it alone: the rule may not overwrite it"),
            Self::Conflict(maker) => write!(f, "leave it to {}, which comes first", maker.rule),
            Self::Drop => f.write_str("nothing: its namespace is being deleted"),
            Self::Nothing => f.write_str("nothing: no rule is about to write it"),
            Self::Read => f.write_str("read it by name: its kind may not be listed"),
            Self::CountDeletions => f.write_str("count the policy's deletions"),
            Self::Confirm(checks) => write!(f, "confirm {} inputs with live reads", checks.len()),
            Self::Wait(wait) => write!(f, "wait for {wait}"),
        }
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Namespace => f.write_str("its namespace"),
            Self::Until(_) => f.write_str("the next try"),
            Self::Watches => f.write_str("its rule's watches"),
            Self::Ledger => f.write_str("its policy's ledger to be stored"),
            Self::OwnEvaluation => f.write_str("its rule to be evaluated without an error"),
            Self::Evaluations => f.write_str("the rules that might want it"),
            Self::Verdict(trigger) => write!(f, "a verdict on the trigger with the UID {trigger}"),
            Self::Resume(policy) => write!(f, "policy {policy} to be resumed"),
            Self::Brake => f.write_str("the brake on mass deletion"),
            Self::Wave => f.write_str("its wave of the roll-out"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::policy::RuleId;

    fn item() -> ItemId {
        ItemId::new(&Arc::new(RuleId::default()), &"trigger".into())
    }

    fn checks() -> Vec<Check> {
        vec![Check::Policy(PolicyId::default())]
    }

    fn slot(demand: Demand) -> SlotFacts {
        SlotFacts { namespace: Presence::Live, has_one_off: false, paused_until: None, demand }
    }

    fn missing() -> Claimed {
        Claimed {
            item: item(),
            is_rule_running: true,
            watch: DownstreamWatch::Synced,
            is_name_taken: false,
            prevailing_maker: None,
            has_unevaluated_senior: false,
            comparison: Some(Comparison::Missing),
            is_suspended: false,
            is_ledger_stored: true,
            cycle_pause: None,
            checks: Vec::new(),
        }
    }

    fn unwanted() -> Unclaimed {
        Unclaimed {
            maker: item(),
            verdict: Verdict::Delete(DeleteCause::RuleDeleted),
            has_every_claim: true,
            brake: BrakeState::Passes,
            awaits_ledger: false,
            is_suspended: false,
            checks: checks(),
        }
    }

    #[test]
    fn a_claimed_object_is_written_only_when_nothing_stands_in_the_way() {
        let (soon, resume) = (Instant::now(), Decision::Wait(Wait::Resume(PolicyId::default())));
        let differs = Claimed { comparison: Some(Comparison::Differs), ..missing() };
        let same = Claimed { comparison: Some(Comparison::Same), ..missing() };
        let cases = [
            (missing(), Decision::Create),
            (differs.clone(), Decision::Update),
            (same.clone(), Decision::InSync(Comparison::Same)),
            (
                Claimed { is_suspended: true, is_ledger_stored: false, ..same.clone() },
                Decision::InSync(Comparison::Same),
            ),
            (Claimed { comparison: Some(Comparison::HasRun), ..missing() }, Decision::InSync(Comparison::HasRun)),
            (Claimed { comparison: None, ..missing() }, Decision::Wait(Wait::OwnEvaluation)),
            (Claimed { is_rule_running: false, ..missing() }, Decision::Wait(Wait::Watches)),
            (Claimed { watch: DownstreamWatch::Starting, ..missing() }, Decision::Wait(Wait::Watches)),
            (Claimed { watch: DownstreamWatch::Denied, ..same }, Decision::Read),
            (Claimed { is_name_taken: true, ..differs.clone() }, Decision::LeaveAlone),
            (Claimed { prevailing_maker: Some(item()), ..differs.clone() }, Decision::Conflict(item())),
            (Claimed { is_suspended: true, ..missing() }, resume),
            (Claimed { is_ledger_stored: false, ..missing() }, Decision::Wait(Wait::Ledger)),
            (Claimed { cycle_pause: Some(soon), ..missing() }, Decision::Wait(Wait::Until(soon))),
            (Claimed { cycle_pause: Some(soon), ..differs }, Decision::Update),
            (Claimed { checks: checks(), ..missing() }, Decision::Confirm(checks())),
        ];
        for (facts, expected) in cases {
            assert_eq!(decide(&slot(Demand::Claimed(facts.clone())), &Attempt::default()), expected, "{facts:?}");
        }
    }

    #[test]
    fn an_unclaimed_object_goes_only_past_every_doubt() {
        let confirmed = Attempt { confirmed: checks(), ..Attempt::default() };
        let cases = [
            (unwanted(), Decision::Delete(DeleteCause::RuleDeleted)),
            (Unclaimed { verdict: Verdict::Release("why"), ..unwanted() }, Decision::Release("why")),
            (Unclaimed { verdict: Verdict::Keep("why"), ..unwanted() }, Decision::Keep("why")),
            (
                Unclaimed { verdict: Verdict::Undecided("other".into()), ..unwanted() },
                Decision::Wait(Wait::Verdict("other".into())),
            ),
            (Unclaimed { awaits_ledger: true, ..unwanted() }, Decision::Wait(Wait::Ledger)),
            (Unclaimed { has_every_claim: false, ..unwanted() }, Decision::Wait(Wait::Evaluations)),
            (Unclaimed { brake: BrakeState::Uncountable, ..unwanted() }, Decision::Wait(Wait::Evaluations)),
            (Unclaimed { brake: BrakeState::Uncounted, ..unwanted() }, Decision::CountDeletions),
            (Unclaimed { brake: BrakeState::Waiting, ..unwanted() }, Decision::Wait(Wait::Brake)),
            (
                Unclaimed { is_suspended: true, brake: BrakeState::Uncounted, ..unwanted() },
                Decision::Wait(Wait::Resume(PolicyId::default())),
            ),
        ];
        for (facts, expected) in cases {
            assert_eq!(decide(&slot(Demand::Unclaimed(facts.clone())), &confirmed), expected, "{facts:?}");
        }
    }

    #[test]
    fn what_was_confirmed_counts_only_while_the_checks_stay_the_same() {
        let facts = slot(Demand::Unclaimed(unwanted()));
        for confirmed in [Vec::new(), vec![Check::Namespace("shop".into())]] {
            assert_eq!(decide(&facts, &Attempt { confirmed, ..Attempt::default() }), Decision::Confirm(checks()));
        }
    }

    #[test]
    fn the_namespace_and_a_pause_come_before_any_claim() {
        let (soon, wanted) = (Instant::now(), slot(Demand::Claimed(missing())));
        let cases = [
            (SlotFacts { namespace: Presence::Terminating, has_one_off: true, ..wanted.clone() }, Decision::Drop),
            (SlotFacts { namespace: Presence::Absent, ..wanted.clone() }, Decision::Wait(Wait::Namespace)),
            (SlotFacts { namespace: Presence::Absent, has_one_off: true, ..wanted.clone() }, Decision::Create),
            (SlotFacts { paused_until: Some(soon), ..wanted }, Decision::Wait(Wait::Until(soon))),
            (slot(Demand::None), Decision::Nothing),
        ];
        for (facts, expected) in cases {
            assert_eq!(decide(&facts, &Attempt::default()), expected, "{facts:?}");
        }
    }
}
