//! What a command must know of the controller, read from its Deployment.

use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::{
    api::{object::items, resource::well_known, selection::Selection},
    cli::run::{MASS_DELETION_LIMIT, MASS_DELETION_WAIT},
    cluster::{ApiError, Client, kyverno_lease::KYVERNO_LEASE},
    plan::BrakeOptions,
    policy::Account,
};

const LABEL: &str = "app.kubernetes.io/name=offshoot";
/// Standalone, and beside Kyverno. Not every namespace, because a tenant can put that label on a Deployment too.
const USUAL_NAMESPACES: [&str; 2] = ["offshoot", "kyverno"];

pub struct Installation {
    pub namespace: String,
    pub unavailable_replicas: u64,
    /// Null if there is no Deployment to be seen.
    pod: Value,
    is_planned: bool,
    /// Where it may be, if no Deployment shows that.
    pub candidates: Vec<String>,
    /// Why the Deployment could not be read.
    pub unread: Option<ApiError>,
}

impl Installation {
    pub async fn find(client: &Client, namespace: Option<&str>) -> Result<Self> {
        let kind = &*well_known::DEPLOYMENT;
        let candidates = namespace.map_or(USUAL_NAMESPACES.to_vec(), |namespace| vec![namespace]);
        let mut unread = None;
        for namespace in &candidates {
            match client.read(&Selection::all(kind).within(*namespace).labelled(LABEL)).await {
                Ok(found) => {
                    if let Some(raw) = found.first() {
                        let deployment = raw.parse(kind)?;
                        return Ok(Self {
                            unavailable_replicas: deployment["status"]["unavailableReplicas"]
                                .as_u64()
                                .unwrap_or_default(),
                            ..Self::of_pod(namespace, deployment["spec"]["template"]["spec"].clone())
                        });
                    }
                }
                Err(error @ ApiError::Transport(_)) => bail!("cannot reach the cluster: {error}"),
                Err(error) => unread = unread.or(Some(error)),
            }
        }
        Ok(Self {
            candidates: candidates.iter().map(|namespace| (*namespace).into()).collect(),
            unread,
            ..Self::of_pod(candidates.first().copied().unwrap_or_default(), Value::Null)
        })
    }

    /// As the chart would install it beside Kyverno.
    pub fn planned(namespace: &str, account: &str) -> Self {
        let container = json!({"name": "offshoot", "args": ["--kyverno-namespace", namespace]});
        Self {
            is_planned: true,
            ..Self::of_pod(namespace, json!({"serviceAccountName": account, "containers": [container]}))
        }
    }

    fn of_pod(namespace: &str, pod: Value) -> Self {
        Self {
            namespace: namespace.into(),
            unavailable_replicas: 0,
            pod,
            is_planned: false,
            candidates: vec![namespace.into()],
            unread: None,
        }
    }

    pub fn exists(&self) -> bool {
        !self.pod.is_null() && !self.is_planned
    }

    pub fn account(&self) -> Account {
        let name = self.pod["serviceAccountName"].as_str().unwrap_or("offshoot");
        Account { namespace: self.namespace.as_str().into(), name: name.into() }
    }

    fn arguments(&self) -> Vec<&str> {
        let container = items(&self.pod["containers"]).iter().find(|container| container["name"] == "offshoot");
        container.into_iter().flat_map(|container| items(&container["args"])).filter_map(Value::as_str).collect()
    }

    pub fn has_switch(&self, name: &str) -> bool {
        self.arguments().contains(&name)
    }

    pub fn brake(&self) -> BrakeOptions {
        let limit = self.flag("--mass-deletion-limit").and_then(|limit| limit.parse().ok());
        let wait =
            self.flag("--mass-deletion-wait").and_then(|seconds| seconds.parse().ok()).unwrap_or(MASS_DELETION_WAIT);
        BrakeOptions {
            limit: limit.unwrap_or(MASS_DELETION_LIMIT),
            wait: (!self.has_switch("--require-approval")).then(|| Duration::from_secs(wait.into())),
        }
    }

    /// False only if its Deployment shows that it neither has a webhook nor stands in for Kyverno's controller.
    pub fn may_see_admission(&self) -> bool {
        !self.exists()
            || self.flag("--webhook-listen").is_some()
            || self.flag("--lease-name").as_deref() == Some(KYVERNO_LEASE)
    }

    pub fn kyverno_namespace(&self) -> String {
        self.flag("--kyverno-namespace").unwrap_or_else(|| "kyverno".into())
    }

    /// The value that the controller is given for a flag. The last one counts.
    pub fn flag(&self, name: &str) -> Option<String> {
        let words = self.arguments();
        let value = words.iter().enumerate().rev().find_map(|(index, word)| match word.strip_prefix(name)? {
            "" => words.get(index + 1).copied(),
            rest => rest.strip_prefix('='),
        })?;
        Some(value.replace("$(POD_NAMESPACE)", &self.namespace))
    }
}

#[cfg(test)]
mod tests {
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
            assert_eq!(Installation::of_pod("home", pod).flag("--namespace").as_deref(), expected, "{args}");
        }
    }
}
