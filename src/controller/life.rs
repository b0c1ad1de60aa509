//! The controller's life: starting, each term as standby and leader, and stopping.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};

use super::{
    Options, brake, chores, dispatch, events,
    health::Probe,
    key::{Key, insist},
    kinds, kyverno, ledger, patcher,
    queue::Timers,
    records, registration,
    rehearsal::{self, Journal},
    retirement,
    state::Shared,
    status,
};
use crate::{
    cluster::{
        Client, Connection, RateLimit, Task, Term, kyverno_lease,
        lease::{Election, LeaseOptions},
        outbound::Outbound,
    },
    telemetry::{Metrics, server},
    webhook,
};

/// How long each of the steps of a shutdown may take, so that a standby has taken over within two seconds.
const GRACE: Duration = Duration::from_millis(500);
/// The Lease makes a few calls a second at most, outside the limit of the others.
const LEASE_RATE: RateLimit = RateLimit { per_second: 50, burst: 10 };

/// Runs until SIGTERM or SIGINT.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async move {
        tokio::select! { biased; _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("stopping");
    };
    let config = kube::Config::infer().await.context("cannot find a cluster: set KUBECONFIG, or run in a Pod")?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener.with_context(|| format!("cannot listen on {}: choose another --listen", options.listen))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.cluster_url, listen = %options.listen, "starting");

    let probe = Arc::new(Probe::new(Arc::new(Metrics::new()?)));
    let _server = Task::spawn(server::serve(listener, probe.clone()));
    run_on(config, options, probe, stop).await
}

/// Runs until `stop` ends. It touches nothing of the process, so the simulation can run several.
pub async fn run_on(
    connection: impl Connection,
    options: Options,
    probe: Arc<Probe>,
    stop: impl Future<Output = ()>,
) -> anyhow::Result<()> {
    let (mut stop, metrics) = (std::pin::pin!(stop), probe.metrics.clone());
    let client = connect(connection.clone(), &options, &metrics)?;
    let life = Life { options: Arc::new(options), client, metrics, probe };
    let (key, webhook) = tokio::select! {
        biased;
        prepared = life.prepare() => prepared?,
        () = &mut stop => return Ok(()),
    };
    if life.options.dry_run {
        let (shared, _tasks) = start_rehearsal(life.options, &life.client, &key, life.metrics, Journal::default());
        life.probe.observe(&shared);
        tokio::select! { biased; () = rehearsal::summarise(shared) => {}, () = stop => {} }
        return Ok(());
    }
    life.take_part(connection, key, webhook.as_ref().map(|webhook| &webhook.authority), stop).await
}

pub(super) fn connect(
    connection: impl Connection,
    options: &Options,
    metrics: &Arc<Metrics>,
) -> anyhow::Result<Client> {
    let client = Client::connect(connection, options.rate_limit, options.watch_seconds, metrics.clone());
    let outbound = Outbound::new(options.allowed_service_addresses.clone());
    Ok(client.context("cannot set up the API client")?.calling_out_through(outbound))
}

/// Runs as the leader would, through a client that cannot write.
pub(super) fn start_rehearsal(
    options: Arc<Options>,
    client: &Client,
    key: &Key,
    metrics: Arc<Metrics>,
    journal: Journal,
) -> (Arc<Shared>, Vec<Task>) {
    let (shared, timers) = Shared::new(options, client.read_only(), key.seal.clone(), metrics);
    shared.state.lock().journal = Some(journal);
    let tasks = start_deciding(&shared, timers);
    shared.state.lock().promote();
    (shared, tasks)
}

fn start_deciding(shared: &Arc<Shared>, timers: Timers) -> Vec<Task> {
    shared.state.lock().start_foundation();
    vec![
        Task::spawn(kinds::keep_current(shared.clone())),
        Task::spawn(dispatch::run(shared.clone(), timers)),
        Task::spawn(patcher::run(shared.clone())),
        Task::spawn(ledger::keep(shared.clone())),
    ]
}

