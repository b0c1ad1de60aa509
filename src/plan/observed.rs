//! What is remembered of an object that a rule made or wants: identity, version and digests.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{
    APPLY_MANAGER, MANAGER,
    content::{Fingerprint, applied_part, drop_nulls, split_envelope},
    platform::{self, Addition},
    stamp::{ContentMark, RandomSeed, SigningKey, Stamp},
};
use crate::{
    api::{
        identity::{Uid, Version},
        labels,
        object::{Digest, items, put},
        raw::Raw,
        resource::{Hidden, ObjectKey, Resource, Text},
    },
    policy::{Family, PolicyId, RuleId},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Provenance {
    /// Labels say who made it, and anyone can write those: Kyverno's object, or a copy of one of ours.
    Claimed,
    /// We made it in another cluster, from which it was restored.
    Restored,
    /// We made it, or adopted it from Kyverno.
    Signed,
}

/// An object's creation time is set after the admission webhooks, and the time in `managedFields` before them.
const ADMISSION_SECONDS: i64 = 60;

/// A trigger's kind, as a downstream's labels give it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct TriggerKind {
    /// Kyverno's older labels leave it out.
    group: Option<Box<str>>,
    pub kind: Box<str>,
}

impl TriggerKind {
    pub fn names(&self, resource: &Resource) -> bool {
        *self.kind == resource.kind && self.group.as_deref().is_none_or(|group| group == labels::fit(&resource.group))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Owner {
    pub rule: Arc<RuleId>,
    pub trigger_kind: Arc<TriggerKind>,
    pub trigger_uid: Uid,
    pub trigger_namespace: Text,
    /// Empty where neither a stamp nor a label gives it.
    pub trigger_name: Text,
    /// Identifies the policy and the trigger by their names, which outlast a restore and a renamed rule.
    pub lineage: u64,
    pub origin: u64,
    pub provenance: Provenance,
    pub cloned: bool,
    pub taken: bool,
    pub pinned: bool,
}

impl Owner {
    pub fn adopt(&mut self, rule: Arc<RuleId>, origin: u64) {
        self.rule = rule;
        self.origin = origin;
        self.provenance = Provenance::Signed;
    }

    /// A GeneratingPolicy's labels do not say whether it is namespaced.
    pub fn is_of(&self, policy: &PolicyId) -> bool {
        let owning_policy = &self.rule.policy;
        let is_vague = self.provenance == Provenance::Claimed && owning_policy.family == Family::Generating;
        owning_policy == policy
            || (is_vague && (owning_policy.family, &owning_policy.name) == (policy.family, &policy.name))
    }

    pub fn lineage_of(policy: &PolicyId, kind: &str, namespace: &str, name: &str) -> u64 {
        Digest::of(&(policy, kind, namespace, name)).short()
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Observed {
    pub uid: Uid,
    pub version: Version,
    pub fingerprint: Fingerprint,
    pub owner: Option<Owner>,
    pub terminating: bool,
    /// Whether the watch on downstreams sees it.
    pub labelled: bool,
    /// It has no stamp at all, as what Kyverno made has none.
    pub unstamped: bool,
    /// We have written it as a downstream, whatever labels and stamp it has now.
    pub written_by_us: bool,
    /// Someone else created it, as a restore does from a backup, and we have not written it since.
    pub is_copy: bool,
    /// When we last wrote it, or failing that when it was created, in seconds since the epoch.
    pub written: i64,
    /// It is a Job or Pod that came to its end by itself.
    pub has_finished: bool,
    pub created: i64,
    /// What its stamp says may have come from a Secret.
    pub hidden: Hidden,
    /// From its stamp, if that is ours.
    sent: Option<ContentMark>,
    /// Most objects have none of this.
    extra: Option<Box<Extra>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Extra {
    /// What others keep on the object, as JSON.
    theirs: Box<str>,
    seed: Option<RandomSeed>,
    /// A resourceVersion that is no number, as an aggregated API may give.
    opaque_version: Option<Box<str>>,
    last_other_writer: Option<Box<str>>,
    /// What others have added, and the digest of the content without it.
    addition: Option<Box<(Addition, Digest)>>,
}

impl Observed {
    pub fn read(raw: &Raw, key: &ObjectKey, signing_key: &SigningKey) -> Self {
        let mut body = raw.parse_bare().unwrap_or_else(|_| Map::new().into());
        drop_nulls(&mut body);
        let envelope = split_envelope(&mut body);
        let found = raw.annotation(labels::STAMP).and_then(|text| Stamp::read(text, key, signing_key));
        let (stamp, is_signed) = found.unwrap_or_default();

        let mut theirs = platform::split_off(&key.resource, &mut body, &stamp.owned.fields);
        if stamp.applied {
            body = applied_part(&body, &raw.managed_fields());
        }
        let mut fingerprint = Fingerprint::of(&body, |map| raw.entries(map), &stamp);
        if !is_signed {
            fingerprint.ownership = 0;
        }
        for (map, owned_keys) in [("labels", &stamp.owned.labels), ("annotations", &stamp.owned.annotations)] {
            let is_ours =
                |key: &str| key == labels::STAMP || labels::is_ownership(key) || owned_keys.iter().any(|k| k == key);
            for (key, value) in raw.entries(map).filter(|(key, _)| !is_ours(key)) {
                put(&mut theirs, &["metadata", map, key], value.into());
            }
        }
        for field in ["ownerReferences", "finalizers"].into_iter().filter(|f| envelope["metadata"][f].is_array()) {
            put(&mut theirs, &["metadata", field], envelope["metadata"][field].clone());
        }
        // Without a status subresource, an update would wipe the status.
        let status_apart = raw.writers().iter().any(|writer| writer.subresource.as_deref() == Some("status"));
        if !status_apart && envelope["status"].as_object().is_some_and(|status| !status.is_empty()) {
            put(&mut theirs, &["status"], envelope["status"].clone());
        }

        let others = raw.writers().iter().filter(|writer| writer.subresource.is_none());
        let last_other_writer =
            others.filter(|w| !matches!(w.manager.as_deref(), Some(MANAGER | APPLY_MANAGER))).max_by_key(|w| &w.time);
        let holds_our_data = || {
            let is_clone = stamp.cloned || raw.label(labels::SOURCE_UID).is_some();
            let is_ours = |entry: &Value| matches!(entry["manager"].as_str(), Some(MANAGER | APPLY_MANAGER));
            let is_owned = |entry: &Value| is_ours(entry) && platform::owns_data(entry);
            is_clone || last_other_writer.is_none() || items(&raw.managed_fields()).iter().any(is_owned)
        };
        let addition = Addition::find(&key.resource, &body, holds_our_data);
        let extra = Extra {
            addition: addition
                .map(|(what, rest)| Box::new((what, Fingerprint::of(&rest, |map| raw.entries(map), &stamp).content))),
            theirs: if theirs.is_null() { Box::default() } else { theirs.to_string().into() },
            opaque_version: Some(raw.resource_version())
                .filter(|text| !text.is_empty() && !raw.version().is_known())
                .map(Box::from),
            seed: stamp.seed.clone().filter(|_| is_signed),
            last_other_writer: last_other_writer.and_then(|writer| writer.manager.as_deref()).map(Box::from),
        };
        let ours = raw.writers().iter().filter(|w| matches!(w.manager.as_deref(), Some(MANAGER | APPLY_MANAGER)));
        let written = ours.map(|writer| writer.time.as_ref().map_or(raw.created(), |time| time.0.as_second())).max();
        let is_written_here = written.is_some_and(|time| time >= raw.created() - ADMISSION_SECONDS);
        Self {
            // Deleting a running Pod ends it too.
            has_finished: !raw.is_terminating() && platform::has_finished(&key.resource, &envelope["status"]),
            is_copy: is_signed && !raw.writers().is_empty() && !is_written_here,
            written: written.unwrap_or(raw.created()),
            created: raw.created(),
            hidden: if is_signed { stamp.hidden } else { Hidden::default() },
            sent: stamp.sent.filter(|_| is_signed),
            uid: raw.uid().into(),
            version: raw.version(),
            fingerprint,
            owner: owner(raw, stamp, is_signed, signing_key),
            terminating: raw.is_terminating(),
            labelled: is_labelled(raw),
            unstamped: raw.annotation(labels::STAMP).is_none(),
            written_by_us: written.is_some(),
            extra: (extra != Extra::default()).then(|| Box::new(extra)),
        }
    }

    /// Whether the two call for the same action.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.uid, self.fingerprint, &self.owner, self.terminating, self.has_finished)
            == (&other.uid, other.fingerprint, &other.owner, other.terminating, other.has_finished)
            // Without a stamp, the fingerprint does not cover the labels that the rule sets.
            && (!self.unstamped || self.extra == other.extra)
    }

    /// As the server gave it, if it gave one.
    pub fn resource_version(&self) -> Option<String> {
        let opaque = || self.extra.as_ref()?.opaque_version.as_deref().map(str::to_owned);
        if self.version.is_known() { Some(self.version.to_string()) } else { opaque() }
    }

    pub(super) fn theirs(&self) -> Value {
        self.extra.as_ref().and_then(|extra| serde_json::from_str(&extra.theirs).ok()).unwrap_or_default()
    }

    pub(super) fn addition(&self) -> Option<&(Addition, Digest)> {
        self.extra.as_ref()?.addition.as_deref()
    }

    /// The digest of its content, and of that without what others may add. It is right if either is.
    pub fn contents(&self) -> impl Iterator<Item = Digest> + Clone {
        [self.fingerprint.content].into_iter().chain(self.addition().map(|(_, rest)| *rest))
    }

    /// Whether its content is what its stamp was written for. Without a mark, only `managedFields` can tell.
    pub fn is_as_stamped(&self, key: &SigningKey) -> bool {
        match self.sent.filter(|_| !key.is_stand_in()) {
            Some(sent) => self.contents().any(|content| key.mark(content) == sent),
            None => !self.is_copy,
        }
    }

    /// Any of these in a ledger shows that the server made this content of our write.
    pub fn receipts<'a>(&'a self, key: &'a SigningKey) -> impl Iterator<Item = u64> + 'a {
        self.contents().filter_map(|content| Some(key.receipt_for_mark(self.sent?, content)))
    }

    pub fn seed(&self) -> Option<&RandomSeed> {
        self.extra.as_ref()?.seed.as_ref()
    }

    /// The field manager that wrote last, other than ours.
    pub fn last_other_writer(&self) -> Option<&str> {
        self.extra.as_ref()?.last_other_writer.as_deref()
    }

    /// Who made it, if the stamp proves that.
    pub fn proven_owner(&self) -> Option<&Owner> {
        self.owner.as_ref().filter(|owner| owner.provenance > Provenance::Claimed)
    }
}

fn is_labelled(raw: &Raw) -> bool {
    raw.label(labels::MANAGED_BY) == Some(labels::MANAGED_BY_KYVERNO) && raw.label(labels::POLICY_NAME).is_some()
}

/// The rule that a downstream's labels name. They do not say whether a GeneratingPolicy is namespaced.
pub fn labelled_rule<'a>(label: impl Fn(&str) -> Option<&'a str>) -> Option<RuleId> {
    let name = label(labels::POLICY_NAME).filter(|_| label(labels::MANAGED_BY) == Some(labels::MANAGED_BY_KYVERNO))?;
    Some(match label(labels::RULE_NAME) {
        None => RuleId { policy: PolicyId::new(Family::Generating, "", name), name: name.into() },
        Some(rule) => {
            let namespace = label(labels::POLICY_NAMESPACE).unwrap_or_default();
            RuleId { policy: PolicyId::new(Family::Classic, namespace, name), name: rule.into() }
        }
    })
}

fn owner(raw: &Raw, stamp: Stamp, is_signed: bool, signing_key: &SigningKey) -> Option<Owner> {
    let label = |key: &str| raw.label(key).unwrap_or_default();
    let origin = stamp.origin();
    let (rule, provenance) = if is_signed {
        (stamp.rule, if stamp.cluster == signing_key.cluster { Provenance::Signed } else { Provenance::Restored })
    } else {
        (labelled_rule(|key| raw.label(key))?, Provenance::Claimed)
    };
    let trigger_name = if stamp.trigger.is_empty() { label(labels::TRIGGER_NAME) } else { &stamp.trigger };
    Some(Owner {
        lineage: Owner::lineage_of(
            &rule.policy,
            label(labels::TRIGGER_KIND),
            label(labels::TRIGGER_NAMESPACE),
            trigger_name,
        ),
        rule: Arc::new(rule),
        trigger_kind: Arc::new(TriggerKind {
            group: raw.label(labels::TRIGGER_GROUP).map(Box::from),
            kind: label(labels::TRIGGER_KIND).into(),
        }),
        trigger_uid: label(labels::TRIGGER_UID).into(),
        trigger_namespace: label(labels::TRIGGER_NAMESPACE).into(),
        trigger_name: trigger_name.into(),
        origin,
        provenance,
        cloned: stamp.cloned
            || (!is_signed && [labels::SOURCE_UID, labels::CLONE_SOURCE].iter().any(|key| raw.label(key).is_some())),
        taken: stamp.taken,
        pinned: stamp.pinned && is_signed,
    })
}
