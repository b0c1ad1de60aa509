//! The watches that run whatever the policies say, and the settings and exceptions that they bring.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;

use super::{
    confirm::Check,
    events::Event,
    queue::Lane,
    state::{Feed, Role, State},
};
use crate::{
    ambient::{self, HashMap},
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource, well_known},
        selection::Selection,
    },
    cluster::watch::Update,
    policy::{Exception, Family, PolicyId, Problem, Settings},
};

const SETTINGS_NAME: &str = "kyverno";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Base {
    /// With whether they are the namespaced ones.
    Policies(Family, bool),
    Exceptions,
    CelExceptions,
    Settings,
    Crds,
    Ledgers,
    Namespaces,
    Requests,
    Kyverno,
    Registration,
}

pub struct Foundation {
    pub feeds: BTreeMap<Base, Feed>,
    pub settings: Arc<Settings>,
    pub exceptions: BTreeMap<ObjectKey, KnownException>,
    was_synced: bool,
    /// What `/readyz` says.
    pub ready: bool,
}

pub struct KnownException {
    uid: Box<str>,
    generation: i64,
    pub compiled: Result<Arc<Exception>, Problem>,
}

impl Foundation {
    pub fn new(own_namespace: &str) -> Self {
        let settings = Arc::new(Settings::read(&Value::Null, own_namespace));
        Self { feeds: BTreeMap::new(), settings, exceptions: BTreeMap::new(), was_synced: false, ready: false }
    }

    pub fn has_just_these_exceptions(&self, kind: &Resource, live: &[Raw]) -> bool {
        let cached = self.exceptions.iter().filter(|(key, _)| key.resource.group == kind.group);
        let cached: BTreeSet<_> = cached.map(|(_, known)| (&*known.uid, known.generation)).collect();
        cached == live.iter().map(|raw| (raw.uid(), raw.generation())).collect()
    }
}

/// Is told each object's state: present, or gone.
type Handler = fn(&mut State, &ObjectKey, Option<&Raw>);

impl State {
    pub fn start_foundation(&mut self) {
        let own = self.options.namespace.clone();
        for namespaced in [false, true] {
            let selection = Selection::all(Family::Classic.resource(namespaced));
            self.follow(Base::Policies(Family::Classic, namespaced), selection, Self::on_policy);
        }
        self.follow(Base::Crds, Selection::all(&well_known::CRD), Self::on_crd);
        let settings = Selection::all(&well_known::CONFIG_MAP).within(own).named(SETTINGS_NAME);
        self.follow(Base::Settings, settings, Self::on_settings);
        if let Some(namespace) = self.exception_namespace() {
            self.follow(Base::Exceptions, Selection::all(&well_known::EXCEPTION).within(namespace), Self::on_exception);
        }
        self.look_for_kyverno();
        if self.options.webhook.is_some() {
            self.follow_registration();
        }
        self.follow_updates(Base::Namespaces, Selection::all(&well_known::NAMESPACE), Self::on_namespace);
    }

    /// Empty for all of them.
    fn exception_namespace(&self) -> Option<String> {
        self.options.exception_namespace.as_ref().map(|namespace| namespace.trim_matches('*').to_owned())
    }

    /// An exception may have been made just before what would delete a downstream, with its watch not yet showing it.
    pub fn check_of_exceptions(&self, policy: &PolicyId) -> Option<Check> {
        let (base, kind) = match policy.family {
            Family::Classic => (Base::Exceptions, &*well_known::EXCEPTION),
            Family::Generating | Family::Mutating => (Base::CelExceptions, &*well_known::CEL_EXCEPTION),
        };
        let kind = self.kinds.catalog.current(kind).filter(|_| self.is_synced(base))?;
        Some(Check::Exceptions(Selection::all(kind).within(self.exception_namespace()?)))
    }

