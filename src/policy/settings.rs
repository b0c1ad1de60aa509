//! The `kyverno` ConfigMap.

use serde_json::Value;

use super::catalog::KindPattern;
use crate::{api::resource::ObjectKey, expr::glob_match};

const DEFAULT_FILTERS: &str = "[*/*,kyverno,*] [*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] \
    [Event,*,*] [Node,*,*] [APIService,*,*] [ReplicaSet,*,*] [EphemeralReport,*,*] [ClusterEphemeralReport,*,*] \
    [ClusterRole,*,kyverno:*-controller*] [ClusterRoleBinding,*,kyverno:*-controller]";

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    filters: Vec<ResourceFilter>,
    pub default_registry: String,
    success_events: bool,
    /// Empty means every action.
    success_actions: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
struct ResourceFilter {
    kind: KindPattern,
    namespace: String,
    name: String,
}

impl Settings {
    /// `data` is the ConfigMap's, or null when there is none.
    pub fn read(data: &Value, own_namespace: &str) -> Self {
        let text = |key: &str| data[key].as_str().map(str::trim).filter(|text| !text.is_empty());
        let filters = match data["resourceFilters"].as_str() {
            Some(filters) => parse_filters(filters),
            None => parse_filters(&format!("{DEFAULT_FILTERS} [*/*,{own_namespace},*]")),
        };
        let actions = text("successEventActions").into_iter().flat_map(|list| list.split(','));
        Self {
            filters,
            default_registry: text("defaultRegistry").unwrap_or("docker.io").into(),
            success_events: text("generateSuccessEvents").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
            success_actions: actions.map(|action| action.trim().to_owned()).collect(),
        }
    }

    pub fn filters_out(&self, trigger: &ObjectKey) -> bool {
        self.filters.iter().any(|filter| {
            let named = glob_match(&filter.namespace, &trigger.namespace) && glob_match(&filter.name, &trigger.name);
            // `[Namespace,*,kube-system]` names one namespace; its `*` must not drop all the others.
            let is_that_namespace =
                trigger.resource.is_namespace() && filter.name == "*" && glob_match(&filter.namespace, &trigger.name);
            (named || is_that_namespace) && filter.kind.matches(&trigger.resource)
        })
    }

    pub fn announces(&self, action: &str) -> bool {
        self.success_events && (self.success_actions.is_empty() || self.success_actions.iter().any(|a| a == action))
    }
}

fn parse_filters(text: &str) -> Vec<ResourceFilter> {
    let entries = text.split('[').skip(1).filter_map(|entry| Some(entry.split_once(']')?.0));
    let filter = |entry: &str| {
        let mut parts = entry.split(',').map(str::trim);
        let mut next = || parts.next().unwrap_or_default();
        ResourceFilter { kind: KindPattern::parse(next()), namespace: next().into(), name: next().into() }
    };
    entries.map(filter).collect()
}
