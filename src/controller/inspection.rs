//! A dry run that a command can question, and into which it can put a policy that is not in the cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Options,
    condition::Condition,
    key::Key,
    life,
    rehearsal::{Action, Entry, Journal},
    slots::Mode,
    state::Shared,
};
use crate::{
    ambient,
    api::{
        object::put,
        raw::Raw,
        resource::{ObjectKey, well_known},
    },
    cluster::{Client, Task},
    policy::{self, PolicyId, Rights},
    telemetry::Metrics,
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// One task can be idle just before another hands it work.
const LOOKS_AT_REST: usize = 4;
/// Later than any resourceVersion, so that every trigger is older than a proposed policy.
const FUTURE_VERSION: u64 = 1 << 62;

pub struct Inspection {
    pub(super) shared: Arc<Shared>,
    _tasks: Vec<Task>,
}

/// What the controller makes of one policy.
#[derive(Default)]
pub struct Outlook {
    /// Why it is not ready.
    pub obstacles: Vec<String>,
    pub suspended: bool,
    pub wanted: usize,
    pub in_sync: usize,
    /// Downstreams that have yet to be written or deleted, and targets yet to be patched.
    pub pending: usize,
    /// The trigger and the cause, for each item that cannot be worked out.
    pub failures: Vec<(String, String)>,
    pub writes: Vec<(ObjectKey, Entry)>,
    pub rights: Vec<Rights>,
}

impl Inspection {
    pub async fn start(config: kube::Config, options: Options, keeps_bodies: bool) -> Result<Self> {
        let metrics = Arc::new(Metrics::new()?);
        let client = life::connect(config, &options, &metrics)?;
        let home = &options.namespace;
        let exists = client.get(&ObjectKey::new(&well_known::NAMESPACE, "", home.as_str())).await?.is_some();
        ensure!(exists, "there is no namespace {home}: name the controller's with --controller-namespace");
        let key = Key::read(&client, home).await?;
        let journal = Journal { keeps_bodies, ..Journal::default() };
        let (shared, tasks) = life::start_rehearsal(Arc::new(options), &client, &key, metrics, journal);
        Ok(Self { shared, _tasks: tasks })
    }

    /// It cannot write.
    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// `progress` is told how many objects have been looked at.
    pub async fn settle(&self, patience: Duration, progress: impl Fn(usize)) -> Result<()> {
        let (deadline, mut looks) = (Instant::now() + patience, 0);
        while looks < LOOKS_AT_REST {
            sleep(LOOK_EVERY).await;
            let mut state = self.shared.state.lock();
            looks = if state.is_at_rest() { looks + 1 } else { 0 };
            progress(state.slots.iter().count());
            if looks == 0 && Instant::now() >= deadline {
                let obstacle = state.policies.values().flat_map(|policy| state.obstacles(policy)).next();
                let remedy = "raise --timeout, and check that you may list and watch what the controller does";
                bail!("no answer within {patience:?}: {}", obstacle.as_deref().unwrap_or(remedy));
            }
        }
        Ok(())
    }

    pub fn policies(&self) -> Vec<PolicyId> {
        let state = self.shared.state.lock();
        state.policies.iter().filter(|(_, policy)| policy.live.is_some()).map(|(id, _)| id.clone()).collect()
    }

    /// Goes on as if the policy had been applied, or without an object, deleted.
    pub fn propose(&self, id: &PolicyId, object: Option<Value>) -> Result<()> {
        let mut state = self.shared.state.lock();
        let (live, now) = (state.policies.get(id).and_then(|policy| policy.live.as_ref()), ambient::now());
        let created = live.and_then(|live| Timestamp::from_second(live.created).ok()).unwrap_or(now);
        let assigned = [
            ("uid", json!(live.map_or("proposed", |live| &*live.uid))),
            ("generation", json!(live.map_or(1, |live| live.generation + 1))),
            ("resourceVersion", json!(FUTURE_VERSION.to_string())),
            ("creationTimestamp", json!(created.to_string())),
            ("managedFields", json!([{"time": now.to_string()}])),
        ];
        let raw = object.map(|mut object| {
            assigned.into_iter().for_each(|(field, value)| put(&mut object, &["metadata", field], value));
            serde_json::from_str::<Raw>(&object.to_string())
        });
        state.on_policy(&id.key(), raw.transpose()?.as_ref());
        state.journal.get_or_insert_default().proposed.insert(id.clone());
        state.catch_up();
        self.shared.signals.work.notify_one();
        Ok(())
    }

    pub fn outlook(&self, id: &PolicyId) -> Outlook {
        let state = self.shared.state.lock();
        let Some(policy) = state.policies.get(id) else { return Outlook::default() };
        let entries = state.journal.iter().flat_map(|journal| &journal.entries);
        let writes: Vec<_> =
            entries.filter(|(_, own)| own.rule.policy == *id).map(|(key, own)| (key.clone(), own.clone())).collect();
        // Work that is done once leaves no claim, only its entry in the journal.
        let made = writes.iter().filter(|(_, own)| matches!(own.action, Action::Create | Action::Update));
        let mut wanted: BTreeMap<_, _> = made.map(|(key, _)| (key, Condition::Missing)).collect();
        for (key, slot) in state.slots.iter() {
            let claim = slot.claims.iter().find(|own| own.mode != Mode::Passive && own.item.rule.policy == *id);
            wanted.extend(claim.map(|own| (key, state.condition_of(key, &own.item))));
        }
        let count = |condition| wanted.values().filter(|own| **own == condition).count();
        let (scope, failures) = (state.scope_of(id), policy.failures.items());
        Outlook {
            obstacles: state.obstacles(policy),
            suspended: policy.live.as_ref().is_some_and(|live| live.suspended),
            wanted: wanted.len(),
            in_sync: count(Condition::InSync),
            pending: writes.len() + count(Condition::Suspended),
            failures: failures.map(|(_, own)| (own.trigger.to_string(), own.message.to_string())).collect(),
            writes,
            rights: policy.rules.values().map(|own| policy::rights(&own.rule, &state.kinds.catalog, &scope)).collect(),
        }
    }
}
