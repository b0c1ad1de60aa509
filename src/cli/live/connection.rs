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

use super::{installation::Installation, records::Record};
use crate::{
    cli::run::{CACHE_MIB, DENIED_KINDS, account_name, cache_bytes, kinds, namespace, namespace_or_all},
    cluster::{Client, RateLimit, kyverno_lease::KYVERNO_LEASE},
    controller::{Inspection, Options},
    plan::BrakeOptions,
    policy::Tenancy,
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
    /// The namespace of what is named [default: the context's]
    #[arg(short, long, value_parser = namespace)]
    pub namespace: Option<String>,
    /// Where the controller runs [default: offshoot, or else kyverno]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    controller_namespace: Option<String>,
}

pub struct Session {
    config: kube::Config,
    pub client: Client,
    pub controller: Installation,
}

/// The controller's flags that change what it decides.
#[derive(Args)]
pub struct DryRunFlags {
    /// As given to the controller [default: as in its Deployment]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_or_all)]
    exception_namespace: Option<String>,
    /// As given to the controller [default: as in its Deployment]
    #[arg(long, value_name = "KINDS")]
    namespaced_deny_kinds: Option<String>,
    /// As given to the controller [default: as in its Deployment]
    #[arg(long, value_name = "NAME", value_parser = account_name)]
    default_service_account: Option<String>,

    /// How long to wait for the cluster to be read and evaluated
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

pub fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

impl Connection {
    async fn config(&self) -> Result<kube::Config> {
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

    pub async fn open(&self) -> Result<Session> {
        let config = self.config().await?;
        let client = Client::connect(config.clone(), RATE, WATCH_SECONDS, Arc::new(Metrics::new()?))?;
        let controller = Installation::find(&client, self.controller_namespace.as_deref()).await?;
        Ok(Session { config, client, controller })
    }
}

impl Session {
    /// For objects that name none.
    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub async fn records(&self) -> Result<Vec<Record>> {
        Record::list(&self.client, &self.controller.namespace).await
    }
}

impl DryRunFlags {
    /// Returns once the cluster has been read and evaluated as it is.
    pub async fn start(&self, session: &Session, keeps_bodies: bool) -> Result<Inspection> {
        let given = |value: &Option<String>, flag| value.clone().or_else(|| session.controller.flag(flag));
        let denied = given(&self.namespaced_deny_kinds, "--namespaced-deny-kinds");
        let cache_memory = session.controller.flag("--cache-memory").and_then(|mebibytes| mebibytes.parse().ok());
        let options = Options {
            namespace: session.controller.namespace.clone(),
            exception_namespace: given(&self.exception_namespace, "--exception-namespace"),
            tenancy: Tenancy {
                denied_kinds: kinds([denied.as_deref().unwrap_or(DENIED_KINDS)]),
                default_account: given(&self.default_service_account, "--default-service-account").map(Into::into),
            },
            allowed_service_addresses: Vec::new(),
            rate_limit: RATE,
            workers: 16,
            cache_bytes: cache_bytes(cache_memory.unwrap_or(CACHE_MIB)),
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
        let inspection = Inspection::start(session.config.clone(), options, keeps_bodies).await?;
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
