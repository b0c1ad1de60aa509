//! The warnings that Kyverno gives about a classic policy, in its words where tools look for them.

use serde_json::Value;

use crate::api::object::items;

const STALE_TARGET: &str = "no synchronization will be performed to the old target resource upon policy updates";
const WHERE_IT_GOES: [&str; 6] = ["apiVersion", "kind", "namespace", "name", "clone", "cloneList"];
const CHOICE_OF_KIND: [&str; 4] = ["apiVersion", "kind", "clone", "cloneList"];

fn generate_rules(policy: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let rules = items(&policy["spec"]["rules"]).iter().filter(|rule| rule["generate"].is_object());
    rules.map(|rule| (rule["name"].as_str().unwrap_or_default(), &rule["generate"]))
}

fn targets(generate: &Value) -> impl Iterator<Item = [&Value; 6]> {
    [generate].into_iter().chain(items(&generate["foreach"])).map(|target| WHERE_IT_GOES.map(|field| &target[field]))
}

pub fn of_policy(policy: &Value, old: &Value) -> Vec<String> {
    let mut warnings = Vec::new();
    for (name, before) in generate_rules(old) {
        let now = generate_rules(policy).find(|(rule_name, _)| *rule_name == name);
        if now.is_none_or(|(_, now)| targets(before).any(|target| targets(now).all(|remaining| remaining != target))) {
            warnings.push(format!("{STALE_TARGET}: rule {name} is removed, or names another target or source"));
        }
    }
    for (name, generate) in generate_rules(policy) {
        let computed = CHOICE_OF_KIND.iter().filter(|field| generate[field].to_string().contains("{{"));
        warnings.extend(
            computed
                .map(|field| format!("rule {name}: generate.{field} has a variable, so rights are not fully checked")),
        );
    }
    warnings
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_changed_target_or_a_computed_kind_is_warned_of() {
        let policy = |generate: Value| json!({"spec": {"rules": [{"name": "r", "generate": generate}]}});
        let old = policy(json!({"kind": "Secret", "name": "a", "data": {}}));
        let cases = [
            (policy(json!({"kind": "Secret", "name": "a", "data": {"type": "new"}})), 0),
            (policy(json!({"kind": "Secret", "name": "b"})), 1),
            (policy(json!({"kind": "{{ kind }}", "name": "a"})), 2),
            (json!({"spec": {"rules": []}}), 1),
        ];
        for (new, expected) in cases {
            assert_eq!(of_policy(&new, &old).len(), expected, "{new}");
        }
    }
}
