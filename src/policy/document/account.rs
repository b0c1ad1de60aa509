//! The ServiceAccount that a policy acts as.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::problem::Problem;
use crate::api::{
    labels::SERVICE_ACCOUNT,
    object::Object,
    resource::{Text, is_namespace_name},
};

const LONGEST_NAME: usize = 253;

/// Ledgers store it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Account {
    pub namespace: Text,
    pub name: Text,
}

impl Account {
    /// The one that a policy's annotation names, if it has that.
    pub(in crate::policy) fn of_policy(policy: &Value) -> Result<Option<Self>, Problem> {
        let Some(text) = policy.annotation(SERVICE_ACCOUNT).map(str::trim) else { return Ok(None) };
        let home = policy.meta("namespace");
        let (namespace, name) = text.split_once('/').unwrap_or((home, text));
        let remedy = if home.is_empty() && !text.contains('/') {
            "a cluster-wide policy has no namespace of its own: write namespace/name"
        } else if !is_namespace_name(namespace) || !Self::is_name(name) {
            "use a ServiceAccount's name, of lower-case letters, digits, '-' and '.'"
        } else if !home.is_empty() && namespace != home {
            "a namespaced policy acts only as a ServiceAccount of its own namespace: write the name alone"
        } else {
            return Ok(Some(Self { namespace: namespace.into(), name: name.into() }));
        };
        Err(Problem::at(format!("metadata.annotations.{SERVICE_ACCOUNT}"), remedy))
    }

    pub fn is_name(text: &str) -> bool {
        let is_part = |part: &str| {
            part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
                && !part.is_empty()
                && part.trim_matches('-') == part
        };
        text.len() <= LONGEST_NAME && text.split('.').all(is_part)
    }

    pub fn username(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace, self.name)
    }

    /// Its `userInfo`, with the groups that the API server gives every ServiceAccount.
    pub fn user_info(&self) -> Value {
        let of_namespace = format!("system:serviceaccounts:{}", self.namespace);
        serde_json::json!({
            "username": self.username(),
            "groups": ["system:authenticated", "system:serviceaccounts", of_namespace],
        })
    }
}

impl fmt::Display for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ServiceAccount {}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_namespaced_policy_names_only_an_account_of_its_own_namespace() {
        let longest = "a".repeat(LONGEST_NAME);
        let cases = [
            ("team", " deployer\n", Ok("team:deployer".to_owned())),
            ("team", "team/app.v1", Ok("team:app.v1".to_owned())),
            ("team", &longest, Ok(format!("team:{longest}"))),
            ("", "platform/deployer", Ok("platform:deployer".to_owned())),
            ("", "deployer", Err("write namespace/name")),
            ("team", "kube-system/default", Err("its own namespace")),
            ("team", "a:b", Err("lower-case letters")),
            ("team", "", Err("lower-case letters")),
        ];
        for (namespace, text, expected) in cases {
            let policy = json!({"metadata": {"namespace": namespace, "annotations": {SERVICE_ACCOUNT: text}}});
            match (Account::of_policy(&policy), expected) {
                (Ok(Some(account)), Ok(name)) => {
                    assert_eq!(account.username(), format!("system:serviceaccount:{name}"))
                }
                (Err(problem), Err(words)) => assert!(problem.to_string().contains(words), "{problem}"),
                (found, _) => panic!("{text:?} gave {found:?}"),
            }
        }
    }
}
