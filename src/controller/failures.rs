//! What is failing for each policy, and why.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{rules::ItemId, state::State};
use crate::{
    api::{
        resource::{ObjectKey, Text},
        update_request::Reference,
    },
    policy::Problem,
};

/// A failure that the first retries cure is not worth a write to report.
const REPORT_AFTER: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: usize = 700;

/// In order of trigger. The key is the downstream, or nothing where the evaluation itself failed.
#[derive(Default)]
pub struct Failures(BTreeMap<(ItemId, Option<ObjectKey>), Failure>);

pub struct Failure {
    pub trigger: Reference,
    /// What its Event names: the trigger, or the target of a patch.
    related: Option<Reference>,
    pub message: Text,
    pub retries: u32,
    pub announced: bool,
    since: Instant,
}

impl Failures {
    pub fn has(&self, id: &ItemId) -> bool {
        self.0.range((id.clone(), None)..).next().is_some_and(|((own, _), _)| own == id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn lasting(&self) -> impl Iterator<Item = (&ItemId, &Failure)> {
        let now = Instant::now();
        self.0
            .iter()
            .filter(move |(_, failure)| now >= failure.since + REPORT_AFTER)
            .map(|((id, _), failure)| (id, failure))
    }

    /// The first lasting failure of each item.
    pub fn items(&self) -> impl Iterator<Item = (&ItemId, &Failure)> {
        let mut last = None;
        self.lasting().filter(move |(id, _)| last.replace(*id) != Some(*id))
    }

    pub fn has_young(&self) -> bool {
        self.lasting().count() < self.0.len()
    }

    /// The lasting failures that no Event has told of yet.
    pub fn take_unannounced(&mut self) -> Vec<(ItemId, Reference, Text)> {
        let now = Instant::now();
        let due = self.0.iter_mut().filter(|(_, failure)| !failure.announced && now >= failure.since + REPORT_AFTER);
        let announce = |((id, _), failure): (&(ItemId, _), &mut Failure)| {
            failure.announced = true;
            (id.clone(), failure.related.as_ref().unwrap_or(&failure.trigger).clone(), failure.message.clone())
        };
        due.map(announce).collect()
    }
}

/// The first problem, and how many follow.
pub fn summarise<'a>(mut problems: impl Iterator<Item = &'a Problem>) -> Option<String> {
    let first = problems.next()?;
    Some(match problems.count() {
        0 => first.to_string(),
        more => format!("{first} (and {more} more)"),
    })
}

/// Cuts out the middle, since the end of a message holds its remedy.
pub fn shorten(text: &str, most_bytes: usize) -> String {
    if text.len() <= most_bytes {
        return text.into();
    }
    let part = most_bytes.saturating_sub(5) / 2;
    let head = text.get(..text.floor_char_boundary(part)).unwrap_or_default();
    let tail = text.get(text.ceil_char_boundary(text.len() - part)..).unwrap_or_default();
    format!("{head} ... {tail}")
}

pub fn reference(key: &ObjectKey, uid: &str) -> Reference {
    Reference {
        api_version: key.resource.api_version(),
        kind: key.resource.kind.clone(),
        namespace: key.namespace.to_string(),
        name: key.name.to_string(),
        uid: uid.into(),
    }
}

impl State {
    pub fn failure_of(&self, id: &ItemId, object: Option<&ObjectKey>) -> Option<String> {
        let failures = &self.policies.get(&id.rule.policy)?.failures;
        failures.0.get(&(id.clone(), object.cloned())).map(|failure| failure.message.to_string())
    }

    pub fn set_failure(&mut self, id: &ItemId, object: Option<&ObjectKey>, message: Option<String>) {
        let Some(message) = message else {
            if let Some(policy) = self.policies.get_mut(&id.rule.policy).filter(|policy| !policy.failures.is_empty()) {
                policy.failures.0.remove(&(id.clone(), object.cloned()));
            }
            return;
        };
        let message = self.text(&shorten(&message, MAX_MESSAGE_BYTES));
        let (slot, patch) = (object.and_then(|key| self.slots.get(key)), self.patches.works.get(id));
        let related = object.filter(|_| patch.is_some()).map(|target| reference(target, ""));
        let retries = slot.and_then(|slot| slot.trouble.as_ref()).map_or(0, |trouble| trouble.failures);
        let retries = patch.map_or(retries, |work| work.failures);
        let trigger = self.item(id).map(|item| reference(&item.trigger.key, &item.trigger.uid)).unwrap_or_else(|| {
            let owner = slot.and_then(|slot| slot.owner());
            let (namespace, name) =
                owner.map(|o| (o.trigger_namespace.to_string(), o.trigger_name.to_string())).unwrap_or_default();
            Reference { namespace, name, uid: id.trigger.to_string(), ..Reference::default() }
        });
        let Some(policy) = self.policies.get_mut(&id.rule.policy) else { return };
        let fresh =
            || Failure { trigger, related, message: Text::default(), retries, announced: false, since: Instant::now() };
        let failure = policy.failures.0.entry((id.clone(), object.cloned())).or_insert_with(fresh);
        failure.announced &= failure.message == message;
        (failure.message, failure.retries) = (message, retries);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_message_keeps_both_ends_and_whole_characters() {
        assert_eq!(shorten("short", 15), "short");
        assert_eq!(shorten(&format!("cause{}fixed", "é".repeat(50)), 17), "cause ... fixed");
    }
}
