//! `match` and `exclude`.

use std::sync::Arc;

use serde_json::Value;

use super::{
    catalog::KindPattern,
    cause::{Cause, STATUS},
    model::Problem,
    projection::Projection,
    scope::is_namespace_name,
    selector::Selector,
};
use crate::{
    api::{
        object::Object,
        policy::{self as api, MatchBlock, Operation},
        resource::{Resource, Text},
        selection::Selection,
    },
    expr::glob_match,
};

/// An object to be matched.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub resource: &'a Resource,
    pub object: &'a Value,
    pub namespace_labels: &'a [(Text, Text)],
}

#[derive(Debug, Clone, PartialEq)]
pub struct Matcher {
    include: Block,
    exclude: Block,
    /// A namespaced policy's namespace.
    confined_to: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Block {
    needs_all: bool,
    filters: Vec<Filter>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Filter {
    field: String,
    kinds: Vec<KindPattern>,
    names: Vec<String>,
    namespaces: Vec<String>,
    annotations: Vec<(String, String)>,
    selector: Option<Selector>,
    namespace_selector: Option<Selector>,
    operations: Vec<Operation>,
    requester_field: Option<&'static str>,
}

impl Matcher {
    pub fn compile(include: &MatchBlock, exclude: Option<&MatchBlock>, namespace: &str) -> Result<Self, Problem> {
        Ok(Self {
            include: Block::compile(include, "match")?,
            exclude: exclude.map(|block| Block::compile(block, "exclude")).transpose()?.unwrap_or_default(),
            confined_to: (!namespace.is_empty()).then(|| namespace.to_owned()),
        })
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
        let requester = self.filters().find_map(|filter| Some(format!("{}{}", filter.field, filter.requester_field?)));
        let is_unwatchable = |pattern: &KindPattern| pattern.has_subresource() && pattern.subresource != STATUS;
        let subresource = || self.kinds().find(|(_, pattern)| is_unwatchable(pattern)).map(|(field, _)| field);
        let connect = || {
            let filter = self.include.filters.iter().find(|filter| filter.operations == [Operation::Connect])?;
            Some(format!("{}resources.operations", filter.field))
        };
        requester.or_else(subresource).or_else(connect)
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
        if self.filters().any(|filter| filter.selector.is_some()) {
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
                && (filter.operations.is_empty() || cause.operation.is_some_and(|own| filter.operations.contains(&own)))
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
        })
    }

    /// Whether the object matches for some cause and some labels on its namespace.
    pub fn could_match(&self, resource: &Resource, object: &Value) -> bool {
        let certain = |filter: &Filter| {
            filter.operations.is_empty() && filter.namespace_selector.is_none() && filter.spares(resource, "")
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

    fn holds(&self, test: impl Fn(&Filter) -> bool) -> bool {
        let test = |filter: &Filter| !filter.is_empty() && test(filter);
        if self.needs_all { self.filters.iter().all(test) } else { self.filters.iter().any(test) }
    }

    fn kinds(&self) -> impl Iterator<Item = (String, &KindPattern)> {
        self.filters
            .iter()
            .flat_map(|filter| filter.kinds.iter().map(|pattern| (format!("{}resources.kinds", filter.field), pattern)))
    }
}

impl Filter {
    fn compile(filter: &api::Filter, field: String) -> Result<Self, Problem> {
        let none = api::ResourceFilter::default();
        let resources = filter.resources.as_ref().unwrap_or(&none);
        let at = |name: &str| format!("{field}resources{name}");
        if serde_json::to_string(resources).is_ok_and(|text| text.contains("{{")) {
            return Err(Problem::at(at(""), "a filter cannot use {{ }}: move the test to preconditions"));
        }
        let name = resources.name.iter().filter(|name| !name.is_empty());
        if name.clone().count() > 0 && resources.names.iter().flatten().count() > 0 {
            return Err(Problem::at(at(".name"), "use either name or names"));
        }
        let selector = |selector: &Option<_>, name: &str| {
            selector.as_ref().map(Selector::compile).transpose().map_err(|problem| problem.under(&at(name)))
        };
        let labels = selector(&resources.selector, ".selector")?;
        if labels.as_ref().is_some_and(Selector::is_empty) {
            return Err(Problem::at(at(".selector"), "it is empty: add a requirement or remove it"));
        }
        let requester = [
            ("subjects", filter.subjects.iter().flatten().count()),
            ("roles", filter.roles.iter().flatten().count()),
            ("clusterRoles", filter.cluster_roles.iter().flatten().count()),
        ];
        Ok(Self {
            kinds: resources.kinds.iter().flatten().map(|kind| KindPattern::parse(kind)).collect(),
            names: name.chain(resources.names.iter().flatten()).cloned().collect(),
            namespaces: resources.namespaces.clone().unwrap_or_default(),
            annotations: resources.annotations.clone().into_iter().flatten().collect(),
            selector: labels,
            namespace_selector: selector(&resources.namespace_selector, ".namespaceSelector")?,
            operations: resources.operations.clone().unwrap_or_default(),
            requester_field: requester.into_iter().find(|(_, count)| *count > 0).map(|(name, _)| name),
            field,
        })
    }

    fn is_empty(&self) -> bool {
        [self.kinds.len(), self.names.len(), self.namespaces.len(), self.annotations.len(), self.operations.len()]
            == [0; 5]
            && self.selector.is_none()
            && self.namespace_selector.is_none()
            && self.requester_field.is_none()
    }

    fn has_kind(&self, resource: &Resource, subresource: impl Fn(&str) -> bool) -> bool {
        let fits = |pattern: &KindPattern| pattern.names_kind(resource) && subresource(&pattern.subresource);
        self.kinds.is_empty() || self.kinds.iter().any(fits)
    }

    fn covers(&self, resource: &Resource) -> bool {
        self.has_kind(resource, |_| true)
    }

    fn names(&self, resource: &Resource, subresource: &str) -> bool {
        self.has_kind(resource, |glob| glob_match(glob, subresource))
    }

    /// To leave a kind out is to leave out its subresources.
    fn spares(&self, resource: &Resource, subresource: &str) -> bool {
        self.has_kind(resource, |glob| glob.is_empty() || glob_match(glob, subresource))
    }

    /// Tests everything that the object itself shows.
    fn describes(&self, resource: &Resource, object: &Value) -> bool {
        let one_of = |globs: &[String], text| globs.is_empty() || globs.iter().any(|glob| glob_match(glob, text));
        let annotated = |(key, value): &(String, String)| {
            object.entries("annotations").any(|(k, v)| glob_match(key, k) && glob_match(value, v))
        };
        self.requester_field.is_none()
            && self.covers(resource)
            && one_of(&self.names, object.meta("name"))
            && one_of(&self.namespaces, object.meta(if resource.is_namespace() { "name" } else { "namespace" }))
            && self.annotations.iter().all(annotated)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(object.entries("labels")))
    }

    fn accepts_namespace(&self, candidate: Candidate<'_>) -> bool {
        self.namespace_selector.as_ref().is_none_or(|selector| {
            let labels = candidate.namespace_labels.iter().map(|(key, value)| (&**key, &**value));
            !candidate.resource.is_namespace() && selector.matches(labels)
        })
    }
}
