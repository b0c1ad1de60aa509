//! Tests of the module through its public API. Tables are written in YAML's flow style.

mod anchors;
mod apply;
mod json;
mod limits;
mod merging;
mod properties;
mod schemas;
mod templates;

use std::sync::Arc;

use serde_json::Value;

use super::{Error, Schemas, Shape, strategic_merge};
use crate::api::resource::Resource;
use crate::expr::{self, Budget, Scope};

/// In a table, stands for the target as it was.
const SAME: &str = "no change";
/// In a table, stands for any error.
const FAILS: &str = "an error";

fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn shape<'s>(schemas: &'s Schemas, api_version: &str, kind: &str) -> Shape<'s> {
    schemas.shape(&Resource::new(api_version, kind, "", true))
}

/// Checks rows of a target, a patch and the result.
#[track_caller]
fn check(rows: &[(&str, &str, &str)], apply: impl Fn(&Value, &Value) -> Result<Value, Error>) {
    for (target, patch, expected) in rows {
        let found = apply(&yaml(target), &yaml(patch));
        let expected = (*expected != FAILS).then(|| yaml(if *expected == SAME { target } else { expected }));
        assert_eq!(found.as_ref().ok(), expected.as_ref(), "{patch} on {target} gave {found:?}");
    }
}

/// The built-in table goes by field names, so a row can leave out the levels above a list.
fn merge_pod(target: &Value, patch: &Value) -> Result<Value, Error> {
    strategic_merge(target, patch, shape(&Schemas::built_in(), "v1", "Pod"))
}

struct Variables(Value, Budget);

impl Variables {
    fn new(variables: Value) -> Self {
        Self(variables, Budget::default())
    }
}

impl Scope for Variables {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, expr::Error> {
        Ok(self.0.get(name).cloned().map(Arc::new))
    }

    fn random_seed(&self) -> [u8; 32] {
        [0; 32]
    }

    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::UNIX_EPOCH
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }

    fn budget(&self) -> &Budget {
        &self.1
    }
}
