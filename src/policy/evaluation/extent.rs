//! Says which objects a rule might want for a trigger, when evaluating it has failed.

use std::sync::Arc;

use super::{
    cel,
    evaluate::{Request, request_document},
};
use crate::{
    api::resource::{ObjectKey, Resource, Text},
    expr::{Reads, Template},
    policy::{
        context::variables::{Entropy, Environment, EvaluationState, Frame, Variables},
        rule::model::{Content, Rule, RuleAction, Target},
    },
};

/// A set of objects. A part that is `None` could not be worked out, and stands for any value.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Extent {
    pub kind: Option<Arc<Resource>>,
    pub namespace: Option<Text>,
    pub name: Option<Text>,
}

impl Extent {
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.kind.as_ref().is_none_or(|kind| kind.is(&key.resource.group, &key.resource.kind))
            && (!key.resource.namespaced || self.namespace.as_ref().is_none_or(|name| *name == key.namespace))
            && self.name.as_ref().is_none_or(|name| *name == key.name)
    }
}

/// Renders only where each target goes, as if every precondition held.
pub fn extents(rule: &Rule, request: Request<'_>, environment: Environment<'_>, entropy: Entropy) -> Vec<Extent> {
    let run = EvaluationState::new(environment, entropy);
    let Some(cause) = request.causes().next() else { return Vec::new() };
    let mut extents = match &rule.action {
        RuleAction::Cel(cel_rule) => cel::extents(cel_rule, request, cause, &run),
        _ => {
            let variables = Variables::of_rule(&run, request_document(request, cause), &rule.context);
            let frame = variables.frame("target");
            let targets = rule.outputs().iter().flat_map(|output| output.targets.iter().map(move |t| (output, t)));
            targets.map(|(output, target)| extent_of(target, output.each.is_some(), &frame)).collect()
        }
    };
    if let Some(tenant) = environment.scope.tenant() {
        extents.iter_mut().for_each(|extent| extent.namespace = Some(tenant.into()));
    }
    extents.dedup();
    extents
}

/// `frame` has no element, so within a `foreach` only a field that reads nothing but the request can be rendered.
fn extent_of(target: &Target, is_in_foreach: bool, frame: &Frame<'_>) -> Extent {
    let text = |template: &Template| {
        let mut reads = Reads::default();
        template.reads(&mut reads);
        let reads_only_request = reads.paths.iter().all(|path| path.first().is_some_and(|root| root == "request"));
        if is_in_foreach && !reads_only_request { None } else { frame.text(template).ok() }
    };
    let catalog = frame.run.environment.catalog;
    let name = match &target.content {
        Content::Data { is_prefix: true, .. } | Content::CloneList { .. } => None,
        Content::Data { name, .. } | Content::Clone { name, .. } => text(name),
    };
    let kind = text(&target.api_version).zip(text(&target.kind));
    Extent {
        kind: kind.and_then(|(api_version, kind)| catalog.target(&api_version, &kind).ok()),
        namespace: text(&target.namespace).map(Text::from),
        name: name.map(Text::from),
    }
}
