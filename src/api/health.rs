//! A policy's health as the controller publishes it: in the policy's status, or else on an UpdateRequest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::waves::WavesStatus;

pub const READY: &str = "Ready";
pub const RECONCILING: &str = "Reconciling";
pub const STALLED: &str = "Stalled";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Health {
    /// The generation that the rest is about.
    pub observed_generation: i64,
    /// The gravest of `NotReady`, `Suspended`, `Braked`, `Stalled`, `Failing`, `Reconciling` and `Ready`.
    #[schemars(with = "String")]
    pub state: State,
    pub counts: Counts,
    /// The most frequent causes of failure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub causes: Vec<Cause>,
    /// Why it is not ready, and what else its author should know.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub remarks: Vec<String>,
    /// Only for a policy that is rolled out in waves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<WavesStatus>,
    /// `Ready`, whose message says what is failing and why. `Reconciling` or `Stalled` follows it while true.
    #[schemars(with = "Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>")]
    pub conditions: Vec<Condition>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum State {
    NotReady,
    Suspended,
    Braked,
    Stalled,
    Failing,
    Reconciling,
    Ready,
    /// Nothing has been published, or a later release has.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Counts {
    /// The downstreams that the rules keep, or have yet to make.
    #[schemars(with = "i64")]
    pub wanted: usize,
    /// Those of them that are as the rules want them.
    #[schemars(with = "i64")]
    pub in_sync: usize,
    /// The writes, patches and braked deletions that are still to be made, refused ones included.
    #[schemars(with = "i64")]
    pub pending: usize,
    /// The items that fail. An item is one rule with one trigger.
    #[schemars(with = "i64")]
    pub failing: usize,
}

/// Failures whose messages differ only in names and numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cause {
    #[schemars(with = "i64")]
    pub count: usize,
    /// The trigger of the one whose message is given.
    pub trigger: String,
    pub message: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

/// The value of the annotation that carries a policy's health.
#[derive(Serialize, Deserialize)]
#[serde(tag = "format")]
enum Annotation {
    #[serde(rename = "v1")]
    V1 { uid: String, health: Health },
}

impl Health {
    /// From a status of either language. One that has only conditions gives the state `Unknown`.
    pub fn of_status(status: &Value) -> Self {
        let conditions = &status.get("conditionStatus").unwrap_or(status)["conditions"];
        let conditions = Vec::<Condition>::deserialize(conditions).unwrap_or_default();
        let observed_generation = conditions.first().map_or(0, |ready| ready.observed_generation);
        Self { observed_generation, conditions, ..Self::deserialize(status).unwrap_or_default() }
    }

    /// With the UID of its policy.
    pub fn of_annotation(text: &str) -> Option<(String, Self)> {
        serde_json::from_str(text).ok().map(|Annotation::V1 { uid, health }| (uid, health))
    }

    pub fn to_annotation(&self, uid: &str) -> String {
        serde_json::to_string(&Annotation::V1 { uid: uid.into(), health: self.clone() }).unwrap_or_default()
    }

    pub fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.name == name)
    }

    pub fn is(&self, name: &str) -> bool {
        self.condition(name).is_some_and(|condition| condition.status == "True")
    }

    /// Empty if there is no such condition.
    pub fn message(&self, name: &str) -> &str {
        self.condition(name).map_or("", |condition| &condition.message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_annotation_keeps_its_format_and_a_later_one_is_not_misread() {
        let stored = concat!(
            r#"{"format":"v1","uid":"u","health":{"observedGeneration":2,"state":"Failing","#,
            r#""counts":{"wanted":3,"inSync":2,"pending":1,"failing":1},"#,
            r#""causes":[{"count":1,"trigger":"Namespace a","message":"refused"}],"#,
            r#""conditions":[{"type":"Ready","status":"True","reason":"Succeeded","message":"m","#,
            r#""observedGeneration":2,"lastTransitionTime":"2026-01-01T00:00:00Z"}]}}"#,
        );
        let (uid, health) = Health::of_annotation(stored).unwrap();
        assert_eq!(health.to_annotation(&uid), stored);
        assert_eq!(Health::of_annotation(&stored.replace("v1", "v2")), None);
    }
}
