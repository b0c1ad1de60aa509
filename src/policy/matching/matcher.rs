//! `match` and `exclude`.

use std::sync::Arc;

use serde_json::Value;

use super::{
    admission::{Admission, is_known_subresource},
    cause::{Cause, STATUS},
    filter::Filter,
    projection::Projection,
    selector::Selector,
};
use crate::{
    api::{
        cel_policy::{MatchResources, ResourceRule},
        object::Object,
        policy::{self as api, MatchBlock, Operation},
        resource::{Resource, Text, is_namespace_name},
        selection::Selection,
    },
    expr::glob_match,
    policy::{access::catalog::KindPattern, document::problem::Problem},
};

/// An object to be matched.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub resource: &'a Resource,
    pub object: &'a Value,
    pub namespace_labels: &'a [(Text, Text)],
    /// The request that it came in, where that is known.
    pub admission: Option<&'a Admission>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Matcher {
    pub(in crate::policy) include: Block,
    pub(in crate::policy) exclude: Block,
    /// A namespaced policy's namespace.
    pub(in crate::policy) confined_to: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Block {
    pub needs_all: bool,
    pub filters: Vec<Filter>,
}

impl Matcher {
    pub fn compile(include: &MatchBlock, exclude: Option<&MatchBlock>, namespace: &str) -> Result<Self, Problem> {
        Ok(Self {
            include: Block::compile(include, "match")?,
            exclude: exclude.map(|block| Block::compile(block, "exclude")).transpose()?.unwrap_or_default(),
            confined_to: (!namespace.is_empty()).then(|| namespace.to_owned()),
        })
    }

    pub fn of_constraints(constraints: &MatchResources, namespace: &str) -> Result<Self, Problem> {
        let block = |rules: &Option<Vec<ResourceRule>>, name: &str, shared| {
            let filter =
                |(index, rule)| Filter::of_rule(rule, format!("spec.matchConstraints.{name}[{index}]"), shared);
            let filters = rules.iter().flatten().enumerate().map(filter).collect::<Result<_, _>>();
            filters.map(|filters| Block { needs_all: false, filters })
        };
        let include = block(&constraints.resource_rules, "resourceRules", Some(constraints))?;
        if include.filters.is_empty() {
            return Err(Problem::at("spec.matchConstraints.resourceRules", "it needs at least one entry"));
        }
        let exclude = block(&constraints.exclude_resource_rules, "excludeResourceRules", None)?;
        Ok(Self { include, exclude, confined_to: (!namespace.is_empty()).then(|| namespace.to_owned()) })
    }

    /// What a rule's filters must satisfy, beyond an exception's.
    pub fn validate_for_rule(&self) -> Result<(), Problem> {
        let with_kinds = self.include.filters.iter().filter(|filter| !filter.kinds.is_empty()).count();
        if with_kinds == 0 || (!self.include.needs_all && with_kinds < self.include.filters.len()) {
            return Err(Problem::at("match", "each filter needs resources.kinds, to say what triggers the rule"));
        }
        if let Some((field, _)) = self.kinds().find(|(_, pattern)| pattern.kind == "*") {
            return Err(Problem::at(field, "\"*\" would watch every kind: name the kinds"));
        }
        if let Some((field, pattern)) =
            self.kinds().find(|(_, p)| p.has_subresource() && !is_known_subresource(&p.subresource))
        {
            return Err(Problem::at(field, format!("{:?} names no subresource that can be a trigger", pattern.text)));
        }
        match self.filters().find(|filter| !filter.namespaces.is_empty()) {
            Some(filter) if self.confined_to.is_some() => Err(Problem::at(
                format!("{}resources.namespaces", filter.field),
                "a Policy matches only in its own namespace: remove this, or use a ClusterPolicy",
            )),
            _ => Ok(()),
        }
    }

    fn filters(&self) -> impl Iterator<Item = &Filter> {
        self.include.filters.iter().chain(&self.exclude.filters)
    }

    /// The kinds under `match`, each with its field.
    pub fn kinds(&self) -> impl Iterator<Item = (String, &KindPattern)> {
        self.include.kinds()
    }

    pub fn excluded_kinds(&self) -> impl Iterator<Item = (String, &KindPattern)> {
        self.exclude.kinds()
    }

    /// A field that cannot be tested without the admission request.
    pub fn admission_field(&self) -> Option<String> {
        let requester =
            self.filters().find_map(|filter| Some(format!("{}{}", filter.field, filter.requester_field()?)));
        requester.or_else(|| self.passing_event_field())
    }

    /// A field that names requests which store nothing in the trigger, such as `exec`.
    fn passing_event_field(&self) -> Option<String> {
        let is_unwatchable = |pattern: &KindPattern| pattern.has_subresource() && pattern.subresource != STATUS;
        let subresource = self.kinds().find(|(_, pattern)| is_unwatchable(pattern)).map(|(field, _)| field);
        let mut filters = self.include.filters.iter();
        subresource
            .or_else(|| Some(filters.find(|filter| filter.operations == [Operation::Connect])?.field_of_operations()))
    }

    pub fn names_passing_events(&self) -> bool {
        self.passing_event_field().is_some()
    }

    pub fn tests_roles(&self) -> bool {
        self.filters().any(|filter| !filter.roles.is_empty() || !filter.cluster_roles.is_empty())
    }

