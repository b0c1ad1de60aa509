//! The kinds that a CEL policy spells out, and so the rights that it needs.

use super::{
    mentions::Mention,
    rights::{Purpose, Survey},
};
use crate::{
    api::resource::well_known,
    policy::{
        evaluation::cel::writable::{kind_of, writable},
        rule::cel::{CelRule, Targets, Work},
    },
};

impl CelRule {
    pub fn mentions(&self) -> impl Iterator<Item = Mention> {
        let built = self.uses.kinds.iter().map(|(api_version, kind)| Mention::new(api_version, kind, "", None));
        built.chain(
            self.uses.lookups.iter().map(|(lookup, _)| Mention::new(&lookup.api_version, "", &lookup.plural, None)),
        )
    }

    pub fn roles(&self) -> Vec<Option<(String, String)>> {
        self.uses.roles.iter().cloned().collect()
    }
}

pub fn survey(cel: &CelRule, survey: &mut Survey<'_>) {
    let (rule, catalog, scope) = (survey.rule, survey.catalog, survey.scope);
    for (lookup, _) in &cel.uses.lookups {
        let Some((resource, part)) = kind_of(lookup, catalog) else { continue };
        let verb = if lookup.name.is_some() { "get" } else { "list" };
        survey.add(Purpose::Lookup, resource, part, lookup.namespace.as_deref().unwrap_or_default(), &[verb]);
    }
    survey.rights.reads_unnamed_kinds |= cel.uses.reads_global_context;
    if cel.needs_whole_namespace {
        survey.add(Purpose::Lookup, &well_known::NAMESPACE, "", "", &["get"]);
    }
    match &cel.work {
        Work::Generate(_) => {
            // A policy that builds objects is taken to look others up only to read them, unless it is a tenant's.
            let built: Vec<_> =
                cel.uses.kinds.iter().filter_map(|(group, kind)| catalog.target(group, kind).ok()).collect();
            let kinds = if built.is_empty() || scope.tenant().is_some() { writable(rule, cel, catalog) } else { built };
            survey.rights.writes_unnamed_kinds |= kinds.is_empty() && scope.tenant().is_none();
            kinds.iter().for_each(|resource| survey.downstream(resource, ""));
        }
        Work::Mutate(mutations) => match &mutations.targets {
            Targets::Yielded(_, parts) => {
                let kinds = writable(rule, cel, catalog);
                survey.rights.writes_unnamed_kinds |= kinds.is_empty() && scope.tenant().is_none();
                for resource in kinds {
                    let part = parts
                        .iter()
                        .find(|pattern| pattern.names_kind(&resource))
                        .map_or("", |pattern| &pattern.subresource);
                    survey.target(&resource, part, "", true);
                }
            }
            listed => {
                for selector in listed.listed(catalog, scope).unwrap_or_default() {
                    survey.target(
                        &selector.selection.resource,
                        &selector.subresource,
                        "",
                        selector.selection.key().is_some(),
                    );
                }
            }
        },
    }
}
