//! What is kept of a trigger, and the ways in which one reaches a rule.

use std::sync::Arc;

use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::Value;

use super::memory::{MemoryPool, Share};
use crate::{
    api::{
        identity::Uid,
        labels,
        object::{Digest, take},
        raw::{Raw, TooDeep},
        resource::ObjectKey,
    },
    controller::queue::{Lane, Party},
    message::{Draft, draft},
    plan::{
        APPLY_MANAGER, ClaimEnd, History, Inputs, MANAGER, Observed, PATCH_MANAGER, SigningKey, Stamp, labelled_rule,
    },
    policy::{Admission, Operations, PolicyId, Projection, RuleId},
};

/// This much of a view counts towards no budget, like the rest of a trigger's record.
const SMALL_VIEW_BYTES: usize = 4 << 10;

/// A trigger's identity, its digests, and the parts of it that rules read.
#[derive(Debug)]
pub struct Trigger {
    pub key: ObjectKey,
    pub uid: Uid,
    pub history: History,
    /// Of everything but its status.
    pub digest: u64,
    /// Like `digest`, but the same at every API version that serves the object. Ledgers store it.
    pub revision: u64,
    status_digest: u32,
    /// The parts that rules read, as JSON, which takes a tenth of the memory of its parsed form.
    pub view: Box<str>,
    /// `None` unless the view is large, or would have been.
    room: Option<Box<Room>>,
    is_too_deep: bool,
    /// It has been deleted, and a finalizer or its grace period holds it.
    pub is_terminating: bool,
    pub maker: Maker,
}

