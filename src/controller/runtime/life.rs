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
    bookkeeper, discovery,
    dry_run::DryRun,
    executor::Executor,
    key::{KeySecret, retry_for_ever},
    probe::Probe,
    shared::Shared,
    workers,
};
use crate::{
    cluster::{
        ApiServer, Client, Connection, RateLimit, Task, Term, kyverno_lease,
        lease::{Election, LeaseOptions},
        outbound::Outbound,
        start_apart,
    },
    controller::{engine::core_watches, options::Options},
    policy::Scope,
    telemetry::{Metrics, heartbeat::Heartbeat, server},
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
    // Without HTTP/2 every watch takes a connection, and container runtimes set the soft limit to 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let config = ApiServer::find(None, None).await?;
    let listener = options.listen.bind().await;
    let listener = listener.with_context(|| format!("cannot listen on {}: choose another --listen", options.listen))?;
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = %config.url(), listen = %options.listen, "starting");

    let probe = Arc::new(Probe::new(Arc::new(Metrics::new()?)));
    let (listener, health) = (listener.into_std()?, probe.clone());
    let serve = move |_| Ok(server::serve(TcpListener::from_std(listener)?, health));
    let _server = start_apart(config.clone(), "probes", serve).await?;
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
    let replica = Replica { options: Arc::new(options), client, metrics, probe };
    let (key, webhook) = tokio::select! {
        biased;
        prepared = replica.prepare(connection.clone()) => prepared?,
        () = &mut stop => return Ok(()),
    };
    if replica.options.dry_run {
        let dry_run = Arc::new(DryRun::default());
        let (options, heartbeat) = (replica.options, replica.probe.heartbeat.clone());
        let rehearse = async {
            let (shared, _tasks) =
                start_dry_run(options, &replica.client, &key, replica.metrics, heartbeat, dry_run.clone()).await;
            replica.probe.follow(&shared);
            dry_run.log_summaries(&shared).await;
        };
        tokio::select! { biased; () = rehearse => {}, () = stop => {} }
        return Ok(());
    }
    replica.take_part(connection, key, webhook.as_ref().map(|webhook| &webhook.authority), stop).await
}

pub fn connect(connection: impl Connection, options: &Options, metrics: &Arc<Metrics>) -> anyhow::Result<Client> {
    let client = Client::connect(connection, options.rate_limit, options.watch_seconds, metrics.clone());
    let outbound = Outbound::new(options.allowed_service_addresses.clone());
    Ok(client.context("cannot set up the API client")?.calling_out_through(outbound))
}

/// Runs as the leader would, through a client that cannot write. `options.dry_run` must be set.
pub async fn start_dry_run(
    options: Arc<Options>,
    client: &Client,
    key: &KeySecret,
    metrics: Arc<Metrics>,
    heartbeat: Arc<Heartbeat>,
    dry_run: Arc<DryRun>,
) -> (Arc<Shared>, [Task; 3]) {
    let shared = Shared::new(options.clone(), client.read_only(), key.signing_key.clone(), metrics);
    let tasks = start_tasks(&shared, Executor::DryRun(dry_run), heartbeat);
    promote(&shared, &options.kyverno_namespace).await;
    (shared, tasks)
}

fn start_tasks(shared: &Arc<Shared>, executor: Executor, heartbeat: Arc<Heartbeat>) -> [Task; 3] {
    shared.update(core_watches::start);
    [
        Task::spawn(discovery::run(shared.clone())),
        Task::spawn(workers::run(shared.clone(), executor.clone(), heartbeat)),
        Task::spawn(bookkeeper::run(shared.clone(), executor)),
    ]
}

async fn follow_authority(shared: Arc<Shared>, mut authority: watch::Receiver<Option<String>>) {
    authority.mark_changed();
    while authority.changed().await.is_ok() {
        shared.update(|engine| engine.cx.registration.set_authority(authority.borrow().clone()));
    }
}