    /// A cluster need not have the CRDs of the CEL policies, so these are watched only while it does.
    pub fn align_cel_watches(&mut self) {
        for (family, namespaced) in
            [Family::Generating, Family::Mutating].into_iter().flat_map(|f| [(f, false), (f, true)])
        {
            let (base, kind) = (Base::Policies(family, namespaced), family.resource(namespaced));
            if self.follow_while_served(base, Selection::all(kind), Self::on_policy) {
                let keys: Vec<ObjectKey> = self.policies.keys().map(PolicyId::key).collect();
                keys.iter().filter(|key| key.resource == *kind).for_each(|key| self.on_policy(key, None));
            }
        }
        if let Some(namespace) = self.exception_namespace() {
            let selection = Selection::all(&well_known::CEL_EXCEPTION).within(namespace);
            if self.follow_while_served(Base::CelExceptions, selection, Self::on_exception) {
                self.foundation.exceptions.retain(|key, _| key.resource.group != well_known::CEL_EXCEPTION.group);
            }
        }
    }

    /// Returns whether the watch was stopped.
    fn follow_while_served(&mut self, base: Base, selection: Selection, handle: Handler) -> bool {
        let Some(resource) = self.kinds.catalog.current(&selection.resource).cloned() else {
            return self.foundation.feeds.remove(&base).is_some();
        };
        if !self.foundation.feeds.contains_key(&base) {
            self.follow(base, Selection { resource, ..selection }, handle);
        }
        false
    }

    /// Why it cannot be told whether the policy exists, or which exceptions it has.
    pub fn unread_kind(&self, policy: &PolicyId) -> Option<Problem> {
        let bases = [Base::Policies(policy.family, policy.is_namespaced()), Base::CelExceptions];
        let mut feeds =
            bases.iter().filter(|_| !policy.family.is_classic()).filter_map(|base| self.foundation.feeds.get(base));
        let feed = feeds.find(|feed| !feed.synced)?;
        Some(Problem::at("", feed.trouble().unwrap_or("the policies and exceptions have not been listed yet")))
    }

    pub fn drop_expired_exceptions(&mut self) {
        let now = ambient::now();
        let expired = self.rules().filter(|rule| rule.exceptions.iter().any(|exception| exception.has_expired(now)));
        let policies: Vec<PolicyId> = expired.map(|rule| rule.rule.id.policy.clone()).collect();
        self.stale_policies.extend(policies);
    }

    /// Reads the ledgers and UpdateRequests afresh, so that nothing the last leader stored is missed.
    pub fn promote(&mut self) {
        self.role = Role::Promoted;
        let ledgers = Selection::all(&well_known::CONFIG_MAP).within(self.options.namespace.as_str());
        self.follow(Base::Ledgers, ledgers.labelled(labels::LEDGER), Self::on_ledger);
        if self.journal.is_none() {
            let requests = Selection::all(&well_known::UPDATE_REQUEST).within(self.options.namespace.as_str());
            self.follow_updates(Base::Requests, requests, Self::on_request);
        }
    }

    pub fn finish_promotion(&mut self) {
        let has_read_requests = self.foundation.feeds.get(&Base::Requests).is_none_or(Feed::is_settled);
        if self.role == Role::Promoted && self.is_synced(Base::Ledgers) && has_read_requests {
            self.role = Role::Leader;
            self.find_lost_ledgers();
            let slots: Vec<ObjectKey> = self.slots.iter().map(|(key, _)| key.clone()).collect();
            slots.iter().for_each(|key| self.recognise_at(key));
            slots.iter().for_each(|key| self.queue_slot(key, Lane::Bulk));
            let exceptions: Vec<ObjectKey> = self.foundation.exceptions.keys().cloned().collect();
            exceptions.iter().for_each(|key| self.warn_if_unreadable(key));
            self.stale_policies.extend(self.policies.keys().cloned());
        }
    }

    pub fn is_synced(&self, base: Base) -> bool {
        self.foundation.feeds.get(&base).is_some_and(|feed| feed.synced)
    }

