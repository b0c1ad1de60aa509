//! One revision of a policy, and the ConfigMap or Secret in which the previous one is stored.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    api::{
        labels,
        object::{Digest, Object},
        resource::{ObjectKey, well_known},
    },
    controller::{cache::FrozenInputs, ledger::RevisionId},
    plan::SigningKey,
    policy::{self, Policy, PolicyId},
};

const FORMAT: &str = "v1";
const FIELD: &str = "revision.json";
const SIGNATURE: &str = "signature";
/// A ConfigMap or Secret holds 1 MiB.
const MAX_BYTES: usize = 1_000_000;

/// A policy together with the sources and lookups that it reads for every trigger.
pub struct Revision {
    pub id: RevisionId,
    content: Content,
}

/// The names of these fields are stored.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Content {
    policy: Value,
    inputs: FrozenInputs,
    has_secret_data: bool,
}

/// The ConfigMap and the Secret, of which one holds the policy's previous revision.
pub fn keys_of(namespace: &str, policy: &PolicyId) -> [ObjectKey; 2] {
    let name = format!("offshoot-revision-{}", Digest::of(policy).hex());
    [&*well_known::CONFIG_MAP, &*well_known::SECRET].map(|kind| ObjectKey::new(kind, namespace, name.as_str()))
}

fn keyed(key: &SigningKey, digest: Digest) -> u64 {
    key.receipt(Digest::of(&"revision"), digest)
}

pub fn policy_digest(document: &Value, key: &SigningKey) -> u64 {
    keyed(key, Digest::of(document))
}

/// Whoever could write the stored revision would otherwise have a policy of their own run with our rights.
fn signature(policy: &PolicyId, text: &str, key: &SigningKey) -> String {
    format!("{:x}", keyed(key, Digest::of(&(policy, text))))
}

impl Revision {
    pub fn new(policy: Value, inputs: FrozenInputs, has_secret_data: bool, key: &SigningKey) -> Result<Self, String> {
        let content = Content { policy, inputs, has_secret_data };
        if json!(content).to_string().len() > MAX_BYTES {
            let remedy = "split the policy, or remove its waves";
            return Err(format!(
                "with its sources and lookups it takes more than {MAX_BYTES} bytes to store: {remedy}"
            ));
        }
        Ok(Self::of(content, key))
    }

    fn of(content: Content, key: &SigningKey) -> Self {
        let id =
            RevisionId { policy: policy_digest(&content.policy, key), inputs: keyed(key, content.inputs.digest()) };
        Self { id, content }
    }

    pub fn inputs(&self) -> &FrozenInputs {
        &self.content.inputs
    }

    pub fn has_secret_data(&self) -> bool {
        self.content.has_secret_data
    }

    /// `None` if this release no longer accepts it.
    pub fn compile(&self) -> Option<Arc<Policy>> {
        policy::compile(&self.content.policy).ok().map(Arc::new)
    }

    pub fn to_object(&self, place: &ObjectKey, policy: &PolicyId, key: &SigningKey) -> Value {
        let text = json!(self.content).to_string();
        let entries = [(SIGNATURE, signature(policy, &text, key)), (FIELD, text), ("policy", policy.to_string())];
        let encode = |text: String| if place.resource.is_secret() { BASE64_STANDARD.encode(text) } else { text };
        json!({
            "metadata": {"name": place.name, "labels": {labels::REVISION: FORMAT}},
            "data": Value::from_iter(entries.map(|(field, text)| (field, encode(text)))),
        })
    }

    /// `None` if it is damaged, or is not signed with this key.
    pub fn from_object(
        place: &ObjectKey,
        object: &Value,
        policy: &PolicyId,
        key: &SigningKey,
    ) -> Result<Option<Self>, String> {
        if object.entries("labels").any(|(label, format)| label == labels::REVISION && format != FORMAT) {
            return Err(format!("{place} was written by a later release: upgrade again, or delete it"));
        }
        let field = |name: &str| match object["data"][name].as_str()? {
            text if place.resource.is_secret() => String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok(),
            text => Some(text.to_owned()),
        };
        let text = field(FIELD).filter(|text| field(SIGNATURE) == Some(signature(policy, text, key)));
        Ok(text.and_then(|text| serde_json::from_str(&text).ok()).map(|content| Self::of(content, key)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        api::selection::Selection,
        policy::{Family, Read},
    };

    fn source() -> Selection {
        Selection::all(&well_known::SECRET).within("platform").named("pull")
    }

    fn revision(source_json: &str, key: &SigningKey) -> Result<Revision, String> {
        let mut inputs = FrozenInputs::default();
        inputs.insert(&source(), vec![source_json]);
        Revision::new(json!({"kind": "ClusterPolicy"}), inputs, true, key)
    }

    #[test]
    fn only_what_we_signed_for_the_policy_is_read_back() {
        let (key, policy) = (SigningKey::new(b"key", "c").unwrap(), PolicyId::new(Family::Classic, "", "p"));
        let original = revision(r#"{"data":{"a":"Yg=="}}"#, &key).unwrap();
        for place in keys_of("offshoot", &policy) {
            let object = original.to_object(&place, &policy, &key);
            let read = |object: &Value, policy: &PolicyId| Revision::from_object(&place, object, policy, &key);
            let copy = read(&object, &policy).unwrap().unwrap();
            assert_eq!((copy.id, copy.inputs().get(&Read::Objects(source())).unwrap().len()), (original.id, 1));

            let (mut forged, mut newer) = (object.clone(), object.clone());
            forged["data"][FIELD] =
                revision("{}", &key).unwrap().to_object(&place, &policy, &key)["data"][FIELD].take();
            newer["metadata"]["labels"][labels::REVISION] = "v2".into();
            assert!(read(&forged, &policy).unwrap().is_none());
            assert!(read(&object, &PolicyId::new(Family::Classic, "", "q")).unwrap().is_none());
            assert!(read(&newer, &policy).is_err_and(|why| why.contains("later release")));
        }
    }

    #[test]
    fn format_one_keeps_its_keys_and_digests() {
        let (key, policy) = (SigningKey::new(b"key", "c").unwrap(), PolicyId::new(Family::Classic, "", "p"));
        let ([place, _], revision) = (keys_of("offshoot", &policy), revision("{}", &key).unwrap());
        let text = r#"{"hasSecretData":true,"inputs":{"61957ed6d650a9cca69bcf60aef0aef5":["{}"]},"policy":{"kind":"ClusterPolicy"}}"#;
        let stored = json!({
            "metadata": {"name": "offshoot-revision-4361e117e76ac791ee2d24aef0b9a2d8", "labels": {"offshoot.dev/revision": "v1"}},
            "data": {"policy": "p", "revision.json": text, "signature": "4f9cbba6bf1a7788"},
        });
        assert_eq!(revision.to_object(&place, &policy, &key), stored);
        assert_eq!(revision.id, RevisionId { policy: 12_384_880_243_451_776_654, inputs: 6_925_827_194_131_324_966 });
    }

    #[test]
    fn a_revision_is_bounded_and_ignores_what_no_reader_sees() {
        let key = SigningKey::new(b"key", "c").unwrap();
        let id = |metadata: Value| revision(&json!({"metadata": metadata}).to_string(), &key).unwrap().id;
        assert_eq!(id(json!({"resourceVersion": "1"})), id(json!({"labels": {labels::CLONE_SOURCE: ""}})));
        assert_ne!(id(json!({})), id(json!({"labels": {"a": ""}})));
        assert!(revision(&"1".repeat(MAX_BYTES), &key).is_err());
    }
}
