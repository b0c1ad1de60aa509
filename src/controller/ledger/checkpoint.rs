//! Moves a rule's checkpoints up to what it has done, and lists what it has not.

use std::collections::BTreeMap;

use super::{
    digests::{DIGEST_BYTES, Digests, uid_digest},
    eligibility::Eligibility,
    format::{PatchProgress, Progress, Revisions, RuleEntry},
    recall::{has_status, match_digest},
};
use crate::{
    ambient::{self, HashSet},
    api::identity::{Uid, Version},
    controller::{
        cache::{Trigger, Triggers},
        policies::{BoundRule, Policies},
    },
    plan::Moment,
    policy::Admission,
};

/// Past this many, unfinished triggers are listed by digest, which earlier releases do not read.
const MAX_OWED_BY_UID: usize = 256;
/// The same, for all of a policy's rules together.
const MAX_UIDS: usize = 10 * MAX_OWED_BY_UID;
/// This and the next two are for all of a policy's rules together. Past this one, the checkpoint waits for the rest.
const MAX_OWED_BY_DIGEST: usize = 20_000;
const MAX_UNMATCHED: usize = 10_000;
const MAX_REVISIONS: usize = 10_000;
/// For all of a policy's rules together. Past it, requesters are known only until the next restart.
const MAX_REQUESTER_BYTES: usize = 250_000;

/// How far a rule has come with one of its triggers.
pub struct TriggerProgress<'a> {
    pub trigger: &'a Trigger,
    /// A synchronized rule serves it, or a rule without `synchronize` still owes it a run.
    pub is_active: bool,
    pub eligibility: Eligibility,
    pub requester: Option<&'a Admission>,
}

pub enum Unfinished<'a> {
    /// The owed triggers are those that are active. If no evaluation waits, this has the namespaces' latest version.
    Generating { namespaces: Option<Version> },
    /// With the triggers that there was no room to list.
    Patching(PatchProgress, Vec<&'a Trigger>),
}

/// The rule's entry as it should be stored now.
pub fn advance<'a>(
    entry: &RuleEntry,
    bound: &BoundRule,
    triggers: &[TriggerProgress<'a>],
    unfinished: Unfinished<'a>,
    policies: &Policies,
    watches: &Triggers,
) -> RuleEntry {
    let (mut entry, is_complete) = (entry.clone(), bound.sees_every_trigger());
    if is_complete && !entry.passed_over.is_empty() {
        let present = uids_of(triggers);
        entry.passed_over.retain(|uid| present.contains(uid));
    }
    if is_complete || !bound.rule.synchronize {
        entry.progress.revisions = revisions(bound, triggers, policies);
    }
    if bound.rule.synchronize {
        if bound.rule.admission.is_some() && is_complete {
            entry.requesters = requesters(bound, triggers, policies);
        }
        return entry;
    }

    let progress = &mut entry.progress;
    progress.unmatched = unmatched(progress.unmatched.take(), bound, triggers, policies);
    let unlisted = match unfinished {
        Unfinished::Generating { namespaces } => {
            progress.namespaces = progress.namespaces.max(namespaces.unwrap_or_default());
            list_owed(progress, bound, triggers, policies)
        }
        Unfinished::Patching(patches, unlisted) => {
            progress.patches = patches;
            if bound.rule.scans() {
                // From here on the scan is either done or listed as due, so its checkpoint leaves the beginning.
                let kind = bound.id().policy.key().resource.qualified_plural();
                progress.checkpoints.insert(kind, Moment { version: Version::new(1), time: 1 });
            }
            unlisted
        }
    };
    move_checkpoints(progress, bound, &unlisted, watches);
    entry
}

/// Whether a rule that has just started has revisions to store, which no write of a downstream may come to do.
pub fn lacks_first_revisions(
    entry: &RuleEntry,
    bound: &BoundRule,
    triggers: &[TriggerProgress<'_>],
    policies: &Policies,
) -> bool {
    let stored = entry.progress.revisions.as_ref();
    stored.is_none_or(|known| known.match_digest != match_digest(&bound.rule))
        && revisions(bound, triggers, policies).is_some()
}

fn uids_of<'a>(triggers: &[TriggerProgress<'a>]) -> HashSet<&'a Uid> {
    triggers.iter().map(|progress| &progress.trigger.uid).collect()
}

/// No checkpoint passes an unfinished trigger that is not listed.
fn move_checkpoints(progress: &mut Progress, bound: &BoundRule, unlisted: &[&Trigger], watches: &Triggers) {
    let now = ambient::now().as_second();
    // Admission requests report every change to these, so a list that is allowed later must not count any of them again.
    for kind in &bound.binding.unlisted {
        if !progress.checkpoint(kind).is_beginning() {
            progress.checkpoints.insert(kind.qualified_plural(), Moment::NEVER);
        }
    }
    for (selection, watch) in watches.of(bound.watches()) {
        let mut last = progress.checkpoint(&selection.resource);
        let is_first_list = last == Moment::NEVER;
        if is_first_list {
            last = Moment::default();
        } else if last.is_takeover() {
            last.version = Version::default();
        }
        // The watch has shown every change of a second that is over, so the checkpoint may move to the next second.
        let time = watch.touched().saturating_add(1).min(now).max(last.time);
        let mut checkpoint = Moment { version: watch.version().max(last.version), time };
        // Requests that still wait are for changes before this, of which the watch has said nothing.
        if is_first_list {
            progress.start = checkpoint;
        }
        for trigger in unlisted.iter().filter(|trigger| trigger.key.resource == selection.resource) {
            checkpoint.version = checkpoint.version.min(trigger.history.version.previous());
            checkpoint.time = checkpoint.time.min(trigger.history.touched);
        }
        progress.checkpoints.insert(selection.resource.qualified_plural(), checkpoint);
    }
}

