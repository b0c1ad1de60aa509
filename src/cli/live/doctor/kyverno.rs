//! What a Kyverno install expects of the controller beside it.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{install::service_account, report::Report};
use crate::{
    api::{
        kyverno::{self, AdmissionController},
        object::{items, put},
        raw::Raw,
        resource::{ObjectKey, Resource, well_known},
        selection::Selection,
    },
    cli::{live::connection::Session, manifests},
    cluster::Page,
};

const USUAL_ACCOUNT: &str = "kyverno-background-controller";
const BACKGROUND_CONTROLLER: &str = "app.kubernetes.io/component=background-controller";

pub struct Kyverno {
    pub namespace: String,
    controller: AdmissionController,
}

impl Kyverno {
    pub async fn find(Session { client, controller, .. }: &Session) -> Result<Option<Self>> {
        let key = ObjectKey::new(&well_known::WEBHOOK_CONFIGURATION, "", kyverno::WEBHOOK_CONFIGURATION);
        let Some(webhooks) = client.get(&key).await.with_context(|| format!("cannot read {key}"))? else {
            return Ok(None);
        };
        let namespace = kyverno::namespace_of(&webhooks.parse(&key.resource)?)
            .map_or_else(|| controller.kyverno_namespace(), Into::into);
        let kind = &*well_known::DEPLOYMENT;
        let deployments = Selection::all(kind).within(namespace.as_str()).labelled(kyverno::ADMISSION_CONTROLLER);
        let found = client.read(&deployments).await.context("cannot list Kyverno's Deployments")?;
        let controller = found.iter().find_map(|raw| AdmissionController::read(&raw.parse(kind).ok()?));
        Ok(controller.map(|controller| Self { namespace, controller }))
    }

    /// The ServiceAccount that its admission controller takes for the background controller's.
    pub fn account(&self) -> &str {
        self.controller.background_user.as_deref().and_then(|user| user.rsplit(':').next()).unwrap_or(USUAL_ACCOUNT)
    }

    pub async fn examine(&self, session: &Session, report: &mut Report) -> Result<()> {
        let ours = session.controller.account().username();
        let flag = format!(
            "set admissionController.container.extraArgs.backgroundServiceAccountName={ours} in Kyverno's chart"
        );
        match &self.controller.background_user {
            None => report.fail(
                "kyverno",
                "its admission controller knows of no background controller, and refuses generate policies",
                flag,
            ),
            Some(theirs) if *theirs != ours => {
                let message = format!(
                    "it takes {theirs} for the background controller, so each of our writes looks like a user's"
                );
                report.fail("kyverno", message, format!("install Offshoot with the values below, or {flag}"));
            }
            Some(_) => report.note("kyverno", format!("its admission controller runs in namespace {}", self.namespace)),
        }
        if session.controller.exists() && session.controller.kyverno_namespace() != self.namespace {
            let remedy = format!("set kyverno.namespace={} in Offshoot's chart", self.namespace);
            report.fail("kyverno", "Offshoot looks for its Lease in another namespace, so both may write", remedy);
        }
        let mut values = json!({"install": "kyverno"});
        let account = service_account(&self.namespace, self.account());
        if session.client.get(&account).await.with_context(|| format!("cannot read {account}"))?.is_none() {
            put(&mut values, &["kyverno", "createServiceAccount"], true.into());
        }
        if self.account() != USUAL_ACCOUNT {
            put(&mut values, &["serviceAccount", "name"], self.account().into());
        }
        let rules = extra_rules(session).await?;
        if !rules.is_empty() {
            put(&mut values, &["extraRules"], rules.into());
        }
        report.values = Some(values);
        Ok(())
    }
}

/// What was added to the background controller's rights in Kyverno's chart, and would go with that controller.
async fn extra_rules(session: &Session) -> Result<Vec<Value>> {
    let kind = Resource::new("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", false);
    let roles = session.client.read(&Selection::all(&kind).labelled(BACKGROUND_CONTROLLER)).await;
    let mut rules = Vec::new();
    for role in roles.context("cannot list ClusterRoles")? {
        let object = role.parse(&kind)?;
        let is_extra = |rule: &&Value| {
            role.name().ends_with(":additional") || (role.name().ends_with(":core") && writes_more(rule))
        };
        rules.extend(items(&object["rules"]).iter().filter(is_extra).cloned());
    }
    Ok(rules)
}

/// Whether a rule lets a controller write some kind that is not Kyverno's own, and that our roles do not cover.
fn writes_more(rule: &Value) -> bool {
    let names = |field: &str| items(&rule[field]).iter().filter_map(Value::as_str);
    let is_more = |group: &str| {
        !group.ends_with("kyverno.io")
            && names("resources").any(|plural| plural != "events" && !manifests::lets_write(group, plural))
    };
    names("verbs").any(|verb| ["create", "update", "patch", "*"].contains(&verb)) && names("apiGroups").any(is_more)
}

/// A role that is bound to Kyverno's account by name does not reach a controller that runs as another.
pub async fn examine_bindings(Session { client, controller, .. }: &Session, report: &mut Report) -> Result<()> {
    let account = controller.account();
    if *account.name == *USUAL_ACCOUNT {
        return Ok(());
    }
    for kind in [&*well_known::CLUSTER_ROLE_BINDING, &*well_known::ROLE_BINDING] {
        let mut examine = |raw: Raw| {
            let binding = raw.parse(kind).unwrap_or_default();
            let binds = |name: &str| {
                items(&binding["subjects"])
                    .iter()
                    .any(|subject| subject["kind"] == "ServiceAccount" && subject["name"] == name)
            };
            let is_of_kyvernos_chart =
                raw.label("app.kubernetes.io/component").is_some_and(|part| part == "background-controller");
            if binds(USUAL_ACCOUNT) && !binds(&account.name) && !is_of_kyvernos_chart {
                let message = format!(
                    "{} gives its rights to {USUAL_ACCOUNT} alone",
                    ObjectKey::new(kind, raw.namespace(), raw.name())
                );
                report.warn("rights", message, format!("add {account} to its subjects"));
            }
        };
        let mut next_page = Some(String::new());
        while let Some(token) = next_page {
            let listed = client.visit_page(&Selection::all(kind), Page::whole(&token), &mut examine).await;
            (next_page, _) = listed.with_context(|| format!("cannot list {}", kind.plural))?;
        }
    }
    Ok(())
}
