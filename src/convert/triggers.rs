//! The kinds and operations that a rule matches, as `resourceRules`.

use std::sync::Arc;

use serde_json::{Value, json};

use super::types::Type;
use crate::{
    api::{
        policy::{Filter, MatchBlock, Operation},
        resource::{Resource, plural_of},
    },
    policy::{Catalog, KindPattern, Problem},
};

/// Requests for these connect to a Pod, and store nothing.
const CONNECTIONS: [&str; 4] = ["exec", "attach", "portforward", "proxy"];

/// One entry of `resources.kinds`.
#[derive(Clone)]
pub struct Kind {
    pub pattern: KindPattern,
    /// Empty if the kind is neither built in nor among the given files.
    pub resources: Vec<Arc<Resource>>,
    operations: Vec<Operation>,
}

#[derive(Clone)]
pub struct Triggers {
    /// Empty for an exception, which is tested on the triggers of any policy that it names.
    pub kinds: Vec<Kind>,
    /// Every request that matters is for a stored object, whatever its kind.
    are_stored: bool,
}

/// The filters of a `match` or `exclude`, each with its field, and whether all must hold.
pub fn filters<'b>(block: &'b MatchBlock, field: &str) -> (Vec<(String, &'b Filter)>, bool) {
    let needs_all = block.all.as_ref().is_some_and(|all| !all.is_empty());
    let (name, list) = if needs_all { ("all", &block.all) } else { ("any", &block.any) };
    let listed = list.iter().flatten().enumerate().map(|(index, filter)| (format!("{field}.{name}[{index}]"), filter));
    let bare = (!is_empty(&block.bare)).then(|| (field.to_owned(), &block.bare));
    (listed.chain(bare).collect(), needs_all)
}

/// Such a filter matches nothing.
pub fn is_empty(filter: &Filter) -> bool {
    fn says_nothing(value: &Value) -> bool {
        match value {
            Value::Array(items) => items.is_empty(),
            Value::Object(map) => {
                map.iter().all(|(key, value)| says_nothing(value) && (value.is_null() || key != "namespaceSelector"))
            }
            other => other.is_null() || other == "",
        }
    }
    says_nothing(&json!(filter))
}

pub fn kinds_of(filter: &Filter) -> &[String] {
    filter.resources.as_ref().and_then(|resources| resources.kinds.as_deref()).unwrap_or_default()
}

pub fn operations_of(filter: &Filter) -> &[Operation] {
    filter.resources.as_ref().and_then(|resources| resources.operations.as_deref()).unwrap_or_default()
}

impl Kind {
    fn rule(&self) -> Value {
        let listed = |part: fn(&Resource) -> &String| {
            let mut values: Vec<&String> = self.resources.iter().map(|resource| part(resource)).collect();
            values.sort();
            values.dedup();
            values
        };
        let (mut groups, mut versions) = (json!(self.pattern.groups), json!(self.pattern.versions));
        let mut plurals = vec![plural_of(&self.pattern.kind)];
        if !self.resources.is_empty() {
            groups = json!(listed(|resource| &resource.group));
            plurals = listed(|resource| &resource.plural).into_iter().cloned().collect();
        }
        if groups == json!([""]) {
            versions = json!(["v1"]);
        }
        let part = &self.pattern.subresource;
        let resources: Vec<_> =
            plurals.iter().map(|plural| format!("{plural}/{part}").trim_end_matches('/').to_owned()).collect();
        json!({"apiGroups": groups, "apiVersions": versions, "resources": resources, "operations": self.operations})
    }

    /// The type of the request's object.
    fn object_type(&self) -> Type {
        let (text, flag) = (Type::Text, Type::Bool);
        match (self.pattern.subresource.as_str(), self.resources.as_slice()) {
            ("exec", _) => Type::record([("command", Type::list(text.clone())), ("container", text), ("stdout", flag)]),
            ("" | "status", [only]) => Type::of_kind(only),
            ("" | "status" | "binding" | "eviction", all) => {
                Type::Object { schema: None, is_namespaced: !all.is_empty() && all.iter().all(|kind| kind.namespaced) }
            }
            _ => Type::Any,
        }
    }
}

impl Triggers {
    pub fn of(block: &MatchBlock, catalog: &Catalog) -> Result<Self, Problem> {
        let (filters, needs_all) = filters(block, "match");
        let mut kinds = Vec::new();
        // Under `all`, one filter's kinds and operations cover every trigger, and conditions test the other filters.
        let with_kinds = filters.iter().filter(|(_, filter)| !kinds_of(filter).is_empty());
        for (field, filter) in with_kinds.take(if needs_all { 1 } else { usize::MAX }) {
            let others = filters.iter().filter(|_| needs_all).map(|(_, other)| *other);
            let listed = [*filter].into_iter().chain(others).map(operations_of).find(|list| !list.is_empty());
            for text in kinds_of(filter) {
                let pattern = KindPattern::parse(text);
                if [&pattern.kind, &pattern.subresource].iter().any(|part| part.contains(['*', '?'])) {
                    let message = format!("{text:?} has a wildcard, and resourceRules name plurals: list the kinds");
                    return Err(Problem::at(format!("{field}.resources.kinds"), message));
                }
                let operations = match listed {
                    Some(listed) => listed.to_vec(),
                    None if CONNECTIONS.contains(&pattern.subresource.as_str()) => vec![Operation::Connect],
                    None => vec![Operation::Create, Operation::Update],
                };
                kinds.push(Kind { resources: catalog.matching(&pattern.parent()), pattern, operations });
            }
        }
        Ok(Self { kinds, are_stored: false })
    }

    pub fn of_exception(block: &MatchBlock) -> Self {
        let is_stored = |kind: &String| KindPattern::parse(kind).subresource.is_empty();
        let names_stored =
            |(_, filter): &(_, &Filter)| !kinds_of(filter).is_empty() && kinds_of(filter).iter().all(is_stored);
        Self { kinds: Vec::new(), are_stored: filters(block, "").0.iter().all(names_stored) }
    }

    /// Kinds that differ only in their plural share a rule.
    pub fn resource_rules(&self) -> Vec<Value> {
        let mut rules: Vec<Value> = Vec::new();
        for rule in self.kinds.iter().map(Kind::rule) {
            let is_alike = |other: &&mut Value| {
                ["apiGroups", "apiVersions", "operations"].iter().all(|key| other[key] == rule[key])
            };
            match rules.iter_mut().find(is_alike).and_then(|alike| alike.get_mut("resources")?.as_array_mut()) {
                Some(resources) => {
                    let added = rule["resources"].as_array().into_iter().flatten().filter(|it| !resources.contains(it));
                    resources.extend(added.cloned().collect::<Vec<_>>());
                }
                None => rules.push(rule),
            }
        }
        rules
    }

    pub fn object_type(&self) -> Type {
        if self.are_stored {
            return Type::Object { schema: None, is_namespaced: false };
        }
        let types: Vec<Type> = self.kinds.iter().map(Kind::object_type).collect();
        match Type::common(&types) {
            Type::Map(_) if types.iter().all(|kind| matches!(kind, Type::Object { .. })) => {
                Type::Object { schema: None, is_namespaced: self.are_all(|resource| resource.namespaced) }
            }
            Type::Map(_) => Type::Any,
            common => common,
        }
    }

    /// False if a kind is not known.
    pub fn are_all(&self, test: impl Fn(&Resource) -> bool) -> bool {
        let is_all = |kind: &Kind| !kind.resources.is_empty() && kind.resources.iter().all(|resource| test(resource));
        !self.kinds.is_empty() && self.kinds.iter().all(is_all)
    }

    pub fn any_runs_on(&self, operation: Operation) -> bool {
        self.kinds.iter().any(|kind| kind.operations.contains(&operation))
    }

    pub fn run_only_on(&self, operation: Operation) -> bool {
        !self.kinds.is_empty() && self.kinds.iter().all(|kind| kind.operations == [operation])
    }

    /// Whether a request's object is something other than the trigger, such as a Binding.
    pub fn have_own_bodies(&self) -> bool {
        self.kinds.iter().any(|kind| !matches!(kind.pattern.subresource.as_str(), "" | "status"))
    }
}
