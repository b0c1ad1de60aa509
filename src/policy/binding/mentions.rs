//! The kinds and roles that a policy spells out, for use where no cluster can be asked.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::object::items,
    policy::rule::model::{Rule, RuleAction},
};

/// A kind, by its name or else by its plural.
#[derive(Debug, Clone, PartialEq)]
pub struct Mention {
    pub api_version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: Option<bool>,
}

impl Mention {
    pub(in crate::policy) fn new(api_version: &str, kind: &str, plural: &str, namespaced: Option<bool>) -> Self {
        let parent = |text: &str| text.split(['/', '.']).next().unwrap_or_default().to_owned();
        Self { api_version: api_version.into(), kind: parent(kind), plural: parent(plural), namespaced }
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn is_literal(text: &str) -> bool {
    !text.contains(['*', '?', '{', '$'])
}

/// Only those whose group and version it gives.
pub fn mentioned_kinds<'r>(policy: &Value, rules: impl Iterator<Item = &'r Arc<Rule>>) -> Vec<Mention> {
    let mut found = Vec::new();
    collect("spec", &policy["spec"], &mut found);
    for rule in rules {
        if let RuleAction::Cel(cel) = &rule.action {
            found.extend(cel.mentions());
        }
    }
    found.retain(|Mention { api_version, kind, plural, .. }| {
        api_version.contains('/')
            && kind.len() + plural.len() > 0
            && [api_version, kind, plural].iter().all(|text| is_literal(text))
    });
    found
}

fn collect(field: &str, value: &Value, found: &mut Vec<Mention>) {
    match (field, value) {
        ("data" | "patchStrategicMerge" | "validate" | "exclude", _) => {}
        (_, Value::Array(list)) => list.iter().for_each(|item| collect(field, item, found)),
        ("kinds", Value::String(spelt)) => {
            if let [group, version, kind, ..] = *spelt.split('/').collect::<Vec<_>>()
                && kind.starts_with(char::is_uppercase)
            {
                found.push(Mention::new(&format!("{group}/{version}"), kind, "", None));
            }
        }
        ("urlPath", Value::String(url)) => match *url.split(['/', '?']).collect::<Vec<_>>() {
            ["", "apis", group, version, "namespaces", _, plural, ..] => {
                found.push(Mention::new(&format!("{group}/{version}"), "", plural, Some(true)));
            }
            ["", "apis", group, version, plural, ref rest @ ..] => {
                let is_named = !rest.is_empty() && !url.contains('?');
                found.push(Mention::new(&format!("{group}/{version}"), "", plural, is_named.then_some(false)));
            }
            _ => {}
        },
        ("resourceRules", rule) => {
            let texts = |list: &str| items(&rule[list]).iter().map(text);
            let (group, version) = (texts("apiGroups").next(), texts("apiVersions").next());
            let api_version = format!("{}/{}", group.unwrap_or_default(), version.unwrap_or("*"));
            found.extend(texts("resources").map(|plural| Mention::new(&api_version, "", plural, None)));
        }
        (_, Value::Object(map)) => {
            if matches!(field, "generate" | "foreach" | "targets") {
                let is_placed = !text(&value["namespace"]).is_empty();
                let namespaced = (is_placed || field != "targets").then_some(is_placed);
                found.push(Mention::new(text(&value["apiVersion"]), text(&value["kind"]), "", namespaced));
            }
            map.iter().for_each(|(key, child)| collect(key, child, found));
        }
        _ => {}
    }
}

/// The kind and name in the `roleRef` of each binding that the rule generates; nothing where they are not literal.
pub fn bound_roles(policy: &Value, rule: &Rule) -> Vec<Option<(String, String)>> {
    if let RuleAction::Cel(cel) = &rule.action {
        return cel.roles();
    }
    let generate = &policy["spec"]["rules"][rule.position]["generate"];
    let outputs = items(&generate["foreach"]).iter().chain([generate]);
    let role = |output: &Value| {
        let [kind, name] = ["kind", "name"].map(|field| text(&output["data"]["roleRef"][field]));
        (matches!(kind, "Role" | "ClusterRole") && !name.is_empty() && is_literal(name))
            .then(|| (kind.into(), name.into()))
    };
    outputs.filter(|output| text(&output["kind"]).ends_with("RoleBinding")).map(role).collect()
}
