//! Turns a policy or an exception into its compiled form, or says what is wrong with it.
//!
//! Owns every check that needs no cluster, and the digests of rules and targets that stamps and ledgers store. The
//! result depends on the document alone.
//!
//! May call `rule` and the folders below it.

mod cel;
mod classic;
mod exception;
mod generation;
mod slips;
mod waves;
mod webhook_filter;

use std::sync::Arc;

use serde_json::Value;

pub use classic::count_rules;

use crate::{
    api::{labels::KEEP_PATCHED, object::Object},
    policy::{
        document::{
            account::Account,
            brake::BrakeSettings,
            controls::at,
            id::{Family, PolicyId},
            problem::Problem,
        },
        rule::model::Policy,
    },
};

pub fn compile(object: &Value) -> Result<Policy, Problem> {
    let family = object["kind"].as_str().and_then(Family::of_kind).unwrap_or_default();
    let id = PolicyId::new(family, object.meta("namespace"), object.meta("name"));
    let policy = if family.is_classic() { classic::compile(id, object) } else { cel::compile(id, object) }?;
    check_keeping(&policy)?;
    Ok(Policy {
        account: Account::of_policy(object)?,
        brake: BrakeSettings::read(object)?,
        waves: waves::compile(object, &policy)?.map(Arc::new),
        ..policy
    })
}

/// A patch can be kept only if it can be made again from what is in the cluster.
fn check_keeping(policy: &Policy) -> Result<(), Problem> {
    if !policy.rules.iter().any(|rule| rule.shaping.keeps_patched) {
        return Ok(());
    }
    let mut patches = policy.rules.iter().filter(|rule| rule.patches()).peekable();
    if patches.peek().is_none() {
        return Err(at(KEEP_PATCHED, "no rule of this policy patches: remove it, and use synchronize"));
    }
    match patches.find(|rule| rule.admission.is_some() || rule.reads_old_object || rule.matcher.runs_on_delete()) {
        Some(rule) => {
            let why =
                "it runs on a request, a deletion or oldObject, which cannot be had again: move it to another policy";
            Err(at(KEEP_PATCHED, why).in_rule(&rule.id.name))
        }
        None => Ok(()),
    }
}
