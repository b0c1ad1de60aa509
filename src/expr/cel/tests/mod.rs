//! Tests of the module through its public API.

mod compiling;
mod fuzz;
mod host;
mod language;
mod libraries;
mod limits;
mod templates;
mod uses;

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Activation, Dialect, Host, HttpCall, Lookup, Program, Variables};
use crate::expr::{Budget, Error, Scope};

const CLUSTER: Dialect = Dialect { namespaced: false, generates: true };
const NAMESPACED: Dialect = Dialect { namespaced: true, generates: true };
/// Stands for Secret data: no message may contain it.
const SECRET: &str = "hunter2";

/// An object named `absent` does not exist, one named `pending` has no answer yet, and any other is a Secret.
#[derive(Default)]
struct TestHost {
    budget: Budget,
    roots_asked: RefCell<Vec<String>>,
    found: RefCell<Vec<Lookup>>,
    applied: RefCell<Vec<(Option<String>, Value)>>,
    absent: RefCell<Vec<Lookup>>,
}

fn secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"password": SECRET}})
}

impl Scope for TestHost {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, Error> {
        self.roots_asked.borrow_mut().push(name.to_owned());
        let object = json!({
            "metadata": {"name": "web", "namespace": "shop", "labels": {"app": "a", "x/y": "b"}},
            "spec": {"replicas": 2, "ratio": 0.5, "nothing": null, "ports": [{"port": 80}, {"name": "tls"}]},
            "data": {"password": SECRET, "code": "(( 1 + 1 ))", "yaml": "a\nb: c"},
        });
        Ok((name == "object").then(|| Arc::new(object)))
    }

    fn random_seed(&self) -> [u8; 32] {
        [7; 32]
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

impl Host for TestHost {
    fn find(&self, lookup: &Lookup) -> Result<Vec<Value>, Error> {
        self.found.borrow_mut().push(lookup.clone());
        match lookup.name.as_deref() {
            Some("absent") => Ok(Vec::new()),
            Some("pending") => Err(Error::Scope("no answer yet".into())),
            Some(name) => Ok(vec![secret(name)]),
            None => Ok(vec![secret("a"), secret("b")]),
        }
    }

    fn post(&self, lookup: &Lookup, body: &Value) -> Result<Value, Error> {
        Ok(json!({"plural": lookup.plural, "namespace": lookup.namespace, "body": body}))
    }

    fn plural_of(&self, _: &str, kind: &str) -> Result<String, Error> {
        Ok(format!("{}s", kind.to_lowercase()))
    }

    fn http(&self, call: &HttpCall) -> Result<(u16, String), Error> {
        Ok(match call.url.as_str() {
            "text" => (404, "gone".into()),
            "list" => (200, "[1]".into()),
            _ => (200, json!({"headers": call.headers, "ca": call.ca_bundle, "sent": call.body}).to_string()),
        })
    }

    fn global_context(&self, name: &str, projection: &str) -> Result<Value, Error> {
        Ok(json!([name, projection]))
    }

    fn apply(&self, namespace: Option<&str>, object: Value) -> Result<(), Error> {
        self.applied.borrow_mut().push((namespace.map(str::to_owned), object));
        Ok(())
    }

    fn source_absent(&self, lookup: &Lookup) {
        self.absent.borrow_mut().push(lookup.clone());
    }
}

impl TestHost {
    fn run(&self, variables: &[(&str, &str)], text: &str, dialect: Dialect) -> Result<Option<Value>, Error> {
        let variables = Variables::compile(variables, dialect).map_err(|(_, error)| error)?;
        Activation::new(&variables, self).evaluate(&Program::compile(text, &variables, dialect)?)
    }
}

fn evaluate(text: &str) -> Result<Option<Value>, Error> {
    TestHost::default().run(&[], text, CLUSTER)
}

/// Checks expressions that must each be true, and reports all that are not.
fn check_true(cases: &[&str]) {
    let outcomes = cases.iter().map(|text| (text, evaluate(text)));
    let wrong: Vec<_> = outcomes.filter(|(_, found)| *found != Ok(Some(json!(true)))).collect();
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Checks pairs of an expression that compiles and a part of its error.
fn check_fails(cases: &[(&str, &str)]) {
    for (text, cause) in cases {
        Program::compile(text, &Variables::default(), CLUSTER).unwrap();
        let message = evaluate(text).expect_err(text).to_string();
        assert!(message.contains(cause) && !message.contains(SECRET), "{text} gave {message}");
    }
}
