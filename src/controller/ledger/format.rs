//! A ledger as it is stored. The names of these fields are its keys, and every digest here is stored too.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{carried::CarriedValues, digests::Digests, wave_progress::WaveProgress};
use crate::{
    api::{
        identity::{Uid, Version},
        labels,
        object::Digest,
        resource::{ObjectKey, Resource, Text, well_known},
    },
    plan::{Brake, Moment},
    policy::{Account, Admission, BrakeSettings, Operations, PolicyId},
};

const FORMAT: &str = "v1";
/// For a policy that acts as an account. A release that knows of no accounts would run it and clean up after it with the
/// controller's rights, so it gets a format that such a release leaves alone.
const FORMAT_WITH_ACCOUNT: &str = "v2";
const FIELD: &str = "ledger.json";

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Content {
    pub policy: PolicyId,
    pub uid: Uid,
    pub generation: i64,
    /// Orders policies that were created in the same second.
    pub first_seen: Version,
    /// Identifies the cluster, because versions mean nothing in another.
    pub cluster: String,
    /// The UID of the policy's CRD.
    pub crd: Uid,
    pub delete_stateful: bool,
    /// Boxed, because a map sets aside room for eleven, and most policies have one.
    pub rules: BTreeMap<Text, Box<RuleEntry>>,
    /// The receipts for what the server did to our writes, and an [`adoption_digest`] of each adopted object.
    pub receipts: Digests,
    /// The Jobs and Pods that must not be made again.
    #[serde(skip_serializing_if = "Digests::is_empty")]
    pub executions: Digests,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brake: Option<Brake>,
    #[serde(skip_serializing_if = "BrakeSettings::is_unset")]
    pub brake_settings: BrakeSettings,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waves: Option<Box<WaveProgress>>,
    /// Whom the policy acts as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Account>,
    /// Identifies the key that signs the policy's stamps. The first release stored none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub signer: String,
    /// When the key or the cluster last changed, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signer_changed: Option<i64>,
    /// The end of the last of Kyverno's terms that the rules' progress allows for, in seconds since the epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kyverno_until: Option<i64>,
    #[serde(skip_serializing_if = "CarriedValues::is_empty")]
    pub carried: CarriedValues,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RuleEntry {
    pub synchronize: bool,
    pub orphan: Option<bool>,
    /// Every kind that it has generated.
    pub kinds: BTreeSet<Arc<Resource>>,
    pub born: Moment,
    /// Triggers made under the rule that came to match by an operation which it does not list.
    pub passed_over: BTreeSet<Uid>,
    /// The origins of the targets for which it adopted objects without stamping them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub adopted_origins: BTreeSet<u64>,
    /// For a synchronized rule that needs admission data: each request, with the triggers that it was made for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requesters: Vec<(Admission, Digests)>,
    /// Why a patch passed over a target, for the policy's status. An edit to the policy clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
    /// Most of this is for rules without `synchronize`, whose work is done once.
    pub progress: Progress,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The rule's match digest when it last set out to serve existing triggers.
    pub backfilled: Option<String>,
    /// The checkpoint of a kind that has none of its own yet.
    pub start: Moment,
    /// By qualified plural. Up to here every trigger is done, or is listed as owed.
    pub checkpoints: BTreeMap<String, Moment>,
    pub owed: BTreeSet<Uid>,
    /// The triggers that `owed` has no room for.
    #[serde(skip_serializing_if = "Digests::is_empty")]
    pub more_owed: Digests,
    /// The triggers that are owed a run if their namespace or status makes them match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unmatched: Option<Digests>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revisions: Option<Revisions>,
    /// The version up to which changes to namespaces' labels have been acted on. It counts only without `unmatched`.
    pub namespaces: Version,
    #[serde(skip_serializing_if = "PatchProgress::is_empty")]
    pub patches: PatchProgress,
}

impl Progress {
    pub fn checkpoint(&self, kind: &Resource) -> Moment {
        self.checkpoints.get(&kind.qualified_plural()).copied().unwrap_or(self.start)
    }

    /// Whether it names unfinished work, so that finishing that work is worth a write.
    pub fn lists_work(&self) -> bool {
        let is_backfilling = self.checkpoints.is_empty() && self.backfilled.is_some();
        is_backfilling || !self.owed.is_empty() || !self.patches.due.is_empty() || !self.patches.started.is_empty()
    }
}

/// Tells a trigger that only had its status written from one that also lost a label, which leaves no time behind.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Revisions {
    /// The rule's match digest when they were taken. Under another, other triggers would be listed.
    #[serde(rename = "reach")]
    pub match_digest: String,
    /// The revision of each trigger at the checkpoint. A synchronized rule lists only those that it does not serve.
    pub triggers: Digests,
}

