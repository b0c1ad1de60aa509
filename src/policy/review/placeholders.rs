//! Placeholders that stay as text, and reads of what the trigger cannot have.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::resource::Resource,
    expr::{Piece, split_placeholders},
    policy::{
        access::catalog::Catalog,
        document::{
            problem::Problem,
            texts::{field_that_selects, visit_texts},
        },
        rule::model::Rule,
    },
};

/// The part of the policy that a rule was compiled from, and the field that its problems start with.
fn source_of<'p>(policy: &'p Value, rule: &Rule) -> (&'p Value, &'static str) {
    if rule.is_cel() { (&policy["spec"], "spec") } else { (&policy["spec"]["rules"][rule.position], "") }
}

/// The field of the first expression of a rule that selects this key.
pub fn field_selecting(policy: &Value, rule: &Rule, key: &str) -> String {
    let (document, field) = source_of(policy, rule);
    field_that_selects(document, field, key)
}

/// The first field of a rule that is this name, or that has it in an expression or a path.
pub fn field_naming(policy: &Value, rule: &Rule, name: &str) -> String {
    let ((document, start), mut found) = (source_of(policy, rule), None);
    visit_texts(document, start, &mut |field, text| {
        if found.is_none() && text.split(['"', '\'', '/']).any(|part| part == name) {
            found = Some(field.to_owned());
        }
    });
    found.unwrap_or_else(|| start.to_owned())
}

/// The kinds that `request.object` can be. Nothing if one is not known, or is the body of a request for a subresource.
pub fn trigger_kinds(rule: &Rule, catalog: &Catalog) -> Vec<Arc<Resource>> {
    let each = rule.matcher.kinds().map(|(_, pattern)| {
        Some(catalog.matching(pattern)).filter(|found| !found.is_empty() && pattern.subresource.is_empty())
    });
    each.collect::<Option<Vec<_>>>().unwrap_or_default().concat()
}

pub fn placeholder_traps(policy: &Value, rule: &Rule, catalog: &Catalog) -> Vec<Problem> {
    let (kinds, (document, field)) = (trigger_kinds(rule, catalog), source_of(policy, rule));
    let unplaced = kinds.first().filter(|_| kinds.iter().all(|kind| !kind.namespaced));
    let mut found = Vec::new();
    visit_texts(document, field, &mut |field, text| {
        if let Some(kind) = unplaced.filter(|_| needs_namespace(rule, text)) {
            let (kind, root) = (&kind.kind, if rule.is_cel() { "object" } else { "request.object" });
            let message = format!(
                "a {kind} is cluster-scoped, so it has no metadata.namespace: for its name, write {root}.metadata.name"
            );
            found.push(Problem::at(field, message));
        }
        if !rule.is_cel() && has_unpaired_braces(text) {
            let message =
                r"its braces make no placeholder, and stay as text: open with {{ and close with }}, or write \{{";
            found.push(Problem::at(field, message));
        }
    });
    found
}

/// Whether it reads the trigger's namespace with nothing that could stand in for it.
fn needs_namespace(rule: &Rule, text: &str) -> bool {
    if !rule.is_cel() {
        return split_placeholders(text).contains(&Piece::Placeholder("request.object.metadata.namespace"));
    }
    // In a MutatingPolicy, `object` may be a target.
    !rule.patches()
        && !text.contains("has(")
        && text.split(|c: char| !c.is_alphanumeric() && c != '.').any(|path| path == "object.metadata.namespace")
}

fn has_unpaired_braces(text: &str) -> bool {
    let is_slip = |piece: &Piece<'_>| {
        let Piece::Text(plain) = piece else { return false };
        let is_unclosed = plain.rsplit_once("{{").is_some_and(|(_, rest)| !rest.contains("}}"));
        // With more than one level of braces inside, even a doubled pair is left as text.
        is_unclosed || plain.split('{').skip(1).any(|rest| rest.trim_start().starts_with("request.object."))
    };
    // An escape shows that the author means braces as text.
    !text.contains(r"\{{") && split_placeholders(text).iter().any(is_slip)
}
