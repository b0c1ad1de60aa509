//! Context entries: `variable`, `configMap` and `apiCall`.

use serde_json::{Value, json};

use super::{
    catalog::Catalog,
    lookup::{Read, escape_for_url, resolve_url},
    model::Problem,
    scope::{Access, Scope, is_namespace_name},
    variables::{Environment, Frame},
};
use crate::{
    api::{
        policy::{Any, ContextEntry},
        resource::{ObjectKey, is_path_segment, well_known},
        selection::Selection,
    },
    expr::{self, Query, Reads, Template},
};

/// Entries load one another recursively, so their number bounds the stack.
const MAX_ENTRIES: usize = 100;
const RESERVED: [&str; 6] =
    ["request", "images", "element", "elementIndex", "serviceAccountName", "serviceAccountNamespace"];

#[derive(Debug)]
pub(super) struct Entry {
    pub name: String,
    source: EntrySource,
    query: Option<Query>,
    default: Option<Template>,
}

#[derive(Debug)]
enum EntrySource {
    Variable(Option<Template>),
    ConfigMap { namespace: Template, name: Template },
    ApiCall(Template),
}

pub(super) fn text_template(text: Option<&str>, field: &str) -> Result<Template, Problem> {
    Template::compile(&text.unwrap_or_default().into()).map_err(|failure| Problem::from(failure).under(field))
}

impl Entry {
    pub fn compile_all(entries: Option<&[ContextEntry]>) -> Result<Vec<Self>, Problem> {
        let entries = entries.unwrap_or_default();
        if entries.len() > MAX_ENTRIES {
            return Err(Problem::at("context", format!("it has more than {MAX_ENTRIES} entries: split the rule")));
        }
        let compile = |(index, entry)| Self::compile(entry).map_err(|p| p.under(&format!("context[{index}]")));
        entries.iter().enumerate().map(compile).collect()
    }

    fn compile(entry: &ContextEntry) -> Result<Self, Problem> {
        if entry.name.is_empty() || entry.name.contains('.') || RESERVED.contains(&entry.name.as_str()) {
            return Err(Problem::at("name", format!("{:?} is empty, reserved or has a dot: rename it", entry.name)));
        }
        let unsupported = |field| Err(Problem::at(field, "it is not supported; use variable, configMap or urlPath"));
        if entry.global_reference.is_some() {
            return unsupported("globalReference");
        }
        if entry.image_registry.is_some() {
            return unsupported("imageRegistry");
        }
        let template = |value: &Option<Any>, field: &str| {
            let compiled = value.as_ref().map(|value| Template::compile(&value.0)).transpose();
            compiled.map_err(|failure| Problem::from(failure).under(field))
        };
        let (field, source, query, default) = match (&entry.variable, &entry.config_map, &entry.api_call) {
            (Some(variable), None, None) => {
                if variable.value.is_none() && variable.jmes_path.is_none() {
                    return Err(Problem::at("variable", "give it a value or a jmesPath"));
                }
                let source = EntrySource::Variable(template(&variable.value, "variable.value")?);
                ("variable", source, &variable.jmes_path, &variable.default)
            }
            (None, Some(map), None) => {
                let namespace = text_template(map.namespace.as_deref(), "configMap.namespace")?;
                let name = map.name.as_deref().ok_or_else(|| Problem::at("configMap.name", "it is required"))?;
                let name = text_template(Some(name), "configMap.name")?;
                ("configMap", EntrySource::ConfigMap { namespace, name }, &None, &None)
            }
            (None, None, Some(call)) => {
                if call.service.is_some() {
                    return unsupported("apiCall.service");
                }
                if call.method.as_deref().is_some_and(|method| method != "GET") {
                    return Err(Problem::at("apiCall.method", "only GET is supported"));
                }
                let url = call.url_path.as_deref().ok_or_else(|| Problem::at("apiCall.urlPath", "it is required"))?;
                let source = EntrySource::ApiCall(text_template(Some(url), "apiCall.urlPath")?);
                ("apiCall", source, &call.jmes_path, &call.default)
            }
            _ => return Err(Problem::at("", "give exactly one of variable, configMap and apiCall")),
        };
        let query = query.as_deref().filter(|text| !text.is_empty()).map(Query::compile).transpose();
        Ok(Self {
            name: entry.name.clone(),
            source,
            query: query.map_err(|error| Problem::at("jmesPath", error).under(field))?,
            default: template(default, "default").map_err(|problem| problem.under(field))?,
        })
    }

