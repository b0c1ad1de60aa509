//! What a command must know of the controller, read from its Deployment.

use anyhow::{Result, bail};
use serde_json::Value;

use crate::{
    api::{resource::Resource, selection::Selection},
    cli::output,
    cluster::{ApiError, Client},
};

const LABEL: &str = "app.kubernetes.io/name=offshoot";
/// Standalone, and beside Kyverno. Not every namespace, because a tenant can put that label on a Deployment too.
const USUAL_NAMESPACES: [&str; 2] = ["offshoot", "kyverno"];

pub struct Installation {
    pub namespace: String,
    /// Null if there is no Deployment to be seen.
    pod: Value,
}

impl Installation {
    pub async fn find(client: &Client, namespace: Option<&str>) -> Result<Self> {
        let kind = Resource::new("apps/v1", "Deployment", "deployments", true);
        let candidates = namespace.map_or(USUAL_NAMESPACES.to_vec(), |namespace| vec![namespace]);
        for namespace in &candidates {
            match client.read(&Selection::all(&kind).within(*namespace).labelled(LABEL)).await {
                Ok(found) => {
                    if let Some(raw) = found.first() {
                        let pod = raw.parse(&kind)?["spec"]["template"]["spec"].clone();
                        return Ok(Self { namespace: (*namespace).into(), pod });
                    }
                }
                Err(error @ ApiError::Transport(_)) => bail!("cannot reach the cluster: {error}"),
                Err(error) => {
                    output::warning(format_args!("cannot read the controller's flags in {namespace}: {error}"))
                }
            }
        }
        Ok(Self { namespace: candidates.first().copied().unwrap_or_default().into(), pod: Value::Null })
    }

    pub fn service_account(&self) -> &str {
        self.pod["serviceAccountName"].as_str().unwrap_or("offshoot")
    }

    /// The value that the controller is given for a flag.
    pub fn flag(&self, name: &str) -> Option<String> {
        let containers = self.pod["containers"].as_array()?;
        let container = containers.iter().find(|container| container["name"] == "offshoot")?;
        let words: Vec<&str> = container["args"].as_array()?.iter().filter_map(Value::as_str).collect();
        let value = words.iter().enumerate().find_map(|(index, word)| match word.strip_prefix(name)? {
            "" => words.get(index + 1).copied(),
            rest => rest.strip_prefix('='),
        })?;
        Some(value.replace("$(POD_NAMESPACE)", &self.namespace))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_flag_is_found_in_either_spelling() {
        let cases = [
            (json!(["run", "--namespace=a"]), Some("a")),
            (json!(["run", "--namespace", "b"]), Some("b")),
            (json!(["--namespaced-deny-kinds=c", "--namespace=$(POD_NAMESPACE)"]), Some("home")),
            (json!(["--namespaced-deny-kinds", "c"]), None),
        ];
        for (args, expected) in cases {
            let pod = json!({"containers": [{"name": "proxy", "args": ["--namespace=x"]}, {"name": "offshoot", "args": args}]});
            assert_eq!(
                Installation { namespace: "home".into(), pod }.flag("--namespace").as_deref(),
                expected,
                "{args}"
            );
        }
    }
}
