//! Live reads that show whether the caches are behind, made before what cannot be undone.

use std::{sync::Arc, time::Duration};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared as SharedFuture},
};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    rules::ItemId,
    state::{Shared, State},
    triggers::change_digest,
};
use crate::{
    ambient::HashMap,
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, Resource, Text, well_known},
        selection::Selection,
    },
    cluster::{ApiError, Client},
    policy::{Family, PolicyId, Read},
};

const REUSE_FOR: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq)]
pub enum Check {
    Policy(PolicyId),
    /// Every policy of a family in a namespace, or every cluster-wide one, is known.
    Policies(Family, Text),
    /// The kind's CRD is there and is not being deleted.
    Crd(Arc<Resource>),
    Trigger(ItemId, ObjectKey),
    Namespace(Text),
    Objects(Selection),
    /// The exceptions that a policy of this language can have.
    Exceptions(Selection),
}

/// A cache that a live read does not bear out.
#[derive(Debug, thiserror::Error)]
#[error(
    "what is cached of the {0} differs from the API server's answer; check for a stalled watch or a constant writer"
)]
pub struct Stale(Selection);

impl Check {
    fn selection(&self) -> Selection {
        match self {
            Self::Policy(id) => Selection::one(&id.key()),
            Self::Policies(family, namespace) => {
                Selection::all(family.resource(!namespace.is_empty())).within(namespace.clone())
            }
            Self::Crd(kind) => Selection::all(&well_known::CRD).named(kind.qualified_plural()),
            Self::Trigger(_, key) => Selection::one(key),
            Self::Namespace(name) => Selection::all(&well_known::NAMESPACE).named(name.clone()),
            Self::Objects(selection) | Self::Exceptions(selection) => selection.clone(),
        }
    }
}

type LiveRead = SharedFuture<BoxFuture<'static, Result<Arc<[Raw]>, ApiError>>>;

/// Lets the many deletions or patches that one change causes share their reads.
#[derive(Default)]
pub struct LiveReads(Mutex<HashMap<Selection, (Instant, LiveRead)>>);

impl LiveReads {
    /// The first cache that disagrees with a read that began after `since`, if any does.
    pub async fn confirm(&self, shared: &Shared, checks: &[Check], since: Instant) -> Result<Option<Stale>, ApiError> {
        for check in checks {
            let selection = check.selection();
            let agrees_since = async |since| {
                let live = self.read(&shared.client, &selection, since).await?;
                Ok::<_, ApiError>(shared.state.lock().agrees(check, &live))
            };
            // The cache may be ahead of a shared read, rather than behind the server.
            if !agrees_since(since).await? && !agrees_since(Instant::now()).await? {
                return Ok(Some(Stale(selection)));
            }
        }
        Ok(None)
    }

    pub async fn read(&self, client: &Client, selection: &Selection, since: Instant) -> Result<Arc<[Raw]>, ApiError> {
        // The read may be one that another policy began.
        client.permit_reading(selection)?;
        self.share(client, selection, since).await
    }

    fn share(&self, client: &Client, selection: &Selection, since: Instant) -> LiveRead {
        let (mut reads, now) = (self.0.lock(), Instant::now());
        if let Some((_, read)) = reads.get(selection).filter(|(began, _)| *began >= since && now < *began + REUSE_FOR) {
            return read.clone();
        }
        let (client, own) = (client.clone(), selection.clone());
        let read = async move { client.read(&own).await.map(Arc::from) }.boxed().shared();
        reads.insert(selection.clone(), (now, read.clone()));
        read
    }

    pub fn sweep(&self) {
        self.0.lock().retain(|_, (began, _)| began.elapsed() < REUSE_FOR);
    }
}

impl State {
    pub fn checks_of_reads(&self, id: &ItemId) -> Vec<Check> {
        let reads = self.item(id).into_iter().flat_map(|item| &item.reads);
        reads
            .filter_map(|read| if let Read::Objects(own) = &**read { Some(Check::Objects(own.clone())) } else { None })
            .collect()
    }

    fn agrees(&self, check: &Check, live: &[Raw]) -> bool {
        let present = live.first().filter(|raw| !raw.is_terminating());
        match check {
            Check::Policy(id) if self.is_proposed(id) => true,
            Check::Policy(id) => {
                let cached = self.policies.get(id).and_then(|policy| policy.live.as_ref());
                let is_on = |raw: &Raw, switch| raw.annotation(switch) == Some("true");
                cached.map(|live| (&*live.uid, live.generation, live.suspended, live.delete_stateful))
                    == live.first().map(|raw| {
                        (raw.uid(), raw.generation(), is_on(raw, labels::SUSPEND), is_on(raw, labels::DELETE_STATEFUL))
                    })
            }
            Check::Exceptions(selection) => self.foundation.has_just_these_exceptions(&selection.resource, live),
            Check::Policies(family, _) => live.iter().all(|raw| {
                let policy = PolicyId::new(*family, raw.namespace(), raw.name());
                self.agrees(&Check::Policy(policy), std::slice::from_ref(raw))
            }),
            Check::Crd(kind) => present.zip(self.kinds.crd_uid(kind)).is_some_and(|(raw, uid)| raw.uid() == &**uid),
            Check::Namespace(name) => {
                live.first().zip(self.namespaces.get(name)).is_some_and(|(raw, own)| own.has_labels_of(raw))
            }
            Check::Objects(selection) => self.reads.agrees_with(selection, live),
            Check::Trigger(id, key) => {
                let Some(rule) = self.rule(&id.rule) else { return false };
                let Some(raw) = present.filter(|raw| rule.rule.matcher.could_match(&key.resource, &raw.outline()))
                else {
                    return !rule.items.contains_key(&id.trigger);
                };
                rule.items.get(raw.uid()).is_some_and(|item| {
                    let unchanged =
                        || raw.parse(&key.resource).is_ok_and(|object| change_digest(object) == item.trigger.digest);
                    item.trigger.history.version == raw.version()
                        || (!rule.rule.projection.includes("status") && unchanged())
                })
            }
        }
    }
}
