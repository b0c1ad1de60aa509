//! What CEL expressions see and may ask for: the same lookups, scope and limits as a classic rule.

use std::{cell::RefCell, sync::Arc};

use serde_json::{Value, json};

use crate::{
    api::{
        object::Object,
        resource::{Resource, is_namespace_name, split_api_version, url_escape, well_known},
        selection::Selection,
    },
    expr::{
        self, Budget, Error,
        cel::{Activation, Host, HttpCall, Lookup},
    },
    message::{Draft, draft},
    policy::{
        access::{
            catalog::Catalog,
            lookup::{Call, Read, Service, resolve_post, resolve_url},
            place::check_name,
            scope::{Access, Scope},
        },
        context::{
            global,
            variables::{EvaluationState, Frame},
        },
        document::problem::{Located, Problem},
        evaluation::target::parse_selector,
        matching::matcher::Candidate,
        rule::cel::CelRule,
    },
};

/// The values of the root variables.
#[derive(Clone, Default)]
pub struct Roots {
    pub object: Arc<Value>,
    pub request: Arc<Value>,
    pub exceptions: Arc<Value>,
}

pub enum Applied {
    Object { namespace: Option<String>, object: Value },
    Absent(Lookup),
}

pub struct CelHost<'a> {
    pub frame: Frame<'a>,
    pub(in crate::policy) roots: Roots,
    /// `None` while `object` is a target, which has neither an old version nor a `namespaceObject`.
    pub trigger: Option<(Candidate<'a>, &'a CelRule)>,
    pub(in crate::policy) applied: RefCell<Vec<Applied>>,
}

/// The expression cannot absorb it: an error must never be read as an answer.
fn fatal(message: impl Into<Draft>) -> Error {
    Error::Scope(message.into())
}

/// The kind, the namespace and the subresource that a lookup names.
fn locate<'a>(
    lookup: &'a Lookup,
    catalog: &'a Catalog,
    scope: &'a Scope,
) -> Result<(&'a Arc<Resource>, &'a str, &'a str), Draft> {
    let (group, version) = split_api_version(&lookup.api_version);
    let (plural, subresource) = lookup.plural.split_once('/').unwrap_or((&lookup.plural, ""));
    let resource =
        catalog.by_plural(group, version, plural).ok_or_else(|| catalog.unknown_resource(group, version, plural))?;
    let namespace = lookup.namespace.as_deref().or(scope.tenant()).filter(|_| resource.namespaced).unwrap_or_default();
    if !namespace.is_empty() && !is_namespace_name(namespace) {
        return Err("the namespace of a lookup is not a valid one".into());
    }
    Ok((resource, namespace, subresource))
}

pub fn read_of(lookup: &Lookup, catalog: &Catalog, scope: &Scope) -> Result<Read, Draft> {
    let (resource, namespace, subresource) = locate(lookup, catalog, scope)?;
    scope.permit(Access::Read, resource, namespace)?;
    let selection = Selection::all(resource).within(namespace);
    let Some(name) = &lookup.name else {
        if lookup.needs_namespace && resource.namespaced && namespace.is_empty() {
            return Err(
                "an expression leaves the namespace empty, which would list all: to do that, write '' itself".into()
            );
        }
        let selector = parse_selector(&json!({"matchLabels": lookup.labels})).map_err(|problem| problem.message)?;
        return match (selector.has_globs(), subresource) {
            (false, "") => Ok(Read::Objects(selection.labelled(selector.query()))),
            _ => Err("resource.List takes neither a subresource nor globs in its labels".into()),
        };
    };
    check_name(name)?;
    let key =
        selection.named(name.as_str()).key().ok_or_else(|| draft![&**resource, " is namespaced: name a namespace"])?;
    if subresource.is_empty() {
        Ok(Read::Objects(Selection::one(&key)))
    } else {
        resolve_url(&format!("{}/{}", key.path(), url_escape(subresource)), catalog, scope)
    }
}

impl<'a> CelHost<'a> {
    pub(in crate::policy) fn new(
        frame: Frame<'a>,
        roots: Roots,
        trigger: Option<(Candidate<'a>, &'a CelRule)>,
    ) -> Self {
        Self { frame, roots, trigger, applied: RefCell::default() }
    }

