//! One of a mutate rule's `targets`, as `targetMatchConstraints` and `targetMatchConditions`.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    cel::Cel,
    expression::{lookups, preconditions, templates},
    glob, layout,
    matching::{self, Condition},
    term::Term,
    translator::{Meaning, Outcome, Translator},
    types::Type,
};
use crate::{
    api::{
        object::put,
        policy::{Any, ContextEntry},
        resource::{ObjectKey, Resource},
    },
    policy::{KindPattern, Settings},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WrittenTarget {
    api_version: Option<String>,
    kind: String,
    namespace: Option<String>,
    name: Option<String>,
    selector: Option<Value>,
    context: Option<Vec<ContextEntry>>,
    preconditions: Option<Any>,
}

pub struct Targets {
    pub resource: Arc<Resource>,
    /// One of them, while it is being patched.
    pub object: Term,
    pub constraints: Value,
    pub conditions: Vec<Condition>,
}

impl WrittenTarget {
    /// Also brings `target` and the target's own context into scope.
    pub fn translate<'a>(&'a self, translator: &mut Translator<'a>) -> Outcome<Targets> {
        let (kind, subresource) = self.kind.split_once(['/', '.']).unwrap_or((&self.kind, ""));
        let resource = translator.under("kind", |translator| self.resource(translator, kind))?;
        let mut text = |field, written: &Option<String>| {
            translator
                .under(field, |translator| templates::glob_or_text(translator, written.as_deref().unwrap_or_default()))
        };
        let (namespace, name) = (text("namespace", &self.namespace)?, text("name", &self.name)?);
        let namespace = if resource.namespaced { namespace } else { Term::text("") };

        if may_be_filtered(&resource, if resource.is_namespace() { &name } else { &namespace }) {
            translator.warn(
                "a MutatingPolicy skips the targets that resourceFilters leave out, by default Nodes and all of kube-system \
                 among them, which the classic rule patched",
            );
        }

        let metadata = Cel::atom("object.metadata");
        let is_exact = |term: &Term| term.as_str().is_none_or(|text| !text.is_empty() && !glob::is_glob(text));
        let is_placed = is_exact(&namespace) || !resource.namespaced || !translator.namespace.is_empty();
        let place = if is_exact(&namespace) { namespace.clone() } else { Term::text("") };
        let fits = |term: &Term, field| match term.as_str() {
            Some("") => Cel::boolean(true),
            Some(text) => glob::matches(&metadata.field(field), text),
            None => metadata.field(field).equals(&term.value),
        };
        let mut conditions =
            Vec::from_iter((!is_exact(&namespace)).then(|| ("namespace", fits(&namespace, "namespace"))));
        let found = if is_exact(&name) && is_placed {
            if name.value.text() != "request.object.metadata.name"
                || !translator.triggers.are_all(|kind| *kind == *resource)
            {
                translator.warn("a named target that does not exist yet is skipped, where the classic rule waited two minutes for it");
            }
            lookups::get(translator, &resource, &place, &name)?
        } else {
            conditions.push(("name", fits(&name, "name")));
            lookups::list(translator, &resource, &place, &[])?
        };
        let mut constraints = json!({"expression": layout::expression(&found.value)});
        if !subresource.is_empty() {
            let part = format!("{}/{subresource}", resource.plural);
            let rule = json!({"apiGroups": [resource.group], "apiVersions": [resource.version], "resources": [part]});
            put(&mut constraints, &["resourceRules"], json!([rule]));
        }
        if let Some(selector) = &self.selector {
            conditions.push((
                "labels",
                translator.under("selector", |translator| matching::selects(translator, selector, &metadata))?,
            ));
        }

        let is_scale = subresource == "scale";
        let kind = if is_scale { Type::Object { schema: None, is_namespaced: true } } else { Type::of_kind(&resource) };
        if is_scale && self.selector.is_some() {
            return Err(
                translator.refusal("a Scale has no labels to select by: patch spec.replicas of the object itself")
            );
        }
        let object = Term::never_empty(Cel::atom("object"), kind);
        translator.names.push(("target".into(), Meaning::Given(object.clone().into())));
        translator.declare(self.context.as_deref());
        let tests = preconditions::tests_of_target(translator, self.preconditions.as_ref())?;
        conditions.extend(tests.into_iter().map(|test| ("precondition", test)));
        Ok(Targets { resource, object, constraints, conditions })
    }

    fn resource(&self, translator: &Translator<'_>, kind: &str) -> Outcome<Arc<Resource>> {
        let api_version = self.api_version.as_deref().unwrap_or_default();
        let mut found = translator.catalog.matching(&KindPattern::of(api_version, kind));
        // A bare version is of the core group if that has the kind.
        if found.iter().any(|resource| resource.group.is_empty()) {
            found.retain(|resource| resource.group.is_empty());
        }
        match found.as_slice() {
            [only] if !glob::is_glob(kind) => Ok(only.clone()),
            _ => Err(translator.refusal(
                "a MutatingPolicy's targets are of one known kind: write out its apiVersion and kind, \
                 and pass its CRD with -f if it has one",
            )),
        }
    }
}

/// Whether Kyverno's default `resourceFilters` could leave out a target of this kind, in or of this namespace.
fn may_be_filtered(resource: &Arc<Resource>, namespace: &Term) -> bool {
    let example = match namespace.as_str() {
        Some(name) if !name.is_empty() && !glob::is_glob(name) => name,
        // The trigger has passed the filters.
        None if namespace.value.text().starts_with("request.") => "default",
        _ => "kube-system",
    };
    let key = ObjectKey::new(resource, if resource.namespaced { example } else { "" }, example);
    Settings::read(&Value::Null, "offshoot").filters_out(&key, "")
}
