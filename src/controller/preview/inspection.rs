//! Starts a dry run, waits for it to settle, and puts into it a policy that is not in the cluster.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    explanation::{self, Explanation},
    outlook::Outlook,
};
use crate::{
    ambient,
    api::{
        identity::Version,
        object::put,
        raw::Raw,
        resource::{ObjectKey, well_known},
    },
    cluster::{ApiServer, Task},
    controller::{
        engine::{Engine, core_watches, updates},
        options::Options,
        policies::LivePolicy,
        runtime::{self, DryRun, KeySecret, Shared},
        status,
    },
    policy::{Family, PolicyId},
    telemetry::Metrics,
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// One task can be idle just before another hands it work.
const SETTLED_LOOKS: usize = 4;
/// Later than any resourceVersion, so that every trigger is older than a proposed policy.
const FUTURE_VERSION: Version = Version::new(1 << 62);

pub struct Inspection {
    shared: Arc<Shared>,
    dry_run: Arc<DryRun>,
    _tasks: [Task; 3],
}

impl Inspection {
    pub async fn start(server: ApiServer, options: Options, keeps_bodies: bool) -> Result<Self> {
        let (options, metrics) = (Options { dry_run: true, ..options }, Arc::new(Metrics::new()?));
        let client = runtime::connect(server, &options, &metrics)?;
        let namespace = &options.namespace;
        let exists = client.get(&ObjectKey::new(&well_known::NAMESPACE, "", namespace.as_str())).await?.is_some();
        ensure!(exists, "there is no namespace {namespace}: name the controller's with --controller-namespace");
        let (key, dry_run) = (KeySecret::read(&client, namespace).await?, Arc::new(DryRun::new(keeps_bodies)));
        let (shared, tasks) =
            runtime::start_dry_run(Arc::new(options), &client, &key, metrics, Arc::default(), dry_run.clone()).await;
        Ok(Self { shared, dry_run, _tasks: tasks })
    }

    /// `progress` is told how many objects have been looked at.
    pub async fn settle(&self, patience: Duration, progress: impl Fn(usize)) -> Result<()> {
        let (deadline, mut looks) = (Instant::now() + patience, 0);
        while looks < SETTLED_LOOKS {
            sleep(LOOK_EVERY).await;
            looks = if self.shared.read(Engine::is_settled) { looks + 1 } else { 0 };
            progress(self.shared.read(|engine| engine.work.generator.slots().iter().count()));
            if looks == 0 && Instant::now() >= deadline {
                let obstacle = self.shared.read(|Engine { cx, work, .. }| {
                    cx.policies.ids().flat_map(|policy| status::obstacles(work, cx, policy)).next()
                });
                let remedy = "raise --timeout, and check that you may list and watch what the controller does";
                bail!("no answer within {patience:?}: {}", obstacle.as_deref().unwrap_or(remedy));
            }
        }
        Ok(())
    }

    pub fn policies(&self) -> Vec<PolicyId> {
        self.shared.read(|engine| engine.cx.policies.all_live().map(|(id, _)| id.clone()).collect())
    }

    /// Where the settings and the exceptions are read from, or why they cannot be.
    pub fn settings(&self) -> Result<String, String> {
        self.shared.read(|Engine { cx, .. }| {
            if let Some(problem) = cx.cache.configuration.obstacle() {
                return Err(problem.to_string());
            }
            let source = if cx.cache.configuration.has_config_map() {
                core_watches::settings_key(cx).to_string()
            } else {
                "the defaults".into()
            };
            let [classic, cel] = [Family::Classic, Family::Generating].map(|family| match cx.exceptions_of(family) {
                None => "nowhere".into(),
                Some(exceptions) if exceptions.namespace.is_empty() => "in every namespace".into(),
                Some(exceptions) => format!("in namespace {}", exceptions.namespace),
            });
            Ok(format!("from {source}; PolicyExceptions count {classic}, and those of CEL policies {cel}"))
        })
    }

    /// Goes on as if the policy had been applied, or without an object, deleted.
    pub fn propose(&self, id: &PolicyId, object: Option<Value>) -> Result<()> {
        self.shared.update(|engine| {
            let raw = object.map(|object| as_if_stored(object, engine.cx.policies.live(id))).transpose()?;
            updates::on_policy(engine, id, raw.as_ref());
            engine.cx.policies.set_proposed(id);
            Ok(())
        })
    }

    pub fn outlook(&self, policy: &PolicyId) -> Outlook {
        self.shared.read(|engine| Outlook::of(engine, &self.dry_run, policy))
    }

    pub async fn explain(&self, key: &ObjectKey) -> Result<Explanation> {
        explanation::explain(&self.shared, &self.dry_run, key).await
    }
}

/// Gives a policy the metadata that the server would, as a successor to the one that is `live`.
fn as_if_stored(mut object: Value, live: Option<&LivePolicy>) -> serde_json::Result<Raw> {
    let now = ambient::now();
    let created = live.and_then(|live| Timestamp::from_second(live.created).ok()).unwrap_or(now);
    let assigned = [
        ("uid", json!(live.map_or("proposed", |live| &*live.uid))),
        ("generation", json!(live.map_or(1, |live| live.generation + 1))),
        ("resourceVersion", json!(FUTURE_VERSION.to_string())),
        ("creationTimestamp", json!(created.to_string())),
        ("managedFields", json!([{"time": now.to_string()}])),
    ];
    assigned.into_iter().for_each(|(field, value)| put(&mut object, &["metadata", field], value));
    serde_json::from_str(&object.to_string())
}
