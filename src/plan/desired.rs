//! A downstream as it should be, and the body of the call that makes it so.

use serde_json::{Map, Value, json};

use super::{
    content::{Fingerprint, drop_nulls, split_envelope},
    ignored,
    observed::Observed,
    platform::{self, Addition},
    stamp::{Owned, RandomSeed, SigningKey, Stamp},
};
use crate::{
    api::{
        labels::{self, GENERATE_PREFIX},
        object::{Digest, Object, items, put, take},
        resource::{ObjectKey, Resource},
    },
    message::{Draft, Secrecy, draft},
    policy::{MapShaping, Rule, Wanted},
};

/// Only some of these are sent, so the server cannot tell of a misspelt one.
const METADATA_FIELDS: [&str; 16] = [
    "annotations",
    "clusterName",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// Where a downstream comes from.
#[derive(Clone, Copy)]
pub struct Lineage<'a> {
    pub rule: &'a Rule,
    pub trigger: &'a ObjectKey,
    pub trigger_uid: &'a str,
    /// The length of the chain of downstreams that ends in the trigger.
    pub depth: u8,
    pub signing_key: &'a SigningKey,
}

#[derive(Debug, Clone)]
pub struct Desired {
    pub key: ObjectKey,
    pub fingerprint: Fingerprint,
    pub stamp: Stamp,
    /// Its source, if that lacks the label by which Kyverno knows one.
    pub unlabelled_source: Option<ObjectKey>,
    /// The server is to refuse a field that the kind lacks.
    pub refuses_unknown_fields: bool,
    /// What a message may say of it.
    pub secrecy: Secrecy,
    pub(super) object: Value,
    pub(super) instance_id: Digest,
    /// Pointers to the values that come from `random()` or the time.
    pub(super) varying: Vec<String>,
}

/// One run of a Job or Pod.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Execution {
    pub id: u64,
    /// The platform deletes it when it has finished, so its absence may mean that it has.
    pub removes_itself: bool,
}

/// What a write must know about the object that it replaces.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Carryover {
    pub taken: bool,
    pub pinned: bool,
}

