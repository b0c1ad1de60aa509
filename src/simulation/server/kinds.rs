//! The kinds that are served: a few built-in ones, and those that CRDs define.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Request, Store};

pub const CRDS: &str = "customresourcedefinitions";
pub const NAMESPACES: &str = "namespaces";

#[derive(Debug)]
pub struct Kind {
    pub group: String,
    /// In order of preference.
    pub versions: Vec<String>,
    pub name: String,
    pub plural: String,
    /// The plural and the group, by which its objects are stored.
    pub resource: Arc<str>,
    pub namespaced: bool,
    pub has_status: bool,
    pub has_generation: bool,
    pub is_custom: bool,
}

impl Kind {
    fn built_in(group: &str, name: &str, namespaced: bool, has_status: bool) -> Self {
        let plural = format!("{}s", name.to_lowercase());
        Self {
            resource: if group.is_empty() { plural.as_str().into() } else { format!("{plural}.{group}").into() },
            has_generation: has_status && !group.is_empty(),
            versions: vec!["v1".into()],
            group: group.into(),
            name: name.into(),
            is_custom: false,
            plural,
            namespaced,
            has_status,
        }
    }

    fn defined_by(crd: &Value) -> Self {
        let (spec, text) = (&crd["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        let served = || spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
        let mut versions: Vec<String> = served().map(|version| text(&version["name"])).collect();
        versions.sort_by_key(|version| (version.len(), std::cmp::Reverse(version.clone())));
        Self {
            group: text(&spec["group"]),
            name: text(&spec["names"]["kind"]),
            plural: text(&spec["names"]["plural"]),
            resource: text(&crd["metadata"]["name"]).into(),
            namespaced: spec["scope"] == "Namespaced",
            has_status: served().any(|version| version["subresources"]["status"].is_object()),
            has_generation: true,
            is_custom: true,
            versions,
        }
    }
}

#[derive(Clone)]
pub struct Kinds(Vec<Arc<Kind>>);

impl Kinds {
    pub fn of(store: &Store) -> Self {
        let built_in = [
            Kind::built_in("", "Namespace", false, true),
            Kind::built_in("", "ConfigMap", true, false),
            Kind::built_in("", "Secret", true, false),
            Kind::built_in("", "ServiceAccount", true, false),
            Kind::built_in("", "ResourceQuota", true, true),
            Kind::built_in("apps", "Deployment", true, true),
            Kind::built_in("batch", "Job", true, true),
            Kind::built_in("events.k8s.io", "Event", true, false),
            Kind::built_in("coordination.k8s.io", "Lease", true, false),
            Kind::built_in("admissionregistration.k8s.io", "ValidatingWebhookConfiguration", false, false),
            Kind::built_in("apiextensions.k8s.io", "CustomResourceDefinition", false, true),
        ];
        let custom = store.all(CRD_RESOURCE).map(|crd| Kind::defined_by(&crd.value));
        Self(built_in.into_iter().chain(custom).map(Arc::new).collect())
    }

    pub fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Kind>> {
        let is_it = |kind: &&Arc<Kind>| kind.plural == plural && kind.group == group;
        self.0.iter().find(is_it).filter(|kind| kind.versions.iter().any(|served| served == version))
    }

    pub fn serves(&self, request: &Request) -> bool {
        self.find(&request.kind.group, &request.version, &request.kind.plural).is_some()
    }

    /// The aggregated discovery document of the core group, or of all the others.
    pub fn discovery(&self, of_core: bool) -> Value {
        type ResourcesByVersion<'a> = Vec<(&'a str, Vec<Value>)>;
        let mut groups: Vec<(&str, ResourcesByVersion<'_>)> = Vec::new();
        for kind in self.0.iter().filter(|kind| kind.group.is_empty() == of_core) {
            let versions = entry(&mut groups, &kind.group);
            for version in &kind.versions {
                entry(versions, version).push(json!({
                    "resource": kind.plural,
                    "responseKind": {"group": kind.group, "version": version, "kind": kind.name},
                    "scope": if kind.namespaced { "Namespaced" } else { "Cluster" },
                }));
            }
        }
        let version = |(name, resources)| json!({"version": name, "resources": resources, "freshness": "Current"});
        let group = |(name, versions): (_, Vec<_>)| json!({"metadata": {"name": name}, "versions": versions.into_iter().map(version).collect::<Value>()});
        json!({"items": groups.into_iter().map(group).collect::<Value>()})
    }
}

pub const CRD_RESOURCE: &str = "customresourcedefinitions.apiextensions.k8s.io";

fn entry<'l, 'k, T: Default>(list: &'l mut Vec<(&'k str, T)>, key: &'k str) -> &'l mut T {
    let index = list.iter().position(|(known, _)| *known == key).unwrap_or(list.len());
    if index == list.len() {
        list.push((key, T::default()));
    }
    &mut list[index].1
}
