//! Resolves a rule's kinds against the cluster's, and checks what depends on their scope.

use std::sync::Arc;

use super::cel_bind;
use crate::{
    api::{policy::Operation, resource::Resource, selection::Selection},
    expr::Template,
    message::{Draft, draft},
    policy::{
        access::{
            catalog::{Catalog, same_objects},
            lookup::Read,
            place::{check_name, check_place, kinds_of, place_of},
            scope::{Access, Scope},
        },
        document::problem::Problem,
        evaluation::target::selector_query,
        rule::{
            model::{Content, Rule, RuleAction, Target},
            mutation::TargetEntry,
        },
    },
};

/// Every kind is a watch of its own, and a glob can cover hundreds.
const MAX_TRIGGER_KINDS: usize = 64;

/// Requests that a rule has to see.
#[derive(Debug, Clone, PartialEq)]
pub struct Admitted {
    pub resource: Arc<Resource>,
    /// `*` for all of them.
    pub subresource: String,
    pub operations: Vec<Operation>,
}

/// What must be watched for a rule to run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Binding {
    pub triggers: Vec<Selection>,
    pub admitted: Vec<Admitted>,
    /// The kinds of trigger that may not be listed, and whose admission requests stand in for a watch.
    pub unlisted: Vec<Arc<Resource>>,
    /// The kinds that it generates, as far as they do not depend on the trigger.
    pub targets: Vec<Arc<Resource>>,
    /// Some of the kinds that it generates depend on the trigger, so `targets` may not be all of them.
    pub has_open_targets: bool,
    /// What it reads for every trigger alike.
    pub reads: Vec<Read>,
    pub unknown_triggers: Vec<Problem>,
    pub unknown_targets: Vec<Problem>,
    pub notices: Vec<Problem>,
    /// It names a role or a binding among what it writes, or an expression chooses a kind.
    pub may_write_rbac: bool,
}

impl Binding {
    pub fn serve_from_requests(&mut self, rule: &Rule, catalog: &Catalog, unlisted: Vec<Arc<Resource>>) {
        if rule.admission.is_none() && !unlisted.is_empty() {
            self.admitted = admitted(rule, catalog);
            self.admitted.retain(|admitted| unlisted.contains(&admitted.resource));
        }
        self.unlisted = unlisted;
    }
}

pub fn bind(rule: &Rule, catalog: &Catalog, scope: &Scope) -> Result<Binding, Problem> {
    let mut binding = Binding::default();
    bind_triggers(rule, catalog, scope, &mut binding)?;
    binding.admitted = if rule.admission.is_some() { admitted(rule, catalog) } else { Vec::new() };
    match &rule.action {
        RuleAction::Generate(_) => {}
        RuleAction::Patch(mutation) => mutation.targets.iter().try_for_each(|target| {
            bind_patched(target, catalog, scope, &mut binding).map_err(|problem| problem.under(&target.field))
        })?,
        RuleAction::Cel(cel_rule) => cel_bind::bind(cel_rule, catalog, scope, &mut binding)?,
    }
    for entry in rule.entries() {
        match entry.fixed_read(catalog, scope) {
            // A patch follows nothing, and reads what it needs when it runs.
            Some(Ok(read)) => binding.reads.extend(Some(read).filter(|_| !rule.patches())),
            // An entry that is never used cannot fail a rule, so this only warns.
            Some(Err(message)) => binding.notices.push(Problem::at(format!("context {}", entry.name), message)),
            None => {}
        }
    }
    for output in rule.outputs() {
        let mut kinds: Vec<Arc<Resource>> = Vec::new();
        for target in &output.targets {
            let (Some(api_version), Some(kind)) = (literal(&target.api_version), literal(&target.kind)) else {
                binding.has_open_targets = true;
                continue;
            };
            let is_listed = matches!(target.content, Content::CloneList { .. });
            let field = if is_listed { "cloneList.kinds" } else { "kind" };
            let at = |message: Draft| Problem::at(field, message).under(&output.field);
            match catalog.target(api_version, kind) {
                Err(_) if is_listed => {
                    let spelling = format!("{api_version}/{kind}");
                    binding.unknown_targets.push(at(catalog.unknown(spelling.trim_start_matches('/'))));
                }
                Err(message) => binding.unknown_targets.push(at(message)),
                Ok(resource) if kinds.iter().any(|known| same_objects(known, &resource)) => {
                    binding.notices.push(at(draft![&*resource, " is listed twice, and is cloned once"]));
                }
                Ok(resource) => {
                    let source =
                        bind_target(target, &resource, scope).map_err(|problem| problem.under(&output.field))?;
                    binding.reads.extend(source.map(Read::Objects));
                    kinds.push(resource);
                }
            }
        }
        binding.targets.extend(kinds);
    }
    binding.may_write_rbac = super::rights::rights(rule, catalog, scope).may_write_rbac();
    Ok(binding)
}

