//! Renders one target into the objects that it wants.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;
use serde_json::{Value, json};

use super::evaluate::{Evaluation, Source, Wanted};
use crate::{
    api::{
        labels::{ALLOW_CLONE_TO, CLONE_SOURCE},
        object::{Digest, Object},
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    expr::{Template, glob_match},
    message::{Draft, draft},
    policy::{
        access::{
            lookup::Read,
            place::{check_name, check_place},
            scope::Access,
        },
        context::variables::Frame,
        document::problem::Problem,
        matching::selector::Selector,
        rule::model::{Content, Target},
    },
};

pub fn parse_selector(selector: &Value) -> Result<Selector, Problem> {
    let mut selector = selector.clone();
    // `"{{ flag }}"` renders as a boolean or a number, where a label's value is text.
    for value in selector.get_mut("matchLabels").and_then(Value::as_object_mut).into_iter().flat_map(|m| m.values_mut())
    {
        if value.is_boolean() || value.is_number() {
            *value = value.to_string().into();
        }
    }
    let parsed: Option<LabelSelector> =
        serde_json::from_value(selector).map_err(|_| Problem::at("", "its keys and values must come out as text"))?;
    Selector::compile(&parsed.unwrap_or_default())
}

/// A `cloneList` selector, as in a URL.
pub fn selector_query(selector: &Value) -> Result<String, Problem> {
    let compiled = parse_selector(selector)?;
    if compiled.has_globs() {
        return Err(Problem::at("matchLabels", "globs are not allowed here: use matchExpressions with Exists"));
    }
    Ok(compiled.query())
}

/// A `generateName` with a suffix that is the same whenever it is rendered for the same trigger and element.
fn generated_name(prefix: &str, made_for: impl Serialize) -> String {
    /// The API server cuts a prefix short so that the name fits a label.
    const MAX_NAME: usize = 63;
    /// Twice the server's, because a name that is taken cannot be drawn again.
    const SUFFIX: usize = 10;
    let suffix = Digest::of(&made_for).hex();
    prefix.chars().take(MAX_NAME - SUFFIX).chain(suffix.chars().take(SUFFIX)).collect()
}

impl Target {
    /// A `cloneList` of a cluster-scoped kind ignores `namespace`, as in Kyverno.
    pub(in crate::policy) fn ignores_namespace(&self, resource: &Resource) -> bool {
        !resource.namespaced && matches!(self.content, Content::CloneList { .. })
    }

    pub(in crate::policy) fn render(
        &self,
        frame: &Frame<'_>,
        instance_id: Digest,
        out: &mut Evaluation,
    ) -> Result<(), Problem> {
        let environment = frame.run.environment;
        let text = |template: &Template, field: &str| frame.text(template).map_err(|problem| problem.under(field));
        let name = |template: &Template, field: &str| {
            let name = text(template, field)?;
            check_name(&name).map(|()| name).map_err(|message| Problem::at(field, message))
        };
        let resource = (environment.catalog)
            .target(&text(&self.api_version, "apiVersion")?, &text(&self.kind, "kind")?)
            .map_err(|message| Problem::at("kind", message))?;
        let place = |namespace: String, access, field: &str| {
            let checked = check_place(environment.scope, access, &resource, &namespace);
            checked.map(|()| namespace).map_err(|message| Problem::at(field, message))
        };
        let namespace =
            if self.ignores_namespace(&resource) { String::new() } else { text(&self.namespace, "namespace")? };
        let namespace = place(namespace, Access::Write, "namespace")?;
        let wanted = |name: &str, body, source, instance_id| Wanted {
            key: ObjectKey::new(&resource, namespace.as_str(), name),
            body,
            source,
            origin: self.origin,
            instance_id,
        };

        match &self.content {
            Content::Data { name: target_name, is_prefix, body } => {
                let name = name(target_name, "name")?;
                let name = if *is_prefix { generated_name(&name, (frame.trigger(), instance_id)) } else { name };
                let body = match body.render(frame).map_err(|failure| Problem::from(failure).under("data"))? {
                    Value::Null if body.literal().is_some() => json!({}),
                    body @ Value::Object(_) => body,
                    _ => return Err(Problem::at("data", "it must come out as a map")),
                };
                out.want(wanted(&name, body, None, instance_id))
            }
            Content::Clone { name: target_name, source_namespace, source_name } => {
                let is_spelled_out = source_name.literal().is_some();
                let name =
                    name(target_name, "name").and_then(|rendered| Ok((rendered, name(source_name, "clone.name")?)))?;
                let (name, source_name) = name;
                let from = place(text(source_namespace, "clone.namespace")?, Access::Clone, "clone.namespace")?;
                if from == namespace && source_name == name {
                    return Ok(());
                }
                let selection = Selection::all(&resource).within(from).named(source_name);
                for (body, source) in sources(frame, &resource, selection, ("clone", is_spelled_out), out)? {
                    out.want(wanted(&name, body, Some(source), instance_id))?;
                }
                Ok(())
            }
            Content::CloneList { source_namespace, selector } => {
                let from = place(text(source_namespace, "cloneList.namespace")?, Access::Clone, "cloneList.namespace")?;
                if from == namespace {
                    return Ok(());
                }
                let query = selector.render(frame).map_err(Problem::from).and_then(|value| selector_query(&value));
                let query = query.map_err(|problem| problem.under("cloneList.selector"))?;
                let selection = Selection::all(&resource).within(from).labelled(query);
                for (body, source) in sources(frame, &resource, selection, ("cloneList", false), out)? {
                    let name = body.meta("name").to_owned();
                    out.want(wanted(&name, body, Some(source), Digest::of(&(instance_id, &name))))?;
                }
                Ok(())
            }
        }
    }
}

/// The sources that may be copied. One that has not consented is as good as absent, and reads the same.
fn sources(
    frame: &Frame<'_>,
    resource: &Arc<Resource>,
    selection: Selection,
    (field, is_name_spelled_out): (&str, bool),
    out: &mut Evaluation,
) -> Result<Vec<(Value, Source)>, Problem> {
    let guest = frame.run.environment.scope.tenant().filter(|tenant| *tenant != &*selection.namespace);
    let consents = |source: &Value| {
        let globs = source.annotation(ALLOW_CLONE_TO).unwrap_or_default();
        guest.is_none_or(|tenant| globs.split(',').any(|glob| glob_match(glob.trim(), tenant)))
    };
    let found = frame.run.read_where(&Read::Objects(selection.clone()), consents);
    let found = found.map_err(|why| Problem::at(field, why))?;
    match (found.is_empty(), guest, selection.key()) {
        (true, Some(tenant), _) => out.missing.push(Problem::at(
            field,
            draft![
                "a Policy clones from another namespace only with the source's consent: annotate ",
                &selection,
                " with ",
                ALLOW_CLONE_TO,
                "=",
                Draft::words(tenant),
                ", or use a ClusterPolicy"
            ],
        )),
        (true, None, Some(key)) => {
            // A name that the policy spells out is no tenant's, so even a tenant is told what is lacking.
            let source = if is_name_spelled_out { Draft::with_public_name(&key) } else { Draft::from(&key) };
            out.missing.push(Problem::at(field, draft!["source ", source, " not found: create it"]))
        }
        _ => {}
    }
    let with_identity = |body: Value| {
        let source = Source {
            resource: resource.clone(),
            namespace: selection.namespace.clone(),
            uid: body.meta("uid").to_owned(),
            unlabelled_name: (guest.is_none() && body["metadata"]["labels"][CLONE_SOURCE].is_null())
                .then(|| body.meta("name").into()),
        };
        (body, source)
    };
    Ok(found.into_iter().map(with_identity).collect())
}