    pub fn reads(&self, out: &mut Reads) {
        match &self.source {
            EntrySource::Variable(None) => self.query.iter().for_each(|query| query.reads(out)),
            EntrySource::Variable(Some(template)) | EntrySource::ApiCall(template) => template.reads(out),
            EntrySource::ConfigMap { namespace, name } => [namespace, name].iter().for_each(|part| part.reads(out)),
        }
        self.query.iter().for_each(|query| query.placeholder_reads(out));
        self.default.iter().for_each(|default| default.reads(out));
    }

    /// The read that this entry makes for every trigger alike, if it is one.
    pub fn fixed_read(&self, catalog: &Catalog, scope: &Scope) -> Option<Result<Read, String>> {
        match &self.source {
            EntrySource::Variable(_) => None,
            EntrySource::ApiCall(url) => Some(resolve_url(url.literal()?.as_str()?, catalog, scope)),
            EntrySource::ConfigMap { namespace, name } => {
                Some(config_map(namespace.literal()?.as_str()?, name.literal()?.as_str()?, scope))
            }
        }
    }

    pub fn load(&self, frame: &Frame<'_>) -> Result<Value, expr::Error> {
        let Environment { catalog, scope, .. } = frame.run.environment;
        let render = |template: &Template| template.render(frame).map_err(|failure| failure.error);
        let default = || self.default.as_ref().map(render).transpose();
        let search = |data: Value| match &self.query {
            Some(query) => query.search_in(&data, frame),
            None => Ok(data),
        };
        let read = match &self.source {
            EntrySource::Variable(value) => {
                let found = match (value, &self.query) {
                    (Some(value), _) => render(value).and_then(search),
                    (None, query) => query.as_ref().map_or(Ok(Value::Null), |query| query.search(frame)),
                };
                let found = match found {
                    Err(error @ (expr::Error::Scope(_) | expr::Error::Limit(_))) => return Err(error),
                    Err(error) => default()?.ok_or(error)?,
                    Ok(Value::Null) => default()?.unwrap_or_default(),
                    Ok(found) => found,
                };
                return if found.is_null() { Err(failed("it is null: give it a default")) } else { Ok(found) };
            }
            EntrySource::ConfigMap { namespace, name } => {
                let text = |template| frame.text(template).map_err(|problem| failed(problem.message));
                config_map(&text(namespace)?, &text(name)?, scope)
            }
            EntrySource::ApiCall(url) => {
                let url = url.render_text(frame, &escape_for_url).map_err(|failure| failure.error)?;
                resolve_url(&url, catalog, scope)
            }
        };
        let read = read.map_err(failed)?;
        let mut found = frame.run.read(&read).map_err(failed)?;
        match &read {
            Read::Objects(list) if list.name.is_empty() => search(json!({
                "apiVersion": list.resource.api_version(),
                "kind": format!("{}List", list.resource.kind),
                "metadata": {},
                "items": found,
            })),
            _ => match (found.pop(), &read) {
                (Some(object), _) => search(object),
                (None, Read::Objects(one)) => default()?.ok_or_else(|| failed(format!("found no {one}"))),
                (None, Read::Path(_)) => default()?.ok_or_else(|| failed("nothing is found at urlPath")),
            },
        }
    }
}

fn failed(message: impl Into<String>) -> expr::Error {
    expr::Error::Scope(message.into())
}

fn config_map(namespace: &str, name: &str, scope: &Scope) -> Result<Read, String> {
    let namespace = if namespace.is_empty() { scope.tenant().unwrap_or("default") } else { namespace };
    if !is_namespace_name(namespace) || !is_path_segment(name) {
        return Err("the ConfigMap's name or namespace is not a valid one".into());
    }
    scope.permit(Access::Read, &well_known::CONFIG_MAP, namespace)?;
    Ok(Read::Objects(Selection::one(&ObjectKey::new(&well_known::CONFIG_MAP, namespace, name))))
}