    fn run(&self) -> &EvaluationState<'_> {
        self.frame.run
    }

    fn namespace_object(&self) -> Result<Option<Value>, Error> {
        let Some((Candidate { resource, object, namespace_labels, .. }, rule)) = self.trigger else { return Ok(None) };
        let name = object.meta(if resource.is_namespace() { "name" } else { "namespace" });
        if name.is_empty() {
            Ok(None)
        } else if rule.needs_whole_namespace || (resource.is_namespace() && rule.reads_namespace_labels()) {
            let selection = Selection::all(&well_known::NAMESPACE).named(name);
            Ok(self.run().read(&Read::Objects(selection)).map_err(fatal)?.pop())
        } else {
            let labels: Value = namespace_labels.iter().map(|(key, value)| (&**key, &**value)).collect();
            Ok(Some(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})))
        }
    }
}

/// A condition that is false outweighs an error in another.
pub fn all_hold(activation: &Activation<'_>, conditions: &[Located]) -> Result<bool, Problem> {
    let mut outcome = Ok(true);
    for Located { field, program } in conditions {
        match activation.holds(program) {
            Ok(false) => return Ok(false),
            Ok(true) => {}
            Err(error) => outcome = outcome.and(Err(Problem::at(field, error))),
        }
    }
    outcome
}

impl expr::Scope for CelHost<'_> {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, Error> {
        Ok(match name {
            "object" => Some(self.roots.object.clone()),
            "request" => Some(self.roots.request.clone()),
            "exceptions" => Some(self.roots.exceptions.clone()),
            "oldObject" => self.trigger.map(|_| Arc::new(self.roots.request["oldObject"].clone())),
            "namespaceObject" => self.namespace_object()?.map(Arc::new),
            _ => None,
        })
    }

    fn random_seed(&self) -> [u8; 32] {
        self.frame.random_seed()
    }

    fn now(&self) -> jiff::Timestamp {
        self.frame.now()
    }

    fn default_registry(&self) -> &str {
        self.frame.default_registry()
    }

    fn budget(&self) -> &Budget {
        self.frame.budget()
    }
}

impl Host for CelHost<'_> {
    fn find(&self, lookup: &Lookup) -> Result<Vec<Value>, Error> {
        let environment = self.run().environment;
        self.run().read(&read_of(lookup, environment.catalog, environment.scope).map_err(fatal)?).map_err(fatal)
    }

    fn post(&self, lookup: &Lookup, body: &Value) -> Result<Value, Error> {
        let environment = self.run().environment;
        let (resource, namespace, subresource) =
            locate(lookup, environment.catalog, environment.scope).map_err(fatal)?;
        if !subresource.is_empty() || environment.scope.tenant().is_some() {
            return Err(fatal("resource.Post takes no subresource, and is closed to a namespaced policy"));
        }
        let path = resolve_post(&resource.path(namespace), environment.catalog, environment.scope).map_err(fatal)?;
        let call = Call::new(path, None, Some(body.to_string()));
        Ok(self.run().read(&Read::Call(Arc::new(call))).map_err(fatal)?.pop().unwrap_or_default())
    }

    fn plural_of(&self, api_version: &str, kind: &str) -> Result<String, Error> {
        Ok(self.run().environment.catalog.target(api_version, kind).map_err(fatal)?.plural.clone())
    }

    fn http(&self, call: &HttpCall) -> Result<(u16, String), Error> {
        self.run().environment.scope.permit_service().map_err(fatal)?;
        let service =
            Service { headers: call.headers.clone().into_iter().collect(), ca_bundle: call.ca_bundle.clone() };
        let call = Call::new(call.url.clone(), Some(service), call.body.as_ref().map(Value::to_string));
        let found = self.run().read(&Read::Call(Arc::new(call))).map_err(fatal)?;
        let (status, body) = Service::reply_of(&found);
        Ok((status, body.to_owned()))
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, Error> {
        Ok(global::data(self.run(), name, projection).map_err(fatal)?.unwrap_or_default())
    }

    fn apply(&self, namespace: Option<&str>, object: Value) -> Result<(), Error> {
        self.applied.borrow_mut().push(Applied::Object { namespace: namespace.map(str::to_owned), object });
        Ok(())
    }

    fn source_absent(&self, lookup: &Lookup) {
        self.applied.borrow_mut().push(Applied::Absent(lookup.clone()));
    }
}
