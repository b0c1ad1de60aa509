//! A test's `apiCallResponses` and `globalContextEntries`, turned into answers for lookups.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    cli::offline::stand_ins::{Address, Reply},
    expr::{self, Budget, Query},
    policy::{Catalog, Problem, Scope, resolve_url},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct CallResponse {
    url: Option<String>,
    url_path: Option<String>,
    #[serde(default)]
    method: String,
    response: Response,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Response {
    status_code: Option<u16>,
    body: Value,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct GlobalEntry {
    pub name: String,
    data: Option<Value>,
    resources: Option<Vec<Value>>,
    resource_files: Option<Vec<String>>,
    #[serde(default)]
    field_path: String,
    #[serde(default)]
    projections: Vec<Projection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Projection {
    name: String,
    path: String,
}

impl CallResponse {
    pub fn reply(&self, catalog: &Catalog) -> Result<Reply> {
        let posts = match self.method.trim().to_uppercase().as_str() {
            "" => None,
            "GET" => Some(false),
            "POST" => Some(true),
            _ => bail!("its method must be GET or POST"),
        };
        let address = match (&self.url, &self.url_path) {
            (Some(url), None) => Address::Service(url.trim().into()),
            // A path that does not resolve here does not for a rule either, which then says why.
            (None, Some(path)) => Address::Path {
                text: path.trim().into(),
                read: resolve_url(path.trim(), catalog, &Scope::acting_as(None)).ok(),
            },
            _ => bail!("give exactly one of url and urlPath"),
        };
        let status = self.response.status_code.filter(|status| *status != 0).unwrap_or(200);
        ensure!((100..600).contains(&status), "its statusCode must be from 100 to 599");
        Ok(Reply { address, posts, status, body: self.response.body.clone() })
    }
}

impl GlobalEntry {
    pub fn data(&self, read_files: impl FnOnce(&[String]) -> Result<Vec<Value>>) -> Result<Value> {
        let mut root = match (&self.data, &self.resources, &self.resource_files) {
            (Some(data), None, None) => data.clone(),
            (None, Some(objects), None) => objects.clone().into(),
            (None, None, Some(files)) => read_files(files)?.into(),
            _ => bail!("give exactly one of data, resources and resourceFiles"),
        };
        let search = |path: &str, data: &Value| {
            let found = Query::compile(path).and_then(|query| query.search_in(data, &NoVariables::default()));
            found.map_err(|error| anyhow!("{path}: {}", Problem::from(error)))
        };
        if !self.field_path.is_empty() {
            root = search(&self.field_path, &root)?;
        }
        if self.projections.is_empty() {
            return Ok(root);
        }
        self.projections.iter().map(|Projection { name, path }| Ok((name.as_str(), search(path, &root)?))).collect()
    }
}

#[derive(Default)]
struct NoVariables(Budget);

impl expr::Scope for NoVariables {
    fn variable(&self, _: &str) -> Result<Option<Arc<Value>>, expr::Error> {
        Ok(None)
    }

    fn random_seed(&self) -> [u8; 32] {
        rand::random()
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }

    fn budget(&self) -> &Budget {
        &self.0
    }
}
