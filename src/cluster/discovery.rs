//! Asks the API server which kinds it serves.

use std::sync::Arc;

use super::{client::Client, error::ApiError, transport::DEADLINE};
use crate::{api::resource::Resource, policy::Catalog};

/// Two calls. A group whose own server is not answering keeps the kinds that `previous` has for it.
pub async fn discover(client: &Client, previous: &Catalog) -> Result<Catalog, ApiError> {
    let both = futures::future::try_join(
        client.kube.list_core_api_versions_aggregated(),
        client.kube.list_api_groups_aggregated(),
    );
    let (core, named) =
        tokio::time::timeout(DEADLINE, both).await.map_err(|elapsed| ApiError::transport(&elapsed))??;
    if core.items.is_empty() {
        return Err(ApiError::Transport(
            "the API server has no aggregated discovery: use Kubernetes 1.30 or later".into(),
        ));
    }
    let mut resources = Vec::new();
    for group in core.items.into_iter().chain(named.items) {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        for served in group.versions {
            let version = served.version.unwrap_or_default();
            if served.freshness.as_deref() == Some("Stale") {
                resources.extend(previous.resources().filter(|r| r.group == name && r.version == version).cloned());
                continue;
            }
            resources.extend(served.resources.into_iter().filter_map(|resource| {
                Some(Arc::new(Resource {
                    group: name.clone(),
                    version: version.clone(),
                    kind: resource.response_kind?.kind.filter(|kind| !kind.is_empty())?,
                    plural: resource.resource?,
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                }))
            }));
        }
    }
    Ok(resources.into_iter().collect())
}
