//! Tests of the module through its public API.

mod conditions;
mod dialect;
mod functions;
mod fuzz;
mod limits;
mod properties;
mod queries;
mod templates;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Budget, Error, Query, Reads, Scope};

/// In a table, stands for any error.
const FAILS: &str = "an error";

/// The variable `broken` fails to load.
struct TestScope {
    variables: BTreeMap<String, Arc<Value>>,
    seed: u8,
    asked: RefCell<Vec<String>>,
    budget: Budget,
}

impl TestScope {
    fn new(variables: Value) -> Self {
        let variables = serde_json::from_value(variables).unwrap();
        Self { variables, seed: 0, asked: RefCell::default(), budget: Budget::default() }
    }
}

impl Scope for TestScope {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, Error> {
        self.asked.borrow_mut().push(name.to_owned());
        if name == "broken" {
            return Err(Error::Scope("the lookup failed".into()));
        }
        Ok(self.variables.get(name).cloned())
    }

    fn random_seed(&self) -> [u8; 32] {
        [self.seed; 32]
    }

    fn now(&self) -> jiff::Timestamp {
        "2030-01-02T03:04:05.678Z".parse().unwrap()
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }

    fn budget(&self) -> &Budget {
        &self.budget
    }
}

fn search(expression: &str, variables: Value) -> Result<Value, Error> {
    Query::compile(expression)?.search(&TestScope::new(variables))
}

/// Checks pairs of an expression and its result in JSON.
fn check(cases: &[(&str, &str)]) {
    let variables = json!({"a": {
        "s": "str", "n": 1, "z": null, "ll": [[1, 2], [3]],
        "l": [{"k": 1}, {"j": 2}, {"k": 3}], "m": {"p": {"k": 1}, "q": {"j": 1}},
    }});
    for (expression, expected) in cases {
        let found = search(expression, variables.clone());
        let expected = (*expected != FAILS).then(|| serde_json::from_str::<Value>(expected).unwrap());
        assert_eq!(found.as_ref().ok(), expected.as_ref(), "{expression} gave {found:?}");
    }
}

fn dotted_paths(add: impl FnOnce(&mut Reads)) -> Vec<String> {
    let mut reads = Reads::default();
    add(&mut reads);
    reads.paths.iter().map(|path| path.join(".")).collect()
}
