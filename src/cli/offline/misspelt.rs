//! Documents that were meant as Kyverno's, and that a slip in their header makes something else.

use serde_json::Value;

use super::{bundle::is_of_kyverno, kinds::kyverno_kinds, schema::Crds};
use crate::{
    api::resource::split_api_version,
    message::nearest,
    policy::{Family, Problem},
};

const CLASSIC: &str = "kyverno.io";
const CEL: &str = "policies.kyverno.io";

/// `others` are searched for a CRD, which makes any group a real one.
pub fn misspelt_header<'o>(object: &Value, mut others: impl Iterator<Item = &'o Value>) -> Option<Problem> {
    let text = |field: &str| object[field].as_str().unwrap_or_default();
    let (kind, (group, _)) = (text("kind"), split_api_version(text("apiVersion")));
    if is_of_kyverno(object) {
        let near = nearest(kind, kyverno_kinds()).filter(|near| *near != kind)?;
        return Some(Problem::at("kind", format!("Kyverno has no such kind: did you mean {near}?")));
    }
    let near = nearest(group, [CLASSIC, CEL]);
    // Other projects have kinds named Policy and ClusterPolicy too, but in groups that are well-formed and their own.
    let is_meant = near.is_some()
        || (Crds::kinds().any(|ours| ours == kind) && (group.is_empty() || group.to_lowercase().contains("kyverno")));
    if !is_meant || others.any(|other| other["kind"] == "CustomResourceDefinition" && other["spec"]["group"] == group) {
        return None;
    }
    let meant = match (Family::of_kind(kind), near.unwrap_or(CLASSIC)) {
        (Some(Family::Classic), _) => format!("{CLASSIC}/v1"),
        (Some(_), _) | (None, CEL) => format!("{CEL}/v1"),
        (None, _) => format!("{CLASSIC}/v2"),
    };
    Some(Problem::at("apiVersion", format!("this is not Kyverno's API group, so nothing would run it: write {meant}")))
}
