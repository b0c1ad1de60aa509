//! Context entries: `variable`, `configMap`, `apiCall` and `globalReference`.

use serde_json::Value;
use std::sync::Arc;

use super::{
    api_call::{ApiCall, Lack, data_of},
    global,
    variables::Frame,
};
use crate::{
    api::{
        object::Digest,
        policy::{Any, ContextEntry},
        resource::{ObjectKey, is_namespace_name, is_path_segment, well_known},
        selection::Selection,
    },
    expr::{self, Query, Reads, Template},
    message::Draft,
    policy::{
        access::{
            catalog::Catalog,
            lookup::Read,
            scope::{Access, Scope},
        },
        document::problem::Problem,
    },
};

/// Entries load one another recursively, so their number bounds the stack.
const MAX_ENTRIES: usize = 100;
const RESERVED: [&str; 6] =
    ["request", "images", "element", "elementIndex", "serviceAccountName", "serviceAccountNamespace"];

#[derive(Debug)]
pub struct Entry {
    pub name: String,
    source: EntrySource,
    query: Option<Query>,
    /// Identifies the query, if its result for a list depends on that list alone.
    query_digest: Option<Digest>,
    /// What the query reads of each object, if it is given a list. Empty if that may be anything.
    item_parts: Arc<[Vec<String>]>,
    default: Option<Template>,
}

#[derive(Debug)]
enum EntrySource {
    Variable(Option<Template>),
    ConfigMap { namespace: Template, name: Template },
    ApiCall(ApiCall),
    Global(Template),
}

/// What an entry reads, as far as that is known without a trigger. Its text has `*` where an expression stands.
pub enum ReadOutline {
    GlobalContext,
    ConfigMap { namespace: String },
    Path { path: String, posts: bool },
}

