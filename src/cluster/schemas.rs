//! The cluster's OpenAPI schemas, fetched for each group and version when a patch first needs them.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

use super::{client::Client, error::ApiError};
use crate::{api::resource::Resource, patch::Schemas};

#[derive(Default)]
pub struct SchemaCache(Mutex<HashMap<String, Arc<OnceCell<Arc<Schemas>>>>>);

impl SchemaCache {
    pub async fn of(&self, client: &Client, resource: &Resource) -> Result<Arc<Schemas>, ApiError> {
        let cell = self.0.lock().entry(resource.api_version()).or_default().clone();
        let fetch = || async {
            let root = if resource.group.is_empty() { "api" } else { "apis" };
            let document = client.get_bytes(format!("/openapi/v3/{root}/{}", resource.api_version())).await?;
            Schemas::from_openapi(&document).map(Arc::new).map_err(|error| ApiError::Transport(error.to_string()))
        };
        cell.get_or_try_init(fetch).await.cloned()
    }

    /// For when a CRD of the group has changed.
    pub fn forget(&self, group: &str) {
        self.0
            .lock()
            .retain(|api_version, _| api_version.split_once('/').is_none_or(|(cached_group, _)| cached_group != group));
    }
}