impl Desired {
    pub(super) fn new(
        wanted: Wanted,
        lineage: Lineage<'_>,
        seed: Option<&RandomSeed>,
        secrecy: &Secrecy,
    ) -> Result<Self, Draft> {
        let Wanted { key, mut body, source, origin, instance_id } = wanted;
        let resource = &*key.resource;
        if body["kind"].as_str().is_some_and(|kind| kind != resource.kind) {
            return Err(draft!["data.kind differs from the target's kind, ", resource, ": remove it"]);
        }
        drop_nulls(&mut body);
        let envelope = split_envelope(&mut body);
        let cloned = source.is_some();
        if cloned {
            platform::strip_for_clone(resource, &mut body);
        }
        platform::normalise(resource, &mut body)?;

        let shaping = &lineage.rule.shaping;
        // A classic rule's clone is what the server itself stored.
        let refuses_unknown_fields = !shaping.allows_unknown_fields && (!cloned || lineage.rule.is_cel());
        let mut metadata_fields = envelope["metadata"].as_object().into_iter().flat_map(Map::keys);
        if refuses_unknown_fields && let Some(field) = metadata_fields.find(|f| !METADATA_FIELDS.contains(&f.as_str()))
        {
            return Err(draft![
                "unknown field \"",
                Draft::path(format!("metadata.{field}")),
                "\": correct the field's name, or remove it"
            ]);
        }
        let shaped = |map: &str, map_shaping: &MapShaping| {
            let keep = |key: &str| {
                let ours = key == labels::STAMP || labels::is_ownership(key);
                let sources =
                    key == labels::LAST_APPLIED || key == labels::ALLOW_CLONE_TO || platform::describes_source(key);
                !(ours || (cloned && (sources || !map_shaping.copies(key))))
            };
            let mut entries = text_map(&envelope["metadata"], map, keep)?;
            entries.extend(map_shaping.added.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
            let is_owned = |key: &&String| {
                shaping.ignored_paths.iter().all(|path| ignored::key_in(path, map).as_ref() != Some(key))
            };
            Ok::<_, Draft>((entries.keys().filter(is_owned).cloned().collect(), entries))
        };
        let (label_keys, mut all_labels) = shaped("labels", &shaping.labels)?;
        let (annotation_keys, annotations) = shaped("annotations", &shaping.annotations)?;
        let owned = Owned {
            labels: label_keys,
            annotations: annotation_keys,
            fields: platform::fields_set(resource, &body),
            except: shaping.ignored_paths.clone(),
        };

        let rule = &lineage.rule.id;
        all_labels.insert(labels::MANAGED_BY.into(), labels::MANAGED_BY_KYVERNO.into());
        all_labels.insert(labels::POLICY_NAME.into(), json!(rule.policy.name));
        let Lineage { trigger, trigger_uid, .. } = lineage;
        name_object(&mut all_labels, "trigger", &trigger.resource, &trigger.namespace, trigger_uid);
        if lineage.rule.is_cel() {
            all_labels.insert(labels::TRIGGER_NAME.into(), labels::fit(&trigger.name).into());
            all_labels
                .extend(source.as_ref().map(|source| (labels::SOURCE_UID.into(), labels::fit(&source.uid).into())));
        } else {
            all_labels.insert(labels::POLICY_NAMESPACE.into(), json!(rule.policy.namespace));
            all_labels.insert(labels::RULE_NAME.into(), json!(rule.name));
            if let Some(source) = &source {
                name_object(&mut all_labels, "source", &source.resource, &source.namespace, &source.uid);
                all_labels.insert(labels::CLONE_SOURCE.into(), "".into());
            }
        }

        let mut metadata = json!({"metadata": {"name": key.name}});
        put(&mut metadata, &["metadata", "labels"], all_labels.into());
        put(&mut metadata, &["metadata", "annotations"], annotations.into());
        // A source's owners would have the copy collected, and its finalizers would never be removed from it.
        let owners_and_finalizers =
            ["ownerReferences", "finalizers"].map(|field| (field, items(&envelope["metadata"][field])));
        let owners_and_finalizers: Vec<_> =
            owners_and_finalizers.into_iter().filter(|(_, list)| !cloned && !list.is_empty()).collect();
        owners_and_finalizers
            .iter()
            .for_each(|(field, list)| put(&mut metadata, &["metadata", field], list.to_vec().into()));

        let mut stamp = Stamp {
            cluster: lineage.signing_key.cluster.clone(),
            rule: (**rule).clone(),
            trigger: lineage.trigger.name.to_string(),
            origin: Stamp::origin_text(origin),
            applied: lineage.rule.server_side_apply,
            depth: lineage.depth,
            owners_and_finalizers: if owners_and_finalizers.is_empty() {
                String::new()
            } else {
                Digest::of(&owners_and_finalizers).text()
            },
            cloned,
            owned,
            ..Stamp::default()
        };
        let entries = |map| metadata.entries(map);
        stamp.seed = seed.map(|seed| RandomSeed {
            result: lineage.signing_key.fingerprint(Fingerprint::of(&body, entries, &stamp).content),
            ..seed.clone()
        });
        let fingerprint = Fingerprint::of(&body, entries, &stamp);

        let mut object = body;
        put(&mut object, &["apiVersion"], resource.api_version().into());
        put(&mut object, &["kind"], resource.kind.as_str().into());
        put(&mut object, &["metadata"], take(&mut metadata, &["metadata"]).unwrap_or_default());
        if resource.namespaced {
            put(&mut object, &["metadata", "namespace"], json!(key.namespace));
        }
        if !cloned && envelope["status"].is_object() {
            put(&mut object, &["status"], envelope["status"].clone());
        }
        let unlabelled_source = source.and_then(|map_shaping| {
            Some(ObjectKey::new(&map_shaping.resource, map_shaping.namespace, map_shaping.unlabelled_name?))
        });
        platform::drop_harmless_slips(resource, &mut object);
        Ok(Self {
            key,
            fingerprint,
            stamp,
            unlabelled_source,
            refuses_unknown_fields,
            secrecy: secrecy.clone(),
            object,
            instance_id,
            varying: Vec::new(),
        })
    }

    /// Roughly the size of its JSON.
    pub fn kibibytes(&self) -> u16 {
        fn bytes(value: &Value) -> usize {
            match value {
                Value::String(text) => text.len(),
                Value::Object(map) => map.iter().map(|(key, child)| key.len() + bytes(child)).sum(),
                _ => 8 + items(value).iter().map(bytes).sum::<usize>(),
            }
        }
        (bytes(&self.object) >> 10).try_into().unwrap_or(u16::MAX)
    }

    /// The same for all objects that have the same fields, whatever their values.
    pub fn shape(&self) -> Digest {
        fn fields(value: &Value) -> Value {
            match value {
                Value::Object(map) => map.iter().map(|(key, child)| (key.clone(), fields(child))).collect(),
                _ => items(value).iter().map(fields).collect(),
            }
        }
        Digest::of(&(&self.key.resource, fields(&self.object)))
    }

    /// Pointers to the values that come from `random()` or the time.
    pub fn varying_values(&self) -> &[String] {
        &self.varying
    }

    pub fn has_varying_values(&self) -> bool {
        !self.varying.is_empty()
    }

    pub(super) fn without_varying_values(&self) -> Value {
        let mut object = self.object.clone();
        for pointer in &self.varying {
            object.pointer_mut(pointer).map(Value::take);
        }
        object
    }

    /// A keyed digest of all that the rule renders beside random values and times. Those are drawn anew when it changes.
    pub fn fixed_values(&self, key: &SigningKey) -> u64 {
        key.carried(Digest::of(&released(self.without_varying_values())))
    }

    /// The random values and times that an object has in the place of ours, each as its pointer and a keyed digest.
    pub fn foreign_values<'a>(&'a self, live: &'a Value, key: &'a SigningKey) -> impl Iterator<Item = (&'a str, u64)> {
        self.varying.iter().filter_map(|pointer| {
            let theirs = live.pointer(pointer).filter(|theirs| self.object.pointer(pointer) != Some(theirs))?;
            Some((pointer.as_str(), key.carried(Digest::of(theirs))))
        })
    }

