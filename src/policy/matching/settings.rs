//! The `kyverno` ConfigMap.

use serde_json::Value;

use super::admission::Admission;
use crate::{api::resource::ObjectKey, expr::glob_match, policy::access::catalog::KindPattern};

const DEFAULT_FILTERS: &str = "[*/*,kyverno,*] [*/*,kube-system,*] [*/*,kube-public,*] [*/*,kube-node-lease,*] \
    [Event,*,*] [Node,*,*] [APIService,*,*] [ReplicaSet,*,*] [Pod/binding,*,*] \
    [Node/?*,*,*] [APIService/?*,*,*] [ReplicaSet/?*,*,*] [EphemeralReport,*,*] [ClusterEphemeralReport,*,*] \
    [ClusterRole,*,kyverno:*-controller*] [ClusterRoleBinding,*,kyverno:*-controller]";

#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    filters: Vec<ResourceFilter>,
    pub default_registry: String,
    /// User names, groups, roles and cluster roles.
    excluded: [Vec<String>; 4],
    success_events: bool,
    /// Empty means every action.
    success_actions: Vec<String>,
    /// These two are JSON, which `Exception::of_settings` compiles.
    pub(in crate::policy) webhooks: String,
    pub(in crate::policy) match_conditions: String,
    /// With so many UpdateRequests, Kyverno's admission controller makes no more.
    pub update_request_threshold: usize,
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
        Self::with_default_filters(data, &format!("{DEFAULT_FILTERS} [*/*,{own_namespace},*]"))
    }

    /// Kyverno has no filters but those that its ConfigMap lists.
    pub fn of_kyverno(data: &Value) -> Self {
        Self::with_default_filters(data, "")
    }

    fn with_default_filters(data: &Value, default_filters: &str) -> Self {
        let text = |key: &str| data[key].as_str().map(str::trim).filter(|text| !text.is_empty());
        let filters = parse_filters(data["resourceFilters"].as_str().unwrap_or(default_filters));
        let actions = text("successEventActions").into_iter().flat_map(|list| list.split(','));
        Self {
            filters,
            excluded: [
                ("excludeUsernames", ""),
                ("excludeGroups", "system:nodes"),
                ("excludeRoles", ""),
                ("excludeClusterRoles", ""),
            ]
            .map(|(key, default)| {
                data[key].as_str().unwrap_or(default).split_terminator(',').map(|glob| glob.trim().into()).collect()
            }),
            default_registry: text("defaultRegistry").unwrap_or("docker.io").into(),
            success_events: text("generateSuccessEvents").is_some_and(|flag| flag.eq_ignore_ascii_case("true")),
            success_actions: actions.map(|action| action.trim().to_owned()).collect(),
            webhooks: text("webhooks").unwrap_or_default().into(),
            match_conditions: text("matchConditions").unwrap_or_default().into(),
            update_request_threshold: text("updateRequestThreshold")
                .and_then(|count| count.parse().ok())
                .unwrap_or(1000),
        }
    }

    /// Whether the requester is one whose requests trigger nothing.
    pub fn excludes(&self, admission: &Admission) -> bool {
        fn lists<'a>(globs: &[String], names: impl Iterator<Item = &'a str>) -> bool {
            let names: Vec<&str> = names.collect();
            let fits = |glob: &str| names.iter().any(|name| glob_match(glob, name));
            globs.iter().any(|glob| fits(glob)) && !globs.iter().filter_map(|glob| glob.strip_prefix('!')).any(fits)
        }
        let [users, groups, roles, cluster_roles] = &self.excluded;
        lists(users, [admission.username()].into_iter())
            || lists(groups, admission.groups())
            || lists(roles, admission.roles("roles"))
            || lists(cluster_roles, admission.roles("clusterRoles"))
    }

    pub fn has_webhooks_of(&self, other: &Self) -> bool {
        self.webhooks == other.webhooks && self.match_conditions == other.match_conditions
    }

    pub fn excludes_roles(&self) -> bool {
        let [_, _, roles, cluster_roles] = &self.excluded;
        !roles.is_empty() || !cluster_roles.is_empty()
    }

    pub fn filters_out(&self, trigger: &ObjectKey, subresource: &str) -> bool {
        let is_namespace = trigger.resource.is_namespace();
        self.filters.iter().any(|filter| {
            let named = glob_match(&filter.namespace, &trigger.namespace) && glob_match(&filter.name, &trigger.name);
            // `[Namespace,*,kube-system]` names one namespace; its `*` must not drop all the others.
            let is_that_namespace = is_namespace && filter.name == "*" && glob_match(&filter.namespace, &trigger.name);
            (named || is_that_namespace) && filter.kind.matches_part(&trigger.resource, subresource)
        })
    }

    /// Whether every trigger of these kinds is left out, wherever it is.
    pub(in crate::policy) fn filters_out_kinds(&self, kinds: &KindPattern) -> bool {
        self.filters.iter().any(|filter| filter.namespace == "*" && filter.name == "*" && filter.kind.includes(kinds))
    }

    /// The globs of the namespaces that are picked out, for every trigger of one of these kinds that is in one or is one.
    pub(in crate::policy) fn filtered_namespaces(&self, kinds: &[&KindPattern]) -> Vec<&str> {
        let mut globs = Vec::new();
        for filter in &self.filters {
            let mut covered = kinds.iter().filter(|kinds| filter.kind.includes(kinds));
            globs.extend(match (filter.namespace.as_str(), filter.name.as_str()) {
                ("*", "*") => None,
                (glob, "*") => covered.next().map(|_| glob),
                (place, glob) => covered.find(|kinds| kinds.is_for("Namespace") && glob_match(place, "")).map(|_| glob),
            });
        }
        globs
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
