//! Names the field of `match` or `exclude` that turns a trigger away.

use serde_json::{Value, json};

use super::{
    cause::Cause,
    filter::Filter,
    matcher::{Candidate, Matcher},
    witness::{Witness, list},
};
use crate::api::object::Object;

impl Matcher {
    /// For a candidate that does not match.
    pub(in crate::policy) fn mismatch(
        &self,
        candidate: Candidate<'_>,
        cause: Cause<'_>,
        witness: &Witness<'_>,
    ) -> String {
        if let Some(namespace) =
            self.confined_to.as_ref().filter(|namespace| *namespace != candidate.object.meta("namespace"))
        {
            return format!("the policy matches only in its own namespace, {namespace}");
        }
        let refusal = |filter: &Filter| filter.refusal(candidate, cause, witness);
        let is_named = |filter: &Filter| filter.names(candidate.resource, cause.subresource);
        if self.include.holds(|filter| is_named(filter) && refusal(filter).is_none()) {
            let excluding = self.exclude.filters.iter().filter(|filter| {
                !filter.is_empty() && filter.spares(candidate.resource, cause.subresource) && refusal(filter).is_none()
            });
            return list(excluding.map(|filter| {
                let seen = filter.tests(candidate, cause, witness).into_iter().map(|test| test.seen);
                let seen = seen.chain([format!("kind {}", candidate.resource.kind)]).collect::<Vec<_>>();
                format!("{} excludes it, with {}", filter.field.trim_end_matches('.'), seen.join(" and "))
            }));
        }
        // Under `any`, the filters for other kinds are beside the point.
        let only_named = !self.include.needs_all && self.include.filters.iter().any(is_named);
        list(self.include.filters.iter().filter_map(|filter| {
            if is_named(filter) {
                return refusal(filter);
            }
            let kind = format!("{}/{}", candidate.resource.kind, cause.subresource);
            (!only_named)
                .then(|| format!("{} does not match kind {}", filter.field_of_kinds(), kind.trim_end_matches('/')))
        }))
    }
}

struct Test {
    field: String,
    passes: bool,
    seen: String,
}

impl Filter {
    fn refusal(&self, candidate: Candidate<'_>, cause: Cause<'_>, witness: &Witness<'_>) -> Option<String> {
        let failed = self.tests(candidate, cause, witness).into_iter().find(|test| !test.passes)?;
        Some(format!("{} does not match {}", failed.field, failed.seen))
    }

    /// Tries each field but the kinds as a filter of its own, so that the tests are those of matching.
    fn tests(&self, candidate: Candidate<'_>, cause: Cause<'_>, witness: &Witness<'_>) -> Vec<Test> {
        let Candidate { resource, object, admission, .. } = candidate;
        let mut tests = Vec::new();
        let mut test = |classic: &str, cel: &str, seen: String, keep: &dyn Fn(&mut Self)| {
            let mut part = Self { as_kubernetes: self.as_kubernetes, ..Self::default() };
            keep(&mut part);
            let field = match (self.as_kubernetes, cel.ends_with("Selector")) {
                (false, _) => format!("{}{classic}", self.field),
                (true, false) => format!("{}.{cel}", self.field),
                (true, true) => format!("spec.matchConstraints.{cel}"),
            };
            let passes = part.describes(resource, object)
                && part.accepts_namespace(candidate)
                && part.accepts_requester(admission)
                && (part.operations.is_empty()
                    || cause.operation.is_some_and(|operation| part.operations.contains(&operation)));
            tests.extend((!part.is_empty()).then_some(Test { field, passes, seen }));
        };
        let map = |name: &str| witness.show(object.entries(name).collect::<Value>());
        let of_request = |field: &str| admission.map_or(&Value::Null, |admission| &admission.request[field]);
        let namespace = object.meta(if resource.is_namespace() { "name" } else { "namespace" });
        let of_namespace = match (resource.is_namespace(), self.as_kubernetes) {
            (true, true) => format!("labels {}", map("labels")),
            (true, false) => "a Namespace, whose own labels need selector".into(),
            _ => {
                let labels: Value = candidate.namespace_labels.iter().map(|(key, value)| (&**key, &**value)).collect();
                format!("namespace labels {}", witness.show(labels))
            }
        };
        let operation = cause
            .operation
            .map_or("a trigger that only exists".into(), |operation| format!("operation {}", json!(operation)));

        test("resources.names", "resourceNames", format!("name {:?}", object.meta("name")), &|part| {
            part.names.clone_from(&self.names)
        });
        test("resources.namespaces", "", format!("namespace {namespace:?}"), &|part| {
            part.namespaces.clone_from(&self.namespaces)
        });
        test("resources.annotations", "", format!("annotations {}", map("annotations")), &|part| {
            part.annotations.clone_from(&self.annotations)
        });
        test("resources.selector", "objectSelector", format!("labels {}", map("labels")), &|part| {
            part.selector.clone_from(&self.selector)
        });
        test("resources.namespaceSelector", "namespaceSelector", of_namespace, &|part| {
            part.namespace_selector.clone_from(&self.namespace_selector)
        });
        test("resources.operations", "operations", operation, &|part| part.operations.clone_from(&self.operations));
        test("subjects", "", format!("requester {}", of_request("userInfo")), &|part| {
            part.subjects.clone_from(&self.subjects)
        });
        test("roles", "", format!("roles {}", of_request("roles")), &|part| part.roles.clone_from(&self.roles));
        test("clusterRoles", "", format!("cluster roles {}", of_request("clusterRoles")), &|part| {
            part.cluster_roles.clone_from(&self.cluster_roles)
        });
        tests
    }
}
