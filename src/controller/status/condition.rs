//! The `Ready` condition: its message, and its place in the status of either language.

use serde_json::{Value, json};

use super::findings::MAX_MESSAGE_BYTES;
use crate::{
    ambient,
    api::object::put,
    controller::{
        policies::LivePolicy,
        report::{Failures, shorten},
    },
    policy::PolicyId,
};

pub const MAX_REMARKS: usize = 5;

/// How many items fail and why, then the first obstacles and notices. `Ready` if there is none of these.
pub fn message(failing: Option<String>, remarks: &[String]) -> String {
    let (shown, more) = remarks.split_at(remarks.len().min(MAX_REMARKS));
    let mut parts: Vec<String> = failing.into_iter().chain(shown.iter().cloned()).collect();
    if !more.is_empty() {
        parts.push(format!("and {} more", more.len()));
    }
    if parts.is_empty() { "Ready".into() } else { shorten(&parts.join("; "), MAX_MESSAGE_BYTES) }
}

pub fn describe_failing(failures: &Failures, policy: &PolicyId) -> Option<String> {
    let mut items = failures.failing_items(policy);
    let (item, first) = items.next()?;
    let count = match items.count() {
        0 => "1 item fails:".into(),
        others => format!("{} items fail, such as", others + 1),
    };
    Some(format!("{count} rule {} for {}: {}", item.rule.name, first.trigger, first.message))
}

pub fn verdict(is_ready: bool) -> &'static str {
    if is_ready { "True" } else { "False" }
}

/// The policy's status with our part of it replaced.
pub fn status(policy: &PolicyId, live: &LivePolicy, is_ready: bool, message: &str) -> Value {
    let stored = live.condition();
    let since = stored["lastTransitionTime"].as_str().filter(|_| stored["status"] == verdict(is_ready));
    let condition = json!({
        "type": "Ready",
        "status": verdict(is_ready),
        "reason": if is_ready { "Succeeded" } else { "Failed" },
        "message": message,
        "observedGeneration": live.generation,
        "lastTransitionTime": since.map_or_else(|| format!("{:.0}", ambient::now()), str::to_owned),
    });
    let mut status = live.status.clone();
    if policy.family.is_classic() {
        put(&mut status, &["conditions"], json!([condition]));
        put(&mut status, &["rulecount"], json!(live.counts));
    } else {
        put(
            &mut status,
            &["conditionStatus"],
            json!({"ready": is_ready, "message": message, "conditions": [condition]}),
        );
    }
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_leads_with_failures_and_bounds_its_remarks() {
        let remarks = ["a", "b", "c", "d", "e", "f", "g"].map(String::from);
        assert_eq!(message(None, &[]), "Ready");
        assert_eq!(message(Some("1 item fails".into()), &remarks[..1]), "1 item fails; a");
        assert_eq!(message(None, &remarks), "a; b; c; d; e; and 2 more");
    }
}
