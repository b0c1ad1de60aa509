//! `PolicyException`: triggers that a rule leaves alone.

use jiff::Timestamp;

use super::{matcher::Matcher, projection::Projection, webhook_filter::WebhookFilter};
use crate::{
    api::{cel_policy::PolicyReference, exception::ExceptedRules},
    expr::{Conditions, glob_match},
    policy::document::{
        id::{Family, PolicyId, RuleId},
        problem::Located,
    },
};

#[derive(Debug)]
pub struct Exception {
    /// With its namespace, as `namespace/name`.
    pub name: String,
    pub(in crate::policy) terms: Terms,
    pub projection: Projection,
}

#[derive(Debug)]
pub enum Terms {
    Classic {
        rules: Vec<ExceptedRules>,
        matcher: Matcher,
        conditions: Conditions,
    },
    Cel(CelException),
    /// It is no `PolicyException`, but spares whatever the settings keep from Kyverno's webhooks.
    Webhooks(WebhookFilter),
}

impl Exception {
    pub fn names(&self, rule: &RuleId) -> bool {
        match &self.terms {
            Terms::Classic { rules, .. } => rules.iter().any(|entry| {
                PolicyId::from_reference(Family::Classic, &entry.policy_name) == rule.policy
                    && entry.rule_names.iter().any(|glob| glob_match(glob, &rule.name))
            }),
            Terms::Cel(exception) => exception.names(&rule.policy),
            Terms::Webhooks(_) => true,
        }
    }

    /// A field that only an admission request shows. Without one, the filter that has it matches nothing.
    pub fn requester_field(&self) -> Option<String> {
        if let Terms::Classic { matcher, .. } = &self.terms { matcher.admission_field() } else { None }
    }

    pub fn has_expired(&self, now: Timestamp) -> bool {
        matches!(&self.terms, Terms::Cel(exception) if exception.expires_at.is_some_and(|end| end <= now))
    }

    pub fn tests_namespace_labels(&self) -> bool {
        match &self.terms {
            Terms::Classic { matcher, .. } => matcher.tests_namespace_labels(),
            Terms::Cel(exception) => exception.reads_namespace,
            Terms::Webhooks(filter) => filter.tests_namespace_labels(),
        }
    }
}

/// The `PolicyException` of CEL policies.
#[derive(Debug)]
pub struct CelException {
    pub policies: Vec<PolicyReference>,
    pub conditions: Vec<Located>,
    pub images: Vec<String>,
    pub values: Vec<String>,
    pub reads_namespace: bool,
    pub expires_at: Option<Timestamp>,
}

impl CelException {
    fn names(&self, policy: &PolicyId) -> bool {
        let kind = &policy.key().resource.kind;
        let is_named = |name: &str| name == &*policy.name || PolicyId::from_reference(policy.family, name) == *policy;
        self.policies.iter().any(|reference| reference.kind == *kind && is_named(&reference.name))
    }
}
