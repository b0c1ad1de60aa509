//! Asks the API server which kinds it serves.

use std::sync::Arc;

use super::{client::Client, error::ApiError, transport::DEADLINE};
use crate::{api::resource::Resource, policy::Catalog};

/// Two calls. A group whose own server is not answering keeps the kinds that `previous` has for it.
pub async fn discover(client: &Client, previous: &Catalog) -> Result<Catalog, ApiError> {
    Ok(served(client, previous).await?.into_iter().map(|(resource, _)| resource).collect())
}

/// The kind that kubectl takes a word for: a kind, a plural or a short name, perhaps with `.group` or `.version.group`.
pub async fn find(client: &Client, spelling: &str) -> Result<Option<Arc<Resource>>, ApiError> {
    let (all, spelling) = (served(client, &Catalog::default()).await?, spelling.to_lowercase());
    let (word, suffix) = spelling.split_once('.').unwrap_or((&spelling, ""));
    let in_group = || {
        all.iter().filter(|(resource, _)| {
            ["", &resource.group, &format!("{}.{}", resource.version, resource.group)].contains(&suffix)
        })
    };
    let by_name = in_group().find(|(resource, _)| resource.plural == word || resource.kind.eq_ignore_ascii_case(word));
    let found =
        by_name.or_else(|| in_group().find(|(_, short_names)| short_names.iter().any(|short_name| short_name == word)));
    Ok(found.map(|(resource, _)| resource.clone()))
}

/// In the server's order of preference, each with its short names.
async fn served(client: &Client, previous: &Catalog) -> Result<Vec<(Arc<Resource>, Vec<String>)>, ApiError> {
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
                let known = previous.resources().filter(|r| r.group == name && r.version == version);
                resources.extend(known.map(|resource| (resource.clone(), Vec::new())));
                continue;
            }
            resources.extend(served.resources.into_iter().filter_map(|resource| {
                let found = Resource {
                    group: name.clone(),
                    version: version.clone(),
                    kind: resource.response_kind?.kind.filter(|kind| !kind.is_empty())?,
                    plural: resource.resource?,
                    namespaced: resource.scope.as_deref() == Some("Namespaced"),
                };
                Some((Arc::new(found), resource.short_names))
            }));
        }
    }
    Ok(resources)
}
