//! What changes while Kyverno's admission controller is installed beside us.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    foundation::Base,
    pace::TICK,
    queue::Lane,
    state::{Role, Shared, State},
};
use crate::{
    ambient::HashSet,
    api::{
        labels,
        object::put,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    cluster::{ApiError, Client, kyverno_lease::KYVERNO_LEASE},
};

/// The admission controller makes it when it starts. It is cluster-scoped, so no tenant can fake it.
const CONFIGURATION: &str = "kyverno-resource-validating-webhook-cfg";

#[derive(Default)]
pub struct Kyverno {
    pub is_installed: bool,
    /// Kyverno follows only sources with its label, so it could not take their clones back without it.
    unmarked_sources: BTreeSet<ObjectKey>,
    tried: HashSet<ObjectKey>,
}

impl State {
    pub fn look_for_kyverno(&mut self) {
        let selection = Selection::all(&well_known::WEBHOOK_CONFIGURATION).named(CONFIGURATION);
        self.follow(Base::Kyverno, selection, Self::on_kyverno);
    }

    fn on_kyverno(&mut self, _: &ObjectKey, raw: Option<&Raw>) {
        if std::mem::replace(&mut self.kyverno.is_installed, raw.is_some()) == raw.is_some() {
            return;
        }
        match raw {
            Some(_) => tracing::info!("Kyverno's admission controller is installed; it writes the policies' status"),
            None => tracing::info!("Kyverno's admission controller is gone"),
        }
        self.stale_policies.extend(self.policies.keys().cloned());
        self.requeue_items(Lane::Bulk, |rule| rule.rule.synchronize, |item| !item.reads.is_empty());
    }

    /// Whether anything tells us of admission requests.
    pub fn sees_admission(&self) -> bool {
        self.kyverno.is_installed || self.options.webhook.is_some() || self.options.lease_name == KYVERNO_LEASE
    }

    pub fn note_unmarked_source(&mut self, source: &ObjectKey) {
        if self.kyverno.is_installed && !self.kyverno.tried.contains(source) {
            self.kyverno.unmarked_sources.insert(source.clone());
        }
    }

    fn next_source_to_mark(&mut self) -> Option<ObjectKey> {
        let source = (self.role == Role::Leader).then(|| self.kyverno.unmarked_sources.pop_first())??;
        // Once only: whoever takes the label off again would otherwise have a fight.
        self.kyverno.tried.insert(source.clone());
        Some(source)
    }
}

pub async fn mark_sources(shared: Arc<Shared>) {
    loop {
        let Some(source) = shared.state.lock().next_source_to_mark() else {
            tokio::time::sleep(TICK).await;
            continue;
        };
        if let Err(error) = mark(&shared.client, &source).await {
            tracing::warn!(%error, "cannot label {source} as a source for Kyverno; its clones are followed all the same");
        }
    }
}

async fn mark(client: &Client, source: &ObjectKey) -> Result<(), ApiError> {
    let found = client.get(source).await?.filter(|raw| raw.label(labels::CLONE_SOURCE).is_none());
    let Some(mut object) = found.and_then(|raw| raw.parse(&source.resource).ok()) else { return Ok(()) };
    put(&mut object, &["metadata", "labels", labels::CLONE_SOURCE], "".into());
    client.update_part(source, "", &object).await.map(drop)
}
