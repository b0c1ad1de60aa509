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
mod webhook_filter;

use crate::policy::document::account::Account;
use serde_json::Value;

pub use classic::count_rules;

use crate::{
    api::object::Object,
    policy::{
        document::{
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
    Ok(Policy { account: Account::of_policy(object)?, ..policy })
}