    /// Puts our own value into an object, so that the one at this pointer is not carried over.
    pub fn draw_anew(&self, live: &mut Value, pointer: &str) {
        if let (Some(theirs), Some(ours)) = (live.pointer_mut(pointer), self.object.pointer(pointer)) {
            *theirs = ours.clone();
        }
    }

    /// Whether an update has to carry over something that only the object itself shows.
    pub fn needs_live(&self, carryover: Carryover, observed: &Observed) -> bool {
        let keeps_data = self.tolerated(observed).is_some_and(|(addition, _)| *addition == Addition::Data);
        carryover.pinned || !self.stamp.owned.except.is_empty() || keeps_data
    }

    /// What others have added to the object where the rule says nothing, and the digest of the rest.
    pub(super) fn tolerated<'a>(&self, observed: &'a Observed) -> Option<&'a (Addition, Digest)> {
        observed.addition().filter(|(addition, _)| !self.stamp.cloned && addition.is_left_by(&self.object))
    }

    /// The digest of as much of an object as the rule answers for.
    pub fn content_of(&self, observed: &Observed) -> Digest {
        self.tolerated(observed).map_or(observed.fingerprint.content, |(_, rest)| *rest)
    }

    /// Identifies one run of a Job or Pod, by its trigger and content but not by its random values.
    pub fn execution(&self, signing_key: &SigningKey) -> Option<Execution> {
        let object =
            platform::is_meant_to_end(&self.key.resource, &self.object).then(|| self.without_varying_values())?;
        let trigger = object["metadata"]["labels"][labels::TRIGGER_UID].clone();
        let removes_itself = object["spec"]["ttlSecondsAfterFinished"].is_number();
        Some(Execution { id: signing_key.receipt(Digest::of(&released(object)), Digest::of(&trigger)), removes_itself })
    }

    /// The body for a create or an apply. From `live` come pinned random values, and what another writer may own.
    pub fn body(&self, carryover: Carryover, live: Option<&Value>, signing_key: &SigningKey) -> Value {
        let mut object = self.object.clone();
        for (pointer, live) in self.stamp.owned.except.iter().zip(live.into_iter().cycle()) {
            ignored::carry_over(&mut object, live, pointer);
        }
        for pointer in self.varying.iter().filter(|_| carryover.pinned) {
            if let (Some(ours), Some(theirs)) =
                (object.pointer_mut(pointer), live.and_then(|live| live.pointer(pointer)))
            {
                *ours = theirs.clone();
            }
        }
        let sent = Some(signing_key.mark(self.fingerprint.content));
        let Carryover { taken, pinned } = carryover;
        let stamp = Stamp { taken, pinned, sent, hidden: self.key.hidden, ..self.stamp.clone() };
        put(&mut object, &["metadata", "annotations", labels::STAMP], stamp.write(&self.key, signing_key).into());
        object
    }

    /// Adds to a body what others keep on the object, since an update replaces all of it.
    pub fn carry_over(&self, body: &mut Value, observed: &Observed, live: Option<&Value>) {
        if let Some((addition, _)) = self.tolerated(observed) {
            addition.carry_over(body, live);
        }
        let theirs = observed.theirs();
        for map in ["labels", "annotations"] {
            for (key, value) in theirs["metadata"][map].as_object().into_iter().flatten() {
                if body["metadata"][map][key].is_null() {
                    put(body, &["metadata", map, key], value.clone());
                }
            }
        }
        for field in ["ownerReferences", "finalizers"] {
            let mut list = items(&body["metadata"][field]).to_vec();
            let same =
                |a: &Value, b: &Value| a == b || (a.is_object() && a["kind"] == b["kind"] && a["name"] == b["name"]);
            let others =
                items(&theirs["metadata"][field]).iter().filter(|other| !list.iter().any(|listed| same(listed, other)));
            list.extend(others.cloned().collect::<Vec<_>>());
            if !list.is_empty() {
                put(body, &["metadata", field], list.into());
            }
        }
        if theirs["status"].is_object() {
            put(body, &["status"], theirs["status"].clone());
        }
        platform::carry_over(&self.key.resource, body, &theirs);
    }
}

