//! The kinds that a CEL policy spells out, which are all that a tenant's policy may write.

use std::sync::Arc;

use crate::{
    api::resource::{Resource, split_api_version},
    expr::cel::Lookup,
    message::{Draft, draft},
    policy::{
        access::{catalog::Catalog, scope::Scope},
        rule::{cel::CelRule, model::Rule},
    },
};

pub fn kind_of<'a>(lookup: &'a Lookup, catalog: &'a Catalog) -> Option<(&'a Arc<Resource>, &'a str)> {
    let (group, version) = split_api_version(&lookup.api_version);
    let (plural, part) = lookup.plural.split_once('/').unwrap_or((&lookup.plural, ""));
    Some((catalog.by_plural(group, version, plural)?, part))
}

/// What it builds, what it looks up and, if it uses its trigger whole, that: each may be passed on to be written.
pub fn writable(rule: &Rule, cel: &CelRule, catalog: &Catalog) -> Vec<Arc<Resource>> {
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
pub fn check_named(rule: &Rule, cel: &CelRule, kind: &Resource, catalog: &Catalog, scope: &Scope) -> Result<(), Draft> {
    if scope.tenant().is_none() || writable(rule, cel, catalog).iter().any(|named| named.is(&kind.group, &kind.kind)) {
        return Ok(());
    }
    Err(draft!["a namespaced policy writes only kinds that it spells out: name ", kind, " literally"])
}
