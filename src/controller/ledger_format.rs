//! What is stored about a policy, so that it can be cleaned up after, and new triggers told from old.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use base64::{Engine, prelude::BASE64_STANDARD_NO_PAD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::marks::Mark;
use crate::{
    api::{
        labels,
        object::Digest,
        resource::{ObjectKey, Resource, Text, well_known},
    },
    policy::{Admission, Operations, PolicyId},
};

const FORMAT: &str = "v1";
const FIELD: &str = "ledger.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub policy: PolicyId,
    pub uid: Text,
    pub generation: i64,
    /// Orders policies that were created in the same second.
    pub first_seen: u64,
    /// Versions mean nothing in another cluster.
    pub cluster: String,
    /// The UID of the policy's CRD.
    pub crd: Text,
    pub delete_stateful: bool,
    pub rules: BTreeMap<Text, RuleRecord>,
    pub receipts: Receipts,
    /// The Jobs and Pods that must not be made again.
    #[serde(skip_serializing_if = "Receipts::is_empty")]
    pub executions: Receipts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brake: Option<Brake>,
}

/// A mass deletion that waits, or is under way. Times are in seconds since the epoch.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Brake {
    pub engaged: i64,
    pub count: usize,
    /// Nothing while it is held.
    pub running_since: Option<i64>,
    /// The seconds that the clock ran before that.
    pub waited: i64,
    pub released: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleRecord {
    pub synchronize: bool,
    pub orphan: Option<bool>,
    /// Every kind that it has generated.
    pub kinds: BTreeSet<Arc<Resource>>,
    pub born: Mark,
    /// Triggers made under the rule that came to match by an operation which it does not list.
    pub passed_over: BTreeSet<Text>,
    /// The origins of the targets for which it adopted objects without stamping them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub adopted_origins: BTreeSet<u64>,
    /// For a synchronized rule that needs admission data: each request, with digests of the UIDs that it was made for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requesters: Vec<(Admission, Receipts)>,
    /// Why a patch passed over a target, for the policy's status. An edit to the policy clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// Most of this is for rules without `synchronize`, whose work is done once.
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The rule's reach when it last set out to serve existing triggers.
    pub backfilled: Option<String>,
    /// For a kind that has no checkpoint yet.
    pub start: Mark,
    /// By qualified plural. Up to here every trigger is done, or is in `owed`.
    pub checkpoints: BTreeMap<String, Mark>,
    pub owed: BTreeSet<Text>,
    /// Digests of the UIDs that `owed` has no room for.
    #[serde(skip_serializing_if = "Receipts::is_empty")]
    pub more_owed: Receipts,
    /// Digests of the UIDs of the triggers that are owed a run if their namespace or status makes them match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmatched: Option<Receipts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revisions: Option<Revisions>,
    /// The version up to which changes to namespaces' labels have been acted on. It stands in for `unmatched`.
    pub namespaces: u64,
    #[serde(skip_serializing_if = "PatchProgress::is_empty")]
    pub patches: PatchProgress,
}

/// Tells a trigger that only had its status written from one that also lost a label, which leaves no time behind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revisions {
    /// The rule's reach when they were taken. Under another, other triggers would be listed.
    pub reach: String,
    /// A digest of each trigger as it was at the checkpoint; for a synchronized rule, of those that it does not serve.
    pub triggers: Receipts,
}

/// What a rule that patches has in the place of `owed`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PatchProgress {
    /// Digests of the UIDs of triggers that are owed a run, by what happened to them.
    pub due: Vec<(Operations, Receipts)>,
    /// By the trigger's UID.
    pub started: BTreeMap<Text, Started>,
    /// Digests of the UIDs and versions of our own patches that lie past the checkpoint.
    pub own_writes: Receipts,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Started {
    pub operations: Operations,
    /// Marks of the targets that must not be patched again.
    pub done: Receipts,
}

impl PatchProgress {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Stored as base64 of big-endian numbers.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Receipts(pub BTreeSet<u64>);

impl Receipts {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Receipts> for String {
    fn from(receipts: Receipts) -> Self {
        BASE64_STANDARD_NO_PAD.encode(receipts.0.into_iter().flat_map(u64::to_be_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Receipts {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD_NO_PAD.decode(text)?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect()))
    }
}

#[derive(Debug, PartialEq)]
pub enum Unreadable {
    /// A later release wrote it for a policy of this name, so it must not be overwritten.
    Newer(String),
    Damaged,
}

pub fn key_of(namespace: &str, policy: &PolicyId) -> ObjectKey {
    ObjectKey::new(&well_known::CONFIG_MAP, namespace, format!("offshoot-ledger-{}", Digest::of(policy).hex()))
}

impl Record {
    pub fn to_config_map(&self, key: &ObjectKey) -> Value {
        json!({
            "metadata": {"name": key.name, "labels": {labels::LEDGER: FORMAT}},
            "data": {"policy": self.policy.to_string(), FIELD: json!(self).to_string()},
        })
    }

