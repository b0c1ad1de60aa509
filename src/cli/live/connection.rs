//! How a command reaches the cluster, and what it must know of the controller there.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;
use kube::config::{KubeConfigOptions, Kubeconfig};

use crate::{
    api::{labels, raw::Raw, resource::well_known, selection::Selection},
    cli::run::{namespace, namespace_or_all},
    cluster::{Client, RateLimit, kyverno_lease::KYVERNO_LEASE},
    controller::{BrakeOptions, Inspection, Options},
    policy::{Family, PolicyId},
    telemetry::Metrics,
};

/// Below the controller's, because it adds to that.
const RATE: RateLimit = RateLimit { per_second: 500, burst: 500 };
const WATCH_SECONDS: u32 = 60;

#[derive(Args)]
pub struct Connection {
    /// The kubeconfig file [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long)]
    context: Option<String>,
    /// The namespace of namespaced policies [default: the context's]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// The controller's --namespace; beside Kyverno, Kyverno's
    #[arg(long, value_name = "NAMESPACE", default_value = "offshoot", value_parser = namespace)]
    pub controller_namespace: String,
}

/// The controller's flags that change what it decides.
#[derive(Args)]
pub struct Rehearsal {
    /// As given to the controller
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_or_all)]
    exception_namespace: Option<String>,
    /// As given to the controller
    #[arg(long, value_name = "KINDS", default_value = "ResourceQuota", value_delimiter = ',')]
    namespaced_deny_kinds: Vec<String>,
    /// How long to wait for the cluster to be read and evaluated
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

pub fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Connection {
    pub async fn config(&self) -> Result<kube::Config> {
        let chosen = KubeConfigOptions { context: self.context.clone(), ..KubeConfigOptions::default() };
        let mut config = match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
                kube::Config::from_custom_kubeconfig(file, &chosen).await?
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&chosen).await?,
            (None, None) => kube::Config::infer().await.context("cannot find a cluster: pass --kubeconfig")?,
        };
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        Ok(config)
    }

    /// The controller's UpdateRequests, each with the policy that it is about.
    pub async fn records(&self, client: &Client) -> Result<Vec<(PolicyId, Raw)>> {
        let all = Selection::all(&well_known::UPDATE_REQUEST).within(self.controller_namespace.as_str());
        let records = client.read(&all.labelled(labels::RECORD)).await.context("cannot list UpdateRequests")?;
        let with_policy = |raw: Raw| {
            let spec = raw.parse(&well_known::UPDATE_REQUEST).ok()?["spec"].take();
            let family = spec["requestType"].as_str().and_then(Family::of_request).unwrap_or_default();
            Some((PolicyId::from_reference(family, spec["policy"].as_str()?), raw))
        };
        Ok(records.into_iter().filter_map(with_policy).collect())
    }
}

pub fn client(config: kube::Config) -> Result<Client> {
    Ok(Client::connect(config, RATE, WATCH_SECONDS, Arc::new(Metrics::new()?))?)
}

impl Rehearsal {
    /// Returns once the cluster has been read and evaluated as it is.
    pub async fn start(&self, config: kube::Config, connection: &Connection, keeps_bodies: bool) -> Result<Inspection> {
        let options = Options {
            namespace: connection.controller_namespace.clone(),
            exception_namespace: self.exception_namespace.clone(),
            namespaced_deny_kinds: self.namespaced_deny_kinds.iter().map(|kind| kind.trim().to_owned()).collect(),
            allowed_service_addresses: Vec::new(),
            rate_limit: RATE,
            workers: 16,
            watch_seconds: WATCH_SECONDS,
            dry_run: true,
            // Under this name, rules that need admission requests are loaded too.
            lease_name: KYVERNO_LEASE.into(),
            // A dry run uses none of the rest.
            listen: ([127, 0, 0, 1], 0).into(),
            kyverno_namespace: String::new(),
            brake: BrakeOptions { limit: usize::MAX, wait: None },
            webhook: None,
            lease_duration: Duration::ZERO,
        };
        let inspection = Inspection::start(config, options, keeps_bodies).await?;
        self.settle(&inspection).await?;
        Ok(inspection)
    }

    pub async fn settle(&self, inspection: &Inspection) -> Result<()> {
        let show = |text: &str| {
            if io::stderr().is_terminal() {
                let _ = write!(io::stderr(), "\r\x1b[K{text}");
            }
        };
        let patience = Duration::from_secs(self.timeout.into());
        let settled = inspection.settle(patience, |count| show(&format!("evaluating: {count} objects"))).await;
        show("");
        settled
    }
}
