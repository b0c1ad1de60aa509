//! Brings a ledger in line with its policy's rules, and so decides from which moment each rule serves triggers.

use std::sync::Arc;

use super::{
    format::{Content, Progress, RuleEntry},
    recall::match_digest,
};
use crate::{
    ambient,
    api::identity::{Uid, Version},
    controller::policies::{BoundRule, LivePolicy},
    plan::{Handover, Moment, SigningKey},
    policy::{Account, PolicyId, Rule, RuleId},
};

pub struct PolicyFacts<'a> {
    pub id: &'a PolicyId,
    pub live: &'a LivePolicy,
    pub rules: Vec<&'a BoundRule>,
    /// The rules that patch and whose `match` was just edited.
    pub rematched: &'a [Arc<RuleId>],
    pub signing_key: &'a SigningKey,
    pub account: Option<Account>,
    pub crd: Option<&'a Uid>,
    pub handover: Option<Handover>,
    /// We run in Kyverno's namespace, where its UpdateRequests say what it has left undone.
    pub sees_kyvernos_requests: bool,
    pub namespaces_version: Version,
}

/// What is known of the policy's past beyond what the ledger holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Past {
    Recorded,
    /// Kyverno has run it since we last did, so work that is done once must not be done again for all that happened
    /// meanwhile. Without its Lease, only the policy's status says so.
    Kyvernos(Option<Handover>),
    /// We have run it and the ledger is lost, so all work that is done once is taken to have been done.
    Lost,
    /// The ledger comes from another cluster, whose UIDs and versions mean nothing here. For the rules that it lists,
    /// that is as if it were lost.
    Restored,
}

pub struct Alignment {
    /// The policy is new or edited.
    pub is_new_generation: bool,
    /// Some rule's `synchronize` was turned on or off.
    pub has_toggled: bool,
}

pub fn align(content: &mut Content, facts: &PolicyFacts<'_>, past: Past) -> Alignment {
    let live = facts.live;
    note_signer(content, facts.signing_key);
    let is_reborn = content.uid != live.uid || content.cluster != facts.signing_key.cluster;
    let is_edited = content.generation != live.generation;
    // A policy that no controller has seen may have had its rules from the start.
    let is_from_the_start = live.generation == 1 || (is_reborn && live.condition().is_null());
    let born = if is_from_the_start { Moment { time: live.created, ..live.edited } } else { live.edited };
    if is_reborn {
        content.policy = facts.id.clone();
        content.uid = live.uid.clone();
        content.first_seen = born.version;
        content.cluster.clone_from(&facts.signing_key.cluster);
    }
    content.generation = live.generation;
    content.account.clone_from(&facts.account);
    content.delete_stateful = live.controls.deletes_stateful;
    if let Ok(compiled) = &live.compiled {
        content.brake_settings = compiled.brake;
    }
    if let Some(crd) = facts.crd {
        content.crd = crd.clone();
    }

    if let Past::Kyvernos(Some(handover)) = past {
        content.kyverno_until = Some(handover.kyverno_until);
        // Kyverno draws random values anew whenever it writes.
        content.carried = Default::default();
    }
    let mut has_toggled = false;
    for bound in &facts.rules {
        let is_listed = content.rules.contains_key(&bound.id().name);
        let past = if past == Past::Restored && !is_listed { Past::Recorded } else { past };
        let (start, is_new) = (Start::of(past, born, facts, &bound.rule), is_reborn || !is_listed);
        let entry = content.rules.entry(bound.id().name.clone()).or_default().as_mut();
        if is_new {
            let RuleEntry { kinds, adopted_origins, .. } = std::mem::take(entry);
            *entry = RuleEntry { born, kinds, adopted_origins, ..RuleEntry::default() };
        }
        if is_edited {
            entry.notice = None;
        }
        has_toggled |= !is_new && entry.synchronize != bound.rule.synchronize;
        align_rule(entry, bound, RuleEdit { is_new, is_rematched: facts.rematched.contains(bound.id()) }, start, past);
        // No version is later than a takeover's, so a rule that generates would never see a trigger change.
        if entry.born.is_takeover() && !bound.rule.patches() {
            entry.born.version = content.first_seen;
        }
    }
    Alignment { is_new_generation: is_reborn || is_edited, has_toggled }
}

