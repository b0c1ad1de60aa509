//! Kubernetes lets nobody grant a right that they lack, unless they may `bind` or `escalate`.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    api::{
        object::items,
        resource::{ObjectKey, Resource, well_known::ROLE_BINDING},
    },
    cluster::{ApiError, Client, Reviewed},
    policy::{self, Policy},
};

/// The role `admin` has about 500 rights.
const MAX_REVIEWS: usize = 1_000;
const REVIEWS_AT_ONCE: usize = 16;

/// A write that grants rights.
#[derive(Debug)]
pub enum Grant {
    Binding { kind: String, name: String },
    Role { kind: String, rules: Value },
}

fn plural_of(kind: &str) -> &'static str {
    if kind == "Role" { "roles" } else { "clusterroles" }
}

fn role_key(kind: &str, name: &str, namespace: &str) -> ObjectKey {
    let resource = Resource::new(&ROLE_BINDING.api_version(), kind, plural_of(kind), kind == "Role");
    ObjectKey::new(&resource, if resource.namespaced { namespace } else { "" }, name)
}

/// Without `bind`, the server refuses a binding to such a role.
pub async fn is_missing(client: &Client, kind: &str, name: &str, namespace: &str) -> bool {
    matches!(client.get(&role_key(kind, name, namespace)).await, Ok(None))
}

impl Grant {
    pub fn of(resource: &Resource, object: &Value) -> Option<Self> {
        if resource.group != ROLE_BINDING.group {
            return None;
        }
        let text = |field: &str| object["roleRef"][field].as_str().map(str::to_owned);
        Some(match text("kind").zip(text("name")) {
            Some((kind, name)) => Self::Binding { kind, name },
            None => Self::Role { kind: resource.kind.clone(), rules: object["rules"].clone() },
        })
    }

    /// The bindings to a ClusterRole that a policy names in so many words.
    pub fn spelt_out(object: &Value, policy: &Policy) -> Vec<Self> {
        let roles = policy.rules.iter().flat_map(|rule| policy::bound_roles(object, rule)).flatten();
        roles.filter(|(kind, _)| kind == "ClusterRole").map(|(kind, name)| Self::Binding { kind, name }).collect()
    }

    /// The verb, resource and name of the right that allows it outright.
    pub fn right(&self) -> (&'static str, &'static str, &str) {
        match self {
            Self::Binding { kind, name } => ("bind", plural_of(kind), name),
            Self::Role { kind, .. } => ("escalate", plural_of(kind), ""),
        }
    }
}

/// What is lacking, such as `bind on clusterroles admin`. A role that is not there yet is given the benefit of the doubt.
pub async fn lacked(
    client: &Client,
    who: Reviewed<'_>,
    grant: &Grant,
    namespace: &str,
) -> Result<Option<String>, ApiError> {
    let (verb, plural, name) = grant.right();
    let outright =
        json!({"verb": verb, "group": ROLE_BINDING.group, "resource": plural, "name": name, "namespace": namespace});
    if client.is_allowed(who, outright).await? {
        return Ok(None);
    }
    let rules = match grant {
        Grant::Role { rules, .. } => rules.clone(),
        Grant::Binding { kind, .. } => {
            let key = role_key(kind, name, namespace);
            let role = match client.get(&key).await {
                // The controller may not read ClusterRoles. It holds `view`, and seldom all of any other.
                Err(error) if error.is_denied() => {
                    return Ok((name != "view")
                        .then(|| format!("{verb} on {plural} {name}, unless it holds all of that role")));
                }
                role => role?,
            };
            role.and_then(|raw| raw.parse(&key.resource).ok()).unwrap_or_default()["rules"].clone()
        }
    };
    let reviews: Vec<_> = actions(&rules, namespace).into_iter().map(|action| client.is_allowed(who, action)).collect();
    let holds_all = stream::iter(reviews).buffered(REVIEWS_AT_ONCE).try_all(std::future::ready).await?;
    Ok((!holds_all).then(|| format!("{verb} on {plural} {name}").trim_end().into()))
}

/// The `resourceAttributes` of everything that a role's rules allow.
fn actions(rules: &Value, namespace: &str) -> Vec<Value> {
    let (mut actions, any_name) = (Vec::new(), [json!("")]);
    for rule in items(rules) {
        let names = Some(items(&rule["resourceNames"])).filter(|names| !names.is_empty()).unwrap_or(&any_name);
        let resources = items(&rule["resources"]).iter().filter_map(Value::as_str);
        let resources = resources.map(|text| text.split_once('/').unwrap_or((text, "")));
        let kinds = resources.flat_map(|kind| items(&rule["apiGroups"]).iter().map(move |group| (group, kind)));
        let objects = kinds.flat_map(|kind| names.iter().map(move |name| (kind, name)));
        let of_rule = objects.flat_map(|((group, (resource, part)), name)| {
            items(&rule["verbs"]).iter().map(move |verb| {
                json!({"verb": verb, "group": group, "resource": resource, "subresource": part, "name": name, "namespace": namespace})
            })
        });
        actions.extend(of_rule.take(MAX_REVIEWS - actions.len()));
    }
    actions
}
