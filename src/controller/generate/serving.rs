//! Which revision of its rule serves an item, while a change is rolled out in waves.

use std::sync::Arc;

use super::item::Item;
use crate::{
    controller::{
        cache::FrozenInputs,
        context::Context,
        policies::{BoundRule, Edit},
        staging::{Revision, Standing, namespace_of},
    },
    policy::Rule,
};

/// A rule, and the sources and lookups that it is to see in the place of the live ones.
#[derive(Clone, Copy)]
pub struct RuleRevision<'a> {
    pub rule: &'a Arc<Rule>,
    pub frozen: Option<&'a FrozenInputs>,
}

pub enum Serving<'a> {
    /// The item wants what this renders.
    Now(RuleRevision<'a>),
    /// The item wants what the first renders, and its wave will bring the second, or remove the rule.
    Until(RuleRevision<'a>, Option<RuleRevision<'a>>),
    /// The item wants nothing. Its wave may bring it a rule.
    Nothing(Option<RuleRevision<'a>>),
    /// It cannot be said what the item wants, so what it has stays as it is. Its wave will bring this.
    Held(RuleRevision<'a>),
}

pub fn serving<'a>(cx: &'a Context, bound: &'a BoundRule, item: &Item) -> Serving<'a> {
    let (policy, trigger) = (&bound.id().policy, item.trigger());
    let of = |rule, revision: Option<&'a Revision>| RuleRevision { rule, frozen: revision.map(Revision::inputs) };
    let (previous, latest, is_new) = match cx.standing(policy, namespace_of(&trigger.key)) {
        Standing::Unstaged => return Serving::Now(of(&bound.rule, None)),
        Standing::Reached(None) => return Serving::Held(of(&bound.rule, None)),
        Standing::Reached(_) if bound.edit == Edit::Removed => return Serving::Nothing(None),
        Standing::Reached(latest) => return Serving::Now(of(&bound.rule, latest)),
        Standing::Waiting { previous, latest, is_new } => (previous, latest, is_new),
    };
    let coming = of(&bound.rule, latest);
    // The run for existing triggers is made once, so it must be the latest revision that makes it.
    let is_backfill = |earlier: &Rule| {
        let is_older = cx.ledgers.waves(policy).is_some_and(|progress| trigger.history.touched <= progress.began);
        let is_once = !item.is_synchronized() && !item.is_one_off();
        is_once
            && bound.rule.serves_existing
            && earlier.match_digest != bound.rule.match_digest
            && (is_older || latest.is_none())
    };
    match &bound.edit {
        Edit::None if previous.is_some() => Serving::Until(of(&bound.rule, previous), Some(coming)),
        Edit::Removed => Serving::Until(of(&bound.rule, previous), None),
        Edit::Changed(earlier) if !is_backfill(earlier) => Serving::Until(of(earlier, previous), Some(coming)),
        Edit::Added if item.is_synchronized() || item.is_one_off() => Serving::Nothing(Some(coming)),
        // A new namespace would be left with nothing, and a deletion or a request would not come again.
        Edit::Replaced if latest.is_some() && (is_new || item.is_one_off()) => Serving::Now(coming),
        _ => Serving::Held(coming),
    }
}
