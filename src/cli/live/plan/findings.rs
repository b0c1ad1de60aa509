//! What a plan has to say besides the writes: what would fail, what to know, and what was not checked.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{change::Change, groups::Family};
use crate::{
    api::resource::well_known::CRD,
    cluster::advice,
    controller::{Inspection, Outlook},
    plan::BrakeOptions,
    policy::PolicyId,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Severity {
    /// The change would make something fail, or stop running.
    Error,
    Warning,
    NotChecked,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub severity: Severity,
    pub policy: Option<PolicyId>,
    pub message: String,
}

impl Finding {
    pub fn text(&self) -> String {
        self.policy.as_ref().map_or_else(|| self.message.clone(), |id| format!("policy {id}: {}", self.message))
    }
}

#[derive(Default)]
pub struct Findings {
    /// The gravest come first.
    pub all: BTreeSet<Finding>,
    /// The deletions of each policy that the brake would hold.
    pub held: Vec<(PolicyId, usize)>,
    /// Some of the change could not be planned, so there may be more writes.
    pub is_incomplete: bool,
}

impl Findings {
    pub fn add(&mut self, severity: Severity, policy: Option<&PolicyId>, message: impl Into<String>) {
        self.all.insert(Finding { severity, policy: policy.cloned(), message: message.into() });
    }

    pub fn warn(&mut self, policy: Option<&PolicyId>, message: impl Into<String>) {
        self.add(Severity::Warning, policy, message);
    }

    pub fn not_checked(&mut self, policy: Option<&PolicyId>, message: impl Into<String>) {
        self.add(Severity::NotChecked, policy, message);
    }

    pub fn cannot_tell(&mut self, policy: Option<&PolicyId>, message: impl Into<String>) {
        self.is_incomplete = true;
        self.not_checked(policy, message);
    }

    pub fn has_errors(&self) -> bool {
        self.all.iter().any(|finding| finding.severity == Severity::Error)
    }

    /// Only what the change brings about is an error, so that one broken policy does not block every other change.
    pub fn compare(&mut self, id: &PolicyId, change: &Change, before: &Outlook, after: &Outlook) {
        let (policy, is_named) = (Some(id), change.names(id));
        let messages = [before, after]
            .into_iter()
            .flat_map(|own| own.obstacles.iter().chain(&own.notices).chain(own.failures.iter().map(|(_, why)| why)));
        let lacked: BTreeSet<&str> = messages.filter_map(|message| advice::lacked_by_user(message)).collect();
        if !lacked.is_empty() && (change.alters(id) || change.may_concern(&after.rights)) {
            let lacked = Vec::from_iter(lacked).join(", and ");
            self.cannot_tell(policy, format!("some of its work cannot be planned: your own account needs {lacked}"));
        }
        let due = after.writes.iter().filter(|(_, write)| write.was_due).count();
        if due > 0 {
            self.warn(policy, format!("{due} of its writes are due without this change: see `offshoot status`"));
        }
        let is_of_controller = |message: &str| advice::lacked_by_user(message).is_none();
        for obstacle in after.obstacles.iter().filter(|obstacle| is_of_controller(obstacle)) {
            if awaits_a_crd(obstacle, change) {
                self.cannot_tell(policy, format!("it needs a CRD that comes with the change: {obstacle}"));
            } else if change.alters(id) || !before.obstacles.contains(obstacle) {
                self.add(Severity::Error, policy, obstacle);
            } else if is_named {
                self.warn(policy, format!("it is not ready as it is: {obstacle}"));
            }
        }
        let known: BTreeSet<_> = before.failures.iter().collect();
        let failures = after.failures.iter().filter(|(_, why)| is_of_controller(why));
        let (old, new): (Vec<_>, Vec<_>) = failures.partition(|failure| known.contains(failure));
        if let Some((trigger, cause)) = new.first() {
            self.add(Severity::Error, policy, format!("{} would fail, such as {trigger}: {cause}", new.len()));
        }
        if let Some((trigger, cause)) = old.first().filter(|_| is_named) {
            self.warn(policy, format!("{} would fail as they do now, such as {trigger}: {cause}", old.len()));
        }
        if after.suspended && is_named {
            self.warn(policy, "it is suspended, so nothing is written");
        }
    }

    pub fn add_brake(&mut self, id: &PolicyId, outlook: &Outlook, brake: BrakeOptions) {
        let (count, brake) = (outlook.braked_deletions, brake.for_policy(outlook.brake, || outlook.downstreams));
        if count > brake.limit && !outlook.writes.is_empty() {
            let until =
                brake.wait.map_or("until they are approved".into(), |wait| format!("for {} seconds", wait.as_secs()));
            self.warn(
                Some(id),
                format!("the brake would hold its {count} deletions {until}: the limit is {}", brake.limit),
            );
            self.held.push((id.clone(), count));
        }
    }

    pub fn add_limits(&mut self, inspection: &Inspection, families: &[Family]) {
        if inspection.has_left_out_writes() {
            self.cannot_tell(None, "more writes are due than a plan can hold: plan a part of the change at a time");
        }
        if inspection.has_the_key() {
            return;
        }
        self.not_checked(
            None,
            "without the Secret offshoot-key, stamps and the controller's counts are taken on trust",
        );
        for family in families.iter().filter(|family| family.has_random_names) {
            let message = "its objects have random names, so without the key it is unknown which would be deleted";
            self.not_checked(Some(&family.rule.policy), message);
        }
    }
}

fn awaits_a_crd(obstacle: &str, change: &Change) -> bool {
    let mut names =
        change.applied(&CRD.group).flat_map(|crd| ["kind", "plural"].map(|name| &crd["spec"]["names"][name]));
    obstacle.contains("CRD")
        && names.any(|name| name.as_str().is_some_and(|name| obstacle.contains(&format!("{name}\""))))
}
