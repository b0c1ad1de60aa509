//! `match` and `exclude`: `matchConstraints` for what they can say, and conditions for the rest.

use serde_json::{Value, json};

use super::{
    cel::Cel,
    expression::{self, templates},
    glob, layout,
    term::Term,
    translator::{Outcome, Translator},
    triggers::{filters, is_empty, kinds_of, operations_of},
    types::Type,
};
use crate::{
    api::{
        object::{items, put},
        policy::{Filter, MatchBlock, Operation, ResourceFilter, Rule},
        resource::Resource,
    },
    policy::{KindPattern, Problem},
};

/// A test, and what a reader would call it.
pub type Condition = (&'static str, Cel);

/// The entries of `matchConditions`. Tests that always hold are left out, and names are numbered where they repeat.
pub fn named(conditions: Vec<Condition>) -> Vec<Value> {
    let conditions: Vec<_> = conditions.into_iter().filter(|(_, test)| !test.is(true)).collect();
    let entry = |(position, (name, test)): (usize, &Condition)| {
        let count = |limit| conditions.iter().take(limit).filter(|(other, _)| other == name).count();
        let name = if count(usize::MAX) > 1 { format!("{name}-{}", count(position + 1)) } else { (*name).into() };
        json!({"name": name, "expression": layout::expression(test)})
    };
    conditions.iter().enumerate().map(entry).collect()
}

/// The rule's `matchConstraints`, and the conditions that go with them.
pub fn of_rule(translator: &mut Translator<'_>, rule: &Rule) -> Outcome<(Value, Vec<Condition>)> {
    let only_deletes = translator.triggers.run_only_on(Operation::Delete);
    let subject = Cel::atom(if only_deletes { "oldObject" } else { "object" });
    let mut constraints = json!({"resourceRules": translator.triggers.resource_rules()});
    let (included, needs_all) = filters(&rule.r#match, "match");
    let rest = |filter: &Filter| {
        let mut rest = json!(filter);
        ["kinds", "operations"].iter().for_each(|key| put(&mut rest, &["resources", key], Value::Null));
        rest
    };
    let mut conditions = Vec::new();
    match included.as_slice() {
        // `resourceRules` say all that tells these filters apart.
        [(field, first), others @ ..] if !needs_all && others.iter().all(|(_, other)| rest(other) == rest(first)) => {
            let tests =
                translator.at(field, |translator| tests(translator, first, &subject, Some(&mut constraints)))?;
            conditions.extend(tests);
        }
        [(field, only)] => {
            conditions =
                translator.at(field, |translator| tests(translator, only, &subject, Some(&mut constraints)))?;
        }
        _ => conditions.push(("matched", block(translator, &rule.r#match, "match", &subject, Role::Match)?)),
    }
    if let Some(exclude) = &rule.exclude {
        conditions.push(("not-excluded", block(translator, exclude, "exclude", &subject, Role::Exclude)?.negated()));
    }
    Ok((constraints, conditions))
}

/// What a block is for, which decides how its kinds and operations are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Match,
    /// A kind stands for its subresources too.
    Exclude,
    /// As `Exclude`, and under any operation.
    Exception,
}

pub fn block(
    translator: &mut Translator<'_>,
    block: &MatchBlock,
    field: &str,
    subject: &Cel,
    role: Role,
) -> Outcome<Cel> {
    let (filters, needs_all) = filters(block, field);
    let mut each = Vec::new();
    for (field, filter) in &filters {
        each.push(translator.at(field, |translator| {
            let operations: Vec<_> = operations_of(filter).iter().map(|operation| json!(operation)).collect();
            let has_operation = (role != Role::Exception && !operations.is_empty()).then(|| {
                glob::matches_any(&Cel::atom("request.operation"), operations.iter().filter_map(Value::as_str))
            });
            let has_kind = has_kind(translator, kinds_of(filter), role)?;
            let rest = tests(translator, filter, subject, None)?.into_iter().map(|(_, test)| test);
            Outcome::Ok(Cel::all(
                [Cel::boolean(!is_empty(filter)), has_kind].into_iter().chain(has_operation).chain(rest),
            ))
        })?);
    }
    Ok(if needs_all && !each.is_empty() { Cel::all(each) } else { Cel::any(each) })
}

fn has_kind(translator: &Translator<'_>, kinds: &[String], role: Role) -> Outcome<Cel> {
    let patterns: Vec<_> = kinds.iter().map(|text| KindPattern::parse(text)).collect();
    let triggers = &translator.triggers.kinds;
    let is_for_all_parts = |pattern: &KindPattern| role != Role::Match && pattern.subresource.is_empty();
    let is_covered = |trigger: &KindPattern| {
        patterns.iter().any(|pattern| {
            pattern.includes(trigger) || (is_for_all_parts(pattern) && pattern.includes(&trigger.parent()))
        })
    };
    if patterns.is_empty() || (!triggers.is_empty() && triggers.iter().all(|trigger| is_covered(&trigger.pattern))) {
        return Ok(Cel::boolean(true));
    }
    if translator.triggers.have_own_bodies() {
        return Err(
            translator.refusal("it tells kinds apart in a rule for subresources: give each kind a rule of its own")
        );
    }
    let has_parts = triggers.iter().any(|trigger| !trigger.pattern.subresource.is_empty());
    let test = |pattern: &KindPattern| {
        let part = ((has_parts || !pattern.subresource.is_empty()) && !is_for_all_parts(pattern))
            .then(|| glob::matches(&Cel::atom("request.?subResource.orValue('')"), &pattern.subresource));
        let group = glob::matches_any(&Cel::atom("request.kind.group"), pattern.groups.iter().map(String::as_str));
        Cel::all([group, glob::matches(&Cel::atom("request.kind.kind"), &pattern.kind)].into_iter().chain(part))
    };
    Ok(Cel::any(patterns.iter().map(test)))
}

/// The tests of a filter, but for its kinds and operations. What `constraints` can hold is put there instead.
fn tests(
    translator: &mut Translator<'_>,
    filter: &Filter,
    subject: &Cel,
    mut constraints: Option<&mut Value>,
) -> Outcome<Vec<Condition>> {
    let (triggers, none) = (translator.triggers, ResourceFilter::default());
    let resources = filter.resources.as_ref().unwrap_or(&none);
    let metadata = subject.field("metadata");
    let mut tests = vec![("requester", requester(translator, filter)?)];

    let names = resources.name.iter().filter(|name| !name.is_empty()).chain(resources.names.iter().flatten());
    let names: Vec<&str> = names.map(String::as_str).collect();
    match constraints.as_mut().and_then(|constraints| constraints.get_mut("resourceRules")?.as_array_mut()) {
        _ if names.is_empty() => {}
        Some(rules) if !names.iter().any(|name| glob::is_glob(name)) => {
            rules.iter_mut().for_each(|rule| put(rule, &["resourceNames"], json!(names)));
        }
        _ => {
            let name = if triggers.have_own_bodies() { Cel::atom("request.name") } else { metadata.field("name") };
            tests.push(("name", glob::matches_any(&name, names)));
        }
    }
    if let Some(namespaces) = resources.namespaces.as_ref().filter(|namespaces| !namespaces.is_empty()) {
        let own = if triggers.are_all(Resource::is_namespace) {
            metadata.field("name")
        } else {
            expression::namespace(translator)
        };
        tests.push(("namespace", glob::matches_any(&own, namespaces.iter().map(String::as_str))));
    }
    for (key, value) in resources.annotations.iter().flatten() {
        tests.push(("annotation", has_entry(&entries(&metadata, "annotations"), key, value)));
    }

    let mut lifts = |selector: &Value, field: &str| {
        let has_globs = glob::is_glob(&selector["matchLabels"].to_string());
        constraints
            .as_mut()
            .filter(|_| !has_globs)
            .map(|constraints| put(constraints, &[field], selector.clone()))
            .is_some()
    };
    if let Some(selector) = resources.selector.as_ref().map(|selector| json!(selector))
        && !lifts(&selector, "objectSelector")
    {
        tests.push(("labels", selects(translator, &selector, &metadata)?));
    }
    if let Some(selector) = resources.namespace_selector.as_ref().map(|selector| json!(selector)) {
        let are_namespaced = triggers.are_all(|resource| resource.namespaced);
        if !(are_namespaced && lifts(&selector, "namespaceSelector")) {
            let mut test = selects(translator, &selector, &Cel::atom("namespaceObject.metadata"))?;
            if !are_namespaced {
                translator.warn("in the new policy its namespaceSelector matches nothing that is cluster-scoped");
                let is_namespace = Cel::atom("request.kind.kind").equals(&Cel::string("Namespace"));
                test =
                    Cel::all([glob::matches(&expression::namespace(translator), "?*"), is_namespace.negated(), test]);
            }
            tests.push(("namespace-labels", test));
        }
    }
    Ok(tests)
}

fn requester(translator: &Translator<'_>, filter: &Filter) -> Outcome<Cel> {
    for (field, roles) in [("roles", &filter.roles), ("clusterRoles", &filter.cluster_roles)] {
        if roles.iter().flatten().count() > 0 {
            let message =
                "a CEL policy does not see the requester's roles: name the groups or users under subjects instead";
            return Err(Problem::at(translator.field_of(field), message));
        }
    }
    let (username, group) = (Cel::atom("request.userInfo.username"), Cel::atom("group"));
    let test = |subject: &Value| {
        let text = |key: &str| subject[key].as_str().unwrap_or_default().to_owned();
        match text("kind").as_str() {
            "User" => glob::matches(&username, &text("name")),
            "Group" => {
                Cel::atom("request.userInfo.groups").each("exists", &group, &glob::matches(&group, &text("name")))
            }
            "ServiceAccount" => {
                glob::matches(&username, &format!("system:serviceaccount:{}:{}", text("namespace"), text("name")))
            }
            _ => Cel::boolean(false),
        }
    };
    let subjects = filter.subjects.as_deref().unwrap_or_default();
    Ok(if subjects.is_empty() { Cel::boolean(true) } else { Cel::any(subjects.iter().map(|subject| test(&subject.0))) })
}

/// An object's labels or annotations.
fn entries(metadata: &Cel, map: &str) -> Term {
    let metadata = Term::new(metadata.clone(), Type::Metadata { is_namespaced: false });
    metadata.field(map).unwrap_or_else(Term::null)
}

fn has_entry(entries: &Term, key: &str, value: &str) -> Cel {
    match entries.field(key).filter(|_| !glob::is_glob(key)) {
        Some(entry) => glob::is_present_and_matches(&entry, &[value]),
        None => {
            let each = Cel::atom("key");
            let test = Cel::all([glob::matches(&each, key), glob::matches(&entries.value.index(&each), value)]);
            entries.or_value(&Cel::atom("{}")).each("exists", &each, &test)
        }
    }
}

/// Whether a label selector, which may have globs or placeholders, selects the object with this metadata.
pub fn selects(translator: &mut Translator<'_>, selector: &Value, metadata: &Cel) -> Outcome<Cel> {
    let (labels, mut tests) = (entries(metadata, "labels"), Vec::new());
    let text = |translator: &mut Translator<'_>, value: &Value| match value.as_str() {
        Some(written) => templates::glob_or_text(translator, written),
        None => Ok(Term::text(&value.to_string())),
    };
    let label = |key: &Term| labels.entry(key).unwrap_or_else(Term::null);
    for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
        let (key, value) = (text(translator, &key.as_str().into())?, text(translator, value)?);
        tests.push(match (key.as_str(), value.as_str()) {
            (Some(key), Some(value)) => has_entry(&labels, key, value),
            _ => label(&key).or_null().equals(&value.value),
        });
    }
    for requirement in items(&selector["matchExpressions"]) {
        let label = label(&text(translator, &requirement["key"])?);
        let values =
            items(&requirement["values"]).iter().map(|value| text(translator, value)).collect::<Outcome<Vec<_>>>()?;
        let is_in = match values.iter().map(Term::as_str).collect::<Option<Vec<_>>>() {
            Some(values) => glob::is_present_and_matches(&label, &values),
            None => label.or_null().relation("in", &translator.list(&values).value),
        };
        tests.push(match requirement["operator"].as_str() {
            Some("In") => is_in,
            Some("NotIn") => is_in.negated(),
            Some("Exists") => label.is_present(),
            Some("DoesNotExist") => label.is_present().negated(),
            _ => {
                return Err(
                    translator.refusal("a selector's operator is not In, NotIn, Exists or DoesNotExist: correct it")
                );
            }
        });
    }
    Ok(Cel::all(tests))
}
