//! The triggers that a rule names, and that `resourceFilters` keeps from it.

use crate::{
    api::resource::is_namespace_name,
    policy::{document::problem::Problem, matching::settings::Settings, rule::model::Rule},
};

const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const REMEDY: &str = "set resourceFilters in the ConfigMap kyverno to a list without it";

/// One problem for each namespace that the rule spells out, or that its policy is in, and that the filters leave out.
/// The problems do not name the rule.
pub fn filtered_namespaces(rule: &Rule, settings: &Settings) -> Vec<Problem> {
    let (matcher, mut found) = (&rule.matcher, Vec::<(&String, String)>::new());
    for filter in &matcher.include.filters {
        // Under `all`, another filter may give the kinds.
        let givers = matcher.include.filters.iter().filter(|other| filter.kinds.is_empty() || *other == filter);
        let kinds: Vec<_> = givers.flat_map(|filter| &filter.kinds).collect();
        let of_namespaces: Vec<_> = kinds.iter().copied().filter(|kinds| kinds.is_for("Namespace")).collect();
        let field = |classic: &str, cel: String| {
            if filter.as_kubernetes { cel } else { format!("{}resources.{classic}", filter.field) }
        };
        let selector = |classic, cel| field(classic, format!("spec.matchConstraints.{cel}"));
        let by_namespace_label = filter.namespace_selector.iter().flat_map(|selector| selector.values_of(NAME_LABEL));
        let by_own_label = filter.selector.iter().flat_map(|selector| selector.values_of(NAME_LABEL));
        let named: [(Vec<&String>, _, _); 5] = [
            (filter.namespaces.iter().collect(), &kinds, field("namespaces", String::new())),
            (by_namespace_label.collect(), &kinds, selector("namespaceSelector", "namespaceSelector")),
            (filter.names.iter().collect(), &of_namespaces, field("names", format!("{}.resourceNames", filter.field))),
            (by_own_label.collect(), &of_namespaces, selector("selector", "objectSelector")),
            (matcher.confined_to.iter().collect(), &kinds, "metadata.namespace".into()),
        ];
        for (names, kinds, field) in named {
            for name in names.into_iter().filter(|name| is_namespace_name(name)) {
                if kinds.iter().any(|kinds| settings.filters_out_namespace(kinds, name))
                    && found.iter().all(|(known, _)| *known != name)
                {
                    found.push((name, field.clone()));
                }
            }
        }
    }
    let problem = |(name, field)| {
        Problem::at(field, format!("resourceFilters leaves out the namespace {name}, so it triggers nothing: {REMEDY}"))
    };
    found.into_iter().map(problem).collect()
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
