//! The triggers that Kyverno's webhooks are told of, and so the only ones that it would serve.

use super::{matcher::Candidate, selector::Selector};
use crate::{api::object::Object, policy::document::problem::Located};

/// The API server puts it on every namespace, so it can be tested without knowing the others.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Debug)]
pub struct WebhookFilter {
    pub namespaces: Selector,
    pub objects: Selector,
    pub conditions: Vec<Located>,
}

impl WebhookFilter {
    pub fn tests_namespace_labels(&self) -> bool {
        !self.namespaces.tests_only(NAME_LABEL)
    }

    /// As the API server applies a webhook's selectors.
    pub fn selects(&self, Candidate { resource, object, namespace_labels, .. }: Candidate<'_>) -> bool {
        let is_in_selected_namespace = if resource.is_namespace() {
            self.namespaces.matches(object.entries("labels").chain([(NAME_LABEL, object.meta("name"))]))
        } else {
            let labels = namespace_labels.iter().map(|(key, value)| (&**key, &**value));
            !resource.namespaced || self.namespaces.matches(labels.chain([(NAME_LABEL, object.meta("namespace"))]))
        };
        is_in_selected_namespace && self.objects.matches(object.entries("labels"))
    }
}
