//! The engine behind one lock, with the three ways to get at it.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::live_reads::{LiveLookups, LiveReads};
use crate::{
    api::{raw::Raw, selection::Selection},
    cluster::{ApiError, Client, schemas::SchemaCache, watch::Update},
    controller::{
        cache::{Permission, Review, Sink, WatchId, Watcher},
        context::Context,
        engine::{Engine, catch_up, updates},
        options::Options,
    },
    plan::SigningKey,
    policy::{Account, Call, Catalog, Scope, Unavailable},
    telemetry::Metrics,
};

pub struct Shared {
    engine: Mutex<Engine>,
    snapshot: Mutex<Snapshot>,
    /// It is private, so that each caller has to say whose rights it uses.
    client: Client,
    pub signing_key: SigningKey,
    pub(super) live_reads: LiveReads,
    pub(super) live_lookups: Arc<LiveLookups>,
    pub(super) schemas: SchemaCache,
    pub(super) signals: Signals,
}

/// What other threads may ask without waiting for an evaluation to end.
#[derive(Clone, Default)]
pub(super) struct Snapshot {
    pub is_ready: bool,
    pub catalog: Option<Arc<Catalog>>,
}

/// Each wakes one task.
#[derive(Default)]
pub(super) struct Signals {
    pub workers: Notify,
    /// The bookkeeper takes its time over this one, so that a burst of changes costs one pass.
    pub changed: Notify,
    pub urgent: Notify,
    pub discovery: Notify,
}

impl Shared {
    pub fn new(options: Arc<Options>, client: Client, signing_key: SigningKey, metrics: Arc<Metrics>) -> Arc<Self> {
        Arc::new_cyclic(|shared: &Weak<Self>| {
            let watcher = Watcher::new(client.clone(), shared.clone());
            let cx = Context::new(options, signing_key.clone(), metrics, &watcher);
            Self {
                engine: Mutex::new(Engine::new(cx, watcher)),
                client,
                signing_key,
                snapshot: Mutex::default(),
                live_reads: LiveReads::default(),
                live_lookups: Arc::default(),
                schemas: SchemaCache::default(),
                signals: Signals::default(),
            }
        })
    }

    pub fn client(&self, scope: &Scope) -> Client {
        self.client.scoped(scope.clone())
    }

    pub fn may_write(&self) -> bool {
        self.client.may_write()
    }

    pub fn read<T>(&self, read: impl FnOnce(&Engine) -> T) -> T {
        read(&self.engine.lock())
    }

    /// For another thread. `None` if the engine stays busy for that long.
    pub(super) fn read_within<T>(&self, patience: Duration, read: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.engine.try_lock_for(patience).map(|engine| read(&engine))
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        self.snapshot.lock().clone()
    }

    /// Records something, and wakes the tasks that may have to act on it.
    pub fn update<T>(&self, update: impl FnOnce(&mut Engine) -> T) -> T {
        let result = update(&mut self.engine.lock());
        self.signals.workers.notify_one();
        self.signals.changed.notify_one();
        result
    }

    /// Like [`Self::update`], on a state that has caught up with all that the watches have shown.
    pub fn decide<T>(&self, decide: impl FnOnce(&mut Engine) -> T) -> T {
        self.update(|engine| {
            catch_up::run(engine);
            decide(engine)
        })
    }

    /// Like [`Self::decide`], but it wakes nobody. It is for the loops of the two tasks, which would wake themselves.
    pub(super) fn poll<T>(&self, poll: impl FnOnce(&mut Engine) -> T) -> T {
        let mut engine = self.engine.lock();
        catch_up::run(&mut engine);
        let result = poll(&mut engine);
        let kinds = &engine.cx.cache.kinds;
        let catalog = kinds.is_known().then(|| kinds.catalog().clone());
        *self.snapshot.lock() = Snapshot { is_ready: engine.is_ready(), catalog };
        result
    }
}

impl Sink for Shared {
    fn on_update(&self, watch: &WatchId, update: Update) {
        self.update(|engine| updates::on_update(engine, watch, update));
    }

    fn on_answer(&self, call: &Arc<Call>, answer: Result<Vec<Value>, Unavailable>, has_failed: bool) {
        self.update(|engine| updates::on_answer(engine, call, answer, has_failed));
    }

    fn on_fetch(&self, selection: &Selection, fetched: Result<Vec<Raw>, ApiError>) {
        self.update(|engine| updates::on_fetch(engine, selection, fetched));
    }

    fn on_review(&self, account: &Account, wanted: Permission, review: Review) {
        self.update(|engine| updates::on_review(engine, account, wanted, review));
    }
}
