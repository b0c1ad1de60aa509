//! What the cluster says about how policies run: the settings and the exceptions.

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
        resource::{ObjectKey, Resource, Text},
    },
    policy::{Exception, Problem, RuleId, Settings},
};

pub struct Configuration {
    own_namespace: Text,
    /// The `data` of the settings' ConfigMap, if that is there.
    data: Option<Value>,
    settings: Arc<Settings>,
    /// What the settings keep from Kyverno's webhooks.
    webhook_filter: Result<Option<Arc<Exception>>, Problem>,
    obstacle: Option<Problem>,
    exceptions: BTreeMap<ObjectKey, KnownException>,
}

/// What a change to the settings calls for.
#[derive(Clone, Copy, PartialEq)]
pub enum SettingsChange {
    None,
    Evaluate,
    /// The rules have to be given another filter.
    Rebuild,
}

struct KnownException {
    uid: Uid,
    generation: i64,
    compiled: Result<Arc<Exception>, Problem>,
}

impl Configuration {
    pub fn new(own_namespace: &str) -> Self {
        Self {
            own_namespace: own_namespace.into(),
            data: None,
            settings: Arc::new(Settings::read(&Value::Null, own_namespace)),
            webhook_filter: Ok(None),
            obstacle: None,
            exceptions: BTreeMap::new(),
        }
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn has_config_map(&self) -> bool {
        self.data.is_some()
    }

    pub fn unreadable_setting(&self) -> Option<&Problem> {
        self.webhook_filter.as_ref().err()
    }

    /// Why no policy may run, if the settings are the reason.
    pub fn obstacle(&self) -> Option<&Problem> {
        self.obstacle.as_ref()
    }

    /// Returns whether that is news.
    pub fn set_obstacle(&mut self, obstacle: Option<Problem>) -> bool {
        std::mem::replace(&mut self.obstacle, obstacle) != self.obstacle
    }

    /// For when another ConfigMap is to be watched.
    pub fn forget_config_map(&mut self) {
        self.data = None;
    }

    pub fn set_config_map(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let data = raw.map(|raw| raw.parse(&key.resource).unwrap_or_default()["data"].clone());
        if data.is_some() && data != self.data {
            tracing::info!("settings loaded from {key}");
        }
        self.data = data;
    }

    /// Reads the settings anew. `is_kyvernos` says that Kyverno reads the same ConfigMap.
    pub fn refresh(&mut self, is_kyvernos: bool) -> SettingsChange {
        let settings = match &self.data {
            Some(data) if is_kyvernos => Settings::of_kyverno(data),
            data => Settings::read(data.as_ref().unwrap_or(&Value::Null), &self.own_namespace),
        };
        if settings == *self.settings {
            return SettingsChange::None;
        }
        let earlier = std::mem::replace(&mut self.settings, Arc::new(settings));
        if earlier.has_webhooks_of(&self.settings) {
            return SettingsChange::Evaluate;
        }
        self.webhook_filter = Exception::of_settings(&self.settings).map(|filter| filter.map(Arc::new));
        SettingsChange::Rebuild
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
        let in_force = valid.filter(|exception| exception.names(rule) && !exception.has_expired(now));
        in_force.chain(self.webhook_filter.iter().flatten()).cloned().collect()
    }

    /// Why an exception does not count, or not always.
    pub fn remarks_on_exceptions(&self) -> impl Iterator<Item = (&ObjectKey, &Uid, String)> {
        let remark = |known: &KnownException| match &known.compiled {
            Err(problem) => Some(format!("this exception has no effect: {problem}")),
            Ok(exception) => exception.requester_field().map(|field| {
                format!("spec.{field} counts only for rules that read the admission request: match the trigger instead")
            }),
        };
        self.exceptions.iter().filter_map(move |(key, known)| Some((key, &known.uid, remark(known)?)))
    }

    pub fn has_just_these_exceptions(&self, kind: &Resource, live: &[Raw]) -> bool {
        let cached = self.exceptions.iter().filter(|(key, _)| key.resource.group == kind.group);
        let cached: BTreeSet<_> = cached.map(|(_, known)| (&*known.uid, known.generation)).collect();
        cached == live.iter().map(|raw| (raw.uid(), raw.generation())).collect()
    }
}
