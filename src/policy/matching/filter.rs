//! One filter of a `match` or an `exclude`, or one of a CEL policy's `resourceRules`.

use serde_json::Value;

use super::{admission::Admission, matcher::Candidate, selector::Selector};
use crate::{
    api::{
        cel_policy::{MatchResources, ResourceRule},
        object::Object,
        policy::{self as api, Operation},
        resource::Resource,
    },
    expr::glob_match,
    policy::{access::catalog::KindPattern, document::problem::Problem},
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Filter {
    pub field: String,
    pub kinds: Vec<KindPattern>,
    pub names: Vec<String>,
    pub namespaces: Vec<String>,
    pub annotations: Vec<(String, String)>,
    pub selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    /// As in Kubernetes, `namespace_selector` tests a Namespace itself, and passes whatever else has no namespace.
    pub as_kubernetes: bool,
    pub operations: Vec<Operation>,
    pub subjects: Vec<Value>,
    pub roles: Vec<String>,
    pub cluster_roles: Vec<String>,
}

impl Filter {
    pub fn compile(filter: &api::Filter, field: String) -> Result<Self, Problem> {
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
        Ok(Self {
            kinds: resources.kinds.iter().flatten().map(|kind| KindPattern::parse(kind)).collect(),
            names: name.chain(resources.names.iter().flatten()).cloned().collect(),
            namespaces: resources.namespaces.clone().unwrap_or_default(),
            annotations: resources.annotations.clone().into_iter().flatten().collect(),
            selector: labels,
            namespace_selector: selector(&resources.namespace_selector, ".namespaceSelector")?,
            operations: resources.operations.clone().unwrap_or_default(),
            subjects: filter.subjects.iter().flatten().map(|subject| subject.0.clone()).collect(),
            roles: filter.roles.clone().unwrap_or_default(),
            cluster_roles: filter.cluster_roles.clone().unwrap_or_default(),
            as_kubernetes: false,
            field,
        })
    }

    /// One of a CEL policy's `resourceRules`, with the selectors that all of them share.
    pub fn of_rule(rule: &ResourceRule, field: String, shared: Option<&MatchResources>) -> Result<Self, Problem> {
        if [&rule.api_groups, &rule.api_versions, &rule.resources].iter().any(|list| list.is_empty()) {
            return Err(Problem::at(field, "it needs apiGroups, apiVersions and resources"));
        }
        let mut operations = Vec::new();
        for name in &rule.operations {
            operations.extend(match name.as_str() {
                "*" => &[Operation::Create, Operation::Update, Operation::Delete, Operation::Connect][..],
                "CREATE" => &[Operation::Create],
                "UPDATE" => &[Operation::Update],
                "DELETE" => &[Operation::Delete],
                "CONNECT" => &[Operation::Connect],
                _ => return Err(Problem::at("operations", "use CREATE, UPDATE, DELETE, CONNECT or *").under(&field)),
            });
        }
        // That is what no list means, and it spares telling a new object from one that starts to match.
        if shared.is_some()
            && matches!(*operations, [Operation::Create, Operation::Update] | [Operation::Update, Operation::Create])
        {
            operations.clear();
        }
        let selector = |selector: Option<_>, name: &str| {
            let compiled = selector.map(Selector::compile).transpose();
            let compiled = compiled.map_err(|problem| problem.under(&format!("spec.matchConstraints.{name}")))?;
            Ok::<_, Problem>(compiled.filter(|selector| !selector.is_empty()))
        };
        Ok(Self {
            kinds: KindPattern::of_rule(rule).collect(),
            names: rule.resource_names.clone(),
            selector: selector(shared.and_then(|resources| resources.object_selector.as_ref()), "objectSelector")?,
            namespace_selector: selector(
                shared.and_then(|resources| resources.namespace_selector.as_ref()),
                "namespaceSelector",
            )?,
            as_kubernetes: true,
            operations,
            field,
            ..Self::default()
        })
    }

    pub fn field_of_kinds(&self) -> String {
        format!("{}{}", self.field, if self.as_kubernetes { ".resources" } else { "resources.kinds" })
    }

    pub fn field_of_operations(&self) -> String {
        format!("{}{}", self.field, if self.as_kubernetes { ".operations" } else { "resources.operations" })
    }

    pub fn tests_own_labels(&self) -> bool {
        self.selector.is_some() || (self.as_kubernetes && self.namespace_selector.is_some())
    }

    pub fn is_empty(&self) -> bool {
        [self.kinds.len(), self.names.len(), self.namespaces.len(), self.annotations.len(), self.operations.len()]
            == [0; 5]
            && self.selector.is_none()
            && self.namespace_selector.is_none()
            && self.requester_field().is_none()
    }

    pub fn has_kind(&self, resource: &Resource, subresource: impl Fn(&str) -> bool) -> bool {
        let fits = |pattern: &KindPattern| pattern.names_kind(resource) && subresource(&pattern.subresource);
        self.kinds.is_empty() || self.kinds.iter().any(fits)
    }

    pub fn covers(&self, resource: &Resource) -> bool {
        self.has_kind(resource, |_| true)
    }

    pub fn names(&self, resource: &Resource, subresource: &str) -> bool {
        self.has_kind(resource, |glob| glob_match(glob, subresource))
    }

    /// To leave a kind out is to leave out its subresources.
    pub fn spares(&self, resource: &Resource, subresource: &str) -> bool {
        self.has_kind(resource, |glob| glob.is_empty() || glob_match(glob, subresource))
    }

    /// Tests everything that the object itself shows.
    pub fn describes(&self, resource: &Resource, object: &Value) -> bool {
        let one_of = |globs: &[String], text| globs.is_empty() || globs.iter().any(|glob| glob_match(glob, text));
        let annotated = |(key, value): &(String, String)| {
            object.entries("annotations").any(|(k, v)| glob_match(key, k) && glob_match(value, v))
        };
        self.covers(resource)
            && one_of(&self.names, object.meta("name"))
            && one_of(&self.namespaces, object.meta(if resource.is_namespace() { "name" } else { "namespace" }))
            && self.annotations.iter().all(annotated)
            && self.selector.as_ref().is_none_or(|selector| selector.matches(object.entries("labels")))
    }

    pub fn requester_field(&self) -> Option<&'static str> {
        let counts = [
            ("subjects", self.subjects.len()),
            ("roles", self.roles.len()),
            ("clusterRoles", self.cluster_roles.len()),
        ];
        counts.into_iter().find(|(_, count)| *count > 0).map(|(name, _)| name)
    }

    pub fn accepts_requester(&self, admission: Option<&Admission>) -> bool {
        let Some(admission) = admission else { return self.requester_field().is_none() };
        let holds = |wanted: &[String], field| {
            wanted.is_empty() || admission.roles(field).any(|role| wanted.iter().any(|w| w == role))
        };
        (self.subjects.is_empty() || self.subjects.iter().any(|subject| admission.is(subject, glob_match)))
            && holds(&self.roles, "roles")
            && holds(&self.cluster_roles, "clusterRoles")
    }

    pub fn accepts_namespace(&self, candidate: Candidate<'_>) -> bool {
        self.namespace_selector.as_ref().is_none_or(|selector| {
            let labels = candidate.namespace_labels.iter().map(|(key, value)| (&**key, &**value));
            match (self.as_kubernetes, candidate.resource.is_namespace()) {
                (true, true) => selector.matches(candidate.object.entries("labels")),
                (true, false) => !candidate.resource.namespaced || selector.matches(labels),
                (false, is_namespace) => !is_namespace && selector.matches(labels),
            }
        })
    }
}
