//! What the objects of a Kyverno install say about it, whatever its release is called.

use serde_json::Value;

use super::object::items;

/// Kyverno's admission controller makes it when it starts. It is cluster-scoped, so no tenant can fake it.
pub const WEBHOOK_CONFIGURATION: &str = "kyverno-resource-validating-webhook-cfg";
/// Selects the admission controller's Deployment. That one stays when the background controller's is removed.
pub const ADMISSION_CONTROLLER: &str = "app.kubernetes.io/component=admission-controller";
pub const DEFAULT_CONFIG_MAP: &str = "kyverno";

/// The namespace of the Service that Kyverno's webhooks call. `None` if they call a URL.
pub fn namespace_of(configuration: &Value) -> Option<&str> {
    items(&configuration["webhooks"])
        .iter()
        .find_map(|webhook| webhook["clientConfig"]["service"]["namespace"].as_str())
}

#[derive(Debug, Clone, PartialEq)]
pub struct AdmissionController {
    pub config_map: String,
    honours_exceptions: bool,
    exception_namespace: String,
    /// The user name whose writes it takes for the background controller's.
    pub background_user: Option<String>,
}

impl AdmissionController {
    /// `None` for a Deployment that has the label and is not Kyverno's.
    pub fn read(deployment: &Value) -> Option<Self> {
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        let container = containers.iter().find(|container| variable(container, "KYVERNO_NAMESPACE").is_some())?;
        let config_map = variable(container, "INIT_CONFIG").and_then(|entry| entry["value"].as_str());
        let words: Vec<&str> = items(&container["args"]).iter().filter_map(Value::as_str).collect();
        let switch = flag(&words, "enablePolicyException", true);
        Some(Self {
            config_map: config_map.unwrap_or(DEFAULT_CONFIG_MAP).into(),
            honours_exceptions: matches!(switch, Some("" | "1" | "t" | "T" | "true" | "True" | "TRUE")),
            exception_namespace: flag(&words, "exceptionNamespace", false).unwrap_or_default().into(),
            background_user: flag(&words, "backgroundServiceAccountName", false).map(Into::into),
        })
    }

    /// A name or `*`. Where none is given, Kyverno honours every exception of CEL policies and no other.
    pub fn exception_namespace(&self, is_classic: bool) -> Option<&str> {
        match self.exception_namespace.as_str() {
            _ if !self.honours_exceptions => None,
            "" => (!is_classic).then_some("*"),
            name => Some(name),
        }
    }
}

fn variable<'a>(container: &'a Value, name: &str) -> Option<&'a Value> {
    items(&container["env"]).iter().rfind(|entry| entry["name"] == name)
}

/// As Go reads flags: with one dash or two, and the last one counts. A switch takes a value only after `=`.
fn flag<'a>(words: &[&'a str], name: &str, is_switch: bool) -> Option<&'a str> {
    words.iter().enumerate().rev().find_map(|(index, word)| {
        match word.strip_prefix('-')?.trim_start_matches('-').strip_prefix(name)? {
            "" if is_switch => Some(""),
            "" => words.get(index + 1).copied(),
            rest => rest.strip_prefix('='),
        }
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn exceptions_count_where_the_flags_say() {
        let cases = [
            (json!([]), [None, None]),
            (json!(["--enablePolicyException=true", "--exceptionNamespace=ops"]), [Some("ops"); 2]),
            (json!(["-enablePolicyException", "-exceptionNamespace", "*"]), [Some("*"); 2]),
            (json!(["--enablePolicyException=true"]), [None, Some("*")]),
            (
                json!(["--enablePolicyException", "--exceptionNamespace=a", "--enablePolicyException=false"]),
                [None, None],
            ),
        ];
        for (args, expected) in cases {
            let containers = json!([{"name": "proxy"}, {"args": args, "env": [{"name": "KYVERNO_NAMESPACE"}]}]);
            let found = AdmissionController::read(&json!({"spec": {"template": {"spec": {"containers": containers}}}}));
            let found = found.unwrap();
            assert_eq!([true, false].map(|is_classic| found.exception_namespace(is_classic)), expected, "{args}");
            assert_eq!(found.config_map, "kyverno");
        }
    }
}