pub fn text_template(text: Option<&str>, field: &str) -> Result<Template, Problem> {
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
        if entry.image_registry.is_some() {
            return Err(Problem::at("imageRegistry", "it is not supported: images has the parts of a reference"));
        }
        let template = |value: &Option<Any>, field: &str| {
            let compiled = value.as_ref().map(|value| Template::compile(&value.0)).transpose();
            compiled.map_err(|failure| Problem::from(failure).under(field))
        };
        let global = entry.global_reference.as_ref().map(|reference| &reference.0);
        let global_query = global.and_then(|reference| reference["jmesPath"].as_str()).map(str::to_owned);
        let (field, source, query, default) = match (&entry.variable, &entry.config_map, &entry.api_call, global) {
            (Some(variable), None, None, None) => {
                if variable.value.is_none() && variable.jmes_path.is_none() {
                    return Err(Problem::at("variable", "give it a value or a jmesPath"));
                }
                let source = EntrySource::Variable(template(&variable.value, "variable.value")?);
                ("variable", source, &variable.jmes_path, &variable.default)
            }
            (None, Some(map), None, None) => {
                let namespace = text_template(map.namespace.as_deref(), "configMap.namespace")?;
                let name = map.name.as_deref().ok_or_else(|| Problem::at("configMap.name", "it is required"))?;
                let name = text_template(Some(name), "configMap.name")?;
                ("configMap", EntrySource::ConfigMap { namespace, name }, &None, &None)
            }
            (None, None, Some(call), None) => {
                let source = EntrySource::ApiCall(ApiCall::compile(call).map_err(|problem| problem.under("apiCall"))?);
                ("apiCall", source, &call.jmes_path, &call.default)
            }
            (None, None, None, Some(reference)) => {
                let field = "globalReference.name";
                let name = reference["name"].as_str().ok_or_else(|| Problem::at(field, "it is required"))?;
                ("globalReference", EntrySource::Global(text_template(Some(name), field)?), &global_query, &None)
            }
            _ => return Err(Problem::at("", "give exactly one of variable, configMap, apiCall and globalReference")),
        };
        let digest = Digest::of(query);
        let query = query.as_deref().filter(|text| !text.is_empty()).map(Query::compile).transpose();
        let query = query.map_err(|error| Problem::at("jmesPath", error).under(field))?;
        Ok(Self {
            name: entry.name.clone(),
            source,
            item_parts: query.as_ref().and_then(Query::item_reads).unwrap_or_default().into(),
            query_digest: query.as_ref().is_some_and(|query| !query.has_placeholders()).then_some(digest),
            query,
            default: template(default, "default").map_err(|problem| problem.under(field))?,
        })
    }

    pub fn reads(&self, out: &mut Reads) {
        match &self.source {
            EntrySource::Variable(None) => self.query.iter().for_each(|query| query.reads(out)),
            EntrySource::Variable(Some(template)) | EntrySource::Global(template) => template.reads(out),
            EntrySource::ApiCall(call) => call.reads(out),
            EntrySource::ConfigMap { namespace, name } => [namespace, name].iter().for_each(|part| part.reads(out)),
        }
        self.query.iter().for_each(|query| query.placeholder_reads(out));
        self.default.iter().for_each(|default| default.reads(out));
    }

    /// The read that this entry makes for every trigger alike, if it is one.
    pub fn fixed_read(&self, catalog: &Catalog, scope: &Scope) -> Option<Result<Read, Draft>> {
        match &self.source {
            EntrySource::Variable(_) => None,
            EntrySource::ApiCall(call) => Some(call.fixed_read(catalog, scope)?.map(|read| self.narrowed(read))),
            EntrySource::Global(_) => scope.permit(Access::Read, &well_known::GLOBAL_CONTEXT, "").err().map(Err),
            EntrySource::ConfigMap { namespace, name } => {
                Some(config_map(namespace.literal()?.as_str()?, name.literal()?.as_str()?, scope))
            }
        }
    }

    fn narrowed(&self, read: Read) -> Read {
        match read {
            Read::Objects(list) if list.name.is_empty() => {
                Read::Objects(Selection { parts: self.item_parts.clone(), ..list })
            }
            other => other,
        }
    }

    /// What it reads from the API server, if anything.
    pub fn outline(&self) -> Option<ReadOutline> {
        match &self.source {
            EntrySource::Variable(_) => None,
            EntrySource::Global(_) => Some(ReadOutline::GlobalContext),
            EntrySource::ApiCall(call) => Some(ReadOutline::Path { path: call.path_outline()?, posts: call.posts() }),
            EntrySource::ConfigMap { namespace, .. } => Some(ReadOutline::ConfigMap { namespace: namespace.outline() }),
        }
    }

    pub fn load(&self, frame: &Frame<'_>) -> Result<Value, expr::Error> {
        if !matches!(self.source, EntrySource::Variable(_))
            && let Some(given) = frame.run.environment.lookups.given_variable(&self.name)
        {
            return Ok(given);
        }
        let text = |template| frame.text(template).map_err(|problem| failed(problem.message));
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
                config_map(&text(namespace)?, &text(name)?, frame.run.environment.scope).map_err(failed)?
            }
            EntrySource::ApiCall(call) => self.narrowed(call.render(frame, None).map_err(failed)?),
            EntrySource::Global(name) => return search(global::by_reference(frame.run, &text(name)?).map_err(failed)?),
        };
        let look_up = || match data_of(&read, frame.run.read(&read)) {
            Ok(data) => search(data),
            Err(Lack::Answer(message)) => default()?.ok_or_else(|| failed(message)),
            Err(Lack::Error(message)) => Err(failed(message)),
        };
        let found = match (&read, self.query_digest) {
            // A list is never absent, so the entry's default plays no part in what is shared.
            (Read::Objects(list), Some(query)) if list.name.is_empty() => frame.run.search_once(&read, query, look_up),
            _ => look_up(),
        };
        match found {
            Err(absence @ expr::Error::UnknownKey(_)) => default()?.ok_or(absence),
            found => found,
        }
    }
}

fn failed(message: impl Into<Draft>) -> expr::Error {
    expr::Error::Scope(message.into())
}

fn config_map(namespace: &str, name: &str, scope: &Scope) -> Result<Read, Draft> {
    let namespace = if namespace.is_empty() { scope.tenant().unwrap_or("default") } else { namespace };
    if !is_namespace_name(namespace) || !is_path_segment(name) {
        return Err("the ConfigMap's name or namespace is not a valid one".into());
    }
    scope.permit(Access::Read, &well_known::CONFIG_MAP, namespace)?;
    Ok(Read::Objects(Selection::one(&ObjectKey::new(&well_known::CONFIG_MAP, namespace, name))))
}