/// What a rule that patches has in the place of `owed`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PatchProgress {
    /// The triggers that are owed a run, by what happened to them.
    pub due: Vec<(Operations, Digests)>,
    /// By the trigger's UID.
    pub started: BTreeMap<Uid, Started>,
    /// An [`own_write_digest`] of each of our patches that lies past the checkpoint.
    pub own_writes: Digests,
}

impl PatchProgress {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Started {
    pub operations: Operations,
    /// The targets that must not be patched again.
    pub done: Digests,
}

pub fn own_write_digest(uid: &Uid, version: Version) -> u64 {
    Digest::of(&(uid, version)).short()
}

pub fn adoption_digest(uid: &Uid, origin: u64) -> u64 {
    Digest::of(&("adopted", uid, origin)).short()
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

impl Content {
    pub fn to_config_map(&self, key: &ObjectKey) -> Value {
        let format = if self.account.is_some() { FORMAT_WITH_ACCOUNT } else { FORMAT };
        json!({
            "metadata": {"name": key.name, "labels": {labels::LEDGER: format}},
            "data": {"policy": self.policy.to_string(), FIELD: json!(self).to_string()},
        })
    }

    pub fn from_config_map(object: &Value) -> Result<Self, Unreadable> {
        if !matches!(object["metadata"]["labels"][labels::LEDGER].as_str(), Some(FORMAT | FORMAT_WITH_ACCOUNT)) {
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
        let content = Content::from_config_map(&config_map("v1", STORED_V1)).unwrap();
        assert_eq!(content.receipts.0, BTreeSet::from([1]));
        assert_eq!(json!(content), serde_json::from_str::<Value>(STORED_V1).unwrap());
        let key = key_of("offshoot", &content.policy);
        assert_eq!(Content::from_config_map(&content.to_config_map(&key)), Ok(content));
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
        let entry: RuleEntry = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(entry.requesters[0].0.username(), "alice");
        assert!(stored.as_object().unwrap().iter().all(|(field, value)| json!(entry)[field] == *value));
    }

    #[test]
    fn what_tells_done_work_from_missed_work_opens_whole() {
        let one = "AAAAAAAAAAE";
        let progress = json!({"moreOwed": one, "unmatched": "", "revisions": {"reach": "1f", "triggers": one}});
        let stored = json!({"executions": one, "rules": {"r": {"notice": "why", "progress": progress}}});
        let read = json!(serde_json::from_value::<Content>(stored).unwrap());
        assert_eq!((&read["executions"], &read["rules"]["r"]["notice"]), (&json!(one), &json!("why")));
        assert!(
            progress.as_object().unwrap().iter().all(|(field, value)| read["rules"]["r"]["progress"][field] == *value)
        );
    }

    #[test]
    fn what_kyverno_left_opens_whole() {
        let stored = json!({"kyvernoUntil": 50, "carried": "AAAAAAAAAAEAAAACAAAAAw"});
        let read = json!(serde_json::from_value::<Content>(stored.clone()).unwrap());
        assert_eq!([&read["kyvernoUntil"], &read["carried"]], [&stored["kyvernoUntil"], &stored["carried"]]);
    }

    #[test]
    fn a_brake_opens_whole() {
        let stored = json!({"engaged": 50, "count": 101, "runningSince": 60, "waited": 3, "released": true});
        assert_eq!(json!(serde_json::from_value::<Brake>(stored.clone()).unwrap()), stored);
    }

    #[test]
    fn a_newer_format_is_told_from_damage() {
        assert_eq!(Content::from_config_map(&config_map("v3", "?")), Err(Unreadable::Newer("team/p".into())));
        assert_eq!(Content::from_config_map(&config_map("v1", "{")), Err(Unreadable::Damaged));
    }
}
