//! The controller.
//!
//! ```text
//! watches ─> items (rule, trigger) ─> evaluate ─> claims on slots ─> next step ─> call ─> status, records, Events
//! ```
//!
//! Watches update one [`state::State`]. Evaluating an *item* needs no call, and leaves a *claim* on the *slot* of each
//! object that it wants. Slots are what is queued for calls, so one object is never written by two workers, and an
//! object goes only when no claim is left on it. The items of a rule that patches leave no claim: each change to
//! their trigger becomes a job for [`patcher`].

mod cache_lookups;
mod calls;
mod confirm;
mod dispatch;
mod downstreams;
mod evaluation;
mod events;
mod failures;
mod foundation;
mod handover;
mod health;
mod key;
mod kinds;
mod ledger;
mod ledger_format;
mod marks;
mod namespaces;
mod outcomes;
mod own_writes;
mod ownership;
mod pace;
mod patch_progress;
mod patch_queue;
mod patch_target;
mod patcher;
mod patches;
mod policies;
mod progress;
mod queue;
mod reads;
mod reconcile;
mod records;
mod redact;
mod removal;
mod requests;
mod retirement;
mod rollout;
mod rules;
mod slots;
mod state;
mod status;
mod steps;
mod triggers;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use self::{health::Probe, state::Shared};
use crate::{
    cluster::{
        Client, RateLimit,
        lease::{Election, Term},
        outbound::{AddressRange, Outbound},
        watch::Task,
    },
    telemetry::{Metrics, server},
};

/// How long each of the steps of a shutdown may take, so that a standby has taken over within two seconds.
const GRACE: Duration = Duration::from_millis(500);
/// The Lease makes a few calls a second at most, outside the limit of the others.
const LEASE_RATE: RateLimit = RateLimit { per_second: 50, burst: 10 };

pub struct Options {
    pub namespace: String,
    pub listen: SocketAddr,
    pub exception_namespace: Option<String>,
    pub namespaced_deny_kinds: Arc<[String]>,
    pub allowed_service_addresses: Vec<AddressRange>,
    pub rate_limit: RateLimit,
    pub workers: usize,
    pub lease_duration: Duration,
    pub watch_seconds: u32,
}

#[cfg(test)]
impl Options {
    fn for_tests() -> Self {
        Self {
            namespace: "offshoot".into(),
            listen: ([127, 0, 0, 1], 0).into(),
            exception_namespace: None,
            namespaced_deny_kinds: Arc::default(),
            allowed_service_addresses: Vec::new(),
            rate_limit: LEASE_RATE,
            workers: 1,
            lease_duration: Duration::from_secs(15),
            watch_seconds: 60,
        }
    }
}

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut stop = std::pin::pin!(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
    });
    let config = kube::Config::infer().await.context("cannot find a cluster: set KUBECONFIG, or run in a Pod")?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}: choose another --listen", options.listen))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, listen = %options.listen, "starting");

    let metrics = Arc::new(Metrics::new()?);
    let probe = Arc::new(Probe::new(metrics.clone()));
    let _server = Task::spawn(server::serve(listener, probe.clone()));
    let client = Client::connect(config.clone(), options.rate_limit, options.watch_seconds, metrics.clone());
    let client = client.context("cannot set up the API client")?;
    let client = client.calling_out_through(Outbound::new(options.allowed_service_addresses.clone()));
    let seal = tokio::select! {
        seal = key::load(&client, &options.namespace) => seal,
        () = &mut stop => return Ok(()),
    };
    let (watch_seconds, lease_metrics) = (options.watch_seconds, metrics.clone());
    let connect = move || Client::connect(config, LEASE_RATE, watch_seconds, lease_metrics);
    let election = Election::join(&options.namespace, options.lease_duration, connect).await?;

    let options = Arc::new(options);
    // What a deposed leader knows is out of date, so each term starts from nothing.
    loop {
        let term = election.term();
        let (shared, timers) = Shared::new(options.clone(), client.during(term.clone()), seal.clone(), metrics.clone());
        probe.observe(&shared);
        let _tasks = start(&shared, timers, term.clone());
        tokio::select! {
            () = term.ended() => anyhow::ensure!(election.is_running(), "the Lease's thread has stopped"),
            () = &mut stop => {
                let _ = timeout(GRACE, dispatch::drain(&shared)).await;
                let _ = timeout(GRACE, futures::future::join(ledger::flush(&shared), records::flush(&shared))).await;
                break;
            }
        }
    }
    election.resign().await;
    Ok(())
}

fn start(shared: &Arc<Shared>, timers: queue::Timers, term: Term) -> [Task; 10] {
    shared.state.lock().start_foundation();
    let elected = shared.clone();
    [
        Task::spawn(async move {
            term.writable().await;
            elected.state.lock().promote();
        }),
        Task::spawn(kinds::keep_current(shared.clone())),
        Task::spawn(dispatch::run(shared.clone(), timers)),
        Task::spawn(patcher::run(shared.clone())),
        Task::spawn(ledger::keep(shared.clone())),
        Task::spawn(retirement::retire(shared.clone())),
        Task::spawn(status::report(shared.clone())),
        Task::spawn(records::keep(shared.clone())),
        Task::spawn(requests::serve(shared.clone())),
        Task::spawn(events::send(shared.clone())),
    ]
}