    pub fn foundation_is_synced(&mut self) -> bool {
        let is_ready = |(base, feed): (&Base, &Feed)| match base {
            Base::Ledgers | Base::Requests => true,
            // A role of an earlier release lacks the right to these, and must not stop the rest.
            Base::Policies(Family::Generating | Family::Mutating, _) | Base::CelExceptions | Base::Kyverno => {
                feed.is_settled()
            }
            _ => feed.synced,
        };
        let Foundation { feeds, was_synced, .. } = &mut self.foundation;
        *was_synced = *was_synced || (self.kinds.is_known() && feeds.iter().all(is_ready));
        *was_synced
    }

    fn follow_updates(
        &mut self,
        base: Base,
        selection: Selection,
        mut handle: impl FnMut(&mut Self, Update) + Send + 'static,
    ) {
        let feed = self.link.feed(selection, move |state, update| {
            let trust_changed = state.foundation.feeds.get_mut(&base).is_some_and(|feed| feed.note(&update));
            state.readiness_stale |= trust_changed;
            if trust_changed && matches!(base, Base::Policies(..) | Base::CelExceptions) {
                state.stale_policies.extend(state.policies.keys().filter(|id| !id.family.is_classic()).cloned());
            }
            handle(state, update);
            // Nothing depends on it enough to go on asking.
            if base == Base::Kyverno && state.foundation.feeds.get(&base).is_some_and(Feed::is_denied) {
                state.foundation.feeds.remove(&base);
            }
        });
        self.foundation.feeds.insert(base, feed);
    }

    pub fn follow(&mut self, base: Base, selection: Selection, handle: Handler) {
        let resource = selection.resource.clone();
        let mut in_this_list: HashMap<ObjectKey, bool> = HashMap::default();
        self.follow_updates(base, selection, move |state, update| match update {
            Update::Listing => in_this_list.values_mut().for_each(|seen| *seen = false),
            Update::Seen(raw) => {
                let key = ObjectKey::new(&resource, raw.namespace(), raw.name());
                handle(state, &key, Some(&raw));
                in_this_list.insert(key, true);
            }
            Update::Gone(raw) => {
                let key = ObjectKey::new(&resource, raw.namespace(), raw.name());
                in_this_list.remove(&key);
                handle(state, &key, None);
            }
            Update::Listed => in_this_list.extract_if(|_, seen| !*seen).for_each(|(key, _)| handle(state, &key, None)),
            Update::Health(_) => {}
        });
    }

    fn on_settings(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let object = raw.and_then(|raw| raw.parse(&key.resource).ok()).unwrap_or_default();
        let settings = Settings::read(&object["data"], &self.options.namespace);
        if settings != *self.foundation.settings {
            tracing::info!("settings loaded from {key}");
            self.foundation.settings = Arc::new(settings);
            self.requeue_items(Lane::Bulk, |_| true, |_| true);
        }
    }

    fn on_exception(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let exceptions = &mut self.foundation.exceptions;
        match raw {
            None => drop(exceptions.remove(key)),
            Some(raw) => {
                let (uid, generation) = (raw.uid().into(), raw.generation());
                if exceptions.get(key).is_some_and(|known| known.uid == uid && known.generation == generation) {
                    return;
                }
                let object = raw.parse(&key.resource).map_err(|error| Problem::at("", error));
                let compiled = object.and_then(|object| Exception::compile(&object)).map(Arc::new);
                exceptions.insert(key.clone(), KnownException { uid, generation, compiled });
                self.warn_if_unreadable(key);
            }
        }
        self.stale_policies.extend(self.policies.keys().cloned());
    }

    fn warn_if_unreadable(&mut self, exception: &ObjectKey) {
        let known = self.foundation.exceptions.get(exception).filter(|_| self.role == Role::Leader);
        if let Some(KnownException { uid, compiled: Err(problem), .. }) = known {
            tracing::warn!("{exception} has no effect: {problem}");
            self.emit(Event::warning(exception, uid, format!("this exception has no effect: {problem}")));
        }
    }
}
