//! Whether Kyverno is installed, and where its settings and exceptions are.

use std::collections::BTreeMap;

use crate::api::{
    kyverno::{self, AdmissionController},
    raw::Raw,
    resource::{ObjectKey, Text},
};

#[derive(Default)]
pub struct KyvernoInstall {
    has_webhooks: bool,
    namespace: Option<Text>,
    /// By the name of the Deployment.
    controllers: BTreeMap<Text, AdmissionController>,
    /// The last one that was there. It stands while a Deployment is being replaced, and goes with the webhooks.
    known: Option<AdmissionController>,
    /// We run in another namespace, which has settings of its own.
    pub is_overridden: bool,
}

impl KyvernoInstall {
    /// Whether its admission controller is at work.
    pub fn has_webhooks(&self) -> bool {
        self.has_webhooks
    }

    /// Where its webhooks were last seen to be served from.
    pub fn namespace(&self) -> Option<&Text> {
        self.namespace.as_ref()
    }

    pub fn admission_controller(&self) -> Option<&AdmissionController> {
        self.known.as_ref()
    }

    /// Returns whether the webhooks have come or gone.
    pub fn set_webhooks(&mut self, key: &ObjectKey, raw: Option<&Raw>) -> bool {
        let configuration = raw.and_then(|raw| raw.parse(&key.resource).ok()).unwrap_or_default();
        self.namespace = kyverno::namespace_of(&configuration).map(Text::from).or(self.namespace.take());
        let had_webhooks = std::mem::replace(&mut self.has_webhooks, raw.is_some());
        self.update_known();
        match (had_webhooks, self.has_webhooks) {
            (false, true) => {
                tracing::info!("Kyverno's admission controller is installed; it writes the policies' status")
            }
            (true, false) => tracing::info!("Kyverno's admission controller is gone"),
            _ => return false,
        }
        true
    }

    pub fn set_deployment(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        match raw.and_then(|raw| AdmissionController::read(&raw.parse(&key.resource).ok()?)) {
            Some(controller) => self.controllers.insert(key.name.clone(), controller),
            None => self.controllers.remove(&key.name),
        };
        self.update_known();
    }

    fn update_known(&mut self) {
        let earlier = self.known.take().filter(|_| self.has_webhooks);
        self.known = self.controllers.values().next().cloned().or(earlier);
    }
}
