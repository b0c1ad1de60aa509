//! The kinds that a CEL policy spells out, and so the rights that it needs.

use std::sync::Arc;

use super::{CelRule, Targets, Work};
use crate::{
    api::resource::{Resource, split_api_version, well_known},
    expr::cel::Lookup,
    policy::{
        catalog::Catalog,
        mentions::Mention,
        model::Rule,
        rights::{Purpose, Survey},
        scope::Scope,
    },
};

impl CelRule {
    pub fn mentions(&self) -> impl Iterator<Item = Mention> {
        let built = self.uses.kinds.iter().map(|(api_version, kind)| Mention::new(api_version, kind, "", None));
        built.chain(self.uses.lookups.iter().map(|(own, _)| Mention::new(&own.api_version, "", &own.plural, None)))
    }

    pub fn roles(&self) -> Vec<Option<(String, String)>> {
        self.uses.roles.iter().cloned().collect()
    }
}

fn kind_of<'a>(lookup: &'a Lookup, catalog: &'a Catalog) -> Option<(&'a Arc<Resource>, &'a str)> {
    let (group, version) = split_api_version(&lookup.api_version);
    let (plural, part) = lookup.plural.split_once('/').unwrap_or((&lookup.plural, ""));
    Some((catalog.by_plural(group, version, plural)?, part))
}

/// What it builds, what it looks up and, if it uses its trigger whole, that: each may be passed on to be written.
fn writable(rule: &Rule, cel: &CelRule, catalog: &Catalog) -> Vec<Arc<Resource>> {
    let built = cel.uses.kinds.iter().filter_map(|(api_version, kind)| catalog.target(api_version, kind).ok());
    let found = cel.uses.lookups.iter().filter_map(|(lookup, _)| Some(kind_of(lookup, catalog)?.0.clone()));
    let passes_trigger_on = cel.uses.reads.paths.iter().any(|path| match path.as_slice() {
        [.., last] => matches!(last.as_str(), "object" | "oldObject" | "request" | "kind"),
        [] => false,
    });
    let triggers = rule.matcher.kinds().flat_map(|(_, pattern)| catalog.matching(&pattern.parent()));
    built.chain(found).chain(triggers.filter(|_| passes_trigger_on)).collect()
}

/// A tenant's policy writes only what it names, so that its author's rights can be checked beforehand.
pub(super) fn check_named(
    rule: &Rule,
    cel: &CelRule,
    kind: &Resource,
    catalog: &Catalog,
    scope: &Scope,
) -> Result<(), String> {
    if scope.tenant().is_none() || writable(rule, cel, catalog).iter().any(|named| named.is(&kind.group, &kind.kind)) {
        return Ok(());
    }
    Err(format!("a namespaced policy writes only kinds that it spells out: name {} literally", kind.kind))
}

pub(in crate::policy) fn survey(cel: &CelRule, survey: &mut Survey<'_>) {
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
                    let part = parts.iter().find(|own| own.names_kind(&resource)).map_or("", |own| &own.subresource);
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
