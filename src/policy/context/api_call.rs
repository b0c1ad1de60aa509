//! `apiCall`: a request to the API server or to a service, rendered for one trigger.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    entry::text_template,
    url,
    variables::{Environment, Frame},
};
use crate::{
    api::{
        object::put,
        policy::{self as api, Any},
    },
    expr::{Reads, Template},
    message::{Draft, draft},
    policy::{
        access::{
            catalog::Catalog,
            lookup::{Call, Read, Service, Unavailable, resolve_post, resolve_url},
            scope::Scope,
        },
        document::problem::Problem,
    },
};

#[derive(Debug)]
pub struct ApiCall {
    url: Template,
    service: Option<ServiceTemplate>,
    /// With a body, it is a POST.
    body: Option<Template>,
}

#[derive(Debug)]
struct ServiceTemplate {
    headers: Template,
    ca_bundle: Template,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ServiceSpec {
    url: String,
    headers: Option<Any>,
    ca_bundle: Option<String>,
}

#[derive(Deserialize)]
struct Pair {
    key: String,
    #[serde(default)]
    value: Value,
}

/// A list of `{key, value}` as the template of a map.
fn map_template(pairs: Option<&Any>, field: &str) -> Result<Template, Problem> {
    let pairs = pairs.map(|pairs| Vec::<Pair>::deserialize(&pairs.0)).transpose();
    let pairs = pairs.map_err(|_| Problem::at(field, "it must be a list of entries with key and value"))?;
    let map: Map<String, Value> = pairs.into_iter().flatten().map(|pair| (pair.key, pair.value)).collect();
    Template::compile(&map.into()).map_err(|failure| Problem::from(failure).under(field))
}

impl ApiCall {
    pub fn compile(call: &api::ApiCall) -> Result<Self, Problem> {
        let body = match call.method.as_deref().unwrap_or("GET") {
            "GET" => None,
            "POST" => Some(map_template(call.data.as_ref(), "data")?),
            _ => return Err(Problem::at("method", "use GET or POST")),
        };
        match (call.url_path.as_deref().filter(|path| !path.is_empty()), &call.service) {
            (Some(path), None) => Ok(Self { url: text_template(Some(path), "urlPath")?, service: None, body }),
            (None, Some(service)) => {
                let spec =
                    ServiceSpec::deserialize(&service.0).map_err(|error| Problem::at("service", error.to_string()))?;
                let service = ServiceTemplate {
                    headers: map_template(spec.headers.as_ref(), "service.headers")?,
                    ca_bundle: text_template(spec.ca_bundle.as_deref(), "service.caBundle")?,
                };
                Ok(Self { url: text_template(Some(&spec.url), "service.url")?, service: Some(service), body })
            }
            _ => Err(Problem::at("", "give exactly one of urlPath and service")),
        }
    }

    pub fn reads(&self, out: &mut Reads) {
        let of_service = self.service.iter().flat_map(|service| [&service.headers, &service.ca_bundle]);
        [&self.url].into_iter().chain(&self.body).chain(of_service).for_each(|template| template.reads(out));
    }

    /// The read that it makes for every trigger alike, or why it would always be refused.
    pub fn fixed_read(&self, catalog: &Catalog, scope: &Scope) -> Option<Result<Read, Draft>> {
        match (&self.service, &self.body) {
            (Some(_), _) => scope.permit_service().err().map(Err),
            (None, Some(_)) => resolve_post(self.url.literal()?.as_str()?, catalog, scope).err().map(Err),
            (None, None) => Some(resolve_url(self.url.literal()?.as_str()?, catalog, scope)),
        }
    }

    /// Its `urlPath`, with `*` where an expression stands. `None` for a call to a service.
    pub fn path_outline(&self) -> Option<String> {
        self.service.is_none().then(|| self.url.outline())
    }

    pub fn posts(&self) -> bool {
        self.body.is_some()
    }

    /// With `refresh`, what no watch can follow is asked for again at that interval.
    pub fn render(&self, frame: &Frame<'_>, refresh: Option<Duration>) -> Result<Read, Problem> {
        let Environment { catalog, scope, .. } = frame.run.environment;
        let refused = |message| Problem::at("", message);
        let body = self.body.as_ref().map(|body| body.render(frame)).transpose()?.map(|body| body.to_string());
        let call = match &self.service {
            Some(service) => {
                scope.permit_service().map_err(refused)?;
                let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                let headers = service.headers.render(frame)?;
                let headers = headers.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), text(value)));
                let ca_bundle = Some(frame.text(&service.ca_bundle)?).filter(|pem| !pem.is_empty());
                let url = url::of_service(&self.url, frame)?;
                Call::new(url, Some(Service { headers: headers.collect(), ca_bundle }), body)
            }
            None => {
                let url = url::of_api_server(&self.url, frame)?;
                if body.is_some() {
                    Call::new(resolve_post(&url, catalog, scope).map_err(refused)?, None, body)
                } else {
                    match resolve_url(&url, catalog, scope).map_err(refused)? {
                        Read::Call(call) => Arc::unwrap_or_clone(call),
                        objects => return Ok(objects),
                    }
                }
            }
        };
        Ok(Read::Call(Arc::new(Call { refresh: refresh.or(call.refresh), ..call })))
    }
}

/// Why a read gave no data.
pub enum Lack {
    /// The policy's `default` stands in.
    Answer(Draft),
    Error(Draft),
}

/// What the answer to a read means to an expression.
pub fn data_of(read: &Read, answer: Result<Vec<Value>, Unavailable>) -> Result<Value, Lack> {
    let mut found = answer.map_err(|unavailable| match unavailable {
        Unavailable::Unreachable(message) => Lack::Answer(message),
        other => Lack::Error(other.into()),
    })?;
    match read {
        Read::Objects(list) if list.name.is_empty() => {
            let kind = format!("{}List", list.resource.kind);
            let mut data = json!({"apiVersion": list.resource.api_version(), "kind": kind, "metadata": {}});
            // `json!` would copy them.
            put(&mut data, &["items"], found.into());
            Ok(data)
        }
        Read::Objects(one) => found.pop().ok_or_else(|| Lack::Answer(draft!["found no ", one])),
        Read::Call(call) if call.service.is_none() => {
            found.pop().ok_or_else(|| Lack::Answer("nothing is found at urlPath".into()))
        }
        Read::Call(_) => match Service::reply_of(&found) {
            (200..300, body) => {
                serde_json::from_str(body).map_err(|_| Lack::Answer("the service's reply is not JSON".into()))
            }
            (status, _) => Err(Lack::Answer(draft!["the service answered with status ", usize::from(status)])),
        },
    }
}
