//! What an evaluation asks of the world outside.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::expr::{Error, Scope};

/// The arguments of `resource.Get`, `resource.List` or `resource.Post`. They may be data, and are not escaped.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Lookup {
    pub api_version: String,
    /// May be `plural/subresource`.
    pub plural: String,
    /// `None` in a namespaced dialect. Empty for a cluster-scoped kind, or to list all namespaces.
    pub namespace: Option<String>,
    /// `None` for a List or a Post.
    pub name: Option<String>,
    pub labels: BTreeMap<String, String>,
    /// It is a List whose namespace is computed, so an empty one does not ask for all of them.
    pub needs_namespace: bool,
}

#[derive(Debug, Clone, Default)]
pub struct HttpCall {
    pub url: String,
    pub headers: BTreeMap<String, String>,
    pub ca_bundle: Option<String>,
    /// Makes it a POST.
    pub body: Option<Value>,
}

/// [`Scope::variable`] supplies the roots such as `object`, each at most once per activation; `None` is null.
///
/// An [`Error::Scope`] from any method ends the evaluation. Other errors can be absorbed by the expression.
pub trait Host: Scope {
    /// Zero or one object for a Get; the items of a List.
    fn find(&self, lookup: &Lookup) -> Result<Vec<Value>, Error>;

    fn post(&self, lookup: &Lookup, body: &Value) -> Result<Value, Error>;

    fn plural_of(&self, api_version: &str, kind: &str) -> Result<String, Error>;

    /// The status and the body of the reply.
    fn http(&self, call: &HttpCall) -> Result<(u16, String), Error>;

    /// The projection is empty if none was given.
    fn global_context(&self, name: &str, projection: &str) -> Result<Value, Error>;

    /// Called for each object given to `generator.Apply`, Lists expanded. No namespace in a namespaced dialect.
    fn apply(&self, namespace: Option<&str>, object: Value) -> Result<(), Error>;

    /// `generator.Apply` was given the result of a `resource.Get` that found nothing.
    fn source_absent(&self, lookup: &Lookup);
}
