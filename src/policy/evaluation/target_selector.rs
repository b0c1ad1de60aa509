//! Which existing objects a rule patches for one trigger.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::target::parse_selector;
use crate::{
    api::{
        object::{Digest, Object},
        resource::{ObjectKey, Resource, Text},
        selection::Selection,
    },
    expr::{Template, glob_match},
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

impl fmt::Display for TargetSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.subresource.is_empty() {
            write!(f, "the {} of ", self.subresource)?;
        }
        match self.selection.key().filter(|_| self.selection.labels.is_empty()) {
            Some(key) => key.fmt(f)?,
            None => self.selection.fmt(f)?,
        }
        let narrowing = [
            ("named", &self.name_glob, &*self.selection.name),
            ("in", &self.namespace_glob, &*self.selection.namespace),
            ("in namespaces labelled", &self.namespace_selector.query(), ""),
        ];
        let mut unsaid = narrowing.iter().filter(|(_, part, said)| part != said && !part.is_empty());
        unsaid.try_for_each(|(words, part, _)| write!(f, " {words} {part}"))
    }
}

impl TargetEntry {
    pub(in crate::policy) fn selectors(&self, entry: usize, frame: &Frame<'_>) -> Result<Vec<TargetSelector>, Problem> {
        let (catalog, scope) = (frame.run.environment.catalog, frame.run.environment.scope);
        let text = |template: &Template, field: &str| frame.text(template).map_err(|problem| problem.under(field));
        let (api_version, kind) = (text(&self.api_version, "apiVersion")?, text(&self.kind, "kind")?);
        let (kinds, subresource) = kinds_of(&api_version, &kind, catalog, scope)?;
        if kinds.is_empty() {
            return Err(Problem::at("kind", catalog.unknown(&kind)));
        }
        let (namespace, name) = (text(&self.namespace, "namespace")?, text(&self.name, "name")?);
        let exact_name = if is_glob(&name) { "" } else { &name };
        if !exact_name.is_empty() {
            check_name(exact_name).map_err(|message| Problem::at("name", message))?;
        }
        let selector = self.selector.render(frame).map_err(Problem::from).and_then(|value| parse_selector(&value));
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