/// The object without the ownership labels and the stamp that make it ours.
pub fn released(mut object: Value) -> Value {
    if let Some(entries) = object.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        entries.retain(|key, _| !labels::is_ownership(key));
    }
    take(&mut object, &["metadata", "annotations", labels::STAMP]);
    object
}

fn text_map(metadata: &Value, map: &str, keep: impl Fn(&str) -> bool) -> Result<Map<String, Value>, Draft> {
    let entry = |(key, value): (&String, &Value)| match value {
        Value::String(_) => Ok((key.clone(), value.clone())),
        Value::Number(_) | Value::Bool(_) => Ok((key.clone(), value.to_string().into())),
        _ => Err(Draft::path(format!("data.metadata.{map}.{key}")).then(" must come out as text")),
    };
    match &metadata[map] {
        Value::Null => Ok(Map::new()),
        Value::Object(entries) => entries.iter().filter(|(key, _)| keep(key)).map(entry).collect(),
        _ => Err(Draft::path(format!("data.metadata.{map}")).then(" must come out as a map")),
    }
}

fn name_object(labels: &mut Map<String, Value>, role: &str, resource: &Resource, namespace: &str, uid: &str) {
    let Resource { group, version, kind, .. } = resource;
    let parts = [("group", &**group), ("version", version), ("kind", kind), ("namespace", namespace), ("uid", uid)];
    for (part, value) in parts {
        labels.insert([GENERATE_PREFIX, role, "-", part].concat(), labels::fit(value).into());
    }
}
