//! What came of running policies on given objects.

use std::{fmt::Display, sync::Arc};

use serde_json::Value;

use crate::{
    api::{labels, object::take, resource::ObjectKey},
    cli::output,
    policy::RuleId,
};

/// What one rule did for one trigger of its kinds.
pub struct Outcome {
    pub rule: Arc<RuleId>,
    pub trigger: ObjectKey,
    /// The rule mutates, and does not generate.
    pub patches: bool,
    /// It mutates the trigger on its way in, which on a cluster is Kyverno's work.
    pub is_at_admission: bool,
    /// Why the rule did not run, without a capital or a full stop.
    pub skipped: Option<String>,
    /// All that the rule wants, also where an earlier rule has the same name.
    pub generated: Vec<Value>,
    /// The objects that it was tried on. For a mutation at admission, that is the trigger.
    pub targets: Vec<Target>,
    /// With any of these, the objects above are not all that is wanted.
    pub errors: Vec<Failure>,
}

pub struct Failure {
    /// The existing object that could not be patched. `None` if the rule fails for the trigger as a whole.
    pub target: Option<ObjectKey>,
    /// It names the file, line, rule and field.
    pub message: String,
}

pub struct Target {
    pub key: ObjectKey,
    /// As the rule left it, without the fields that were filled in for the API server.
    pub object: Value,
    pub is_changed: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Level {
    Note,
    Warning,
    Error,
}

/// What a person should be told, in the order in which it came up.
#[derive(Debug, Default)]
pub struct Remarks(pub Vec<(Level, String)>);

impl Remarks {
    pub fn add(&mut self, level: Level, message: impl Display) {
        self.0.push((level, message.to_string()));
    }

    pub fn at(&self, level: Level) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(its, _)| *its == level).map(|(_, message)| message.as_str())
    }

    pub fn print(&self) {
        for (level, message) in &self.0 {
            match level {
                Level::Note => output::note(message),
                Level::Warning => output::warning(message),
                Level::Error => output::error(message),
            }
        }
    }
}

#[derive(Default)]
pub struct Run {
    /// In the order in which they were settled.
    pub outcomes: Vec<Outcome>,
    /// What is generated, with the first of two objects that have one name; then the given objects that were changed.
    pub objects: Vec<Value>,
    /// The errors here are those of the outcomes, and those of policies that a cluster would refuse.
    pub remarks: Remarks,
}

/// Takes off the labels that say which policy, rule, trigger and source an object came from.
pub fn strip_bookkeeping(object: &mut Value) {
    if let Some(all) = object.pointer_mut("/metadata/labels").and_then(Value::as_object_mut) {
        // Another value of `managed-by`, such as a target's `Helm`, is the object's own.
        all.retain(|key, value| match key.as_str() {
            labels::MANAGED_BY => *value != labels::MANAGED_BY_KYVERNO,
            key => !labels::is_ownership(key),
        });
    }
    if object["metadata"]["labels"].as_object().is_none_or(|all| all.is_empty()) {
        take(object, &["metadata", "labels"]);
    }
}
