//! Checks the kinds, namespaces and names that a rule wants to reach.
//!
//! The checks serve twice: on literal fields when a policy is bound, and on rendered ones for each trigger.

use std::sync::Arc;

use super::{
    catalog::{Catalog, KindPattern},
    scope::{Access, Scope},
};
use crate::{
    api::resource::{Resource, is_namespace_name, is_path_segment},
    message::{Draft, draft},
    policy::document::problem::Problem,
};

/// Every kind costs a list for each trigger, and a glob can cover hundreds.
pub const MAX_KINDS: usize = 64;
/// Those that are read and written back as one object.
const SUBRESOURCES: [&str; 4] = ["status", "scale", "resize", "ephemeralcontainers"];

/// Checks a namespace against the kind's scope and the policy's.
pub fn check_place(scope: &Scope, access: Access, resource: &Resource, namespace: &str) -> Result<(), Draft> {
    if resource.namespaced && namespace.is_empty() {
        return Err(draft![resource, " is namespaced: name a namespace"]);
    }
    if resource.namespaced && !is_namespace_name(namespace) {
        if namespace.contains(['{', '}']) {
            return Err(
                "it is not a valid namespace name, and has braces that make no placeholder: write {{ and }} in pairs, \
                        or (( and )) in a CEL template"
                    .into(),
            );
        }
        return Err("it is not a valid namespace name: use at most 63 lower-case letters, digits and '-'".into());
    }
    scope.permit(access, resource, namespace)?;
    if !resource.namespaced && !namespace.is_empty() {
        return Err(draft![resource, " is cluster-scoped: remove the namespace"]);
    }
    Ok(())
}

pub fn check_name(name: &str) -> Result<(), Draft> {
    if is_path_segment(name) {
        Ok(())
    } else {
        Err("a name may not be empty, \".\" or \"..\", or contain '/' or '%'".into())
    }
}

pub fn is_glob(text: &str) -> bool {
    text.contains(['*', '?'])
}

pub fn check_subresource(subresource: &str) -> Result<(), Draft> {
    if subresource.is_empty() || SUBRESOURCES.contains(&subresource) {
        Ok(())
    } else {
        Err(draft!["of subresources, only ", Draft::words(SUBRESOURCES.join(", ")), " can be patched"])
    }
}

/// The kinds that a target names, and its subresource. None of them means that the cluster has no such kind.
pub fn kinds_of(
    api_version: &str,
    kind: &str,
    catalog: &Catalog,
    scope: &Scope,
) -> Result<(Vec<Arc<Resource>>, String), Problem> {
    let (kind, subresource) = kind.split_once(['/', '.']).unwrap_or((kind, ""));
    check_subresource(subresource).map_err(|message| Problem::at("kind", message))?;
    let mut found = catalog.matching(&KindPattern::of(api_version, kind));
    if is_glob(kind) {
        found.retain(|resource| resource.namespaced || scope.tenant().is_none());
    } else if !api_version.contains('/') && found.iter().any(|resource| resource.group.is_empty()) {
        // `v1` `Service` does not mean Knative's too.
        found.retain(|resource| resource.group.is_empty());
    }
    if found.len() > MAX_KINDS {
        return Err(Problem::at("kind", draft!["it covers more than ", MAX_KINDS, " kinds: name fewer"]));
    }
    Ok((found, subresource.into()))
}

/// The namespace to look in, which is empty for all of them.
pub fn place_of<'a>(resource: &Resource, namespace: &'a str, scope: &'a Scope) -> Result<&'a str, Problem> {
    let place = match namespace {
        _ if !resource.namespaced => "",
        "" => scope.tenant().unwrap_or_default(),
        glob if is_glob(glob) => "",
        name if is_namespace_name(name) => name,
        _ => return Err(Problem::at("namespace", "it is not a valid namespace name or glob")),
    };
    scope.permit(Access::Write, resource, place).map_err(|message| Problem::at("namespace", message))?;
    Ok(place)
}
