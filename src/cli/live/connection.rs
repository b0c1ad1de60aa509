//! How a command reaches the cluster, and what it must know of the controller there.

use std::{
    collections::BTreeSet,
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::Args;

use super::{
    installation::Installation,
    published::{self, Published},
    records::Record,
};
use crate::{
    api::health::State,
    cli::{
        output,
        run::{CACHE_MIB, DENIED_KINDS, account_name, cache_bytes, kinds, namespace, namespace_or_all},
    },
    cluster::{ApiError, ApiServer, Client, RateLimit, kyverno_lease::KYVERNO_LEASE},
    controller::{Inspection, InspectionOptions, Options},
    plan::BrakeOptions,
    policy::{PolicyId, Selector, Tenancy},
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
    server: ApiServer,
    namespace: String,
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
    /// How long to wait for the cluster to be read and evaluated, or for a roll-out to end
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u32,
}

pub fn block_on(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// For the commands in which exit code 1 is a result. After an error, the code is `on_error`.
pub fn block_on_or(on_error: u8, work: impl Future<Output = Result<ExitCode>>) -> ExitCode {
    block_on(work).unwrap_or_else(|cause| {
        output::error(format_args!("{cause:#}"));
        on_error.into()
    })
}

pub fn label_selector(text: &str) -> Result<String, &'static str> {
    Selector::parse(text).map(|_| text.into()).ok_or("use a label selector, such as team=platform")
}

impl Connection {
    pub async fn open(&self) -> Result<Session> {
        let server = ApiServer::find(self.kubeconfig.as_deref(), self.context.as_deref()).await?;
        let namespace = self.namespace.clone().unwrap_or_else(|| server.default_namespace().into());
        let client = Client::connect(server.clone(), RATE, WATCH_SECONDS, Arc::new(Metrics::new()?))?.of_a_user();
        let controller = Installation::find(&client, self.controller_namespace.as_deref()).await?;
        Ok(Session { server, namespace, client, controller })
    }
}

impl Session {
    /// For objects that name none.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub async fn records(&self) -> Result<Vec<Record>> {
        self.list_records().await.context("cannot list UpdateRequests")
    }

    /// Empty for a caller who may not list them.
    pub async fn records_if_allowed(&self) -> Result<Vec<Record>> {
        match self.list_records().await {
            Err(error) if error.is_denied() || error.is_not_found() => Ok(Vec::new()),
            records => records.context("cannot list UpdateRequests"),
        }
    }

    /// Those of the first namespace that has any, where the controller may be in several.
    async fn list_records(&self) -> Result<Vec<Record>, ApiError> {
        let mut outcome = None;
        for namespace in &self.controller.candidates {
            match Record::list(&self.client, namespace).await {
                Ok(records) if !records.is_empty() => return Ok(records),
                Err(_) if outcome.is_some() => {}
                other => outcome = Some(other),
            }
        }
        outcome.unwrap_or(Ok(Vec::new()))
    }

    /// The policies of which the controller reports that nothing is left to do.
    async fn policies_in_sync(&self) -> Result<BTreeSet<PolicyId>> {
        let (all, _) = published::list(self, &self.records_if_allowed().await?, None, "").await?;
        let is_in_sync =
            |own: &Published| own.is_current() && own.health.state == State::Ready && own.health.counts.pending == 0;
        Ok(all.into_iter().filter(is_in_sync).map(|own| own.id).collect())
    }
}

impl DryRunFlags {
    /// Returns once the cluster has been read and evaluated as it is.
    pub async fn start(&self, session: &Session, keeps_bodies: bool) -> Result<Inspection> {
        if let Some(error) = &session.controller.unread {
            output::warning(format_args!("cannot read the controller's flags from its Deployment: {error}"));
        }
        let given = |value: &Option<String>, flag| value.clone().or_else(|| session.controller.flag(flag));
        let denied = given(&self.namespaced_deny_kinds, "--namespaced-deny-kinds");
        let cache_memory = session.controller.flag("--cache-memory").and_then(|mebibytes| mebibytes.parse().ok());
        let options = Options {
            namespace: session.controller.namespace.clone(),
            config_map: session.controller.flag("--config-map"),
            kyverno_namespace: session.controller.kyverno_namespace(),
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
            lease_name: if session.controller.may_see_admission() { KYVERNO_LEASE } else { "" }.into(),
            // A dry run uses none of the rest.
            listen: Default::default(),
            brake: BrakeOptions { limit: usize::MAX, wait: None },
            webhook: None,
            lease_duration: Duration::ZERO,
        };
        let own = InspectionOptions { keeps_bodies, in_sync: session.policies_in_sync().await? };
        let inspection = Inspection::start(session.server.clone(), options, own).await?;
        self.settle(&inspection).await?;
        Ok(inspection)
    }

    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.timeout.into())
    }

    pub async fn settle(&self, inspection: &Inspection) -> Result<()> {
        let show = |text: &str| {
            if io::stderr().is_terminal() {
                let _ = write!(io::stderr(), "\r\x1b[K{text}");
            }
        };
        let settled = inspection.settle(self.patience(), |count| show(&format!("evaluating: {count} objects"))).await;
        show("");
        settled
    }
}
