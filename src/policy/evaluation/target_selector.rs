//! Which existing objects a rule patches for one trigger.

use std::sync::Arc;

use serde_json::Value;

use super::{inserted::no_wildcards, target::parse_selector};
use crate::{
    api::{
        object::{Digest, Object},
        resource::{ObjectKey, Resource, Text},
        selection::Selection,
    },
    expr::{Template, glob_match},
    message::{Draft, draft},
    policy::{
        access::place::{check_name, is_glob, kinds_of, place_of},
        context::variables::Frame,
        document::problem::Problem,
        matching::selector::Selector,
        rule::mutation::TargetEntry,
    },
};

/// A set of targets: what to ask the server for, and what to keep of its answer.
#[derive(Debug, Clone, PartialEq)]
pub struct TargetSelector {
    pub selection: Selection,
    pub subresource: String,
    /// Which of the rule's targets this comes from.
    pub(in crate::policy) entry: usize,
    namespace_glob: String,
    name_glob: String,
    selector: Selector,
    namespace_selector: Selector,
}

impl TargetSelector {
    /// An empty namespace or name in the key means all.
    pub(in crate::policy) fn at(
        key: &ObjectKey,
        subresource: &str,
        selector: Selector,
        namespace_selector: Selector,
    ) -> Self {
        let (entry, namespace_glob, name_glob) = Default::default();
        let (selection, subresource) = (Selection::one(key).labelled(selector.query()), subresource.into());
        Self { selection, subresource, entry, namespace_glob, name_glob, selector, namespace_selector }
    }

    pub fn tests_namespace_labels(&self) -> bool {
        self.selection.resource.namespaced && !self.namespace_selector.is_empty()
    }

    pub fn accepts_namespace(&self, labels: &[(Text, Text)]) -> bool {
        self.namespace_selector.matches(labels.iter().map(|(key, value)| (&**key, &**value)))
    }

    /// What a round notes of a target that needed no write, and of one that got one. Another entry for the same
    /// object may still apply to the first, but must not patch the second again.
    pub fn digests(&self, uid: &str) -> (u64, u64) {
        (Digest::of(&(uid, self.entry)).short(), Digest::of(&(uid, &self.subresource)).short())
    }

    /// `object` needs only its metadata.
    pub fn covers(&self, object: &Value) -> bool {
        let fits = |glob: &str, field| glob.is_empty() || glob_match(glob, object.meta(field));
        fits(&self.namespace_glob, "namespace")
            && fits(&self.name_glob, "name")
            && self.selector.matches(object.entries("labels"))
            && (!self.selection.resource.is_namespace() || self.namespace_selector.matches(object.entries("labels")))
    }
}

impl From<&TargetSelector> for Draft {
    fn from(selector: &TargetSelector) -> Self {
        let TargetSelector { selection, subresource, name_glob, namespace_glob, .. } = selector;
        let part =
            if subresource.is_empty() { Self::default() } else { draft!["the ", Self::words(subresource), " of "] };
        let named = match selection.key().filter(|_| selection.labels.is_empty()) {
            Some(key) => part.then(&key),
            None => part.then(selection),
        };
        let narrowing = [
            (" named ", name_glob, &*selection.name),
            (" in ", namespace_glob, &*selection.namespace),
            (" in namespaces labelled ", &selector.namespace_selector.query(), ""),
        ];
        let unsaid = narrowing.into_iter().filter(|(_, text, said)| text != said && !text.is_empty());
        unsaid.fold(named, |start, (words, text, _)| draft![start, words, text.clone()])
    }
}

impl TargetEntry {
    pub(in crate::policy) fn selectors(&self, entry: usize, frame: &Frame<'_>) -> Result<Vec<TargetSelector>, Problem> {
        let (catalog, scope) = (frame.run.environment.catalog, frame.run.environment.scope);
        let text = |template: &Template, field: &str| {
            frame.guarded_text(template, no_wildcards).map_err(|problem| problem.under(field))
        };
        let (api_version, kind) = (text(&self.api_version, "apiVersion")?, text(&self.kind, "kind")?);
        let (kinds, subresource) = kinds_of(&api_version, &kind, catalog, scope)?;
        if kinds.is_empty() {
            return Err(Problem::at("kind", catalog.unknown_target(&api_version, &kind)));
        }
        let (namespace, name) = (text(&self.namespace, "namespace")?, text(&self.name, "name")?);
        let spans_namespaces = scope.tenant().is_none() && kinds.iter().any(|resource| resource.namespaced);
        for (field, template, is_open) in [
            ("name", &self.name, name.is_empty()),
            ("namespace", &self.namespace, namespace.is_empty() && spans_namespaces),
        ] {
            if is_open && template.literal().is_none() {
                let message = "an expression leaves it empty, which would select all: test for that in preconditions";
                return Err(Problem::at(field, message));
            }
        }
        let exact_name = if is_glob(&name) { "" } else { &name };
        if !exact_name.is_empty() {
            check_name(exact_name).map_err(|message| Problem::at("name", message))?;
        }
        let selector = self.selector.render_guarded(frame, &no_wildcards).map_err(Problem::from);
        let selector = selector.and_then(|value| parse_selector(&value));
        let selector = selector.map_err(|problem| problem.under("selector"))?;
        let select = |resource: &Arc<Resource>| {
            let selection = Selection::all(resource).within(place_of(resource, &namespace, scope)?).named(exact_name);
            Ok(TargetSelector {
                selection: selection.labelled(selector.query()),
                subresource: subresource.clone(),
                entry,
                namespace_glob: if resource.namespaced { namespace.clone() } else { String::new() },
                name_glob: name.clone(),
                selector: selector.clone(),
                namespace_selector: Selector::default(),
            })
        };
        kinds.iter().map(select).collect()
    }
}
