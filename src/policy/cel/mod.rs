//! The second front end: CEL policies, each compiled to one [`Rule`](super::Rule).

mod bind;
mod compile;
mod exception;
mod explain;
mod generate;
mod host;
mod judge;
mod mutate;
mod rights;
#[cfg(test)]
mod tests;

pub(super) use bind::bind;
pub(super) use compile::compile;
pub(super) use exception::CelException;
pub(super) use explain::unmet;
pub(super) use generate::{extents, generate};
pub(super) use judge::judge;
pub(super) use mutate::{find_targets, patch};
pub(super) use rights::survey;

use super::{catalog::KindPattern, selector::Selector};
use crate::{
    api::cel_policy::PatchType,
    expr::cel::{Program, Uses, Variables, YamlTemplate},
};

#[derive(Debug)]
pub(super) struct CelRule {
    variables: Variables,
    conditions: Vec<Located>,
    condition_names: Vec<String>,
    uses: Uses,
    /// It reads more of `namespaceObject` than the name and labels that the controller keeps.
    needs_whole_namespace: bool,
    work: Work,
}

/// An expression, and its field in the policy.
#[derive(Debug)]
struct Located {
    field: String,
    program: Program,
}

#[derive(Debug)]
enum Work {
    Generate(Vec<Producer>),
    Mutate(Box<Mutations>),
}

#[derive(Debug)]
enum Producer {
    Expression(Located),
    Template(String, YamlTemplate),
}

#[derive(Debug)]
struct Mutations {
    targets: Targets,
    conditions: Vec<Located>,
    steps: Vec<(PatchType, Located)>,
    may_set_atomic: bool,
    /// What it does to a target depends on `request.object`, so it cannot run without a trigger.
    reads_trigger: bool,
}

#[derive(Debug)]
enum Targets {
    /// With the rules that may name a subresource to write through.
    Yielded(Located, Vec<KindPattern>),
    Listed {
        field: &'static str,
        kinds: Vec<(KindPattern, Vec<String>)>,
        objects: Selector,
        namespaces: Selector,
        /// The policy names no targets, so these describe its triggers, and each trigger is its own target.
        is_trigger: bool,
    },
}

impl CelRule {
    pub fn patches(&self) -> bool {
        matches!(self.work, Work::Mutate(_))
    }

    /// Its targets do not depend on a trigger, so a new policy patches them once, whatever triggers there are.
    pub fn scans(&self) -> bool {
        let Work::Mutate(mutations) = &self.work else { return false };
        matches!(mutations.targets, Targets::Listed { is_trigger: false, .. }) && !mutations.reads_trigger
    }

    pub fn reads_namespace_labels(&self) -> bool {
        let mut paths =
            self.uses.reads.paths.iter().filter(|path| path.first().is_some_and(|r| r == "namespaceObject"));
        paths.any(|path| path.get(2).is_none_or(|field| field == "labels"))
    }
}
