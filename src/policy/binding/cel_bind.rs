//! Resolves the kinds that a CEL policy names literally. Its expressions may come up with others.

use super::bind::Binding;
use crate::policy::{
    access::{
        catalog::Catalog,
        scope::{Access, Scope},
    },
    document::problem::Problem,
    evaluation::cel::host::read_of,
    rule::cel::{CelRule, Targets, Work},
};

pub fn bind(cel: &CelRule, catalog: &Catalog, scope: &Scope, out: &mut Binding) -> Result<(), Problem> {
    for (lookup, _) in cel.uses.lookups.iter().filter(|(_, fixed)| *fixed) {
        match read_of(lookup, catalog, scope) {
            Ok(read) => out.reads.extend(Some(read).filter(|_| !cel.patches())),
            Err(message) => out.notices.push(Problem::at("spec", message)),
        }
    }
    match &cel.work {
        Work::Generate(_) => {
            out.has_open_targets = true;
            for (api_version, kind) in &cel.uses.kinds {
                let at = |message| Problem::at("spec.generate", message);
                match catalog.target(api_version, kind) {
                    Ok(resource) => {
                        scope.permit(Access::Write, &resource, scope.tenant().unwrap_or_default()).map_err(at)?;
                        out.targets.push(resource);
                    }
                    Err(message) => out.unknown_targets.push(at(message)),
                }
            }
        }
        Work::Mutate(mutations) => {
            mutations.targets.listed(catalog, scope)?;
            if let Targets::Listed { field, kinds, .. } = &mutations.targets {
                let unknown = kinds.iter().filter(|(pattern, _)| catalog.matching(&pattern.parent()).is_empty());
                out.unknown_targets
                    .extend(unknown.map(|(pattern, _)| Problem::at(*field, catalog.unknown_pattern(pattern))));
            }
        }
    }
    Ok(())
}