#[derive(Debug)]
enum Room {
    Taken(Share),
    /// There was none for so many bytes, so the view has only the parts that are `kept`.
    Lacking {
        bytes: usize,
        kept: Projection,
        limit_in_mebibytes: usize,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Maker {
    Other,
    /// It has a downstream's labels, which prove nothing. They name this rule, if they are complete.
    Unproven(Option<Box<RuleId>>),
    Us {
        depth: u8,
        for_tenant: bool,
        /// Someone else may have been the last to write it.
        edited: bool,
        /// Its content is not what the stamp was written for, so the stamp may have been copied.
        doubt: Option<Box<Doubt>>,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Doubt {
    pub policy: PolicyId,
    /// With any of these in the policy's ledger, the difference is the server's doing.
    pub receipts: Vec<u64>,
}

impl Maker {
    /// Whether it takes more than the object to tell if it is a downstream.
    pub fn is_uncertain(&self) -> bool {
        matches!(self, Self::Unproven(_) | Self::Us { doubt: Some(_), .. })
    }
}

impl Doubt {
    fn of(raw: &Raw, key: &ObjectKey, policy: PolicyId, signing_key: &SigningKey) -> Option<Box<Self>> {
        let observed = Observed::read(raw, key, signing_key);
        let receipts = || observed.receipts(signing_key).collect();
        (!observed.is_as_stamped(signing_key)).then(|| Box::new(Self { policy, receipts: receipts() }))
    }
}

impl Trigger {
    pub fn read(raw: &Raw, key: ObjectKey, uid: Uid, projection: &Projection, signing_key: &SigningKey) -> Self {
        let parsed = raw.parse(&key.resource);
        let stamp = raw.annotation(labels::STAMP).and_then(|text| Stamp::read(text, &key, signing_key));
        let maker = match stamp {
            Some((stamp, true)) if stamp.taken => Maker::Other,
            Some((stamp, true)) => Maker::Us {
                depth: stamp.depth,
                for_tenant: stamp.rule.policy.is_namespaced(),
                edited: others_wrote_last(raw),
                doubt: Doubt::of(raw, &key, stamp.rule.policy, signing_key),
            },
            _ if raw.label(labels::POLICY_NAME).is_some() => {
                Maker::Unproven(labelled_rule(|key| raw.label(key)).map(Box::new))
            }
            _ => Maker::Other,
        };
        let is_too_deep = parsed.is_err();
        let object = parsed.unwrap_or_else(|_| raw.outline());
        let view = projection.apply(&object).to_string().into();
        // Half the digest fits in the struct's padding.
        let status_digest = Digest::of(&object["status"]).short() as u32;
        // Conversion to another API version changes the content, so the generation stands in for it.
        let of_generation = (raw.generation() > 0).then(|| {
            let mut metadata = object["metadata"].clone();
            take(&mut metadata, &["resourceVersion"]);
            Digest::of(&metadata).short()
        });
        let digest = change_digest(object);
        let revision = of_generation.unwrap_or(digest);
        Self {
            key,
            uid,
            history: History::of(raw),
            digest,
            revision,
            status_digest,
            view,
            room: None,
            is_too_deep,
            is_terminating: raw.is_terminating(),
            maker,
        }
    }

    /// For an object that is known only from an admission request.
    pub fn from_request(object: &Value, key: &ObjectKey, signing_key: &SigningKey) -> Option<Arc<Self>> {
        // The API server has not vouched for this text, and [`Raw`] reads labels that are not strings as none.
        Option::<ObjectMeta>::deserialize(object.as_object()?.get("metadata").unwrap_or(&Value::Null)).ok()?;
        let raw: Raw = serde_json::from_str(&object.to_string()).ok()?;
        Some(Arc::new(Self::read(&raw, key.clone(), raw.uid().into(), &Projection::Whole, signing_key)))
    }

    /// For a policy that stands in for its triggers. It has no content and no past.
    pub fn stand_in(key: ObjectKey, uid: Uid) -> Self {
        Self {
            key,
            uid,
            history: History::default(),
            digest: 0,
            revision: 0,
            status_digest: 0,
            view: "{}".into(),
            room: None,
            is_too_deep: false,
            is_terminating: false,
            maker: Maker::Other,
        }
    }

    pub fn changes_since(&self, old: &Self) -> Operations {
        // A new API version, or a new default in a CRD, changes how an object reads without anyone writing it.
        if self.history.version == old.history.version && self.history.version.is_known() {
            return Operations::NONE;
        }
        let is_same_api_version = self.key.resource == old.key.resource;
        let has_changed = if is_same_api_version { old.digest != self.digest } else { old.revision != self.revision };
        Operations::UPDATE.when(has_changed) | Operations::STATUS.when(old.status_digest != self.status_digest)
    }

    /// Whether a new list has shown the same state of the object, with no other parts kept.
    pub(super) fn is_repeated_by(&self, listed: &Self) -> bool {
        self.history.version.is_known()
            && (self.history.version, self.digest, self.status_digest)
                == (listed.history.version, listed.digest, listed.status_digest)
            && self.maker == listed.maker
            && self.has_view_of(listed)
    }

    pub fn has_view_of(&self, other: &Self) -> bool {
        self.view == other.view && self.kept_for_lack_of_room() == other.kept_for_lack_of_room()
    }

    fn kept_for_lack_of_room(&self) -> Option<&Projection> {
        if let Some(Room::Lacking { kept, .. }) = self.room.as_deref() { Some(kept) } else { None }
    }

    pub(super) fn is_large(&self) -> bool {
        self.room.is_some() || self.view.len() > SMALL_VIEW_BYTES
    }

    /// Takes room for a large view. If there is none, it keeps `essential`, and the parts that are small of `wanted`.
    pub(super) fn fit<'a>(
        &mut self,
        pool: &MemoryPool,
        replaced: Option<&Self>,
        essential: Projection,
        wanted: impl Iterator<Item = &'a Projection>,
    ) {
        let (bytes, mut share) = (
            self.view.len().saturating_sub(SMALL_VIEW_BYTES),
            pool.share_for(Party::Tenant(self.key.namespace.clone())),
        );
        let freed = match replaced.and_then(|replaced| replaced.room.as_deref()) {
            Some(Room::Taken(share)) => share.bytes(),
            Some(Room::Lacking { .. }) | None => 0,
        };
        if share.grow(bytes, freed) {
            return self.room = Some(Box::new(Room::Taken(share)));
        }
        let (object, mut kept) = (self.object(), essential);
        for projection in wanted {
            if !kept.contains(projection) && projection.apply(&object).to_string().len() <= SMALL_VIEW_BYTES {
                kept.merge(projection);
            }
        }
        self.view = kept.apply(&object).to_string().into();
        self.room = Some(Box::new(Room::Lacking { bytes, kept, limit_in_mebibytes: pool.limit_in_mebibytes() }));
    }

    pub(super) fn lacking_bytes(&self) -> Option<usize> {
        if let Some(Room::Lacking { bytes, .. }) = self.room.as_deref() { Some(*bytes) } else { None }
    }

    /// Why a rule cannot be evaluated with this view, if it cannot.
    pub fn obstacle(&self, Inputs { rule, exceptions, .. }: &Inputs) -> Option<Draft> {
        if self.is_too_deep {
            return Some(draft!["cannot read the trigger: ", TooDeep]);
        }
        let Room::Lacking { kept, limit_in_mebibytes, .. } = self.room.as_deref()? else { return None };
        let mut needed = exceptions.iter().map(|exception| &exception.projection).chain([&rule.projection]);
        needed.any(|projection| !kept.contains(projection)).then(|| {
            draft![
                "large triggers and the replies to lookups take more than ",
                *limit_in_mebibytes,
                " MiB of memory: read fewer fields of the trigger, match fewer objects, or raise --cache-memory"
            ]
        })
    }

    pub fn object(&self) -> Value {
        serde_json::from_str(&self.view).unwrap_or_default()
    }
}

fn others_wrote_last(raw: &Raw) -> bool {
    let last = |is_ours: bool| {
        let writers = raw.writers().iter().filter(|writer| writer.subresource.is_none());
        writers
            .filter(|writer| {
                matches!(writer.manager.as_deref(), Some(MANAGER | APPLY_MANAGER | PATCH_MANAGER)) == is_ours
            })
            .map(|writer| &writer.time)
            .max()
    };
    last(false) >= last(true)
}

/// A digest that moves when an object changes, which a write to its status does not do.
pub fn change_digest(mut object: Value) -> u64 {
    for path in [&["status"][..], &["metadata", "resourceVersion"], &["metadata", "generation"]] {
        take(&mut object, path);
    }
    Digest::of(&object).short()
}

/// How a rule comes to hear of a trigger.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Via {
    Event,
    /// The watch broke and listed again.
    Relist,
    /// The rule is starting. The ledger and the trigger's own history have to tell what happened before.
    Start,
}

impl Via {
    pub fn lane(self) -> Lane {
        if self == Self::Event { Lane::Fresh } else { Lane::Bulk }
    }

    /// Why the claims of a trigger end that is found gone in this way.
    pub fn claim_end(self) -> ClaimEnd {
        if self == Self::Event { ClaimEnd::TriggerLeft } else { ClaimEnd::NotListed }
    }
}

/// A trigger that is there.
pub struct Sighting {
    pub trigger: Arc<Trigger>,
    /// What the watch had of it before.
    pub old: Option<Arc<Trigger>>,
    pub via: Via,
}

impl Sighting {
    /// What the watch saw happen. `None` at a rule's start.
    pub fn happened(&self) -> Option<Operations> {
        let seen = self.old.as_ref().map_or(Operations::CREATE, |old| self.trigger.changes_since(old));
        (self.via != Via::Start).then_some(seen)
    }
}

/// A deletion or an admission request. The cluster's state cannot reproduce it, so it is served once and forgotten.
#[derive(Clone)]
pub struct OneOff {
    pub trigger: Arc<Trigger>,
    pub old: Option<Arc<Trigger>>,
    pub operations: Operations,
    pub admission: Option<Arc<Admission>>,
}
