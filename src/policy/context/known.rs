//! The variables that each part of a rule may use.

use std::borrow::Cow;

use serde_json::Value;

use super::{entry::Entry, variables::element_names};
use crate::{
    api::policy::Any,
    expr::{Conditions, Reads},
    message::nearest,
    policy::document::problem::Problem,
};

#[derive(Clone)]
pub struct Known<'a>(Vec<Cow<'a, str>>);

impl<'a> Known<'a> {
    pub fn of_rule(context: &'a [Entry]) -> Self {
        Self(Vec::new()).with(["request", "images", "serviceAccountName", "serviceAccountNamespace"], context)
    }

    pub fn with<const N: usize>(&self, given: [&'a str; N], context: &'a [Entry]) -> Self {
        let added = given.into_iter().chain(context.iter().map(|entry| entry.name.as_str()));
        Self(self.0.iter().cloned().chain(added.map(Cow::Borrowed)).collect())
    }

    pub fn with_element(&self, depth: usize, context: &'a [Entry]) -> Self {
        let mut known = self.with([], context);
        known.0.extend(element_names(depth));
        known
    }

    /// Adds to `out` what `collect` finds, unless it names a variable that is not known here.
    pub fn check(&self, field: &str, out: &mut Reads, collect: impl FnOnce(&mut Reads)) -> Result<(), Problem> {
        let mut reads = Reads::default();
        collect(&mut reads);
        let mut roots = reads.paths.iter().filter_map(|path| path.first());
        match roots.find(|root| !self.0.iter().any(|known| known == *root)).map(String::as_str) {
            None => out.paths.extend(reads.paths),
            Some("target") => {
                let message = "target is known only in a patch, and in a target's own context and preconditions";
                return Err(Problem::at(field, message));
            }
            Some(root) => {
                let remedy = match nearest(root, self.0.iter().map(AsRef::as_ref)) {
                    Some(near) => format!("did you mean {near}?"),
                    None if matches!(root, "object" | "oldObject") => format!("write request.{root}"),
                    None => "add it to context, or quote it".into(),
                };
                return Err(Problem::at(field, format!("there is no variable {root:?}: {remedy}")));
            }
        }
        Ok(())
    }
}

pub fn conditions(document: Option<&Any>) -> Result<Conditions, Problem> {
    let compiled = Conditions::compile(document.map_or(&Value::Null, |document| &document.0));
    compiled.map_err(|failure| Problem::from(failure).under("preconditions"))
}
