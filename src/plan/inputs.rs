//! Everything that one rule reads for one trigger, but for its lookups.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::resource::{ObjectKey, Text},
    policy::{
        Admission, Candidate, Catalog, Environment, Exception, Lookups, Operations, Request, Rule, Scope, Settings,
    },
};

/// A snapshot, so that an evaluation can wait for its lookups without holding on to the controller's state.
#[derive(Clone)]
pub struct Inputs {
    pub rule: Arc<Rule>,
    pub trigger: ObjectKey,
    pub object: Value,
    pub old_object: Option<Value>,
    pub namespace_labels: Arc<[(Text, Text)]>,
    pub admission: Option<Arc<Admission>>,
    pub catalog: Arc<Catalog>,
    pub scope: Scope,
    pub settings: Arc<Settings>,
    pub exceptions: Vec<Arc<Exception>>,
}

impl Inputs {
    pub fn request(&self, operations: Operations) -> Request<'_> {
        let trigger = Candidate {
            resource: &self.trigger.resource,
            object: &self.object,
            namespace_labels: &self.namespace_labels,
            admission: self.admission.as_deref(),
        };
        Request { trigger, old_object: self.old_object.as_ref(), operations }
    }

    pub fn environment<'a>(&'a self, lookups: &'a dyn Lookups) -> Environment<'a> {
        let Self { catalog, scope, settings, exceptions, .. } = self;
        Environment { catalog, scope, settings, exceptions, lookups }
    }

    /// Whether `resourceFilters` keeps the trigger from every rule.
    pub fn is_filtered_out(&self) -> bool {
        let subresource = self.admission.as_ref().map_or("", |admission| admission.cause().subresource);
        self.settings.filters_out(&self.trigger, subresource)
    }
}
