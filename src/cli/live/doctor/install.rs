//! Whether an installed controller leads, has its rights, and has registered its webhook.

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;

use super::report::Report;
use crate::{
    api::{
        object::items,
        resource::{ObjectKey, Resource, well_known},
    },
    cli::live::{connection::Session, leader},
    cluster::{Reviewed, kyverno_lease},
};

pub async fn examine(session: &Session, report: &mut Report) -> Result<()> {
    examine_leader(session, report).await?;
    examine_rights(session, report).await?;
    if session.controller.flag("--webhook-listen").is_some() {
        examine_webhook(session, report).await?;
    }
    Ok(())
}

async fn examine_leader(session: &Session, report: &mut Report) -> Result<()> {
    let Session { client, controller, .. } = session;
    let namespace = &controller.namespace;
    let look = format!("kubectl logs -n {namespace} deployment/offshoot");
    if controller.unavailable_replicas > 0 {
        let message = format!("{} of its replicas are not ready", controller.unavailable_replicas);
        report.warn(
            "replicas",
            message,
            format!("see `{look}`; one whose credentials are refused has to be restarted"),
        );
    }
    if controller.has_switch("--dry-run") {
        report.warn("leader", "it is a dry run, so it writes nothing", "set dryRun=false in the chart");
        return Ok(());
    }
    let name = controller.flag("--lease-name").unwrap_or_else(|| "offshoot".into());
    let key = ObjectKey::new(&well_known::LEASE, namespace.as_str(), name);
    let lease = client.get(&key).await.with_context(|| format!("cannot read {key}"))?;
    let spec = lease.map(|raw| raw.parse(&key.resource)).transpose()?.unwrap_or_default()["spec"].clone();
    let kyvernos = controller.kyverno_namespace();
    if leader::is_led_by_us(&spec, Timestamp::now()) {
        report.note("leader", format!("{} holds {key}", spec["holderIdentity"].as_str().unwrap_or_default()));
    } else if kyverno_lease::may_be_held(client, &kyvernos).await {
        let remedy = format!(
            "kubectl scale -n {kyvernos} deployment/kyverno-background-controller --replicas=0, and wait 15 seconds"
        );
        report.fail("leader", "Kyverno's background controller holds its Lease, so Offshoot writes nothing", remedy);
    } else {
        report.fail("leader", format!("no replica holds {key}, so nothing is written"), format!("see `{look}`"));
    }
    Ok(())
}

pub fn service_account(namespace: &str, name: &str) -> ObjectKey {
    ObjectKey::new(&Resource::new("v1", "ServiceAccount", "serviceaccounts", true), namespace, name)
}

/// Those that it needs whatever the policies say.
async fn examine_rights(Session { client, controller, .. }: &Session, report: &mut Report) -> Result<()> {
    let (account, home) = (controller.account(), controller.namespace.as_str());
    let key = service_account(home, &account.name);
    if client.get(&key).await.with_context(|| format!("cannot read {key}"))?.is_none() {
        let remedy = "upgrade Offshoot's chart with kyverno.createServiceAccount=true, and restart its Deployment";
        report.fail("rights", format!("{key} is gone, so the replicas' tokens are void"), remedy);
    }
    let needs = [
        ("watch", &well_known::NAMESPACE, ""),
        ("watch", &well_known::CRD, ""),
        ("watch", &well_known::CLUSTER_POLICY, ""),
        ("watch", &well_known::GENERATING_POLICY, ""),
        ("create", &well_known::EVENT, ""),
        ("update", &well_known::LEASE, home),
        ("update", &well_known::CONFIG_MAP, home),
        ("create", &well_known::UPDATE_REQUEST, home),
    ];
    for (verb, kind, namespace) in needs {
        let action = json!({"verb": verb, "group": kind.group, "resource": kind.plural, "namespace": namespace});
        let is_allowed = client.is_allowed(Reviewed::User(&account.user_info()), action).await;
        if !is_allowed.context("cannot check the controller's rights")? {
            let message = format!("{account} may not {verb} {}", kind.qualified_plural());
            report.fail("rights", message, "install Offshoot's roles again, by upgrading its chart or manifests");
        }
    }
    Ok(())
}

async fn examine_webhook(session: &Session, report: &mut Report) -> Result<()> {
    let key = ObjectKey::new(&well_known::WEBHOOK_CONFIGURATION, "", "offshoot");
    let found = session.client.get(&key).await.with_context(|| format!("cannot read {key}"))?;
    let configuration = found.map(|raw| raw.parse(&key.resource)).transpose()?.unwrap_or_default();
    match items(&configuration["webhooks"]).first().map(|webhook| &webhook["clientConfig"]) {
        None => report.fail(
            "webhook",
            "it is not registered",
            "the leader does that: see its log, and install deploy/webhook's rights",
        ),
        Some(client) if client["caBundle"].is_null() => {
            report.warn("webhook", "it has no caBundle", "put ca.crt in the certificate's Secret, or have it injected");
        }
        Some(_) => report.note("webhook", format!("it is registered in {key}")),
    }
    Ok(())
}