    pub fn from_config_map(object: &Value) -> Result<Self, Unreadable> {
        if object["metadata"]["labels"][labels::LEDGER] != FORMAT {
            let policy = object["data"]["policy"].as_str().map(str::to_owned);
            return Err(policy.map_or(Unreadable::Damaged, Unreadable::Newer));
        }
        serde_json::from_str(object["data"][FIELD].as_str().unwrap_or_default()).map_err(|_| Unreadable::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every later release has to read this text.
    const STORED_V1: &str = r#"{"cluster":"c1","crd":"crd-uid","deleteStateful":true,"firstSeen":7,"generation":2,
        "policy":{"name":"p","namespace":"team"},"receipts":"AAAAAAAAAAE","uid":"policy-uid",
        "rules":{"r":{"born":{"time":50,"version":7},"orphan":false,"passedOver":["t1"],"synchronize":true,
          "kinds":[{"group":"","kind":"Secret","namespaced":true,"plural":"secrets","version":"v1"}],
          "progress":{"backfilled":"1f","checkpoints":{"namespaces":{"time":60,"version":9}},"namespaces":8,
            "owed":["t2"],"start":{"time":0,"version":0}}}}}"#;

    fn config_map(format: &str, text: &str) -> Value {
        json!({"metadata": {"labels": {labels::LEDGER: format}}, "data": {"policy": "team/p", FIELD: text}})
    }

    #[test]
    fn format_one_opens_whole() {
        let record = Record::from_config_map(&config_map("v1", STORED_V1)).unwrap();
        assert_eq!(record.receipts.0, BTreeSet::from([1]));
        assert_eq!(json!(record), serde_json::from_str::<Value>(STORED_V1).unwrap());
        let key = key_of("offshoot", &record.policy);
        assert_eq!(Record::from_config_map(&record.to_config_map(&key)), Ok(record));
    }

    #[test]
    fn unfinished_patches_open_whole() {
        let stored = json!({
            "due": [[16, "AAAAAAAAAAE"]],
            "started": {"t": {"operations": 2, "done": "AAAAAAAAAAI"}},
            "ownWrites": "AAAAAAAAAAM",
        });
        let progress: PatchProgress = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!((progress.due[0].0, progress.started["t"].operations), (Operations::EXISTING, Operations::UPDATE));
        assert_eq!(json!(progress), stored);
    }

    #[test]
    fn adoptions_and_requesters_open_whole() {
        let requester = json!({"operation": "CREATE", "request": {"userInfo": {"username": "alice"}}});
        let stored = json!({"adoptedOrigins": [7], "requesters": [[requester, "AAAAAAAAAAE"]]});
        let record: RuleRecord = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(record.requesters[0].0.username(), "alice");
        assert!(stored.as_object().unwrap().iter().all(|(field, value)| json!(record)[field] == *value));
    }

    #[test]
    fn what_tells_done_work_from_missed_work_opens_whole() {
        let one = "AAAAAAAAAAE";
        let progress = json!({"moreOwed": one, "unmatched": "", "revisions": {"reach": "1f", "triggers": one}});
        let stored = json!({"executions": one, "rules": {"r": {"notice": "why", "progress": progress}}});
        let read = json!(serde_json::from_value::<Record>(stored).unwrap());
        assert_eq!((&read["executions"], &read["rules"]["r"]["notice"]), (&json!(one), &json!("why")));
        assert!(
            progress.as_object().unwrap().iter().all(|(field, value)| read["rules"]["r"]["progress"][field] == *value)
        );
    }

    #[test]
    fn a_brake_opens_whole() {
        let stored = json!({"engaged": 50, "count": 101, "runningSince": 60, "waited": 3, "released": true});
        assert_eq!(json!(serde_json::from_value::<Brake>(stored.clone()).unwrap()), stored);
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(Record::from_config_map(&config_map("v2", "?")), Err(Unreadable::Newer("team/p".into())));
        assert_eq!(Record::from_config_map(&config_map("v1", "{")), Err(Unreadable::Damaged));
    }
}
