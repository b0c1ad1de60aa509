//! Starts a dry run, waits for it to settle, and puts into it a change that has not been made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{
    explanation::{self, Explanation},
    outlook::Outlook,
    proposal::Proposal,
};
use crate::{
    api::{
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    cluster::{ApiError, Connection, Task, kyverno_lease, overlay::Overlay},
    controller::{
        engine::{Engine, core_watches},
        options::Options,
        runtime::{self, DryRun, KeySecret, PlannedWrite, Shared},
        status,
    },
    message::Secrecy,
    policy::{Catalog, Family, PolicyId, Scope},
    telemetry::Metrics,
};

const LOOK_EVERY: Duration = Duration::from_millis(50);
/// One task can be idle just before another hands it work.
const SETTLED_LOOKS: usize = 4;
/// An API server that is starting denies everything for a moment.
const DENIED_FOR_GOOD_AFTER: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct InspectionOptions {
    pub keeps_bodies: bool,
    /// The policies of which the controller reports that nothing is pending. Without the key, that is taken on trust.
    pub in_sync: BTreeSet<PolicyId>,
}

/// What came of proposing a change.
#[derive(Default)]
pub struct Proposed {
    /// The objects that it creates, edits or deletes, each as it is now.
    pub changed: BTreeMap<ObjectKey, Option<Raw>>,
    /// Those that are left out, because what they are now cannot be read.
    pub unread: Vec<(ObjectKey, ApiError)>,
}

pub struct Inspection {
    shared: Arc<Shared>,
    dry_run: Arc<DryRun>,
    overlay: Arc<Overlay>,
    _tasks: [Task; 3],
}

impl Inspection {
    pub async fn start(server: impl Connection, options: Options, own: InspectionOptions) -> Result<Self> {
        let (options, metrics) = (Options { dry_run: true, ..options }, Arc::new(Metrics::new()?));
        let overlay = Arc::<Overlay>::default();
        let client = runtime::connect(server, &options, &metrics)?.of_a_user().through(overlay.clone());
        let namespace = &options.namespace;
        let exists = client.get(&ObjectKey::new(&well_known::NAMESPACE, "", namespace.as_str())).await?.is_some();
        ensure!(exists, "there is no namespace {namespace}: name the controller's with --controller-namespace");
        // The controller would wait for this right for ever.
        let handover = kyverno_lease::read_handover(&client.read_only(), &options.kyverno_namespace).await;
        handover.context("cannot read Kyverno's Lease")?;
        let key = KeySecret::read_if_allowed(&client, namespace).await?;
        let dry_run = Arc::new(DryRun::for_a_command(own.keeps_bodies, own.in_sync));
        let (shared, tasks) =
            runtime::start_dry_run(Arc::new(options), &client, &key, metrics, Arc::default(), dry_run.clone()).await;
        Ok(Self { shared, dry_run, overlay, _tasks: tasks })
    }

    /// `progress` is told how many objects have been looked at.
    pub async fn settle(&self, patience: Duration, progress: impl Fn(usize)) -> Result<()> {
        let (deadline, mut looks) = (Instant::now() + patience, 0);
        while looks < SETTLED_LOOKS {
            sleep(LOOK_EVERY).await;
            looks = if self.shared.read(Engine::is_settled) { looks + 1 } else { 0 };
            progress(self.shared.read(|engine| engine.work.generator.slots().values().count()));
            let denial = self.shared.read(|engine| engine.cx.cache.core.denial_lasting(DENIED_FOR_GOOD_AFTER).cloned());
            if let Some(denial) = denial {
                bail!("{}: the ClusterRole offshoot:reader has all that is needed", Secrecy::NONE.clear(denial));
            }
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

    pub fn has_the_key(&self) -> bool {
        !self.shared.signing_key.is_stand_in()
    }

    pub fn catalog(&self) -> Arc<Catalog> {
        self.shared.read(|engine| engine.cx.cache.kinds.catalog().clone())
    }

    pub fn policies(&self) -> Vec<PolicyId> {
        self.shared.read(|engine| engine.cx.policies.all_live().map(|(id, _)| id.clone()).collect())
    }

    /// Also those that are gone, and may have left something to clean up.
    pub fn policies_with_work(&self) -> Vec<PolicyId> {
        self.shared.read(|engine| engine.cx.policies.ids().cloned().collect())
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

    /// Whether the controller would honour a PolicyException.
    pub fn counts_exception(&self, key: &ObjectKey) -> bool {
        let family =
            if key.resource.group == well_known::EXCEPTION.group { Family::Classic } else { Family::Generating };
        let counted = self.shared.read(|engine| engine.cx.exceptions_of(family));
        counted.is_some_and(|counted| counted.namespace.is_empty() || counted.namespace == key.namespace)
    }

    /// Goes on as if the whole change had been made in one moment. The dry run must have settled.
    pub async fn propose(&self, mut proposals: Vec<Proposal>) -> Result<Proposed> {
        let deleted = proposals.iter().filter(|own| own.object.is_none() && own.key.resource.is_namespace());
        for namespace in deleted.map(|own| own.key.name.clone()).collect::<Vec<_>>() {
            proposals.extend(self.followed_in(&namespace).await?.into_iter().map(|key| Proposal { key, object: None }));
        }
        proposals.sort_by_key(Proposal::rank);
        let client = self.shared.client(&Scope::CONTROLLER);
        let reads: Vec<_> = proposals.iter().map(|proposal| client.get(&proposal.key)).collect();
        let found: Vec<_> = stream::iter(reads).buffered(READS_AT_ONCE).collect().await;
        let (mut proposed, mut replacements) = (Proposed::default(), Vec::new());
        for ((proposal, live), position) in proposals.into_iter().zip(found).zip(0..) {
            let key = proposal.key.clone();
            match live {
                Ok(live) => replacements
                    .extend(proposal.replacement(live, position).with_context(|| format!("cannot plan for {key}"))?),
                Err(error) if error.is_denied() && !proposal.is_policy() => proposed.unread.push((key, error)),
                Err(error) => bail!("cannot read {key}: {error}"),
            }
        }
        proposed.changed = replacements.iter().map(|one| (one.key.clone(), one.before.clone())).collect();
        self.dry_run.end_baseline();
        self.overlay.replace(&replacements);
        Ok(proposed)
    }

    /// The objects in a namespace that the controller follows, and that would go with it.
    async fn followed_in(&self, namespace: &str) -> Result<BTreeSet<ObjectKey>> {
        let (client, mut keys) = (self.shared.client(&Scope::CONTROLLER), BTreeSet::new());
        let reaches_it = |own: &Selection| own.resource.namespaced && ["", namespace].contains(&&*own.namespace);
        for selection in self.overlay.followed().into_iter().filter(reaches_it).map(|own| own.within(namespace)) {
            match client.read(&selection).await {
                Ok(found) => {
                    keys.extend(found.iter().map(|raw| ObjectKey::new(&selection.resource, namespace, raw.name())))
                }
                // The watch has not seen them either, which its policy reports.
                Err(error) if error.is_denied() => {}
                Err(error) => bail!("cannot list {selection}: {error}"),
            }
        }
        Ok(keys)
    }

    pub fn outlook(&self, policy: &PolicyId) -> Outlook {
        self.shared.read(|engine| Outlook::of(engine, &self.dry_run, policy))
    }

    /// Whether more writes are due than a dry run keeps.
    pub fn has_left_out_writes(&self) -> bool {
        self.dry_run.is_full()
    }

    /// Asks the server, by a dry run of its own, what it would make of a write. Null for a deletion.
    pub async fn ask_about(&self, key: &ObjectKey, write: &PlannedWrite) -> Result<Value, ApiError> {
        runtime::try_planned(&self.shared, key, write).await
    }

    pub async fn explain(&self, key: &ObjectKey) -> Result<Explanation> {
        explanation::explain(&self.shared, &self.dry_run, key).await
    }
}
