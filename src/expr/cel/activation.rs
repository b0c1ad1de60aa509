//! One evaluation, and what it remembers.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::destination::{self, Destination};
use super::eval::{Evaluator, is_fatal};
use super::json::{from_json, to_json};
use super::tree::ROOTS;
use super::val::Val;
use super::{Host, Program, Variables, YamlTemplate};
use crate::expr::error::excerpt;
use crate::expr::{Budget, Error};

/// Evaluates a policy's expressions for one set of roots. Roots and variables are read on first use and then kept.
pub struct Activation<'a> {
    pub(super) variables: &'a Variables,
    pub(super) host: &'a dyn Host,
    results: RefCell<BTreeMap<usize, Result<Val, Error>>>,
    roots: [OnceCell<Option<Arc<Value>>>; ROOTS.len()],
    /// The parts of roots that have been converted, by their address, which `roots` keeps from being reused.
    converted: RefCell<BTreeMap<usize, Val>>,
}

impl<'a> Activation<'a> {
    pub fn new(variables: &'a Variables, host: &'a dyn Host) -> Self {
        Self { variables, host, results: RefCell::default(), roots: Default::default(), converted: RefCell::default() }
    }

    pub fn holds(&self, program: &Program) -> Result<bool, Error> {
        Evaluator::new(self).condition(&program.root)
    }

    /// `None` when the result is itself a `resource.Get` that found nothing.
    pub fn evaluate(&self, program: &Program) -> Result<Option<Value>, Error> {
        let budget = self.budget();
        budget.temporarily(|| match self.run(program)? {
            Val::Absent(_) => Ok(None),
            result => budget.keep_result(|| to_json(&result, budget)).map(Some),
        })
    }

    /// The objects of every document that is not empty, with lists and List objects expanded.
    pub fn render(&self, template: &YamlTemplate) -> Result<Vec<Value>, Error> {
        template.render(self)
    }

    /// Where each `generator.Apply` of the program would put its objects.
    pub fn destinations(&self, program: &Program) -> Vec<Destination> {
        destination::of_calls(self, &program.root)
    }

    pub(super) fn budget(&self) -> &'a Budget {
        self.host.budget()
    }

    pub(super) fn run(&self, program: &Program) -> Result<Val, Error> {
        Evaluator::new(self).pass(&program.root)
    }

    pub(super) fn variable(&self, index: usize) -> Result<Val, Error> {
        if let Some(known) = self.results.borrow().get(&index) {
            return known.clone();
        }
        let Some((name, program)) = self.variables.entries.get(index) else {
            return Err(Error::Scope("an expression was evaluated with another policy's variables".into()));
        };
        let result = self.budget().lastingly(|| self.run(program)).map_err(|error| in_variable(name, error));
        if !result.as_ref().is_err_and(is_fatal) {
            self.results.borrow_mut().insert(index, result.clone());
        }
        result
    }

    pub(super) fn root(&self, index: usize) -> Result<&Value, Error> {
        let (Some(cell), Some(name)) = (self.roots.get(index), ROOTS.get(index)) else { return Ok(&Value::Null) };
        if cell.get().is_none() {
            let supplied = self.host.variable(name)?;
            cell.get_or_init(|| supplied);
        }
        Ok(cell.get().and_then(Option::as_deref).unwrap_or(&Value::Null))
    }

    /// Converts a part of what [`Self::root`] returned, once however often a loop comes back to it.
    pub(super) fn convert(&self, part: &Value) -> Result<Val, Error> {
        let address = std::ptr::from_ref(part).addr();
        if let Some(known) = self.converted.borrow().get(&address) {
            return Ok(known.clone());
        }
        let budget = self.budget();
        let copy = budget.temporarily(|| budget.copy(part))?;
        let val = budget.lastingly(|| from_json(copy, budget))?;
        self.converted.borrow_mut().insert(address, val.clone());
        Ok(val)
    }
}

/// Names the variable in which an error first arose.
fn in_variable(name: &str, error: Error) -> Error {
    const PREFIX: &str = "variables.";
    reworded(
        error,
        |cause| if cause.starts_with(PREFIX) { cause } else { format!("{PREFIX}{}: {cause}", excerpt(name)) },
    )
}

/// Leaves the host's own errors as they are, so that it can recognise them.
pub(super) fn reworded(error: Error, reword: impl FnOnce(String) -> String) -> Error {
    match error {
        Error::UnknownKey(cause) => Error::UnknownKey(reword(cause)),
        Error::Syntax(cause) => Error::Syntax(reword(cause)),
        Error::Type(cause) => Error::Type(reword(cause)),
        Error::Limit(cause) => Error::Limit(reword(cause)),
        Error::Scope(_) => error,
    }
}