fn note_signer(content: &mut Content, key: &SigningKey) {
    if key.is_stand_in() {
        return;
    }
    let differs = |recorded: &str, current: &str| !recorded.is_empty() && recorded != current;
    let signer = key.id();
    if differs(&content.signer, &signer) || differs(&content.cluster, &key.cluster) {
        content.signer_changed = Some(ambient::now().as_second());
        // Their digests were made with the other key.
        content.carried = Default::default();
    }
    content.signer = signer;
}

struct RuleEdit {
    is_new: bool,
    is_rematched: bool,
}

/// From where a rule that starts afresh serves changes to triggers, and to namespaces.
#[derive(Clone, Copy)]
struct Start {
    moment: Moment,
    namespaces: Version,
    /// The run for existing triggers is taken to have been made.
    is_backfilled: bool,
}

impl Start {
    fn of(past: Past, born: Moment, facts: &PolicyFacts<'_>, rule: &Rule) -> Self {
        match past {
            Past::Recorded => Self { moment: born, namespaces: born.version, is_backfilled: false },
            // Making an object twice does no harm, so without its requests all that it may have missed is served.
            Past::Kyvernos(Some(Handover { kyverno_until, moment }))
                if !facts.sees_kyvernos_requests && !rule.patches() =>
            {
                let is_backfilled = facts.live.edited.time < kyverno_until;
                let since =
                    if is_backfilled { Moment::takeover(kyverno_until.saturating_sub(1)) } else { facts.live.edited };
                Self { moment: since, namespaces: moment.version, is_backfilled }
            }
            Past::Kyvernos(Some(Handover { kyverno_until, moment })) => Self {
                moment: if facts.live.edited.version > moment.version { facts.live.edited } else { moment },
                namespaces: moment.version,
                is_backfilled: facts.live.edited.time < kyverno_until,
            },
            Past::Kyvernos(None) | Past::Lost | Past::Restored => Self {
                moment: Moment::takeover(ambient::now().as_second()),
                namespaces: facts.namespaces_version,
                is_backfilled: past != Past::Kyvernos(None),
            },
        }
    }
}

fn align_rule(entry: &mut RuleEntry, bound: &BoundRule, edit: RuleEdit, start: Start, past: Past) {
    let rule = &bound.rule;
    let backfilled = (rule.serves_existing && !rule.synchronize).then(|| match_digest(rule));
    let backfills = backfilled.is_some() && backfilled != entry.progress.backfilled && !start.is_backfilled;
    // To a rule that patches, a trigger that it has not seen before must not look changed.
    if edit.is_rematched || (rule.patches() && (backfills || past != Past::Recorded)) {
        entry.born = start.moment;
    }
    if edit.is_new || edit.is_rematched || backfills || entry.synchronize != rule.synchronize {
        entry.progress = Progress {
            start: if backfills { Moment::default() } else { start.moment },
            namespaces: start.namespaces,
            patches: std::mem::take(&mut entry.progress.patches),
            ..Progress::default()
        };
    } else if matches!(past, Past::Kyvernos(_)) && !rule.synchronize {
        // What we still owed from before Kyverno's term stays owed, because Kyverno knew nothing of it.
        let progress = &mut entry.progress;
        (progress.start, progress.namespaces) = (start.moment, start.namespaces);
        (progress.unmatched, progress.revisions) = (None, None);
        progress.checkpoints.clear();
    }
    // Triggers that an edit brings into view must not be backfilled for a setting that is off now.
    if backfilled.is_none() && entry.progress.start.is_beginning() {
        entry.progress.start = entry.born;
        entry.progress.checkpoints.retain(|_, checkpoint| checkpoint.version >= entry.born.version);
    }
    entry.synchronize = rule.synchronize;
    entry.orphan = rule.orphan;
    entry.progress.backfilled = backfilled;
    entry.kinds.extend(bound.binding.targets.iter().cloned());
}
