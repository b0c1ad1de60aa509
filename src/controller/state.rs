//! Everything that the controller knows, behind one lock that is never held across a call.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hash,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{
    Options,
    admissions::Admissions,
    confirm::LiveReads,
    events::Events,
    foundation::Foundation,
    kinds::Kinds,
    kyverno::Kyverno,
    namespaces::Namespaces,
    patches::Patches,
    policies::PolicyState,
    queue::{Queue, Timers},
    reads::Reads,
    registration::Registration,
    rehearsal::Journal,
    requests::Requests,
    rules::{Item, ItemId, RuleState},
    slots::Slots,
    status::WarmUp,
    triggers::TriggerWatch,
};
use crate::{
    ambient::{HashMap, HashSet},
    api::{resource::Text, selection::Selection},
    cluster::{
        Client, Task,
        schemas::SchemaCache,
        watch::{self, Health, Update},
    },
    plan::{SigningKey, TriggerKind},
    policy::{PolicyId, RuleId},
    telemetry::Metrics,
};

pub struct Shared {
    pub state: Mutex<State>,
    pub client: Client,
    pub seal: SigningKey,
    pub signals: Arc<Signals>,
    pub live: LiveReads,
    pub schemas: SchemaCache,
}

impl Shared {
    /// Also returns the requests to wake a downstream later, for the dispatcher to schedule.
    pub fn new(options: Arc<Options>, client: Client, seal: SigningKey, metrics: Arc<Metrics>) -> (Arc<Self>, Timers) {
        let (timers, requests) = futures::channel::mpsc::unbounded();
        let signals = Arc::<Signals>::default();
        let shared = Arc::new_cyclic(|shared| {
            let state = State {
                link: Link { shared: shared.clone(), client: client.clone() },
                foundation: Foundation::new(&options.namespace),
                options,
                seal: seal.clone(),
                metrics: metrics.clone(),
                signals: signals.clone(),
                role: Role::Standby,
                warm_up: WarmUp::Waiting,
                kinds: Kinds::default(),
                namespaces: Namespaces::default(),
                policies: BTreeMap::new(),
                triggers: HashMap::default(),
                reads: Reads::default(),
                slots: Slots::default(),
                patches: Patches::default(),
                requests: Requests::default(),
                events: Events::default(),
                admissions: Admissions::default(),
                registration: Registration::default(),
                kyverno: Kyverno::default(),
                journal: None,
                queue: Queue::new(timers),
                names: Interner::default(),
                rule_ids: Interner::default(),
                trigger_kinds: Interner::default(),
                stale_policies: BTreeSet::new(),
                watches_stale: false,
                readiness_stale: false,
            };
            Self {
                state: Mutex::new(state),
                client,
                seal,
                signals,
                live: LiveReads::default(),
                schemas: SchemaCache::default(),
            }
        });
        (shared, requests)
    }
}

/// One for each task that works through the state.
#[derive(Default)]
pub struct Signals {
    pub work: Notify,
    pub patches: Notify,
    pub ledger: Notify,
    pub report: Notify,
    pub events: Notify,
    pub requests: Notify,
    pub registration: Notify,
    pub discovery: Notify,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// Keeps its caches warm, and evaluates nothing.
    Standby,
    /// Holds the Lease, and is reading what the last leader stored.
    Promoted,
    Leader,
    /// Starts no more work.
    Stopping,
}

pub struct State {
    pub link: Link,
    pub options: Arc<Options>,
    pub seal: SigningKey,
    pub metrics: Arc<Metrics>,
    pub signals: Arc<Signals>,
    pub role: Role,
    pub warm_up: WarmUp,

    pub foundation: Foundation,
    pub kinds: Kinds,
    pub namespaces: Namespaces,
    pub policies: BTreeMap<PolicyId, PolicyState>,
    pub triggers: HashMap<Selection, TriggerWatch>,
    pub reads: Reads,
    pub slots: Slots,
    pub patches: Patches,
    pub requests: Requests,
    pub events: Events,
    pub admissions: Admissions,
    pub registration: Registration,
    pub kyverno: Kyverno,
    /// Only in a dry run.
    pub journal: Option<Journal>,
    pub queue: Queue,

    pub names: Interner<str>,
    pub rule_ids: Interner<RuleId>,
    pub trigger_kinds: Interner<TriggerKind>,
    /// Changes that the next `catch_up` acts on, so that a burst of them costs one pass.
    pub stale_policies: BTreeSet<PolicyId>,
    pub watches_stale: bool,
    pub readiness_stale: bool,
}

