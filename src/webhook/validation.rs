//! Refuses at `kubectl apply` a policy that the controller would report as invalid, or could not carry out.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    Knowledge,
    escalation::{self, Grant},
    review::ReviewResponse,
    rights, warnings,
};
use crate::{
    api::{object::put, resource::well_known},
    cluster::{Client, Reviewed},
    policy::{self, Account, Exception, Policy, Problem, Tenancy},
};

/// Roles aggregate and CRDs register a moment after they are applied, often in the same `kubectl apply`.
const LOOK_AGAIN_FOR: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const MAX_ROLES_CHECKED: usize = 3;

pub struct Validator {
    pub client: Client,
    pub knowledge: Arc<dyn Knowledge>,
    pub tenancy: Tenancy,
}

#[derive(Default)]
struct Validation {
    verdict: ReviewResponse,
    /// It may be different in a moment.
    is_provisional: bool,
}

impl Validator {
    pub async fn judge(&self, request: &Value) -> ReviewResponse {
        let (mut object, old) = (request["object"].clone(), &request["oldObject"]);
        // A policy that has become invalid must still be annotated, and lose its finalizers.
        if object["spec"] == old["spec"] && policy::compiled_annotations(&object) == policy::compiled_annotations(old) {
            return ReviewResponse::default();
        }
        put(&mut object, &["metadata", "namespace"], request["namespace"].clone());
        if object["kind"] == well_known::EXCEPTION.kind {
            return ReviewResponse {
                refusal: Exception::compile(&object).err().map(|why| why.to_string()),
                warnings: Vec::new(),
            };
        }
        let mut verdict = match policy::compile(&object) {
            Ok(policy) => {
                let mut verdict = self.check_patiently(&policy, &request["userInfo"]).await;
                verdict.warnings.extend(self.unbindable_roles(&object, &policy).await);
                verdict
            }
            Err(problem) => ReviewResponse { refusal: Some(problem.to_string()), warnings: Vec::new() },
        };
        verdict.warnings.splice(0..0, warnings::of_policy(&object, old));
        verdict
    }

    /// The right may be in the same `kubectl apply`, so it is only worth a warning.
    async fn unbindable_roles(&self, object: &Value, policy: &Policy) -> Vec<String> {
        let Some(id) = policy.rules.first().map(|rule| &rule.id.policy) else { return Vec::new() };
        let account = self.tenancy.scope_of(id, policy.account.as_ref()).account().cloned();
        let user = account.as_ref().map(Account::user_info);
        let (who, mut warnings) = (user.as_ref().map_or(Reviewed::Ourselves, Reviewed::User), Vec::new());
        for grant in Grant::spelt_out(object, policy).iter().take(MAX_ROLES_CHECKED) {
            if let Ok(Some(lacked)) = escalation::lacked(&self.client, who, grant, &id.namespace).await {
                let who = account.as_ref().map_or("the controller".into(), Account::to_string);
                warnings.push(format!("{who} lacks {lacked}: see `offshoot rbac`"));
            }
        }
        warnings
    }

    async fn check_patiently(&self, policy: &Policy, author: &Value) -> ReviewResponse {
        let deadline = Instant::now() + LOOK_AGAIN_FOR;
        loop {
            let Validation { verdict, is_provisional } = self.check(policy, author).await;
            if !is_provisional || Instant::now() >= deadline {
                return verdict;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn check(&self, policy: &Policy, author: &Value) -> Validation {
        let mut findings = Validation::default();
        let warnings = &mut findings.verdict.warnings;
        warnings.extend(policy.notices.iter().chain(&policy.foreign).map(Problem::to_string));
        let Some(catalog) = self.knowledge.catalog() else {
            // Without the kinds, a tenant's policy would get in with nobody's rights checked.
            findings.verdict.refusal = Some("the controller is starting: try again".into());
            return Validation { is_provisional: true, ..findings };
        };
        let mut refusals = Vec::new();
        for rule in &policy.rules {
            let scope = self.tenancy.scope_of(&rule.id.policy, policy.account.as_ref());
            let named = |message: &dyn ToString| format!("rule {}: {}", rule.id.name, message.to_string());
            let binding = match policy::bind(rule, &catalog, &scope) {
                Ok(binding) => binding,
                Err(problem) => {
                    findings.verdict.refusal = Some(named(&problem));
                    return Validation { is_provisional: false, ..findings };
                }
            };
            let unknown: Vec<_> = binding.unknown_triggers.iter().chain(&binding.unknown_targets).collect();
            if !unknown.is_empty() {
                self.knowledge.rediscover();
            }
            findings.is_provisional |= !unknown.is_empty();
            warnings.extend(unknown.into_iter().chain(&binding.notices).map(|problem| named(problem)));

            let mut needed = policy::rights(rule, &catalog, &scope);
            // A kind that comes later would be written with nobody's rights checked.
            needed.writes_unnamed_kinds |= !binding.unknown_targets.is_empty();
            let ours = match scope.account() {
                Some(account) => {
                    warnings
                        .extend(rights::lacked_by_account(&self.client, &needed, account).await.map(|why| named(&why)));
                    None
                }
                None => rights::lacked_by_controller(&self.client, &needed).await,
            };
            let theirs = match scope.tenant() {
                Some(namespace) => rights::lacked_by_author(&self.client, &needed, author, namespace).await,
                None => None,
            };
            findings.is_provisional |= ours.is_some() || theirs.is_some();
            if rule.is_cel() { &mut *warnings } else { &mut refusals }.extend(ours.map(|why| named(&why)));
            refusals.extend(theirs.map(|why| named(&why)));
        }
        findings.verdict.refusal = Some(refusals.join("; ")).filter(|text| !text.is_empty());
        findings
    }
}