/// One rule's part of a limit that is for all the rules of its policy that list triggers.
fn share_of(limit: usize, bound: &BoundRule, policies: &Policies) -> usize {
    let siblings = policies.rules_of(&bound.id().policy);
    limit / siblings.filter(|sibling| !sibling.rule.synchronize || needs_revisions(sibling)).count().max(1)
}

/// A synchronized rule that serves old triggers has no need to tell which of them changed.
fn needs_revisions(bound: &BoundRule) -> bool {
    let has_status = bound.binding.triggers.iter().any(|selection| has_status(&selection.resource));
    has_status && bound.rule.admission.is_none() && !(bound.rule.synchronize && bound.rule.serves_existing)
}

fn revisions(bound: &BoundRule, triggers: &[TriggerProgress<'_>], policies: &Policies) -> Option<Revisions> {
    if !needs_revisions(bound) || !bound.sees_every_trigger() {
        return None;
    }
    let listed = triggers.iter().filter(|progress| !(bound.rule.synchronize && progress.is_active));
    let triggers = Digests(listed.map(|progress| progress.trigger.revision).collect());
    let fits = triggers.0.len() <= share_of(MAX_REVISIONS, bound, policies);
    fits.then(|| Revisions { match_digest: match_digest(&bound.rule), triggers })
}

fn unmatched(
    earlier: Option<Digests>,
    bound: &BoundRule,
    triggers: &[TriggerProgress<'_>],
    policies: &Policies,
) -> Option<Digests> {
    if !bound.rule.follows_surroundings() {
        return None;
    }
    // While a watch is missing, the triggers that it would show keep their place in the list.
    let mut unmatched = earlier.filter(|_| !bound.sees_every_trigger()).unwrap_or_default();
    let room = share_of(MAX_UNMATCHED, bound, policies);
    for progress in triggers.iter().filter(|progress| progress.eligibility != Eligibility::TooOld) {
        if progress.eligibility == Eligibility::Unmatched && unmatched.0.len() < room {
            unmatched.0.insert(uid_digest(&progress.trigger.uid));
        } else if !bound.sees_every_trigger() {
            unmatched.0.remove(&uid_digest(&progress.trigger.uid));
        }
    }
    Some(unmatched)
}

fn requesters(bound: &BoundRule, triggers: &[TriggerProgress<'_>], policies: &Policies) -> Vec<(Admission, Digests)> {
    let siblings = policies.rules_of(&bound.id().policy).filter(|sibling| sibling.rule.admission.is_some());
    let mut room = MAX_REQUESTER_BYTES / siblings.count().max(1);
    let mut by_text = BTreeMap::<String, (Admission, Digests)>::new();
    for (admission, trigger) in triggers.iter().filter_map(|progress| Some((progress.requester?, progress.trigger))) {
        let text = serde_json::to_string(admission).unwrap_or_default();
        let bytes = DIGEST_BYTES + if by_text.contains_key(&text) { 0 } else { text.len() + 8 };
        let Some(left) = room.checked_sub(bytes) else {
            tracing::warn!(rule = %bound.id(), "the ledger has no room for more requesters");
            break;
        };
        room = left;
        let (_, served) = by_text.entry(text).or_insert_with(|| (admission.clone(), Digests::default()));
        served.0.insert(uid_digest(&trigger.uid));
    }
    by_text.into_values().collect()
}

/// Returns the unfinished triggers that there is no room to list.
fn list_owed<'a>(
    progress: &mut Progress,
    bound: &BoundRule,
    triggers: &[TriggerProgress<'a>],
    policies: &Policies,
) -> Vec<&'a Trigger> {
    let mut by_uid: Vec<&Trigger> =
        triggers.iter().filter(|progress| progress.is_active).map(|progress| progress.trigger).collect();
    by_uid.sort_by_key(|trigger| trigger.history.version);
    let mut by_digest = by_uid.split_off(by_uid.len().min(MAX_OWED_BY_UID).min(share_of(MAX_UIDS, bound, policies)));
    let unlisted = by_digest.split_off(by_digest.len().min(share_of(MAX_OWED_BY_DIGEST, bound, policies)));
    if bound.sees_every_trigger() {
        progress.owed.clear();
        progress.more_owed.0.clear();
    } else {
        for uid in uids_of(triggers) {
            progress.owed.remove(uid);
            progress.more_owed.0.remove(&uid_digest(uid));
        }
    }
    progress.owed.extend(by_uid.iter().map(|trigger| trigger.uid.clone()));
    progress.more_owed.0.extend(by_digest.iter().map(|trigger| uid_digest(&trigger.uid)));
    unlisted
}
