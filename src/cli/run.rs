//! `offshoot run`.

use std::{path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use clap::{Args, value_parser};
use tracing::level_filters::LevelFilter;

use crate::{
    api::resource::is_namespace_name,
    cluster::{RateLimit, outbound::AddressRange},
    controller::{self, Options},
    plan::BrakeOptions,
    policy::{Account, Tenancy},
    telemetry::{listen::ListenAddress, logs},
    webhook::{self, Endpoint},
};

pub const DENIED_KINDS: &str = "ResourceQuota";
pub const MASS_DELETION_LIMIT: usize = 100;
pub const MASS_DELETION_WAIT: u32 = 300;
pub const CACHE_MIB: u16 = 32;

#[derive(Args)]
// The last of a repeated flag counts, so that a chart's extra arguments can override its own.
#[command(args_override_self = true)]
pub struct RunOptions {
    /// The namespace that holds the controller's settings, key, ledgers and UpdateRequests
    #[arg(long, default_value = "offshoot", value_parser = namespace)]
    namespace: String,
    /// Where to serve /metrics, /healthz and /readyz; :8000 is every address
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8000")]
    listen: ListenAddress,
    /// The ConfigMap in --namespace that holds the settings [default: Kyverno's own, or else kyverno]
    #[arg(long, value_name = "NAME", value_parser = name)]
    config_map: Option<String>,
    /// Honour the PolicyExceptions in this namespace, or in every one with '*' [default: as Kyverno does, or else none]
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_or_all)]
    exception_namespace: Option<String>,
    /// Kinds that a namespaced Policy may not write, separated by commas
    #[arg(long, value_name = "KINDS", default_value = DENIED_KINDS)]
    namespaced_deny_kinds: Vec<String>,
    /// Make every namespaced policy act as a ServiceAccount of its namespace: this one, unless it names another
    /// [default: the controller's own rights]
    #[arg(long, value_name = "NAME", value_parser = account_name)]
    default_service_account: Option<String>,

    /// Loopback, link-local or metadata addresses that policies may call all the same: IPs or CIDRs, separated by commas
    #[arg(long, value_name = "RANGES", value_delimiter = ',')]
    allow_service_addresses: Vec<AddressRange>,
    /// One change to a policy or a source may delete this many downstreams at once; more wait
    #[arg(long, value_name = "COUNT", default_value_t = MASS_DELETION_LIMIT)]
    mass_deletion_limit: usize,
    /// How long they wait, unless `offshoot approve` or `offshoot hold` says otherwise
    #[arg(long, value_name = "SECONDS", default_value_t = MASS_DELETION_WAIT)]
    mass_deletion_wait: u32,
    /// Make them wait for `offshoot approve`, however long that takes
    #[arg(long)]
    require_approval: bool,
    /// API calls per second, over time
    #[arg(long, default_value_t = 2000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    qps: u32,
    /// API calls that may be made at once after a quiet period
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..=1_000_000))]
    burst: u32,
    /// Downstreams that are reconciled at the same time
    #[arg(long, default_value_t = 48, value_parser = value_parser!(u16).range(1..=1024))]
    workers: u16,
    /// The memory for the sources and lookups that watches follow, and as much again for large triggers and other lookups
    #[arg(long, value_name = "MIB", default_value_t = CACHE_MIB, value_parser = value_parser!(u16).range(1..))]
    cache_memory: u16,
    /// The Lease that replicas compete for; beside Kyverno, kyverno-background-controller
    #[arg(long, value_name = "NAME", default_value = "offshoot", value_parser = name)]
    lease_name: String,
    /// Nothing is written while Kyverno's background controller holds its Lease in this namespace
    #[arg(long, value_name = "NAMESPACE", default_value = "kyverno", value_parser = namespace)]
    kyverno_namespace: String,
    /// Take no Lease and write nothing; log what would be created, changed and deleted
    #[arg(long, conflicts_with = "webhook_listen")]
    dry_run: bool,
    #[command(flatten)]
    webhook: Webhook,
    /// How long a crashed leader keeps a standby waiting; one that cannot renew stops writing after two thirds of it
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = value_parser!(u64).range(2..=3600))]
    lease_duration: u64,
    /// How long a watch lasts before it is renewed; one that is silent for five seconds longer is dropped
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u32).range(1..=290))]
    watch_timeout: u32,
    #[arg(long, value_enum, default_value = "text")]
    log_format: logs::Format,
    /// One of off, error, warn, info and debug; debug logs every write
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Args)]
#[command(next_help_heading = "Webhook")]
#[group(skip)]
struct Webhook {
    /// Serve and register the admission webhook [default: off]
    #[arg(long, value_name = "ADDR", requires = "endpoint")]
    webhook_listen: Option<ListenAddress>,
    /// The Service in --namespace through whose port 443 the API server reaches it
    #[arg(long, value_name = "NAME", value_parser = namespace, group = "endpoint", requires = "webhook_listen")]
    webhook_service: Option<String>,
    /// The https URL at which the API server reaches it, instead of a Service
    #[arg(long, value_name = "URL", value_parser = https_url, group = "endpoint", requires = "webhook_listen")]
    webhook_url: Option<http::Uri>,
    /// A folder with tls.crt, tls.key and perhaps ca.crt [default: make and rotate a certificate]
    #[arg(long, value_name = "DIR", requires = "webhook_listen")]
    webhook_cert_dir: Option<PathBuf>,
    /// Admit only clients with a certificate from this authority (PEM)
    #[arg(long, value_name = "FILE", requires = "webhook_listen")]
    webhook_client_ca: Option<PathBuf>,

