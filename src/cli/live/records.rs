//! The controller's UpdateRequests. A write that the server refuses fails only for the real controller, so these
//! tell what a dry run cannot.

use crate::{
    api::{
        health::{Health, READY},
        labels,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
        update_request::{GENERATION, PENDING, Reference, UpdateRequestSpec, UpdateRequestStatus},
    },
    cluster::{ApiError, Client},
    policy::{Family, PolicyId},
};

pub struct Record {
    pub key: ObjectKey,
    pub policy: PolicyId,
    role: String,
    pub rules: Vec<String>,
    pub trigger: Reference,
    pub message: String,
    state: String,
    /// Only on a policy's record: its UID and its health.
    pub health: Option<(String, Health)>,
}

impl Record {
    pub async fn list(client: &Client, namespace: &str) -> Result<Vec<Self>, ApiError> {
        let all = Selection::all(&well_known::UPDATE_REQUEST).within(namespace).labelled(labels::RECORD);
        Ok(client.read(&all).await?.iter().filter_map(Self::read).collect())
    }

    fn read(raw: &Raw) -> Option<Self> {
        let mut object = raw.parse(&well_known::UPDATE_REQUEST).ok()?;
        let spec: UpdateRequestSpec = serde_json::from_value(object.get_mut("spec")?.take()).ok()?;
        let status: UpdateRequestStatus =
            raw.status().and_then(|status| serde_json::from_value(status).ok()).unwrap_or_default();
        Some(Self {
            message: status.message.strip_prefix(&spec.failure_prefix()).unwrap_or(&status.message).into(),
            state: status.state,
            health: raw.annotation(labels::HEALTH).and_then(Health::of_annotation),
            key: ObjectKey::new(&well_known::UPDATE_REQUEST, raw.namespace(), raw.name()),
            policy: PolicyId::from_reference(Family::of_request(&spec.request_type).unwrap_or_default(), &spec.policy),
            role: raw.label(labels::RECORD)?.into(),
            rules: spec.rule_context.iter().map(|entry| entry.rule.clone()).collect(),
            trigger: spec.rule_context.into_iter().next().map_or(spec.resource, |entry| entry.trigger),
        })
    }

    pub fn is_failure(&self) -> bool {
        self.role == labels::FAILURE_RECORD
    }

    /// It says why its policy does not run, where the status is Kyverno's.
    pub fn is_obstacle(&self) -> bool {
        self.role == labels::POLICY_RECORD && self.health.as_ref().is_none_or(|(_, health)| !health.is(READY))
    }

    /// A roll-out that no condition tells of, because the generation is the same.
    pub fn is_running_for_a_source(&self) -> bool {
        self.role == labels::ROLLOUT_RECORD && self.state == PENDING && !self.message.starts_with(GENERATION)
    }

    pub fn is_summary(&self) -> bool {
        self.role == labels::SUMMARY_RECORD
    }

    pub fn is_brake(&self) -> bool {
        self.role == labels::BRAKE_RECORD
    }

    /// The message of a summary, or of a mass deletion, starts with a count.
    pub fn leading_number(&self) -> Option<usize> {
        self.message.split(' ').next()?.parse().ok()
    }

    /// How many failing triggers it stands for.
    pub fn failing_triggers(&self) -> usize {
        self.leading_number().filter(|_| self.is_summary()).unwrap_or(self.is_failure().into())
    }
}