fn start_bookkeeping(shared: &Arc<Shared>) -> [Task; 8] {
    [
        Task::spawn(brake::tend(shared.clone())),
        Task::spawn(retirement::retire(shared.clone())),
        Task::spawn(status::report(shared.clone())),
        Task::spawn(records::keep(shared.clone())),
        Task::spawn(chores::serve(shared.clone())),
        Task::spawn(events::send(shared.clone())),
        Task::spawn(kyverno::mark_sources(shared.clone())),
        Task::spawn(registration::keep(shared.clone())),
    ]
}

async fn follow_authority(shared: Arc<Shared>, mut authority: watch::Receiver<Option<String>>) {
    authority.mark_changed();
    while authority.changed().await.is_ok() {
        shared.state.lock().registration.authority.clone_from(&authority.borrow());
    }
}

struct Life {
    options: Arc<Options>,
    client: Client,
    metrics: Arc<Metrics>,
    probe: Arc<Probe>,
}

impl Life {
    async fn prepare(&self) -> anyhow::Result<(Key, Option<webhook::Webhook>)> {
        let (client, Options { namespace, kyverno_namespace, namespaced_deny_kinds, .. }) =
            (&self.client, &*self.options);
        let mut key = insist(|| Key::read(client, namespace)).await;
        // Stored at once where that is allowed, so that the standby's caches are built with the leader's key.
        if !key.is_stored && !self.options.dry_run && !kyverno_lease::may_be_held(client, kyverno_namespace).await {
            key = insist(|| key.store(client, namespace)).await;
        }
        let webhook = match &self.options.webhook {
            Some(own) => Some(webhook::start(own, namespace, namespaced_deny_kinds, client, self.probe.clone()).await?),
            None => None,
        };
        Ok((key, webhook))
    }

    async fn take_part(
        &self,
        connection: impl Connection,
        mut key: Key,
        authority: Option<&watch::Receiver<Option<String>>>,
        mut stop: impl Future<Output = ()> + Unpin,
    ) -> anyhow::Result<()> {
        let Self { options, client, metrics, probe } = self;
        let (watch_seconds, lease_metrics) = (options.watch_seconds, metrics.clone());
        let lease = LeaseOptions {
            namespace: options.namespace.clone(),
            name: options.lease_name.clone(),
            duration: options.lease_duration,
            kyverno_namespace: options.kyverno_namespace.clone(),
        };
        let connect = move |connection| Client::connect(connection, LEASE_RATE, watch_seconds, lease_metrics);
        let election = Election::join(lease, connection, connect).await?;
        // What a deposed leader knows is out of date, so each term starts from nothing.
        loop {
            let term: Term = election.term();
            let (shared, timers) =
                Shared::new(options.clone(), client.during(term.clone()), key.seal.clone(), metrics.clone());
            probe.observe(&shared);
            let _authority = authority.map(|own| Task::spawn(follow_authority(shared.clone(), own.clone())));
            let _tasks = (start_deciding(&shared, timers), start_bookkeeping(&shared));
            // Ends only if another replica's key turns out to be the stored one.
            let lead = async {
                term.writable().await;
                // The Secret may have been deleted, or restored to another key, since it was read.
                let stored = insist(|| key.store(&shared.client, &options.namespace)).await;
                if !stored.is(&key) {
                    return stored;
                }
                shared.state.lock().promote();
                std::future::pending().await
            };
            key = tokio::select! {
                biased;
                stored = lead => stored,
                () = term.ended() => {
                    anyhow::ensure!(election.is_running(), "the Lease's thread has stopped");
                    continue;
                }
                () = &mut stop => {
                    let _ = timeout(GRACE, dispatch::drain(&shared)).await;
                    let _ = timeout(GRACE, futures::future::join(ledger::flush(&shared), records::flush(&shared))).await;
                    break;
                }
            };
        }
        election.resign().await;
        Ok(())
    }
}