    /// Have the API server refuse policies and exceptions while no replica can check them
    #[arg(long, requires = "webhook_listen")]
    webhook_fail_closed: bool,
}

impl Webhook {
    fn options(self) -> Option<webhook::Options> {
        Some(webhook::Options {
            listen: self.webhook_listen?,
            endpoint: self.webhook_url.map(Endpoint::Url).or(self.webhook_service.map(Endpoint::Service))?,
            certificate_folder: self.webhook_cert_dir,
            client_authority: self.webhook_client_ca,
            fails_closed: self.webhook_fail_closed,
        })
    }
}

fn https_url(text: &str) -> Result<http::Uri, &'static str> {
    let is_usable = |url: &http::Uri| {
        let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
        url.scheme_str() == Some("https")
            && url.query().is_none()
            && rustls::pki_types::ServerName::try_from(host).is_ok()
    };
    text.parse().ok().filter(is_usable).ok_or("use a URL such as https://offshoot.example.com:9443, with no query")
}

fn name(text: &str) -> Result<String, &'static str> {
    if text.split('.').all(is_namespace_name) {
        Ok(text.into())
    } else {
        Err("use lower-case letters, digits, '-' and '.'")
    }
}

pub fn account_name(text: &str) -> Result<String, &'static str> {
    if Account::is_name(text) {
        Ok(text.into())
    } else {
        Err("use a name alone, of lower-case letters, digits, '-' and '.'")
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    if is_namespace_name(text) { Ok(text.into()) } else { Err("use at most 63 lower-case letters, digits and '-'") }
}

pub fn namespace_or_all(text: &str) -> Result<String, &'static str> {
    if text == "*" { Ok(text.into()) } else { namespace(text) }
}

pub fn cache_bytes(mebibytes: u16) -> usize {
    usize::from(mebibytes) << 20
}

/// From lists that are separated by commas.
pub fn kinds(lists: impl IntoIterator<Item = impl AsRef<str>>) -> Arc<[String]> {
    let split = |list: &str| list.split(',').map(|kind| kind.trim().to_owned()).collect::<Vec<_>>();
    lists.into_iter().flat_map(|list| split(list.as_ref())).collect()
}

impl RunOptions {
    pub fn execute(self) -> ExitCode {
        logs::init(self.log_format, self.log_level);
        let options = Options {
            namespace: self.namespace,
            listen: self.listen,
            config_map: self.config_map,
            exception_namespace: self.exception_namespace,
            tenancy: Tenancy {
                denied_kinds: kinds(&self.namespaced_deny_kinds),
                default_account: self.default_service_account.map(Into::into),
            },
            allowed_service_addresses: self.allow_service_addresses,
            rate_limit: RateLimit { per_second: self.qps, burst: self.burst },
            workers: self.workers.into(),
            cache_bytes: cache_bytes(self.cache_memory),
            lease_name: self.lease_name,
            kyverno_namespace: self.kyverno_namespace,
            dry_run: self.dry_run,
            brake: BrakeOptions {
                limit: self.mass_deletion_limit,
                wait: (!self.require_approval).then(|| Duration::from_secs(self.mass_deletion_wait.into())),
            },
            webhook: self.webhook.options(),
            lease_duration: Duration::from_secs(self.lease_duration),
            watch_seconds: self.watch_timeout,
        };
        // The work is waiting on the API server, and one thread keeps both memory and locking small.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(controller::run(options))) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                tracing::error!("{error:#}");
                ExitCode::FAILURE
            }
        }
    }
}
