//! The triggers that a rule names, and that `resourceFilters` keeps from it.

use std::collections::BTreeSet;

use crate::{
    api::resource::is_namespace_name,
    expr::glob_match,
    policy::{
        access::catalog::KindPattern, document::problem::Problem, matching::settings::Settings, rule::model::Rule,
    },
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const REMEDY: &str = "set resourceFilters in the ConfigMap kyverno to a list without it";

/// One problem for each namespace that the rule spells out, or that its policy is in, and that the filters leave out.
/// The problems do not name the rule.
pub fn filtered_namespaces(rule: &Rule, settings: &Settings) -> Vec<Problem> {
    let (matcher, mut seen, mut found) = (&rule.matcher, BTreeSet::new(), Vec::new());
    // The globs that count for these kinds, and those that count for Namespaces among them.
    let globs_for = |mut kinds: Vec<&KindPattern>| {
        let for_any = settings.filtered_namespaces(&kinds);
        kinds.retain(|kinds| kinds.is_for("Namespace"));
        (for_any, settings.filtered_namespaces(&kinds))
    };
    // Under `all`, a filter may leave the kinds to another.
    let of_rule = globs_for(matcher.include.filters.iter().flat_map(|filter| &filter.kinds).collect());
    for filter in &matcher.include.filters {
        let of_filter = globs_for(filter.kinds.iter().collect());
        let (for_any, for_namespaces) = if filter.kinds.is_empty() { &of_rule } else { &of_filter };
        let field = |classic: &str, cel: &str| {
            if filter.as_kubernetes { cel.to_owned() } else { format!("{}resources.{classic}", filter.field) }
        };
        let by_namespace_label = filter.namespace_selector.iter().flat_map(|selector| selector.values_of(NAME_LABEL));
        let by_own_label = filter.selector.iter().flat_map(|selector| selector.values_of(NAME_LABEL));
        let named: [(Vec<&String>, _, _); 5] = [
            (filter.namespaces.iter().collect(), for_any, field("namespaces", "")),
            (
                by_namespace_label.collect(),
                for_any,
                field("namespaceSelector", "spec.matchConstraints.namespaceSelector"),
            ),
            (filter.names.iter().collect(), for_namespaces, field("names", &format!("{}.resourceNames", filter.field))),
            (by_own_label.collect(), for_namespaces, field("selector", "spec.matchConstraints.objectSelector")),
            (matcher.confined_to.iter().collect(), for_any, "metadata.namespace".into()),
        ];
        for (names, globs, field) in named {
            for name in names.into_iter().filter(|name| is_namespace_name(name)) {
                if globs.iter().any(|glob| glob_match(glob, name)) && seen.insert(name) {
                    let cause = format!("resourceFilters leaves out the namespace {name}, so it triggers nothing");
                    found.push(Problem::at(&field, format!("{cause}: {REMEDY}")));
                }
            }
        }
    }
    found
}

/// One problem for each kind under `match` that the filters leave out everywhere.
pub fn filtered_kinds(rule: &Rule, settings: &Settings) -> Vec<Problem> {
    let left_out = rule.matcher.kinds().filter(|(_, kinds)| settings.filters_out_kinds(kinds));
    left_out
        .map(|(field, kinds)| {
            let kinds = &kinds.text;
            Problem::at(field, format!("resourceFilters leaves out {kinds}, so it triggers nothing: {REMEDY}"))
        })
        .collect()
}