fn admitted(rule: &Rule, catalog: &Catalog) -> Vec<Admitted> {
    let mut admitted = Vec::new();
    for (pattern, operations) in rule.matcher.requests() {
        let is_glob = pattern.subresource.contains(['*', '?']);
        let mut parts = vec![if is_glob { "*" } else { pattern.subresource.as_str() }];
        parts.extend((is_glob && pattern.is_watched()).then_some(""));
        for resource in catalog.matching(&pattern.parent()) {
            let admitted_for = |part: &&str| Admitted {
                resource: resource.clone(),
                subresource: (*part).into(),
                operations: operations.to_vec(),
            };
            admitted.extend(parts.iter().map(admitted_for));
        }
    }
    admitted
}

pub fn literal(template: &Template) -> Option<&str> {
    template.literal()?.as_str()
}

fn bind_triggers(rule: &Rule, catalog: &Catalog, scope: &Scope, binding: &mut Binding) -> Result<(), Problem> {
    // On a watch by label, gaining the label looks like creation and losing it like deletion.
    let by_label = !rule.tells_operations_apart();
    let mut seen: Vec<(String, Arc<Resource>)> = Vec::new();
    for (field, pattern) in rule.matcher.kinds() {
        let mut found = catalog.matching(&pattern.parent());
        match found.first() {
            None => binding.unknown_triggers.push(Problem::at(&field, catalog.unknown_pattern(pattern))),
            Some(first) if !found.iter().any(|resource| resource.namespaced) => {
                scope.permit(Access::Read, first, "").map_err(|message| Problem::at(&field, message))?;
            }
            Some(_) => found.retain(|resource| resource.namespaced || scope.tenant().is_none()),
        }
        let place = format!("{field}/{}", pattern.subresource);
        for resource in found.into_iter().filter(|_| pattern.is_watched()) {
            if seen.iter().any(|(other, known)| *other == place && same_objects(known, &resource)) {
                binding.notices.push(Problem::at(&field, format!("{} is listed twice, and runs once", resource.kind)));
            } else if !seen.iter().any(|(_, known)| same_objects(known, &resource)) {
                binding.triggers.push(rule.matcher.selection(&resource, by_label));
            }
            seen.push((place.clone(), resource));
        }
    }
    for (field, pattern) in rule.matcher.excluded_kinds() {
        if pattern.subresource.is_empty() && catalog.matching(pattern).is_empty() {
            binding.notices.push(Problem::at(field, catalog.unknown_pattern(pattern)));
        }
    }
    if binding.triggers.len() > MAX_TRIGGER_KINDS {
        return Err(Problem::at("match", format!("it covers more than {MAX_TRIGGER_KINDS} kinds: name fewer")));
    }
    Ok(())
}

fn bind_patched(target: &TargetEntry, catalog: &Catalog, scope: &Scope, binding: &mut Binding) -> Result<(), Problem> {
    let (Some(api_version), Some(kind)) = (literal(&target.api_version), literal(&target.kind)) else { return Ok(()) };
    let (kinds, _) = kinds_of(api_version, kind, catalog, scope)?;
    if kinds.is_empty() {
        binding
            .unknown_targets
            .push(Problem::at("kind", catalog.unknown_target(api_version, kind)).under(&target.field));
    }
    let namespace = literal(&target.namespace).unwrap_or_default();
    kinds.iter().try_for_each(|resource| place_of(resource, namespace, scope).map(drop))
}

/// Checks the literal fields of a target, and returns its source if that is the same for every trigger.
fn bind_target(target: &Target, resource: &Arc<Resource>, scope: &Scope) -> Result<Option<Selection>, Problem> {
    let place = |namespace: Option<&str>, access, field: &str| match (namespace, scope.tenant()) {
        (Some(namespace), _) => check_place(scope, access, resource, namespace).map_err(|why| Problem::at(field, why)),
        (None, Some(tenant)) => scope.permit(access, resource, tenant).map_err(|why| Problem::at(field, why)),
        (None, None) if resource.namespaced => Ok(()),
        (None, None) => Err(Problem::at(field, format!("{} is cluster-scoped: remove the namespace", resource.kind))),
    };
    let name =
        |template, field: &str| literal(template).map_or(Ok(()), check_name).map_err(|why| Problem::at(field, why));
    let namespace = if target.ignores_namespace(resource) { Some("") } else { literal(&target.namespace) };
    place(namespace, Access::Write, "namespace")?;
    let from = |namespace| literal(namespace).map(|namespace| Selection::all(resource).within(namespace));
    match &target.content {
        Content::Data { name: target_name, .. } => name(target_name, "name").map(|()| None),
        Content::Clone { name: target_name, source_namespace, source_name } => {
            name(target_name, "name")?;
            name(source_name, "clone.name")?;
            place(literal(source_namespace), Access::Clone, "clone.namespace")?;
            Ok(from(source_namespace).zip(literal(source_name)).map(|(selection, name)| selection.named(name)))
        }
        Content::CloneList { source_namespace, selector } => {
            place(literal(source_namespace), Access::Clone, "cloneList.namespace")?;
            let query =
                selector.literal().map(selector_query).transpose().map_err(|p| p.under("cloneList.selector"))?;
            Ok(from(source_namespace).zip(query).map(|(selection, query)| selection.labelled(query)))
        }
    }
}
