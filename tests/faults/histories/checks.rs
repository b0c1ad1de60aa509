//! Compares the cluster with the model. Each check returns what is wrong.

use std::collections::BTreeMap;

use super::history::{Slot, TENANTS};
use super::model::Model;
use super::stage::Stage;
use crate::fixtures::*;
use crate::support::audit::Calls;

pub fn end_state(stage: &Stage, model: &Model) -> Vec<String> {
    let mut found = BTreeMap::new();
    for namespace in (0..TENANTS).map(|tenant| stage.namespace(tenant)) {
        for object in stage.api.list(CONFIG_MAP, &namespace) {
            found.insert(CONFIG_MAP.at(&namespace, object["metadata"]["name"].as_str().unwrap()).to_string(), object);
        }
    }
    let mut wrong = Vec::new();
    for slot in model.slots() {
        let (address, allowed) = (stage.downstream(slot), model.allowed(slot));
        let object = found.remove(&address.to_string()).unwrap_or_default();
        let data_of = |content: &Option<String>| content.as_ref().map_or(Value::Null, |value| json!({"value": value}));
        let owner = &object["metadata"]["labels"]["generate.kyverno.io/policy-name"];
        if !allowed.iter().any(|content| data_of(content) == object["data"] && content.is_none() == object.is_null()) {
            wrong.push(format!("{address} holds {}, but the model allows {allowed:?}", object["data"]));
        } else if model.is_kept_in_step(slot) && *owner != stage.policy(slot.policy).name {
            wrong.push(format!("{address} is labelled as made by {owner}"));
        }
    }
    wrong.extend(found.keys().map(|address| format!("no rule makes {address}")));
    wrong
}

/// Every policy's status is current and tells of no fault that is over, and no UpdateRequest has outlived its policy.
pub fn reports(stage: &Stage) -> Vec<String> {
    let (policies, mut wrong) = (stage.api.list(CLUSTER_POLICY, ""), Vec::new());
    for policy in policies.iter().filter(|policy| !has_final_status(stage, policy)) {
        wrong.push(format!("policy {} has a stale status: {}", policy["metadata"]["name"], policy["status"]));
    }
    for request in stage.api.list(UPDATE_REQUEST, OWN_NAMESPACE) {
        let owner = &request["spec"]["policy"];
        if !policies.iter().any(|policy| policy["metadata"]["name"] == *owner) {
            wrong.push(format!("UpdateRequest {} has outlived policy {owner}", request["metadata"]["name"]));
        }
    }
    wrong
}

fn has_final_status(stage: &Stage, policy: &Value) -> bool {
    let condition = &policy["status"]["conditions"][0];
    let message = condition["message"].as_str().unwrap_or_default();
    let source = policy["spec"]["rules"][0]["generate"]["clone"]["name"].as_str();
    let lacks_source = || source.is_some_and(|name| stage.api.get(&CONFIG_MAP.at(&stage.library(), name)).is_none());
    condition["status"] == "True"
        && condition["observedGeneration"] == policy["metadata"]["generation"]
        && (message == "Ready" || message.ends_with("not found: create it") && lacks_source())
}

/// `uids` are those at the baseline, less what users deleted.
pub fn nothing_wanted_was_lost(
    stage: &Stage,
    model: &Model,
    uids: &BTreeMap<Slot, Value>,
    calls: &Calls,
) -> Vec<String> {
    let (deletes, mut wrong) = (calls.downstream_deletes().matching(|call| call.code < 300), Vec::new());
    for slot in model.slots().into_iter().filter(|slot| !model.may_have_been_deleted(*slot)) {
        let address = stage.downstream(slot);
        if deletes.on(&address).count() > 0 {
            wrong.push(format!("the controller deleted {address}, which it always had to keep"));
        }
        if uids.get(&slot).is_some_and(|uid| uid_of(stage, slot).as_ref() != Some(uid)) {
            wrong.push(format!("{address} did not keep its UID"));
        }
    }
    let others = calls
        .downstream_writes()
        .matching(|call| call.resource != CONFIG_MAP.plural || call.namespace == stage.library());
    wrong.extend(others.0.iter().map(|call| format!("the controller wrote to what is no downstream: {call:?}")));
    wrong
}

pub fn uid_of(stage: &Stage, slot: Slot) -> Option<Value> {
    stage.api.get(&stage.downstream(slot)).map(|mut object| object["metadata"]["uid"].take())
}
