//! What the roles and bindings in a change do to the controller's rights.

use serde_json::Value;

use super::{
    change::Change,
    findings::{Findings, Severity},
};
use crate::{
    api::{
        labels::AGGREGATE_ROLE,
        object::{Object, items},
        resource::{Resource, well_known::ROLE_BINDING},
        selection::Selection,
    },
    cluster::Client,
    policy::{PolicyId, Rights},
};

/// A verb on a resource, and the object's name if it is for one.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    pub verb: &'a str,
    pub group: &'a str,
    pub plural: &'a str,
    pub name: &'a str,
}

impl Right<'_> {
    fn is_in(self, role: &Value) -> bool {
        let lists = |list: &Value, wanted: &str| items(list).iter().any(|entry| entry == wanted || entry == "*");
        items(&role["rules"]).iter().any(|rule| {
            lists(&rule["verbs"], self.verb)
                && lists(&rule["apiGroups"], self.group)
                && lists(&rule["resources"], self.plural)
                && (items(&rule["resourceNames"]).is_empty() || lists(&rule["resourceNames"], self.name))
        })
    }

    /// Whether a role that comes with the change has it.
    pub fn comes_with(self, change: &Change, to_controller: bool) -> bool {
        change.applied(&ROLE_BINDING.group).any(|role| (!to_controller || is_controllers(role)) && self.is_in(role))
    }
}

/// Whether a ClusterRole is bound to the controller, or aggregated into one that is.
fn is_controllers(role: &Value) -> bool {
    let marks = [(AGGREGATE_ROLE, "true"), ("app.kubernetes.io/component", "background-controller")];
    role["kind"] == "ClusterRole"
        && (role.meta("name") == "view" || role.entries("labels").any(|label| marks.contains(&label)))
}

/// The controller's ClusterRoles that a change edits or deletes, and those that it leaves alone.
#[derive(Default)]
pub struct Revocations {
    replaced: Vec<Value>,
    untouched: Vec<Value>,
}

impl Revocations {
    pub async fn of(client: &Client, change: &Change, findings: &mut Findings) -> Self {
        let (ours, others): (Vec<_>, Vec<_>) =
            change.replaced(&ROLE_BINDING.group).partition(|(_, own)| is_controllers(own));
        if let Some((key, _)) = others.first() {
            findings.not_checked(None, format!("whether a policy loses a right by the change to {key}"));
        }
        if ours.is_empty() {
            return Self::default();
        }
        let kind = Resource::new(&ROLE_BINDING.api_version(), "ClusterRole", "clusterroles", false);
        match client.read(&Selection::all(&kind)).await {
            Ok(all) => {
                let others = all.iter().filter(|raw| ours.iter().all(|(key, _)| *key.name != *raw.name()));
                let roles = others.filter_map(|raw| raw.parse(&kind).ok()).filter(is_controllers);
                // A role that aggregates the controller's others would lose the right with them.
                let untouched =
                    roles.filter(|role| role["aggregationRule"].is_null() || role.meta("name") == "view").collect();
                Self { untouched, replaced: ours.into_iter().map(|(_, role)| role).collect() }
            }
            Err(error) => {
                findings.cannot_tell(None, format!("whether the controller loses a right: {error}"));
                Self::default()
            }
        }
    }

    /// For a policy that runs with the controller's rights.
    pub fn check(&self, change: &Change, id: &PolicyId, rights: &[Rights], findings: &mut Findings) {
        for need in rights.iter().flat_map(|rights| &rights.needs) {
            let plural = need.plural();
            let is_lost = |verb: &&str| {
                let right = Right { verb, group: &need.resource.group, plural: &plural, name: "" };
                let is_in_any = |roles: &[Value]| roles.iter().any(|role| right.is_in(role));
                is_in_any(&self.replaced) && !is_in_any(&self.untouched) && !right.comes_with(change, true)
            };
            let lost: Vec<&str> = need.verbs.iter().copied().filter(is_lost).collect();
            if !lost.is_empty() {
                findings.add(
                    Severity::Error,
                    Some(id),
                    format!("the controller would lose {} on {need}", lost.join(", ")),
                );
            }
        }
    }
}
