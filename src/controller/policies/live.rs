//! A policy as the cluster has it.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::{
        identity::{Uid, Version},
        labels,
        object::Digest,
        policy::RuleCount,
        raw::Raw,
        waves::Promotion,
    },
    plan::{History, MANAGER, Moment},
    policy::{self, Policy, Problem},
};

pub struct LivePolicy {
    pub uid: Uid,
    pub generation: i64,
    pub version: Version,
    pub created: i64,
    /// When the spec became what it is.
    pub edited: Moment,
    pub controls: Controls,
    pub compiled: Result<Arc<Policy>, Problem>,
    pub counts: RuleCount,
    pub status: Value,
    /// Its status says that Kyverno has run it, and we have not.
    pub is_served_by_kyverno: bool,
}

/// What the annotations under `offshoot.dev/` say.
#[derive(PartialEq)]
pub struct Controls {
    pub deletes_stateful: bool,
    pub is_suspended: bool,
    retry: String,
    promote: String,
    abort: String,
    /// A digest of the annotations that the rules are compiled with.
    compiled: u64,
}

impl Controls {
    pub fn of(raw: &Raw) -> Self {
        Self {
            deletes_stateful: raw.annotation(labels::DELETE_STATEFUL) == Some("true"),
            is_suspended: raw.annotation(labels::SUSPEND) == Some("true"),
            retry: raw.annotation(labels::RETRY).unwrap_or_default().into(),
            promote: raw.annotation(labels::PROMOTE).unwrap_or_default().into(),
            abort: raw.annotation(labels::ABORT).unwrap_or_default().into(),
            compiled: Digest::of(&policy::compiled_annotations(&raw.outline())).short(),
        }
    }

    /// Digests of the orders to promote and to abort, with zero for none. Ledgers store them.
    pub fn orders(&self) -> (u64, u64) {
        let digest = |order: &String| if order.is_empty() { 0 } else { Digest::of(order).short() };
        (digest(&self.promote), digest(&self.abort))
    }

    pub fn promotion(&self) -> Promotion {
        Promotion::read(&self.promote)
    }

    /// Whether the change from `old` is a reason to try the policy's waiting and failing work now.
    pub fn ask_for_retry(&self, old: &Self) -> bool {
        (old.is_suspended && !self.is_suspended) || old.retry != self.retry || old.compiled != self.compiled
    }
}

impl LivePolicy {
    pub fn compile(raw: &Raw, object: Result<Value, Problem>, controls: Controls) -> Self {
        Self {
            uid: raw.uid().into(),
            generation: raw.generation(),
            version: raw.version(),
            created: raw.created(),
            edited: Moment { version: raw.version(), time: History::of(raw).touched },
            controls,
            counts: object.as_ref().map(policy::count_rules).unwrap_or_default(),
            compiled: object.and_then(|object| policy::compile(&object)).map(Arc::new),
            status: raw.status().unwrap_or_default(),
            is_served_by_kyverno: is_served_by_kyverno(raw),
        }
    }

    pub fn would_compile_the_same(&self, raw: &Raw, controls: &Controls) -> bool {
        *self.uid == *raw.uid() && self.generation == raw.generation() && self.controls.compiled == controls.compiled
    }

    /// The reply to our status write can overtake the watch, so an older state is ignored.
    pub fn note_status(&mut self, raw: &Raw) {
        if *self.uid == *raw.uid() && raw.version() >= self.version {
            self.version = raw.version();
            self.status = raw.status().unwrap_or_default();
            self.is_served_by_kyverno = is_served_by_kyverno(raw);
        }
    }

    /// Whether a live read shows the policy as we have it, in all that bears on writing and deleting.
    pub fn agrees_with(&self, raw: &Raw) -> bool {
        let is_on = |switch| raw.annotation(switch) == Some("true");
        *self.uid == *raw.uid()
            && self.generation == raw.generation()
            && self.controls.compiled == Controls::of(raw).compiled
            && self.controls.is_suspended == is_on(labels::SUSPEND)
            && self.controls.deletes_stateful == is_on(labels::DELETE_STATEFUL)
    }

    /// The `Ready` condition as it is stored.
    pub fn condition(&self) -> &Value {
        &self.status.get("conditionStatus").unwrap_or(&self.status)["conditions"][0]
    }

    /// Whether its status shows that we have run rules of it, which we do only with a stored ledger.
    pub fn was_run_by_us(&self) -> bool {
        let (condition, counts) = (self.condition(), &self.status["rulecount"]);
        let had_rules = if condition["observedGeneration"] == self.generation {
            self.compiled.as_ref().is_ok_and(|policy| !policy.rules.is_empty())
        } else {
            counts.is_null() || counts["generate"] != 0 || counts["mutate"] != 0
        };
        had_rules && condition["status"] == "True" && !self.is_served_by_kyverno
    }

    pub fn was_reported_not_ready_by_us(&self) -> bool {
        let condition = self.condition();
        condition["status"] == "False"
            && condition["observedGeneration"] == self.generation
            && !self.is_served_by_kyverno
    }
}

fn is_served_by_kyverno(raw: &Raw) -> bool {
    let mut writers = raw.writers().iter().filter(|writer| writer.subresource.as_deref() == Some("status")).peekable();
    writers.peek().is_some() && writers.all(|writer| writer.manager.as_deref() != Some(MANAGER))
}
