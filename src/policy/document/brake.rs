//! The brake on mass deletion, as one policy sets it for itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    controls::{at, duration, switch},
    problem::Problem,
};
use crate::api::{labels, object::Object};

/// What is left out follows the controller's flags. Ledgers store it, because it counts after the policy is deleted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrakeSettings {
    pub limit: Option<DeletionLimit>,
    pub wait_seconds: Option<u64>,
    pub requires_approval: Option<bool>,
    /// A clone stays when its source goes.
    pub keeps_copies: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeletionLimit {
    Count(usize),
    /// Of the policy's downstreams.
    Percent(usize),
}

impl BrakeSettings {
    /// `policy` needs only its metadata.
    pub fn read(policy: &Value) -> Result<Self, Problem> {
        let limit = |text: &str| {
            let limit = match text.trim().strip_suffix('%') {
                Some(percent) => percent.parse().ok().filter(|percent| *percent <= 100).map(DeletionLimit::Percent),
                None => text.trim().parse().ok().map(DeletionLimit::Count),
            };
            limit.ok_or_else(|| at(labels::DELETION_LIMIT, "use a number such as \"10\", or a percentage such as 5%"))
        };
        let wait = |text| duration(text).map_err(|remedy| at(labels::DELETION_WAIT, remedy));
        let wait = policy.annotation(labels::DELETION_WAIT).map(wait).transpose()?;
        Ok(Self {
            limit: policy.annotation(labels::DELETION_LIMIT).map(limit).transpose()?,
            wait_seconds: wait.as_ref().map(Duration::as_secs),
            requires_approval: switch(policy, labels::REQUIRE_APPROVAL)?,
            keeps_copies: switch(policy, labels::KEEP_COPIES)?.unwrap_or(false),
        })
    }

    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(annotation: &str, value: &str) -> Result<BrakeSettings, Problem> {
        BrakeSettings::read(&json!({"metadata": {"annotations": {annotation: value}}}))
    }

    #[test]
    fn each_setting_is_read_or_refused_by_name() {
        assert_eq!(read(labels::DELETION_LIMIT, "0").unwrap().limit, Some(DeletionLimit::Count(0)));
        assert_eq!(read(labels::DELETION_LIMIT, " 5%\n").unwrap().limit, Some(DeletionLimit::Percent(5)));
        assert_eq!(read(labels::DELETION_WAIT, "1h30m").unwrap().wait_seconds, Some(5400));
        let mistakes = [
            (labels::DELETION_LIMIT, "-1"),
            (labels::DELETION_LIMIT, "101%"),
            (labels::DELETION_WAIT, "300"),
            (labels::DELETION_WAIT, "-5m"),
            (labels::REQUIRE_APPROVAL, "yes"),
            (labels::KEEP_COPIES, ""),
        ];
        for (annotation, value) in mistakes {
            assert!(read(annotation, value).unwrap_err().field.ends_with(annotation), "{value}");
        }
    }

    #[test]
    fn the_stored_form_opens_whole() {
        let stored = json!({"limit": {"percent": 5}, "waitSeconds": 9, "requiresApproval": true, "keepsCopies": true});
        assert_eq!(json!(BrakeSettings::deserialize(&stored).unwrap()), stored);
    }
}
