//! Leader election by Lease. It has a thread and a client of its own, so that no flood of work can starve it.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::{
    sync::{Notify, oneshot, watch},
    time::{Instant, sleep_until, timeout},
};

use super::{
    client::{Client, Form, Write},
    connection::{Connection, start_apart},
    error::ApiError,
    kyverno_lease::{self, KYVERNO_LEASE, KYVERNO_STOPS_WITHIN, KyvernoLease, Sighting, is_kyverno, new_identity},
    task::Task,
    term::{Leadership, Term},
    watch::{Health, Update, follow},
};
use crate::{
    ambient,
    api::{
        identity::Version,
        labels,
        object::put,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    message::Secrecy,
    telemetry::heartbeat::{Heartbeat, STUCK_AFTER},
};

const RELEASE_WITHIN: Duration = Duration::from_millis(500);

pub struct LeaseOptions {
    pub namespace: String,
    pub name: String,
    pub duration: Duration,
    /// Where Kyverno's background controller has its own.
    pub kyverno_namespace: String,
    /// A replica whose work is stuck leaves the Lease to another.
    pub heartbeat: Arc<Heartbeat>,
}

pub struct Election {
    leadership: watch::Receiver<Leadership>,
    resign: oneshot::Sender<()>,
    resigned: oneshot::Receiver<()>,
    _task: Task,
}

impl Election {
    /// `connect` makes the client from the connection, on the election's own thread.
    pub async fn join<C: Connection>(
        LeaseOptions { namespace, name, duration, kyverno_namespace, heartbeat }: LeaseOptions,
        server: C,
        connect: impl FnOnce(C) -> kube::Result<Client> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (announce, leadership) = watch::channel(Leadership::default());
        let ((resign, told_to_resign), (has_resigned, resigned)) = (oneshot::channel(), oneshot::channel());
        let is_kyvernos = name == KYVERNO_LEASE && namespace == kyverno_namespace;
        let (key, identity) = (ObjectKey::new(&well_known::LEASE, namespace, name), new_identity());
        let prepare = move |server| {
            let mut candidate = Candidate {
                client: connect(server)?,
                key,
                identity,
                duration,
                announce,
                seen: None,
                was_cut_off: false,
                was_restored: false,
            };
            Ok(async move {
                let campaigns =
                    candidate.campaign_while_moving(&heartbeat, (!is_kyvernos).then_some(&kyverno_namespace));
                tokio::select! { biased; _ = told_to_resign => {}, () = campaigns => {} }
                let _ = timeout(RELEASE_WITHIN, candidate.release()).await;
                let _ = has_resigned.send(());
            })
        };
        Ok(Self { leadership, resign, resigned, _task: start_apart(server, "lease", prepare).await? })
    }

    pub fn term(&self) -> Term {
        Term::current(&self.leadership)
    }

    pub fn is_running(&self) -> bool {
        self.leadership.has_changed().is_ok()
    }

    /// Frees the Lease, so that a standby need not wait for it to run out.
    pub async fn resign(self) {
        drop(self.resign);
        let _ = self.resigned.await;
    }
}

struct Candidate {
    client: Client,
    key: ObjectKey,
    identity: String,
    duration: Duration,
    announce: watch::Sender<Leadership>,
    seen: Option<Seen>,
    /// The API server has been out of reach since the Lease last changed.
    was_cut_off: bool,
    /// The last read showed that etcd was restored, which leaves every watch waiting at a version that means nothing.
    was_restored: bool,
}

struct Seen {
    version: Version,
    spec: Value,
    kyverno_until: Option<i64>,
    /// On our own clock, since the holder's may differ.
    at: Instant,
}

impl Seen {
    fn holder(&self) -> &str {
        self.spec["holderIdentity"].as_str().unwrap_or_default()
    }

    /// A little early, so that the takeover ends within the duration. One of our replicas stopped writing well before.
    fn expiry(&self) -> Instant {
        let seconds = self.spec["leaseDurationSeconds"].as_u64().unwrap_or_default().min(86_400);
        match self.holder() {
            "" => self.at,
            holder if is_kyverno(holder) => self.at + Duration::from_secs(seconds) + KYVERNO_STOPS_WITHIN,
            _ => self.at + Duration::from_secs(seconds) * 9 / 10,
        }
    }
}

impl Candidate {
    fn leads(&self) -> bool {
        self.announce.borrow().write_until.is_some()
    }

    fn note_kyverno(&self, is_active: bool) {
        let gauge = &self.client.metrics.kyverno_active;
        if is_active && gauge.get() == 0 {
            tracing::warn!("Kyverno's background controller holds its Lease, so nothing is written until it stops");
        }
        gauge.set(is_active.into());
    }

    async fn campaign_while_moving(&mut self, heartbeat: &Heartbeat, kyverno: Option<&str>) {
        loop {
            tokio::select! { biased; () = heartbeat.until_stuck() => {}, () = self.campaign(kyverno) => continue }
            tracing::error!("the work has not moved for {STUCK_AFTER:?}, so the Lease is left to another replica");
            self.announce.send_modify(Leadership::lose);
            let _ = timeout(RELEASE_WITHIN, self.release()).await;
            heartbeat.until_moving().await;
        }
    }

    /// Returns when its watches have to start anew. `kyverno` is the namespace of Kyverno's Lease, if that is not the
    /// one that we compete for.
    async fn campaign(&mut self, kyverno: Option<&str>) {
        let (changed, broken) = (Arc::new(Notify::new()), Arc::new(Notify::new()));
        let (notify, notify_broken, announce) = (changed.clone(), broken.clone(), self.announce.clone());
        let _watch = follow(&self.client, Selection::one(&self.key), Form::Whole, Secrecy::NONE, move |update| {
            if matches!(update, Update::Health(Health::Failing(_))) {
                announce.send_modify(Leadership::stop_writing);
                notify_broken.notify_one();
            } else {
                notify.notify_one();
            }
        });
        let (notify, announce) = (changed.clone(), self.announce.clone());
        let give_way = move |is_held| {
            if is_held {
                announce.send_modify(Leadership::lose);
            }
            notify.notify_one();
        };
        let (kyverno_namespace, kyverno) =
            (kyverno, kyverno.map(|namespace| KyvernoLease::follow(&self.client, namespace, give_way)));
        let (renew_every, mut is_current) = (self.duration / 5, false);
        loop {
            match kyverno.as_ref().map(KyvernoLease::sighting) {
                Some(Sighting::NotYet) => {
                    changed.notified().await;
                    continue;
                }
                Some(Sighting::HeldUntil(end)) => {
                    // A renewal may have been on its way when the watch told of it.
                    self.announce.send_modify(Leadership::lose);
                    self.note_kyverno(true);
                    is_current = false;
                    tokio::select! { biased; () = sleep_until(end) => {}, () = changed.notified() => {} }
                    continue;
                }
                Some(Sighting::Free | Sighting::Hidden) => self.note_kyverno(false),
                None => {}
            }
            let began = Instant::now();
            let is_hidden = kyverno.as_ref().is_some_and(|lease| lease.sighting() == Sighting::Hidden);
            let unwatched = kyverno_namespace.filter(|_| is_hidden);
            let attempt = timeout(self.duration / 3, self.try_to_lead(is_current, unwatched)).await;
            let attempt = attempt.unwrap_or_else(|elapsed| Err(ApiError::transport(&elapsed)));
            if std::mem::take(&mut self.was_restored) {
                return;
            }
            if matches!(attempt, Err(ApiError::Transport(_))) {
                self.was_cut_off = true;
                self.announce.send_modify(Leadership::stop_writing);
            }
            is_current = attempt.is_ok() && self.leads();
            match kyverno.as_ref().map(KyvernoLease::sighting) {
                Some(Sighting::HeldUntil(_)) => continue,
                Some(_) => {}
                None => self.note_kyverno(self.seen.as_ref().is_some_and(|seen| is_kyverno(seen.holder()))),
            }
            match attempt {
                Err(error) => {
                    if !error.is_conflict() {
                        tracing::warn!(%error, "cannot reach {}", self.key);
                    }
                    sleep_until(began + renew_every / 4).await;
                }
                Ok(()) if self.leads() => {
                    tokio::select! { biased; () = sleep_until(began + renew_every) => {}, () = broken.notified() => {} }
                }
                Ok(()) => {
                    let expiry = self.seen.as_ref().map(Seen::expiry).filter(|expiry| *expiry > began);
                    let next = expiry.unwrap_or(began + renew_every).min(began + renew_every);
                    tokio::select! {
                        biased;
                        () = sleep_until(next) => {}
                        () = changed.notified() => {}
                        () = broken.notified() => self.was_cut_off = true,
                    }
                }
            }
        }
    }

    /// `unwatched` is the namespace of Kyverno's Lease while the watch on that is denied.
    async fn try_to_lead(&mut self, is_current: bool, unwatched: Option<&str>) -> Result<(), ApiError> {
        let exists = is_current || self.read().await?;
        // Our own Lease has answered, so the denial may be over, and the watch still pausing.
        if let Some(namespace) = unwatched.filter(|_| !is_current)
            && kyverno_lease::may_be_held(&self.client, namespace).await
        {
            self.announce.send_modify(Leadership::lose);
            return Ok(());
        }
        let rival = self.seen.as_ref().filter(|seen| seen.holder() != self.identity);
        if self.leads() && (rival.is_some() || !exists) {
            tracing::warn!("lost the Lease; standing by");
            self.announce.send_modify(Leadership::lose);
        }
        // A Lease that was deleted still protects the holder that we last saw in it.
        if rival.is_some_and(|seen| Instant::now() < seen.expiry()) {
            return Ok(());
        }
        let (now, sent) = (ambient::now().strftime(super::MICRO_TIME).to_string(), Instant::now());
        let old = self.seen.as_ref().map_or(&Value::Null, |seen| &seen.spec);
        let spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.duration.as_secs(),
            "acquireTime": old["acquireTime"].as_str().filter(|_| rival.is_none() && self.leads()).unwrap_or(&now),
            "renewTime": now,
            "leaseTransitions": old["leaseTransitions"].as_i64().unwrap_or_default() + i64::from(rival.is_some()),
        });
        let raw = self.write(if exists { Write::Update } else { Write::Create }, spec).await?;
        self.note(&raw);
        if !self.leads() {
            tracing::info!(identity = self.identity, "leading");
        }
        self.announce.send_modify(|leadership| leadership.write_until = Some(sent + self.duration * 2 / 3));
        Ok(())
    }

    async fn read(&mut self) -> Result<bool, ApiError> {
        let found = self.client.get(&self.key).await?;
        found.iter().for_each(|raw| self.note(raw));
        Ok(found.is_some())
    }

    fn note(&mut self, raw: &Raw) {
        if self.seen.as_ref().is_none_or(|seen| seen.version != raw.version()) {
            let was_cut_off = std::mem::take(&mut self.was_cut_off);
            let spec = raw.parse(&self.key.resource).unwrap_or_default()["spec"].clone();
            if let Some(seen) = &self.seen {
                // Only a leader that renews across an outage shows that etcd was not restored in it.
                let was_acquired = spec["acquireTime"] != seen.spec["acquireTime"];
                if raw.version() < seen.version || (was_cut_off && was_acquired && !self.leads()) {
                    tracing::warn!("the Lease shows that etcd may have been restored, so everything is read anew");
                    self.announce.send_modify(Leadership::start_over);
                    self.was_restored = true;
                }
            }
            // It outlasts the deletion of the Lease.
            let kyverno_until =
                kyverno_lease::kyverno_until(raw).or(self.seen.as_ref().and_then(|seen| seen.kyverno_until));
            let old = self.seen.replace(Seen { version: raw.version(), spec, kyverno_until, at: Instant::now() });
            let holder = self.seen.as_ref().map(Seen::holder).unwrap_or_default();
            if !holder.is_empty() && holder != self.identity && old.is_none_or(|old| old.holder() != holder) {
                tracing::info!(holder, "standing by");
            }
        }
    }

    /// An update is made at the version that we saw, so that only one of two candidates succeeds.
    async fn write(&self, how: Write, spec: Value) -> Result<Raw, ApiError> {
        let version = self.seen.as_ref().filter(|_| how == Write::Update).map(|seen| seen.version.to_string());
        let mut lease = json!({"metadata": {"name": self.key.name, "resourceVersion": version}, "spec": spec});
        if let Some(until) = self.seen.as_ref().and_then(|seen| seen.kyverno_until) {
            put(&mut lease, &["metadata", "annotations", labels::KYVERNO_UNTIL], until.to_string().into());
        }
        self.client.write(how, &self.key, &lease).await
    }

    async fn release(&mut self) {
        self.announce.send_modify(|leadership| leadership.write_until = None);
        // A renewal may have been cut off with its reply still on the way.
        let holds =
            self.read().await.unwrap_or(false) && self.seen.as_ref().is_some_and(|seen| seen.holder() == self.identity);
        let transitions = self.seen.as_ref().map(|seen| &seen.spec["leaseTransitions"]);
        if holds && let Err(error) = self.write(Write::Update, json!({"leaseTransitions": transitions})).await {
            tracing::warn!(%error, "cannot release {}", self.key);
        }
    }
}
