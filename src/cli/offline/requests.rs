//! What is taken to have happened to each trigger, and at whose request.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::store::Store;
use crate::{
    api::{
        object::{Object, put},
        policy::Operation,
        resource::ObjectKey,
    },
    cli::input::read_file,
    policy::{Admission, Operations},
};

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum Happening {
    #[default]
    Create,
    Update,
    Delete,
    Connect,
    /// The triggers were there before the policy
    Existing,
}

#[derive(Args)]
pub struct RequestFlags {
    /// What happens to the triggers [default: create; for convert, each that a rule runs on]
    #[arg(long, ignore_case = true)]
    operation: Option<Happening>,
    /// The subresource that the request is for, such as status or exec
    #[arg(long, value_name = "NAME")]
    subresource: Option<String>,
    /// The triggers as they were before an update [default: as they are]
    #[arg(long, value_name = "FILE")]
    old_resource: Option<PathBuf>,
    /// The body of a request for a subresource, such as a Binding or PodExecOptions
    #[arg(long, value_name = "FILE", requires = "subresource")]
    request_object: Option<PathBuf>,
    /// The requester, for rules that need an admission request
    #[arg(long = "as", value_name = "USER")]
    user: Option<String>,
    /// A group of the requester; may be repeated
    #[arg(long = "as-group", value_name = "GROUP", requires = "user")]
    groups: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Requests {
    pub happening: Happening,
    pub subresource: String,
    pub user: Option<String>,
    pub groups: Vec<String>,
    /// The triggers before an update. One that is not among them is taken to be unchanged.
    pub old: Vec<Value>,
    /// The body of a request for a subresource.
    pub body: Option<Value>,
}

impl RequestFlags {
    pub fn names_operation(&self) -> bool {
        self.operation.is_some()
    }

    pub fn read(self) -> Result<Requests> {
        let objects = |path: Option<&Path>| -> Result<Vec<Value>> {
            Ok(path.map(read_file).transpose()?.into_iter().flatten().map(|document| document.object).collect())
        };
        let is_update = self.operation == Some(Happening::Update);
        ensure!(self.old_resource.is_none() || is_update, "--old-resource needs --operation update");
        let mut groups = self.groups;
        // As the API server does for an impersonated user.
        let account =
            self.user.as_deref().and_then(|user| user.strip_prefix("system:serviceaccount:")?.split_once(':'));
        if let Some((namespace, _)) = account.filter(|_| groups.is_empty()) {
            groups = vec!["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")];
        }
        let everyone = "system:authenticated".to_owned();
        if self.user.is_some() && !groups.contains(&everyone) {
            groups.push(everyone);
        }
        Ok(Requests {
            happening: self.operation.unwrap_or_default(),
            subresource: self.subresource.unwrap_or_default(),
            old: objects(self.old_resource.as_deref())?,
            body: objects(self.request_object.as_deref())?.pop(),
            user: self.user,
            groups,
        })
    }
}

impl Requests {
    /// Whether the flags say anything that only an admission request shows.
    pub fn describe_admission(&self) -> bool {
        self.user.is_some() || !self.subresource.is_empty() || self.happening == Happening::Connect
    }

    pub fn operations(&self) -> Operations {
        match self.happening {
            Happening::Create => Operations::CREATE,
            Happening::Update => Operations::UPDATE,
            Happening::Delete => Operations::DELETE,
            Happening::Connect => Operations::NONE,
            Happening::Existing => Operations::EXISTING,
        }
    }

    pub fn old_object(&self, key: &ObjectKey) -> Option<&Value> {
        self.old.iter().find(|old| {
            old["kind"] == key.resource.kind
                && old.meta("name") == &*key.name
                && ["", &key.namespace].contains(&old.meta("namespace"))
        })
    }

    pub fn admission(&self, key: &ObjectKey, store: &Store) -> Option<Admission> {
        let operation = match self.happening {
            Happening::Create => Operation::Create,
            Happening::Update => Operation::Update,
            Happening::Delete => Operation::Delete,
            Happening::Connect => Operation::Connect,
            Happening::Existing => return None,
        };
        let mut request = json!({
            "namespace": if key.resource.is_namespace() { &key.name } else { &key.namespace },
            "subResource": self.subresource,
            "userInfo": {"username": self.user.as_deref().unwrap_or_default(), "groups": self.groups},
        });
        self.body.iter().for_each(|body| put(&mut request, &["object"], body.clone()));
        let mut admission = Admission { operation, request };
        let is_binding = |key: &ObjectKey| {
            key.resource.group == "rbac.authorization.k8s.io" && key.resource.kind.ends_with("Binding")
        };
        let bindings = store.objects().filter(|(key, _)| is_binding(key)).map(|(_, binding)| binding);
        admission.resolve_roles(bindings.take(if self.user.is_some() { usize::MAX } else { 0 }));
        Some(admission)
    }
}
