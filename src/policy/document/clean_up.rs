//! What a policy says is to become of its downstreams when it goes. That can be read even if it does not compile.

use serde_json::Value;

use crate::api::{
    object::{Object, items},
    resource::Text,
};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CleanUp {
    pub synchronize: bool,
    /// `orphanDownstreamOnPolicyDelete`, if it is written out.
    pub orphan: Option<bool>,
}

/// By the name of the rule.
pub fn clean_up_settings(policy: &Value) -> Vec<(Text, CleanUp)> {
    let read =
        |synchronize: &Value, orphan: &Value| CleanUp { synchronize: *synchronize == true, orphan: orphan.as_bool() };
    let Some(rules) = policy["spec"].get("rules") else {
        let switch = |name: &str| &policy["spec"]["evaluation"][name]["enabled"];
        return vec![(
            policy.meta("name").into(),
            read(switch("synchronize"), switch("orphanDownstreamOnPolicyDelete")),
        )];
    };
    let of_rule = |rule: &Value| {
        // A rule that has come to patch leaves behind what it once generated.
        let generate = rule.get("generate").or(rule["mutate"].get("targets").map(|_| &Value::Null))?;
        Some((
            rule["name"].as_str()?.into(),
            read(&generate["synchronize"], &generate["orphanDownstreamOnPolicyDelete"]),
        ))
    };
    items(rules).iter().filter_map(of_rule).collect()
}
