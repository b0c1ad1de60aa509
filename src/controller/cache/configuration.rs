//! What the cluster says about how policies run: the settings, the exceptions, and whether Kyverno is installed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    ambient,
    api::{
        identity::Uid,
        raw::Raw,
        resource::{ObjectKey, Resource},
    },
    policy::{Exception, Problem, RuleId, Settings},
};

pub struct Configuration {
    settings: Arc<Settings>,
    exceptions: BTreeMap<ObjectKey, KnownException>,
    is_beside_kyverno: bool,
}

struct KnownException {
    uid: Uid,
    generation: i64,
    compiled: Result<Arc<Exception>, Problem>,
}

impl Configuration {
    pub fn new(own_namespace: &str) -> Self {
        let settings = Arc::new(Settings::read(&Value::Null, own_namespace));
        Self { settings, exceptions: BTreeMap::new(), is_beside_kyverno: false }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    /// Returns whether the settings changed. Their ConfigMap is in the controller's namespace.
    pub fn set_settings(&mut self, key: &ObjectKey, raw: Option<&Raw>) -> bool {
        let object = raw.and_then(|raw| raw.parse(&key.resource).ok()).unwrap_or_default();
        let settings = Settings::read(&object["data"], &key.namespace);
        let has_changed = settings != *self.settings;
        if has_changed {
            tracing::info!("settings loaded from {key}");
            self.settings = Arc::new(settings);
        }
        has_changed
    }

    /// Whether Kyverno's admission controller is installed. It then owns the policies' status.
    pub fn is_beside_kyverno(&self) -> bool {
        self.is_beside_kyverno
    }

    /// Returns whether that is news.
    pub fn set_beside_kyverno(&mut self, is_installed: bool) -> bool {
        match (std::mem::replace(&mut self.is_beside_kyverno, is_installed), is_installed) {
            (false, true) => {
                tracing::info!("Kyverno's admission controller is installed; it writes the policies' status")
            }
            (true, false) => tracing::info!("Kyverno's admission controller is gone"),
            _ => return false,
        }
        true
    }

    /// If the exception may have changed, returns what it was and what it is, as far as either can be read.
    pub fn set_exception(&mut self, key: &ObjectKey, raw: Option<&Raw>) -> Option<Vec<Arc<Exception>>> {
        let Some(raw) = raw else {
            return Some(self.exceptions.remove(key).into_iter().flat_map(|known| known.compiled).collect());
        };
        let (uid, generation) = (Uid::from(raw.uid()), raw.generation());
        if self.exceptions.get(key).is_some_and(|known| known.uid == uid && known.generation == generation) {
            return None;
        }
        let object = raw.parse(&key.resource).map_err(|error| Problem::at("", error));
        let compiled = object.and_then(|object| Exception::compile(&object)).map(Arc::new);
        let earlier =
            self.exceptions.insert(key.clone(), KnownException { uid, generation, compiled: compiled.clone() });
        Some(earlier.into_iter().flat_map(|known| known.compiled).chain(compiled).collect())
    }

    pub fn forget_exceptions_of(&mut self, kind: &Resource) {
        self.exceptions.retain(|key, _| key.resource.group != kind.group);
    }

    /// Those that are in force now.
    pub fn exceptions_for(&self, rule: &RuleId) -> Vec<Arc<Exception>> {
        let (valid, now) = (self.exceptions.values().filter_map(|known| known.compiled.as_ref().ok()), ambient::now());
        valid.filter(|exception| exception.names(rule) && !exception.has_expired(now)).cloned().collect()
    }

    pub fn unreadable_exceptions(&self) -> impl Iterator<Item = (&ObjectKey, &Uid, &Problem)> {
        self.exceptions.iter().filter_map(|(key, known)| Some((key, &known.uid, known.compiled.as_ref().err()?)))
    }

    pub fn has_just_these_exceptions(&self, kind: &Resource, live: &[Raw]) -> bool {
        let cached = self.exceptions.iter().filter(|(key, _)| key.resource.group == kind.group);
        let cached: BTreeSet<_> = cached.map(|(_, known)| (&*known.uid, known.generation)).collect();
        cached == live.iter().map(|raw| (raw.uid(), raw.generation())).collect()
    }
}