    /// Each kind under `match`, with the operations that can match on it.
    pub fn requests(&self) -> impl Iterator<Item = (&KindPattern, &[Operation])> {
        self.include.filters.iter().flat_map(|filter| {
            // Under `all`, another filter may list them.
            let others = self.include.filters.iter().filter(|_| self.include.needs_all);
            let mut lists = [filter].into_iter().chain(others).map(|filter| filter.operations.as_slice());
            let operations = lists.find(|list| !list.is_empty());
            let operations = operations.unwrap_or(&[Operation::Create, Operation::Update, Operation::Connect]);
            filter.kinds.iter().map(move |pattern| (pattern, operations))
        })
    }

    pub fn lists_operations(&self) -> bool {
        self.filters().any(|filter| !filter.operations.is_empty())
    }

    pub fn watches_status(&self) -> bool {
        let mut patterns = self.include.filters.iter().flat_map(|filter| &filter.kinds);
        patterns.any(|pattern| glob_match(&pattern.subresource, STATUS))
    }

    pub fn runs_on_delete(&self) -> bool {
        self.include.filters.iter().any(|filter| filter.operations.contains(&Operation::Delete))
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.filters().any(|filter| filter.namespace_selector.is_some())
    }

    pub fn add_reads(&self, projection: &mut Projection) {
        if self.filters().any(Filter::tests_own_labels) {
            projection.add(&["metadata", "labels"]);
        }
        for (key, _) in self.filters().flat_map(|filter| &filter.annotations) {
            if key.contains(['*', '?']) {
                projection.add(&["metadata", "annotations"]);
            } else {
                projection.add(&["metadata", "annotations", key]);
            }
        }
    }

    pub fn matches(&self, candidate: Candidate<'_>, cause: Cause<'_>) -> bool {
        let holds = |filter: &Filter| {
            filter.describes(candidate.resource, candidate.object)
                && filter.accepts_namespace(candidate)
                && filter.accepts_requester(candidate.admission)
                && (filter.operations.is_empty()
                    || cause.operation.is_some_and(|operation| filter.operations.contains(&operation)))
        };
        self.is_in_reach(candidate.object)
            && self.include.holds(|filter| filter.names(candidate.resource, cause.subresource) && holds(filter))
            && !self.exclude.holds(|filter| filter.spares(candidate.resource, cause.subresource) && holds(filter))
    }

    /// As an exception matches: under any operation, and a kind with its subresources.
    pub fn spares(&self, candidate: Candidate<'_>, subresource: &str) -> bool {
        self.include.holds(|filter| {
            filter.spares(candidate.resource, subresource)
                && filter.describes(candidate.resource, candidate.object)
                && filter.accepts_namespace(candidate)
                && filter.accepts_requester(candidate.admission)
        })
    }

    /// Whether the object matches for some cause and some labels on its namespace.
    pub fn could_match(&self, resource: &Resource, object: &Value) -> bool {
        let certain = |filter: &Filter| {
            filter.operations.is_empty()
                && filter.namespace_selector.is_none()
                && filter.requester_field().is_none()
                && filter.spares(resource, "")
        };
        self.is_in_reach(object)
            && self.include.holds(|filter| filter.describes(resource, object))
            && !self.exclude.holds(|filter| certain(filter) && filter.describes(resource, object))
    }

    fn is_in_reach(&self, object: &Value) -> bool {
        self.confined_to.as_ref().is_none_or(|namespace| object.meta("namespace") == namespace)
    }

    /// The narrowest single watch that sees every match of one kind.
    pub fn selection(&self, resource: &Arc<Resource>, by_label: bool) -> Selection {
        let relevant = || self.include.filters.iter().filter(|filter| filter.covers(resource));
        let agreed = |part: &dyn Fn(&Filter) -> String| {
            let mut parts = relevant().map(part);
            if self.include.needs_all {
                return parts.find(|part| !part.is_empty()).unwrap_or_default();
            }
            let first = parts.next().unwrap_or_default();
            if parts.all(|part| part == first) { first } else { String::new() }
        };
        let namespace = self.confined_to.clone().unwrap_or_else(|| {
            agreed(&|filter| match filter.namespaces.as_slice() {
                [only] if resource.namespaced && is_namespace_name(only) => only.clone(),
                _ => String::new(),
            })
        });
        let labels = agreed(&|filter| filter.selector.iter().filter(|_| by_label).map(Selector::query).collect());
        Selection::all(resource).within(namespace).labelled(labels)
    }
}

impl Block {
    fn compile(block: &MatchBlock, field: &str) -> Result<Self, Problem> {
        let list = |filters: &Option<Vec<api::Filter>>, name: &str| -> Result<Vec<Filter>, Problem> {
            let numbered = filters.iter().flatten().enumerate();
            numbered.map(|(index, filter)| Filter::compile(filter, format!("{field}.{name}[{index}]."))).collect()
        };
        let (any, all) = (list(&block.any, "any")?, list(&block.all, "all")?);
        let bare = Filter::compile(&block.bare, format!("{field}."))?;
        match (any.is_empty(), all.is_empty(), bare.is_empty()) {
            (_, true, true) => Ok(Self { needs_all: false, filters: any }),
            (true, false, true) => Ok(Self { needs_all: true, filters: all }),
            (true, true, false) => Ok(Self { needs_all: false, filters: vec![bare] }),
            _ => Err(Problem::at(field, "use only one of any, all and a bare filter")),
        }
    }

    pub fn holds(&self, test: impl Fn(&Filter) -> bool) -> bool {
        let test = |filter: &Filter| !filter.is_empty() && test(filter);
        if self.needs_all { self.filters.iter().all(test) } else { self.filters.iter().any(test) }
    }

    fn kinds(&self) -> impl Iterator<Item = (String, &KindPattern)> {
        self.filters.iter().flat_map(|filter| filter.kinds.iter().map(|pattern| (filter.field_of_kinds(), pattern)))
    }
}
