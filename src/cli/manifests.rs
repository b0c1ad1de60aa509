//! `offshoot manifests`: the files of `deploy/`, put together as its kustomizations do.

use std::{
    io::{self, ErrorKind, Write},
    process::ExitCode,
};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use crate::api::object::items;

const CLUSTER_ROLES: &str = include_str!("../../deploy/base/cluster-roles.yaml");
const BASE: &[&str] = &[
    include_str!("../../deploy/base/namespace.yaml"),
    include_str!("../../crds/cel-generatingpolicies.yaml"),
    include_str!("../../crds/cel-mutatingpolicies.yaml"),
    include_str!("../../crds/cel-namespacedgeneratingpolicies.yaml"),
    include_str!("../../crds/cel-namespacedmutatingpolicies.yaml"),
    include_str!("../../crds/cel-policyexceptions.yaml"),
    include_str!("../../crds/clusterpolicies.yaml"),
    include_str!("../../crds/globalcontextentries.yaml"),
    include_str!("../../crds/policies.yaml"),
    include_str!("../../crds/policyexceptions.yaml"),
    include_str!("../../crds/updaterequests.yaml"),
    include_str!("../../deploy/base/service-account.yaml"),
    include_str!("../../deploy/base/role.yaml"),
    CLUSTER_ROLES,
    include_str!("../../deploy/base/reader-role.yaml"),
    include_str!("../../deploy/base/metrics-service.yaml"),
    include_str!("../../deploy/base/deployment.yaml"),
];
const WEBHOOK: &[&str] = &[
    include_str!("../../deploy/webhook/rights.yaml"),
    include_str!("../../deploy/webhook/service.yaml"),
    include_str!("../../deploy/webhook/configuration.yaml"),
];

const LOCAL_IMAGE: &str = concat!("offshoot:", env!("CARGO_PKG_VERSION"));
/// A release's binaries are built knowing where its image is.
const DEFAULT_IMAGE: &str = match option_env!("OFFSHOOT_IMAGE") {
    Some(image) if !image.is_empty() => image,
    _ => LOCAL_IMAGE,
};
const KYVERNO_NAMESPACE: &str = "kyverno";
const KYVERNO_ACCOUNT: &str = "kyverno-background-controller";
const CONTAINER: &str = "/spec/template/spec/containers/0";

#[derive(Args)]
pub struct Manifests {
    /// Which install to print
    #[arg(long, value_enum, default_value = "standalone")]
    install: Install,
    /// The controller's image, with its tag or digest
    #[arg(long, default_value = DEFAULT_IMAGE, value_parser = image)]
    image: String,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Install {
    /// For a cluster without Kyverno, whose CRDs it would replace
    Standalone,
    /// The same, with the admission webhook
    Webhook,
    /// Beside Kyverno, in the place of its background controller
    Kyverno,
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-:/@[]".contains(c);
    if !text.is_empty() && text.chars().all(is_allowed) && !text.contains("://") {
        Ok(text.into())
    } else {
        Err("use an image reference, such as registry.example.com/offshoot:1.2.3")
    }
}

/// Whether the roles that every install brings give the controller all that it needs to make objects of a kind.
pub fn lets_write(group: &str, plural: &str) -> bool {
    let roles = serde_saphyr::from_multiple::<Value>(CLUSTER_ROLES).unwrap_or_default();
    let lists = |list: &Value, name: &str| items(list).iter().any(|entry| entry == name);
    let mut rules = roles.iter().flat_map(|role| items(&role["rules"]));
    rules.any(|rule| {
        lists(&rule["apiGroups"], group) && lists(&rule["resources"], plural) && lists(&rule["verbs"], "delete")
    })
}

impl Manifests {
    pub fn execute(self) -> ExitCode {
        if self.image == LOCAL_IMAGE {
            eprintln!("note: no registry serves {LOCAL_IMAGE}; load it onto the nodes, or pass --image");
        }
        match self.print() {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            }
        }
    }

    fn print(&self) -> Result<()> {
        let documents = self.objects()?.iter().map(serde_saphyr::to_string).collect::<Result<Vec<_>, _>>()?;
        match io::stdout().write_all(documents.join("---\n").as_bytes()) {
            // A reader such as `head` has seen enough.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            outcome => outcome.context("writing the manifests"),
        }
    }

    fn objects(&self) -> Result<Vec<Value>> {
        let additions = if self.install == Install::Webhook { WEBHOOK } else { &[] };
        let mut objects = Vec::new();
        for file in BASE.iter().chain(additions) {
            objects.extend(serde_saphyr::from_multiple::<Value>(file)?);
        }
        for object in &mut objects {
            object["metadata"]["labels"]["app.kubernetes.io/name"] = json!("offshoot");
        }
        let deployment = objects.iter_mut().find(|object| object["kind"] == "Deployment").context("no Deployment")?;
        deployment.pointer_mut(CONTAINER).context("no container")?["image"] = json!(self.image);
        match self.install {
            Install::Standalone => {}
            Install::Webhook => {
                append(deployment, "args", json!("--webhook-listen=:9443"))?;
                append(deployment, "args", json!("--webhook-service=offshoot-webhook"))?;
                append(deployment, "ports", json!({"name": "webhook", "containerPort": 9443}))?;
            }
            Install::Kyverno => {
                deployment["spec"]["template"]["spec"]["serviceAccountName"] = json!(KYVERNO_ACCOUNT);
                append(deployment, "args", json!("--kyverno-namespace=$(POD_NAMESPACE)"))?;
                append(deployment, "args", json!("--lease-name=kyverno-background-controller"))?;
                move_beside_kyverno(&mut objects);
            }
        }
        Ok(objects)
    }
}

fn append(deployment: &mut Value, container_list: &str, item: Value) -> Result<()> {
    let list = deployment.pointer_mut(&format!("{CONTAINER}/{container_list}")).and_then(Value::as_array_mut);
    list.with_context(|| format!("the container has no {container_list}"))?.push(item);
    Ok(())
}

fn move_beside_kyverno(objects: &mut Vec<Value>) {
    let provided_by_kyverno = ["CustomResourceDefinition", "Namespace", "ServiceAccount"];
    objects.retain(|object| provided_by_kyverno.iter().all(|kind| object["kind"] != *kind));
    for object in objects {
        if let Some(namespace) = object.pointer_mut("/metadata/namespace") {
            *namespace = json!(KYVERNO_NAMESPACE);
        }
        if let Some(subject) = object.pointer_mut("/subjects/0") {
            *subject = json!({"kind": "ServiceAccount", "name": KYVERNO_ACCOUNT, "namespace": KYVERNO_NAMESPACE});
        }
    }
}
