//! The conditions' messages, and the place of a policy's health in the status of either language.

use serde_json::{Value, json};

use super::findings::MAX_MESSAGE_BYTES;
use crate::{
    api::{
        health::{Health, READY},
        object::{put, take},
    },
    cluster::advice,
    controller::{
        context::Context,
        generate,
        policies::LivePolicy,
        report::{Failures, Rollout, RolloutPhase, shorten},
        work::Work,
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
    if parts.is_empty() { "Ready".into() } else { shorten(&advice::given_once(&parts).join("; "), MAX_MESSAGE_BYTES) }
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

/// Its cause, and then how far it has come or what keeps it from ending.
pub fn describe_rollout(work: &Work, cx: &Context, policy: &PolicyId, rollout: &Rollout) -> String {
    let waves = cx.waves_status(policy).filter(|_| cx.has_waves_to_go(policy) && !cx.policies.is_suspended(policy));
    if let Some((waves, progress)) = waves.zip(cx.ledgers.waves(policy)) {
        return format!("{}: {}", progress.cause, waves.message);
    }
    let blocker = match rollout.phase() {
        RolloutPhase::Succeeded => None,
        _ if cx.policies.is_suspended(policy) => Some("the policy is suspended".into()),
        RolloutPhase::Blocked => describe_failing(&cx.reports.failures, policy)
            .or_else(|| generate::brake::message(&work.generator, cx, policy)),
        RolloutPhase::Running => None,
    };
    blocker.map_or_else(
        || rollout.progress(cx.policies.only_patches(policy)),
        |blocker| format!("{}: {blocker}", rollout.cause()),
    )
}

/// The policy's status with our part of it replaced.
pub fn status(policy: &PolicyId, live: &LivePolicy, health: &Health) -> Value {
    let mut status = live.status.clone();
    take(&mut status, &["causes"]);
    take(&mut status, &["remarks"]);
    take(&mut status, &["rollout"]);
    for (field, value) in json!(health).as_object().into_iter().flatten() {
        put(&mut status, &[field], value.clone());
    }
    if policy.family.is_classic() {
        put(&mut status, &["rulecount"], json!(live.counts));
    } else {
        let (ready, message) = (health.is(READY), health.message(READY));
        let kyvernos = json!({"ready": ready, "message": message, "conditions": health.conditions});
        put(&mut status, &["conditionStatus"], kyvernos);
    }
    status
}

/// Whether two statuses agree in the fields that Kyverno's CRDs have.
pub fn have_same_conditions(policy: &PolicyId, one: &Value, other: &Value) -> bool {
    let fields = if policy.family.is_classic() { &["conditions", "rulecount"][..] } else { &["conditionStatus"] };
    fields.iter().all(|field| one[field] == other[field])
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
