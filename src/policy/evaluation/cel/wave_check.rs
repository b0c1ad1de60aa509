//! Evaluates a wave's check on one downstream.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    expr::{
        Budget, Error, Scope,
        cel::{Activation, Host, HttpCall, Lookup, Variables},
    },
    policy::rule::waves::WaveCheck,
};

pub fn passes_check(check: &WaveCheck, downstream: Value, now: jiff::Timestamp) -> Result<bool, Error> {
    let host = OneObject { object: Arc::new(downstream), now, budget: Budget::default() };
    Activation::new(&Variables::default(), &host).holds(&check.program)
}

struct OneObject {
    object: Arc<Value>,
    now: jiff::Timestamp,
    budget: Budget,
}

fn refuse<T>() -> Result<T, Error> {
    Err(Error::Scope("a wave's check can read nothing but `object`".into()))
}

impl Scope for OneObject {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, Error> {
        if name == "object" { Ok(Some(self.object.clone())) } else { refuse() }
    }

    fn random_seed(&self) -> [u8; 32] {
        Default::default()
    }

    fn now(&self) -> jiff::Timestamp {
        self.now
    }

    fn default_registry(&self) -> &str {
        "docker.io"
    }

    fn budget(&self) -> &Budget {
        &self.budget
    }
}

impl Host for OneObject {
    fn find(&self, _: &Lookup) -> Result<Vec<Value>, Error> {
        refuse()
    }

    fn post(&self, _: &Lookup, _: &Value) -> Result<Value, Error> {
        refuse()
    }

    fn plural_of(&self, _: &str, _: &str) -> Result<String, Error> {
        refuse()
    }

    fn http(&self, _: &HttpCall) -> Result<(u16, String), Error> {
        refuse()
    }

    fn global_context(&self, _: &str, _: &str) -> Result<Value, Error> {
        refuse()
    }

    fn apply(&self, _: Option<&str>, _: Value) -> Result<(), Error> {
        refuse()
    }

    fn source_absent(&self, _: &Lookup) {}
}