/// What outlasts a term.
struct Replica {
    options: Arc<Options>,
    client: Client,
    metrics: Arc<Metrics>,
    probe: Arc<Probe>,
}

impl Replica {
    async fn prepare(&self, connection: impl Connection) -> anyhow::Result<(KeySecret, Option<webhook::Webhook>)> {
        let (client, Options { namespace, kyverno_namespace, tenancy, .. }) = (&self.client, &*self.options);
        let mut key = retry_for_ever(|| KeySecret::read(client, namespace)).await;
        // The key is stored at once where that is allowed, so that a standby's caches are built with the leader's.
        if !key.is_stored && !self.options.dry_run && !kyverno_lease::may_be_held(client, kyverno_namespace).await {
            key = retry_for_ever(|| key.store(client, namespace)).await;
        }
        let webhook = match &self.options.webhook {
            Some(options) => {
                Some(webhook::start(options, namespace, tenancy, client, connection, self.probe.clone()).await?)
            }
            None => None,
        };
        Ok((key, webhook))
    }

    async fn join_election(&self, connection: impl Connection) -> anyhow::Result<Election> {
        let (options, metrics) = (&self.options, self.metrics.clone());
        let lease = LeaseOptions {
            namespace: options.namespace.clone(),
            name: options.lease_name.clone(),
            duration: options.lease_duration,
            kyverno_namespace: options.kyverno_namespace.clone(),
            heartbeat: self.probe.heartbeat.clone(),
        };
        let watch_seconds = options.watch_seconds;
        Election::join(lease, connection, move |connection| {
            Client::connect(connection, LEASE_RATE, watch_seconds, metrics)
        })
        .await
    }

    async fn take_part(
        &self,
        connection: impl Connection,
        mut key: KeySecret,
        authority: Option<&watch::Receiver<Option<String>>>,
        mut stop: impl Future<Output = ()> + Unpin,
    ) -> anyhow::Result<()> {
        let Self { options, client, metrics, probe } = self;
        let election = self.join_election(connection).await?;
        // What a deposed leader knows is out of date, so each term starts from nothing.
        loop {
            let term = election.term();
            let shared =
                Shared::new(options.clone(), client.during(term.clone()), key.signing_key.clone(), metrics.clone());
            probe.follow(&shared);
            let _authority =
                authority.map(|authority| Task::spawn(follow_authority(shared.clone(), authority.clone())));
            let _tasks = start_tasks(&shared, Executor::Live, probe.heartbeat.clone());
            key = tokio::select! {
                biased;
                stored = lead(&shared, &term, &key, options) => stored,
                () = term.ended() => {
                    anyhow::ensure!(election.is_running(), "the Lease's thread has stopped");
                    continue;
                }
                () = &mut stop => {
                    let _ = timeout(GRACE, workers::drain(&shared)).await;
                    let _ = timeout(GRACE, bookkeeper::flush(&shared)).await;
                    break;
                }
            };
        }
        election.resign().await;
        Ok(())
    }
}

/// Waits for the Lease, and promotes the engine. It returns only if another replica's key turns out to be the stored one.
async fn lead(shared: &Shared, term: &Term, key: &KeySecret, options: &Options) -> KeySecret {
    term.writable().await;
    // The Secret may have been deleted, or restored to another key, since it was read.
    let client = shared.client(&Scope::CONTROLLER);
    let stored = retry_for_ever(|| key.store(&client, &options.namespace)).await;
    if !stored.is(key) {
        return stored;
    }
    promote(shared, &options.kyverno_namespace).await;
    std::future::pending().await
}

async fn promote(shared: &Shared, kyverno_namespace: &str) {
    let client = shared.client(&Scope::CONTROLLER);
    let read = || async {
        kyverno_lease::read_handover(&client, kyverno_namespace).await.context("cannot read Kyverno's Lease")
    };
    let handover = retry_for_ever(read).await;
    shared.update(|engine| core_watches::promote(engine, handover));
}
