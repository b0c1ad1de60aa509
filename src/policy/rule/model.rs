//! The rule model.

use std::sync::Arc;

use super::{cel::CelRule, mutation::Mutation, waves::Waves};
use crate::{
    api::resource::Resource,
    expr::{Conditions, Query, Template},
    message::Vocabulary,
    policy::{
        context::entry::Entry,
        document::{account::Account, brake::BrakeSettings, controls::Shaping, id::RuleId, problem::Problem},
        matching::{admission::AdmissionNeed, cause::Operations, matcher::Matcher, projection::Projection},
    },
};

#[derive(Debug, Default)]
pub struct Policy {
    pub rules: Vec<Arc<Rule>>,
    /// The parts that only Kyverno can enforce.
    pub foreign: Vec<Problem>,
    pub notices: Vec<Problem>,
    /// The ServiceAccount that its annotation names.
    pub account: Option<Account>,
    pub brake: BrakeSettings,
    pub waves: Option<Arc<Waves>>,
}

#[derive(Debug)]
pub struct Rule {
    pub id: Arc<RuleId>,
    /// Its place in the policy. Between two rules that want one object, the earlier wins.
    pub position: usize,
    pub matcher: Matcher,
    pub(in crate::policy) context: Vec<Entry>,
    pub(in crate::policy) preconditions: Conditions,
    pub(in crate::policy) action: RuleAction,
    /// With `applyRules: One`, the rules that get their turn first.
    pub(in crate::policy) yields_to: Vec<Arc<Rule>>,
    /// With this, the rule runs on admission requests, and a watch only tells whether they took effect.
    pub admission: Option<AdmissionNeed>,
    /// What the rule reads of a trigger.
    pub projection: Projection,
    pub synchronize: bool,
    /// `generateExisting` or `mutateExistingOnPolicyUpdate`.
    pub serves_existing: bool,
    pub orphan: Option<bool>,
    pub server_side_apply: bool,
    pub shaping: Arc<Shaping>,
    /// The words of its policy, which a message may quote even after a Secret has been read.
    pub vocabulary: Arc<Vocabulary>,
    pub skip_generated_triggers: bool,
    pub reads_operation: bool,
    pub reads_old_object: bool,
    /// Changes when the rule selects other triggers or names other targets; for a patch, with any edit.
    pub match_digest: u64,
}

#[derive(Debug)]
pub enum RuleAction {
    Generate(Vec<Output>),
    Patch(Mutation),
    /// It has its own variables and conditions, in the place of `context` and `preconditions`.
    Cel(CelRule),
}

impl Rule {
    /// Downstreams and patches that trigger one another would otherwise never end.
    pub const MAX_CHAIN: u8 = 8;

    pub fn patches(&self) -> bool {
        match &self.action {
            RuleAction::Generate(_) => false,
            RuleAction::Patch(_) => true,
            RuleAction::Cel(cel) => cel.patches(),
        }
    }

    pub fn is_cel(&self) -> bool {
        matches!(self.action, RuleAction::Cel(_))
    }

    /// Whether the policy itself stands in for the triggers that are older than it.
    pub fn scans(&self) -> bool {
        self.serves_existing && matches!(&self.action, RuleAction::Cel(cel) if cel.scans())
    }

    pub fn is_scan(&self, trigger: &Resource) -> bool {
        self.scans() && *trigger == *self.id.policy.key().resource
    }

    /// Every context entry, of the rule and of its parts.
    pub(in crate::policy) fn entries(&self) -> Vec<&Entry> {
        let of_elements = self.outputs().iter().flat_map(|output| &output.each).flat_map(|each| &each.context);
        let of_patch = if let RuleAction::Patch(mutation) = &self.action { mutation.entries() } else { Vec::new() };
        self.context.iter().chain(of_elements).chain(of_patch).collect()
    }

