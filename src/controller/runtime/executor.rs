//! Carries out what has been decided: against the API server, or on paper in a dry run.

use std::sync::Arc;

use super::{dry_run::DryRun, shared::Shared, writes};
use crate::{
    api::{raw::Raw, resource::ObjectKey},
    cluster::{ApiError, Client},
    controller::{
        context::Outcome,
        generate::steps::{RemoveRequest, WriteRequest},
        ledger::{LedgerWrite, Saved},
    },
};

#[derive(Clone)]
pub enum Executor {
    Live,
    DryRun(Arc<DryRun>),
}

impl Executor {
    pub fn dry_run(&self) -> Option<&DryRun> {
        if let Self::DryRun(dry_run) = self { Some(dry_run) } else { None }
    }

    /// Returns the server's reply, or `None` if the write was only planned.
    pub async fn write(&self, shared: &Shared, request: &WriteRequest) -> Result<Option<(Raw, Outcome)>, ApiError> {
        match self {
            Self::Live => writes::write(shared, request).await.map(Some),
            Self::DryRun(dry_run) => dry_run.plan_write(shared, request).await.map(|()| None),
        }
    }

    /// Returns `None` if the deletion or release was only planned.
    pub async fn remove(
        &self,
        shared: &Shared,
        key: &ObjectKey,
        request: &RemoveRequest,
    ) -> Result<Option<Outcome>, ApiError> {
        match self {
            Self::Live => writes::remove(shared, key, request).await.map(Some),
            Self::DryRun(dry_run) => dry_run.plan_removal(shared, key, request).await.map(|()| None),
        }
    }

    pub async fn store_ledger(&self, client: &Client, write: &LedgerWrite) -> Result<Saved, ApiError> {
        match self {
            Self::Live => writes::store_ledger(client, write).await,
            Self::DryRun(_) => Ok(Saved::Pretended),
        }
    }
}
