//! How far the work has come. Everything that has to wait until the controller has settled asks here.

use super::generator::Generator;
use crate::{
    api::resource::Resource,
    controller::{cache::Watch, context::Context, policies::BoundRule},
    policy::PolicyId,
};

/// Each stage is reached only when those before it are over.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// Some rule has not started, or some item has not said what it wants.
    Evaluating,
    /// Some watch on downstreams has not answered.
    Listing,
    /// Downstreams or patches are queued or under way.
    Writing,
    /// A ledger is being stored, or a failure is too young to be reported.
    Reporting,
    Settled,
}

impl Stage {
    const BEFORE_SETTLED: [Self; 4] = [Self::Evaluating, Self::Listing, Self::Writing, Self::Reporting];
}

/// Whose evaluations count. From [`Stage::Writing`] on, everyone's work does.
#[derive(Clone, Copy)]
pub enum Part<'a> {
    All,
    Policy(&'a PolicyId),
    /// The rules that may make objects of this kind, of the cluster's policies and of this namespace's, and the kind's watch.
    Kind(&'a Resource, &'a str),
}

/// `has_patches` says that some patch is queued or under way.
pub fn stage(generator: &Generator, cx: &Context, part: Part<'_>, has_patches: bool) -> Stage {
    Stage::BEFORE_SETTLED
        .into_iter()
        .find(|stage| !is_over(generator, cx, part, *stage) || (has_patches && *stage == Stage::Writing))
        .unwrap_or(Stage::Settled)
}

/// Whether a stage is over as far as generating goes. The later ones, which concern every policy, are not looked at.
pub fn is_past(generator: &Generator, cx: &Context, part: Part<'_>, passed: Stage) -> bool {
    Stage::BEFORE_SETTLED
        .into_iter()
        .take_while(|stage| *stage <= passed)
        .all(|stage| is_over(generator, cx, part, stage))
}

fn is_over(generator: &Generator, cx: &Context, part: Part<'_>, stage: Stage) -> bool {
    let is_evaluating = |bound: &BoundRule| {
        !bound.is_running() || generator.items.has_queued(bound.id()) || generator.items.has_pending(bound.id())
    };
    let has_unevaluated = || match part {
        Part::All => cx.policies.rules().any(is_evaluating),
        Part::Policy(policy) => cx.policies.rules_of(policy).any(is_evaluating),
        Part::Kind(kind, namespace) => {
            cx.policies.rules_reaching(namespace).any(|bound| is_evaluating(bound) && bound.may_make(kind))
        }
    };
    let has_lists = || match part {
        Part::All | Part::Policy(_) => generator.watches.iter().all(Watch::has_answered),
        Part::Kind(kind, _) => {
            generator.watches.get(kind).is_some_and(|watch| watch.has_answered() && !watch.is_partial())
        }
    };
    match stage {
        Stage::Evaluating => !has_unevaluated(),
        Stage::Listing => has_lists(),
        Stage::Writing => generator.slots.queue().is_idle(),
        Stage::Reporting => !cx.ledgers.is_any_being_stored() && !cx.reports.failures.has_young(),
        Stage::Settled => false,
    }
}