    /// Settles what follows from needing admission requests, and says where that overrides the policy.
    pub(in crate::policy) fn fit_to_admission(mut self, notices: &mut Vec<Problem>) -> Arc<Self> {
        let mut say = |message| notices.push(Problem::at("", message).in_rule(&self.id.name));
        if self.admission.is_some() && std::mem::take(&mut self.serves_existing) {
            say("it needs admission requests, so it does not run for triggers that exist already");
        }
        if self.matcher.names_passing_events() && std::mem::take(&mut self.synchronize) {
            say("its triggers are requests that leave nothing to synchronize with, so synchronize has no effect");
        }
        Arc::new(self)
    }

    pub(in crate::policy) fn outputs(&self) -> &[Output] {
        if let RuleAction::Generate(outputs) = &self.action { outputs } else { &[] }
    }

    /// How long a chain of our own writes counts as, if the last of them was for a tenant or not. A tenant could otherwise
    /// use the chain up, and so keep a cluster policy from running. One more step still ends any loop.
    pub fn chain_length(&self, length: u8, ends_with_tenant: bool) -> u8 {
        if ends_with_tenant && !self.id.policy.is_namespaced() { length.min(Self::MAX_CHAIN - 1) } else { length }
    }

    /// Whether it names this annotation of its trigger, and does not just read them all.
    pub fn names_annotation(&self, key: &str) -> bool {
        let (path, mut of_match) = (["metadata", "annotations", key], Projection::default());
        self.matcher.add_reads(&mut of_match);
        self.projection.names(&path) || of_match.names(&path)
    }

    /// Whether a terminating trigger keeps its downstreams. For any other rule, it is gone already.
    pub fn outlasts_termination(&self) -> bool {
        self.synchronize && !self.matcher.runs_on_delete()
    }

    /// Whether it matters how a trigger came to be as it is.
    pub fn tells_operations_apart(&self) -> bool {
        self.admission.is_some()
            || self.reads_operation
            || self.reads_old_object
            || self.matcher.lists_operations()
            || self.matcher.watches_status()
            || self.yields_to.iter().any(|earlier| earlier.matcher.lists_operations())
    }

    /// Only a rule for `Kind/status` takes an update of the status for a change.
    pub fn relevant_operations(&self, operations: Operations) -> Operations {
        operations.without(Operations::STATUS.when(!self.matcher.watches_status()))
    }

    pub fn tests_namespace_labels(&self) -> bool {
        matches!(&self.action, RuleAction::Cel(cel) if cel.reads_namespace_labels())
            || self.matcher.tests_namespace_labels()
            || self.yields_to.iter().any(|rule| rule.matcher.tests_namespace_labels())
    }

    /// Whether a trigger can start to match without changing.
    pub fn follows_surroundings(&self) -> bool {
        self.admission.is_none() && (self.tests_namespace_labels() || self.projection.includes("status"))
    }

    /// An origin that [`Self::has_origin`] accepts.
    pub fn first_origin(&self) -> u64 {
        self.outputs().iter().flat_map(|output| &output.targets).next().map_or(0, |target| target.origin)
    }

    /// Whether the rule still has the target that a downstream was made from. What a CEL policy no longer
    /// produces is simply unwanted.
    pub fn has_origin(&self, origin: u64) -> bool {
        self.is_cel() || self.outputs().iter().any(|output| output.targets.iter().any(|target| target.origin == origin))
    }
}

/// A rule's `generate`, or one entry of its `foreach`.
#[derive(Debug)]
pub struct Output {
    pub field: String,
    pub each: Option<Each>,
    /// One, or one for each kind of a `cloneList`.
    pub targets: Vec<Target>,
}

#[derive(Debug)]
pub struct Each {
    pub list: Query,
    pub context: Vec<Entry>,
    pub preconditions: Conditions,
}

#[derive(Debug)]
pub struct Target {
    pub api_version: Template,
    pub kind: Template,
    pub namespace: Template,
    pub content: Content,
    /// A digest of where the target goes and what it copies. Stored on downstreams.
    pub origin: u64,
}

#[derive(Debug)]
pub enum Content {
    /// With `is_prefix`, the name is a `generateName`, to which a suffix of the trigger's own is added.
    Data {
        name: Template,
        is_prefix: bool,
        body: Template,
    },
    Clone {
        name: Template,
        source_namespace: Template,
        source_name: Template,
    },
    CloneList {
        source_namespace: Template,
        selector: Template,
    },
}
