//! A CEL policy, compiled: the action of its one rule.

use crate::{
    api::cel_policy::PatchType,
    expr::cel::{Uses, Variables, YamlTemplate},
    policy::{access::catalog::KindPattern, document::problem::Located, matching::selector::Selector},
};

#[derive(Debug)]
pub struct CelRule {
    pub variables: Variables,
    pub conditions: Vec<Located>,
    pub condition_names: Vec<String>,
    pub uses: Uses,
    /// It reads more of `namespaceObject` than the name and labels that the controller keeps.
    pub needs_whole_namespace: bool,
    pub work: Work,
}

#[derive(Debug)]
pub enum Work {
    Generate(Vec<Producer>),
    Mutate(Box<Mutations>),
}

#[derive(Debug)]
pub enum Producer {
    Expression(Located),
    Template(String, YamlTemplate),
}

#[derive(Debug)]
pub struct Mutations {
    pub targets: Targets,
    pub conditions: Vec<Located>,
    pub steps: Vec<(PatchType, Located)>,
    pub may_set_atomic: bool,
    /// What it does to a target depends on `request.object`, so it cannot run without a trigger.
    pub reads_trigger: bool,
}

#[derive(Debug)]
pub enum Targets {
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
