//! `offshoot suspend`, `resume`, `retry`, `approve` and `hold`: each sets one annotation.

use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use jiff::Timestamp;

use super::{
    connection::{Connection, Session, block_on},
    records::Record,
};
use crate::{
    api::{
        labels,
        object::{put, take},
        resource::{ObjectKey, is_namespace_name},
    },
    cli::output,
    cluster::Client,
    policy::{Family, PolicyId},
};

const MAX_CONFLICTS: usize = 5;

#[derive(Clone, Copy)]
pub enum Order {
    Suspend,
    Resume,
    Retry,
    Approve,
    Hold,
}

#[derive(Args)]
pub struct Steer {
    /// NAME, or as `status` prints it: generatingpolicy/quota, policy/shop/settings
    policy: String,
    #[command(flatten)]
    connection: Connection,
}

impl Steer {
    pub fn execute(self, order: Order) -> Result<ExitCode> {
        block_on(async {
            let session = self.connection.open().await?;
            let (candidates, client) = (self.candidates(session.namespace())?, &session.client);
            let (annotation, value, done) = match order {
                Order::Suspend => (labels::SUSPEND, Some("true".into()), "suspended"),
                Order::Resume => (labels::SUSPEND, None, "resumed"),
                Order::Retry => (labels::RETRY, Some(Timestamp::now().to_string()), "is being retried"),
                Order::Approve => (labels::APPROVE, Some("true".into()), "has its deletions approved"),
                Order::Hold => (labels::HOLD, Some("true".into()), "has its deletions held"),
            };
            let key = match order {
                Order::Approve | Order::Hold => self.brake_record(session.records().await?, &candidates)?,
                _ => self.live_policy(client, &candidates).await?,
            };
            annotate(client, &key, annotation, value).await?;
            output::print(&format!("{} {done}\n", self.policy))?;
            Ok(ExitCode::SUCCESS)
        })
    }

    /// Connects, and finds the policy that is meant.
    pub(super) async fn find(&self) -> Result<(Session, ObjectKey)> {
        let session = self.connection.open().await?;
        let key = self.live_policy(&session.client, &self.candidates(session.namespace())?).await?;
        Ok((session, key))
    }

    fn candidates(&self, namespace: &str) -> Result<Vec<PolicyId>> {
        let (kind, name) = self.policy.split_once('/').unwrap_or(("", &self.policy));
        // As `status` prints a namespaced policy.
        let (namespace, name) =
            name.split_once('/').filter(|(prefix, _)| is_namespace_name(prefix)).unwrap_or((namespace, name));
        ensure!(name.split('.').all(is_namespace_name), "{name:?} is not a policy's name: use NAME or KIND/NAME");
        let is_meant = |(family, namespaced): &(Family, bool)| match kind {
            "" => *namespaced == self.connection.namespace.is_some(),
            _ => family.resource(*namespaced).kind.eq_ignore_ascii_case(kind),
        };
        let kinds = Family::ALL.into_iter().flat_map(|family| [(family, false), (family, true)]).filter(is_meant);
        let ids: Vec<_> =
            kinds.map(|(family, inside)| PolicyId::new(family, if inside { namespace } else { "" }, name)).collect();
        ensure!(!ids.is_empty(), "{kind:?} is no kind of policy: use one such as clusterpolicy");
        Ok(ids)
    }

    async fn live_policy(&self, client: &Client, candidates: &[PolicyId]) -> Result<ObjectKey> {
        let mut found = Vec::new();
        for key in candidates.iter().map(PolicyId::key) {
            found.extend(client.get(&key).await.with_context(|| format!("cannot read {key}"))?.map(|_| key));
        }
        self.only(found, "is not in the cluster: check its name and -n")
    }

    /// The policy itself may be gone: that is one way to delete its downstreams.
    fn brake_record(&self, records: Vec<Record>, candidates: &[PolicyId]) -> Result<ObjectKey> {
        let keys = records
            .into_iter()
            .filter(|record| record.is_brake() && candidates.contains(&record.policy))
            .map(|record| record.key);
        self.only(keys.collect(), "has no deletions waiting: check its name and --controller-namespace")
    }

    fn only(&self, mut found: Vec<ObjectKey>, otherwise: &str) -> Result<ObjectKey> {
        match (found.pop(), found.is_empty()) {
            (Some(key), true) => Ok(key),
            (Some(_), false) => bail!("several kinds of policy have the name {}: use KIND/NAME", self.policy),
            (None, _) => bail!("policy {} {otherwise}", self.policy),
        }
    }
}

/// `None` removes the annotation.
pub(super) async fn annotate(client: &Client, key: &ObjectKey, annotation: &str, value: Option<String>) -> Result<()> {
    let mut conflicts = 0;
    loop {
        let mut object = client.get(key).await?.with_context(|| format!("{key} is gone"))?.parse(&key.resource)?;
        let path = ["metadata", "annotations", annotation];
        match &value {
            Some(value) => put(&mut object, &path, value.as_str().into()),
            None => drop(take(&mut object, &path)),
        }
        match client.update_part(key, "", &object).await {
            // The controller may have just written its status.
            Err(error) if error.is_conflict() && conflicts < MAX_CONFLICTS => conflicts += 1,
            reply => return reply.map(drop).with_context(|| format!("cannot annotate {key}")),
        }
    }
}