impl State {
    pub fn rule(&self, id: &RuleId) -> Option<&RuleState> {
        self.policies.get(&id.policy)?.rules.get(&id.name)
    }

    pub fn rule_mut(&mut self, id: &RuleId) -> Option<&mut RuleState> {
        self.policies.get_mut(&id.policy)?.rules.get_mut(&id.name)
    }

    pub fn rules(&self) -> impl Iterator<Item = &RuleState> {
        self.policies.values().flat_map(|policy| policy.rules.values())
    }

    pub fn item(&self, id: &ItemId) -> Option<&Item> {
        self.rule(&id.rule)?.items.get(&id.trigger)
    }

    pub fn item_mut(&mut self, id: &ItemId) -> Option<&mut Item> {
        self.rule_mut(&id.rule)?.items.get_mut(&id.trigger)
    }

    /// Brings rules and watches in line with the policies, then evaluates the triggers that just changed.
    pub fn catch_up(&mut self) {
        if !self.foundation_is_synced() {
            return;
        }
        self.finish_promotion();
        while let Some(id) = self.stale_policies.pop_first() {
            self.rebuild_policy(&id);
        }
        if std::mem::take(&mut self.watches_stale) {
            self.align_trigger_watches();
            self.align_downstream_watches();
            self.align_fixed_reads();
            self.signals.registration.notify_one();
        }
        if std::mem::take(&mut self.readiness_stale) {
            self.start_ready_rules();
            self.wake_all_held();
            self.signals.ledger.notify_one();
            self.signals.report.notify_one();
        }
        self.evaluate_fresh();
    }

    pub fn text(&mut self, text: &str) -> Text {
        self.names.get(text).unwrap_or_else(|| self.names.share(text.into()))
    }
}

/// Starts watches that report to the state.
#[derive(Clone)]
pub struct Link {
    pub shared: Weak<Shared>,
    pub client: Client,
}

impl Link {
    pub fn feed(&self, selection: Selection, mut handle: impl FnMut(&mut State, Update) + Send + 'static) -> Feed {
        let (shared, alive) = (self.shared.clone(), Arc::new(()));
        let still_alive = Arc::downgrade(&alive);
        let task = watch::follow(&self.client, selection, move |update| {
            // A watch that was just replaced may still have events in hand.
            if let Some(shared) = shared.upgrade().filter(|_| still_alive.strong_count() > 0) {
                handle(&mut shared.state.lock(), update);
                shared.signals.work.notify_one();
            }
        });
        Feed {
            health: Health::Starting,
            health_since: Instant::now(),
            synced: false,
            listing: false,
            _task: task,
            _alive: alive,
        }
    }
}

/// A running watch, and how far its cache can be trusted.
pub struct Feed {
    pub health: Health,
    pub health_since: Instant,
    /// A whole list has been seen, and we have not lost the right to it since.
    pub synced: bool,
    pub listing: bool,
    _task: Task,
    _alive: Arc<()>,
}

impl Feed {
    /// Returns whether this changes what rules can rely on.
    pub fn note(&mut self, update: &Update) -> bool {
        match update {
            Update::Seen(_) | Update::Gone(_) => false,
            Update::Listing => {
                self.listing = true;
                false
            }
            Update::Listed => {
                self.listing = false;
                !std::mem::replace(&mut self.synced, true)
            }
            Update::Health(health) => {
                self.synced &= !matches!(health, Health::Denied(_));
                (self.health, self.health_since) = (health.clone(), Instant::now());
                true
            }
        }
    }

    /// Synced, or known not to work for now.
    pub fn is_settled(&self) -> bool {
        self.synced || self.trouble().is_some()
    }

    pub fn is_denied(&self) -> bool {
        matches!(self.health, Health::Denied(_))
    }

    pub fn trouble(&self) -> Option<&str> {
        match &self.health {
            Health::Denied(why) | Health::Failing(why) => Some(why),
            Health::Starting | Health::Live | Health::Polling(_) => None,
        }
    }
}

/// Lets equal values share one allocation.
pub struct Interner<T: ?Sized>(HashSet<Arc<T>>);

impl<T: ?Sized> Default for Interner<T> {
    fn default() -> Self {
        Self(HashSet::default())
    }
}

impl<T: ?Sized + Eq + Hash> Interner<T> {
    fn get(&self, value: &T) -> Option<Arc<T>> {
        self.0.get(value).cloned()
    }

    pub fn share(&mut self, value: Arc<T>) -> Arc<T> {
        self.get(&value).unwrap_or_else(|| {
            self.0.insert(value.clone());
            value
        })
    }

    pub fn sweep(&mut self) {
        self.0.retain(|value| Arc::strong_count(value) > 1);
    }
}
