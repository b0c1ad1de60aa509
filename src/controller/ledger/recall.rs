//! Works out from a ledger what happened to a trigger while its rule was not watching.

use std::sync::Arc;

use super::format::{RuleEntry, own_write_digest};
use crate::{
    api::{identity::Uid, resource::Resource},
    controller::cache::{Namespaces, Trigger},
    plan::Moment,
    policy::{Admission, Operations, Rule},
};

/// As a ledger stores it.
pub fn match_digest(rule: &Rule) -> String {
    format!("{:x}", rule.match_digest)
}

/// The commonest kinds of trigger have no status that is ever written, which spares the ledger their revisions.
pub(super) fn has_status(kind: &Resource) -> bool {
    !["Namespace", "ConfigMap", "Secret", "ServiceAccount"].iter().any(|name| kind.is("", name))
}

/// What happened to a trigger after a moment: the checkpoint or, for a synchronized rule, its birth.
fn changes(entry: &RuleEntry, rule: &Rule, trigger: &Trigger, moment: Moment) -> Operations {
    let (history, by_time) = (trigger.history, trigger.history.since(moment));
    if history.version <= moment.version || !history.ends_with_status() || !has_status(&trigger.key.resource) {
        return by_time;
    }
    match entry.progress.revisions.as_ref().filter(|known| known.match_digest == match_digest(rule)) {
        Some(known) if known.triggers.0.contains(&trigger.revision) => Operations::STATUS,
        Some(_) => by_time | Operations::UPDATE.when(!by_time.has(Operations::CREATE)),
        None => by_time,
    }
}

/// Whether the rule did not apply to the trigger when the ledger was stored, and runs once it does.
pub fn was_unmatched(entry: &RuleEntry, trigger: &Uid) -> bool {
    entry.progress.unmatched.as_ref().is_some_and(|unmatched| unmatched.has_uid(trigger))
}

/// Whether the rule applied to a trigger that has not changed since the ledger was stored.
pub fn was_matched(entry: &RuleEntry, trigger: &Uid) -> bool {
    entry.progress.unmatched.as_ref().is_some_and(|unmatched| !unmatched.has_uid(trigger))
}

pub fn requester(entry: &RuleEntry, trigger: &Uid) -> Option<Arc<Admission>> {
    let (admission, _) = entry.requesters.iter().find(|(_, triggers)| triggers.has_uid(trigger))?;
    Some(Arc::new(admission.clone()))
}

#[derive(Default)]
pub struct Recalled {
    pub operations: Operations,
    /// It is not one of the old triggers that the rule leaves alone.
    pub is_eligible: bool,
}

/// For a rule that generates. With `has_item`, the rule has been watching the trigger and has only been edited.
pub fn for_generating(
    entry: &RuleEntry,
    rule: &Rule,
    trigger: &Trigger,
    has_item: bool,
    namespaces: &Namespaces,
) -> Recalled {
    let since_birth =
        if rule.synchronize { changes(entry, rule, trigger, entry.born) } else { trigger.history.since(entry.born) };
    let since_birth = rule.relevant_operations(since_birth);
    let is_eligible = rule.serves_existing || since_birth != Operations::NONE;
    let operations = if rule.synchronize {
        let existing = Operations::ANY_LIVE.when(rule.serves_existing && trigger.history.created <= entry.born.time);
        let unlisted = Operations::CREATE.when(entry.passed_over.contains(&trigger.uid));
        existing | since_birth.without(unlisted).when(!has_item)
    } else {
        let progress = &entry.progress;
        let checkpoint = progress.checkpoint(&trigger.key.resource);
        let is_namespace_newer =
            namespaces.get(&trigger.key.namespace).is_some_and(|namespace| namespace.version > progress.namespaces);
        let may_be_relabelled =
            is_eligible && progress.unmatched.is_none() && rule.tests_namespace_labels() && is_namespace_newer;
        let is_owed = progress.owed.contains(&trigger.uid) || progress.more_owed.has_uid(&trigger.uid);
        let missed = rule.relevant_operations(changes(entry, rule, trigger, checkpoint));
        // An item knows what is left to do for it, unless the rule is setting out to serve every trigger anew.
        let is_news = !has_item || checkpoint.is_beginning();
        (missed | Operations::ANY_LIVE.when(is_owed || may_be_relabelled)).when(is_news)
    };
    Recalled {
        operations,
        is_eligible: is_eligible || operations != Operations::NONE || was_unmatched(entry, &trigger.uid),
    }
}

/// For a rule that patches. With `has_item`, only a run for existing triggers can be news.
pub fn for_patching(entry: &RuleEntry, rule: &Rule, trigger: &Trigger, has_item: bool) -> Operations {
    let (progress, history) = (&entry.progress, trigger.history);
    let checkpoint = progress.checkpoint(&trigger.key.resource);
    let since_birth = history.since(entry.born).when(!has_item);
    let existing = Operations::EXISTING.when(!rule.scans() || rule.is_scan(&trigger.key.resource));
    if checkpoint.is_beginning() {
        return since_birth | existing.when(since_birth.without(Operations::STATUS) == Operations::NONE);
    }
    if has_item {
        return Operations::NONE;
    }
    let is_our_write = progress.patches.own_writes.0.contains(&own_write_digest(&trigger.uid, history.version));
    let changed = changes(entry, rule, trigger, checkpoint).when(!is_our_write);
    // A trigger that is older than the rule lies past the checkpoint only if that was held back for a backfill.
    let is_backfill = changed.without(Operations::STATUS) != Operations::NONE && since_birth == Operations::NONE;
    let due = progress.patches.due.iter().filter(|(_, triggers)| triggers.has_uid(&trigger.uid));
    due.fold(if is_backfill { existing } else { changed }, |all, (operations, _)| all | *operations)
}
