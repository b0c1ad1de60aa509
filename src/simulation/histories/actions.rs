//! Carries out the steps that are a user's doing.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng, seq::SliceRandom};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{
    model::is_downstream_key,
    policies::{HUB, JOURNAL, PolicyName, PolicySpec, SPEC},
    steps::{Address, Loss, Marks, Obstacle, Tampering},
};
use crate::simulation::{
    cluster::{CRDS, Cluster, HOME, crd},
    kubectl::Kubectl,
    server::{Key, REVOCATION},
};

const QUOTA: &str = "objects";
const FINALIZER: &str = "example.com/keep";

impl From<&Address> for Key {
    fn from(Address(resource, namespace, name): &Address) -> Self {
        Self::new(resource, namespace, name)
    }
}

pub struct User<'a>(pub &'a Cluster);

impl User<'_> {
    fn kubectl(&self) -> Kubectl<'_> {
        Kubectl(self.0)
    }

    /// No finalizer holds it up, of its own or of what it contains.
    pub fn delete(&self, key: &Key) {
        self.remove_finalizers(key);
        self.kubectl().delete(key);
    }

    fn remove_finalizers(&self, key: &Key) {
        let is_within = |other: &Key| {
            other == key || (key.namespace.is_empty() && (other.namespace == key.name || *other.resource == key.name))
        };
        for held in self.kubectl().select(|object| is_within(&object.key) && object.has_finalizers()) {
            self.kubectl().patch(
                &held.key,
                json!({"metadata": {"finalizers": null, "annotations": {"touched": self.counter()}}}),
            );
        }
    }

    pub fn hold(&self, key: &Key) {
        let is_going = |resource, name| {
            self.kubectl().get(&Key::new(resource, "", name)).is_some_and(|container| container.is_terminating())
        };
        if !key.namespace.is_empty()
            && !is_going("namespaces", &key.namespace)
            && !is_going("customresourcedefinitions.apiextensions.k8s.io", &key.resource)
        {
            self.kubectl().patch(
                key,
                json!({"metadata": {"finalizers": [FINALIZER], "annotations": {"touched": self.counter()}}}),
            );
            self.kubectl().delete(key);
        }
    }

    pub fn revoke(&self, team: &str, loss: Option<Loss>) {
        let key = Key::new("configmaps", team, REVOCATION);

        match loss {
            Some(loss) => drop(self.kubectl().create_or_patch(&key, json!({"data": {"lost": loss}}))),
            None => self.delete(&key),
        }
    }

    /// A number that no earlier call has given.
    fn counter(&self) -> String {
        self.0.plane().server.store.version.to_string()
    }

    pub fn apply(&self, policy: &PolicyName, spec: &PolicySpec) {
        let key = Key::new(policy.resource(), &policy.namespace, &policy.name);
        let old = self.kubectl().get(&key);
        let mut body = old.as_ref().map_or_else(|| json!({"metadata": {}}), |old| old.value.clone());
        body["metadata"]["annotations"][SPEC] = json!((policy, spec)).to_string().into();
        if policy.acts_as_account() {
            body["metadata"]["annotations"]["offshoot.dev/service-account"] = "tenant".into();
        }
        body["spec"] = spec.to_json(policy);
        if let Some(old) = old {
            body["metadata"]["resourceVersion"] = old.version.to_string().into();
            self.kubectl().replace(&key, &body);
        } else {
            self.kubectl().create(&key, body);
        }
    }

    pub fn suspend(&self, policy: &PolicyName, suspended: bool) {
        let annotations = json!({"offshoot.dev/suspend": suspended.to_string()});
        self.kubectl().patch(
            &Key::new(policy.resource(), &policy.namespace, &policy.name),
            json!({"metadata": {"annotations": annotations}}),
        );
    }

    pub fn except(&self, policy: &PolicyName, team: &str, excepted: bool) {
        let key = Key::new(policy.exception_resource(), HUB, &policy.exception_name(team));
        if excepted {
            self.kubectl().create(&key, policy.exception(team));
        } else {
            self.delete(&key);
        }
    }

    pub fn approve(&self) {
        for record in self.kubectl().select(|object| object.label("offshoot.dev/record") == Some("deletion")) {
            self.kubectl().patch(&record.key, json!({"metadata": {"annotations": {"offshoot.dev/approve": "true"}}}));
        }
    }

    pub fn touch(&self, key: &Key, labels: &[String]) {
        let labels: Value = labels.iter().map(String::as_str).chain(["trigger"]).map(|label| (label, "yes")).collect();
        self.kubectl()
            .create_or_patch(key, json!({"metadata": {"labels": labels, "annotations": {"touched": self.counter()}}}));
        if *key.resource == *"namespaces" {
            self.kubectl().create(&Key::new("configmaps", &key.name, JOURNAL), json!({"data": {"log": "start"}}));
        }
    }

    pub fn unlabel(&self, key: &Key, label: &str) {
        self.kubectl().patch(key, json!({"metadata": {"labels": {label: null}}}));
    }

    pub fn write_status(&self, key: &Key) {
        if key.resource.starts_with("widgets") {
            self.kubectl().patch_status(key, json!({"seen": self.counter()}));
        }
    }

    pub fn put(&self, key: &Key, value: u8, enabled: bool) {
        let data = data(key, &[("value", &format!("s{value}")), ("enabled", if enabled { "yes" } else { "no" })]);
        self.kubectl().create_or_patch(
            key,
            json!({"metadata": {"annotations": {"offshoot.dev/allow-clone-to": "*"}}, "data": data}),
        );
    }

    pub fn plant(&self, key: &Key) {
        let mut body = json!({"data": data(key, &[("value", "theirs")])});
        if *key.resource == *"secrets" {
            body["type"] = "example.com/theirs".into();
        }
        self.kubectl().create(key, body);
    }

    pub fn tamper(&self, nth: usize, how: Tampering) {
        let downstreams = self.kubectl().select(|object| is_downstream_key(&object.key));
        let Some(object) = downstreams.get(nth % downstreams.len().max(1)) else { return };
        let (key, metadata) = (&object.key, &object.value["metadata"]);
        let edited = data(key, &[("value", "edited"), ("password", "edited")]);
        let is_going =
            self.kubectl().get(&Key::new("namespaces", "", &key.namespace)).is_some_and(|home| home.is_terminating());
        match how {
            Tampering::Delete => self.delete(key),
            Tampering::EditData => drop(self.kubectl().patch(key, json!({"data": edited}))),
            Tampering::StripLabels => drop(self.kubectl().patch(key, json!({"metadata": {"labels": null}}))),
            Tampering::Replace(marks) => {
                let copied = match marks {
                    Marks::None => json!({}),
                    Marks::Labels => json!({"labels": metadata["labels"]}),
                    Marks::LabelsAndStamp => {
                        json!({"labels": metadata["labels"], "annotations": metadata["annotations"]})
                    }
                };
                self.delete(key);
                self.kubectl().create(key, json!({"metadata": copied, "data": edited}));
            }
            // The finalizer would hold the namespace for ever.
            Tampering::Freeze if is_going => {}
            Tampering::Freeze => {
                self.kubectl()
                    .patch(key, json!({"metadata": {"finalizers": [FINALIZER]}, "immutable": true, "data": edited}));
            }
        }
    }

    pub fn define_widgets(&self, group: &str, versions: &[String]) {
        let versions: Vec<&str> = versions.iter().map(String::as_str).collect();
        let body = crd(group, "Widget", "widgets", "Namespaced", &versions);
        if self.0.call("POST", CRDS, &body).code == 409 {
            self.0.call("PATCH", &format!("{CRDS}/widgets.{group}"), &body);
        }
    }

    pub fn obstruct(&self, team: &str, obstacle: Obstacle) {
        let quota = Key::new("resourcequotas", team, QUOTA);
        self.0.plane().server.refusing.remove(team);
        match obstacle {
            Obstacle::None => self.delete(&quota),
            Obstacle::Admission => _ = self.0.plane().server.refusing.insert(team.into()),
            Obstacle::Quota => {
                self.kubectl().create(&quota, json!({}));
                self.kubectl().patch_status(&quota, json!({"hard": {"count/configmaps": "0", "count/secrets": "0"}}));
            }
        }
    }

    pub async fn restore_namespace(&self, team: &str, order: u64) {
        let Some(namespace) = self.kubectl().get(&Key::new("namespaces", "", team)) else { return };
        self.remove_finalizers(&namespace.key);
        let mut backup =
            self.kubectl().select(|object| object.key.namespace == team && !object.key.resource.starts_with("events"));
        self.delete(&namespace.key);
        while self.kubectl().get(&namespace.key).is_some() {
            // Admission can refuse to take a finalizer off, and then there is nothing to restore into.
            if !self.kubectl().select(|object| object.key.namespace == team && object.has_finalizers()).is_empty() {
                return;
            }
            sleep(Duration::from_millis(200)).await;
        }
        let mut rng = ChaCha8Rng::seed_from_u64(order);
        backup.shuffle(&mut rng);
        for object in [namespace].into_iter().chain(backup) {
            self.kubectl().create(&object.key, object.value.clone());
            sleep(Duration::from_millis(if rng.random_ratio(1, 4) { 700 } else { 1 })).await;
        }
    }

    pub fn lose_ledgers(&self, corrupts: bool) {
        for ledger in self
            .kubectl()
            .select(|object| object.key.namespace == HOME && object.label("offshoot.dev/ledger").is_some())
        {
            if corrupts {
                self.kubectl().patch(&ledger.key, json!({"data": {"ledger.json": "{"}}));
            } else {
                self.delete(&ledger.key);
            }
        }
    }
}

fn data(key: &Key, entries: &[(&str, &str)]) -> Value {
    let encode = |text: &str| if *key.resource == *"secrets" { BASE64_STANDARD.encode(text) } else { text.to_owned() };
    entries.iter().map(|(name, text)| (*name, encode(text))).collect()
}
