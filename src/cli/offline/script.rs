//! What a test dictates of a run: its one trigger, and variables for each rule.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::{
        object::{merge, put, take},
        policy::Operation,
        resource::ObjectKey,
    },
    plan::Inputs,
    policy::RuleId,
};

pub struct Script<'s> {
    pub trigger: &'s ObjectKey,
    /// A map from a variable's name to its value. That of `request` is laid over the real one.
    pub variables: &'s dyn Fn(&RuleId) -> Value,
}

impl Script<'_> {
    /// Puts what it says of the request into a rule's inputs, and returns the other variables.
    pub fn direct(&self, inputs: &mut Inputs) -> Value {
        let mut variables = (self.variables)(&inputs.rule.id);
        let (Some(mut request), Some(admission)) = (take(&mut variables, &["request"]), &mut inputs.admission) else {
            return variables;
        };
        let admission = Arc::make_mut(admission);
        if let Some(overlay) = take(&mut request, &["object"]) {
            merge(&mut inputs.object, &overlay);
        }
        if let Some(overlay) = take(&mut request, &["oldObject"]) {
            match (admission.operation, &mut inputs.old_object) {
                (Operation::Delete, _) => merge(&mut inputs.object, &overlay),
                (Operation::Update, Some(old)) => merge(old, &overlay),
                _ => put(&mut request, &["oldObject"], overlay),
            }
        }
        merge(&mut admission.request, &request);
        variables
    }
}
