//! The `Test` of `cli.kyverno.io/v1alpha1`. A field that is not listed here is refused.

use std::fmt;

use anyhow::{Result, bail, ensure};
use serde::Deserialize;

use super::{
    mocks::{CallResponse, GlobalEntry},
    reading::{fault, read},
    values::Values,
};
use crate::{
    api::resource::ObjectKey,
    cli::{input::Document, offline::requests::Happening},
};

/// They feed only kinds of policy that we do not run.
const FOREIGN_FIELDS: [&str; 5] = ["jsonPayload", "jsonPayloads", "httpPayloads", "envoyPayloads", "paramResources"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    pub policies: Vec<String>,
    pub resources: Vec<String>,
    pub target_resources: Vec<String>,
    pub exceptions: Vec<String>,
    pub cluster_resources: Vec<String>,
    pub context: String,
    pub variables: String,
    pub values: Option<Values>,
    pub userinfo: String,
    pub api_call_responses: Vec<CallResponse>,
    pub global_context_entries: Vec<GlobalEntry>,
    pub results: Vec<Expectation>,
}

/// One entry of `results`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Expectation {
    /// `name` or `namespace/name`, as is each of `resources`.
    pub policy: String,
    pub result: Status,
    #[serde(default)]
    pub rule: String,
    #[serde(default)]
    pub kind: String,
    #[serde(default)]
    pub resources: Vec<String>,
    #[serde(default)]
    pub resource_specs: Vec<ResourceSpec>,
    pub operation: Option<Operation>,
    #[serde(default)]
    pub patched_resources: String,
    #[serde(default)]
    generated_resource: String,
    #[serde(default)]
    generated_resources: Vec<String>,
    #[serde(default)]
    pub clone_source_resource: String,
    #[serde(default)]
    pub fail_on_missing_resources: bool,
    #[serde(default)]
    is_generating_policy: bool,
    #[serde(default)]
    is_mutating_policy: bool,
    #[serde(default)]
    is_validating_policy: bool,
    #[serde(default)]
    is_image_validating_policy: bool,
    #[serde(default)]
    is_deleting_policy: bool,
    #[serde(default)]
    is_validating_admission_policy: bool,
    #[serde(default)]
    is_mutating_admission_policy: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ResourceSpec {
    group: String,
    version: String,
    kind: String,
    namespace: String,
    pub name: String,
    pub subresource: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pass,
    Skip,
    Fail,
    Error,
    Warn,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
}

impl Status {
    /// Kyverno tells a patch that does not apply from an expression that does not evaluate. Both are errors here.
    pub fn accepts(self, actual: Self) -> bool {
        self == actual || (self, actual) == (Self::Fail, Self::Error)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pass => "pass",
            Self::Skip => "skip",
            Self::Fail => "fail",
            Self::Error => "error",
            Self::Warn => "warn",
        })
    }
}

impl From<Operation> for Happening {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Create => Self::Create,
            Operation::Update => Self::Update,
            Operation::Delete => Self::Delete,
        }
    }
}

impl Manifest {
    pub fn read(document: &Document) -> Result<Self> {
        let object = &document.object;
        // Kyverno takes any apiVersion, and some of its own tests have another.
        ensure!(object["kind"] == "Test", fault(document, "kind", "write Test"));
        ensure!(object["name"].is_null(), fault(document, "name", "this field is no more: write metadata.name"));
        let manifest: Self = read(document, &FOREIGN_FIELDS)?;
        ensure!(!manifest.results.is_empty(), fault(document, "results", "the test checks nothing: add a result"));
        Ok(manifest)
    }

    /// For a test with results of ours. One that is skipped whole may have these fields.
    pub fn refuse_foreign_fields(&self, document: &Document) -> Result<()> {
        if let Some(field) = FOREIGN_FIELDS.iter().find(|field| !document.object[field].is_null()) {
            let message = "it is not supported, since no generate or mutate rule reads it: \
                move the results that need it to a test of their own";
            bail!(fault(document, field, message));
        }
        for (index, result) in self.results.iter().enumerate() {
            let field = format!("results[{index}].resourceSpecs");
            let message = "subresource is not supported here: list it under subresources in the values";
            ensure!(
                result.resource_specs.iter().all(|spec| spec.subresource.is_empty()),
                fault(document, &field, message)
            );
        }
        Ok(())
    }
}

impl Expectation {
    pub fn generated_files(&self) -> impl Iterator<Item = &String> {
        self.generated_resources.iter().chain([&self.generated_resource]).filter(|file| !file.is_empty())
    }

    /// The end of the name of the policy's kind, if a flag gives it.
    pub fn policy_kind(&self) -> Option<&'static str> {
        let flags = [
            (self.is_generating_policy, "GeneratingPolicy"),
            (self.is_mutating_policy, "MutatingPolicy"),
            (self.is_validating_policy, "ValidatingPolicy"),
            (self.is_image_validating_policy, "ImageValidatingPolicy"),
            (self.is_deleting_policy, "DeletingPolicy"),
            (self.is_validating_admission_policy, "ValidatingAdmissionPolicy"),
            (self.is_mutating_admission_policy, "MutatingAdmissionPolicy"),
        ];
        flags.into_iter().find_map(|(is_set, kind)| is_set.then_some(kind))
    }

    /// The resources that it lists, in either way.
    pub fn names(&self) -> Vec<Name<'_>> {
        self.resources.iter().map(|name| Name::Text(name)).chain(self.resource_specs.iter().map(Name::Spec)).collect()
    }
}

#[derive(Clone, Copy)]
pub enum Name<'e> {
    Text(&'e str),
    Spec(&'e ResourceSpec),
}

impl Name<'_> {
    pub fn fits(self, key: &ObjectKey) -> bool {
        // Kyverno puts an object of a kind that it does not know into `default`, also a cluster-scoped one.
        let is_in =
            |namespace: &str| *key.namespace == *namespace || (key.namespace.is_empty() && namespace == "default");
        match self {
            Self::Text(text) => match text.split_once('/') {
                Some((namespace, name)) => is_in(namespace) && *key.name == *name,
                None => *key.name == *text,
            },
            Self::Spec(ResourceSpec { group, version, kind, namespace, name, .. }) => {
                let parts = [(version, &key.resource.version), (kind, &key.resource.kind)];
                *group == key.resource.group
                    && parts.iter().all(|(wanted, actual)| wanted.is_empty() || wanted == actual)
                    && (namespace.is_empty() || is_in(namespace))
                    && *key.name == **name
            }
        }
    }
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Text(text) => text,
            Self::Spec(spec) => &spec.name,
        })
    }
}
