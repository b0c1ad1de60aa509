//! The catalog of kinds, and the CRDs that define some of them.

use std::sync::Arc;

use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::{Uid, Version},
        labels,
        raw::Raw,
        resource::{Resource, Text},
    },
    plan::Observed,
    policy::Catalog,
};

#[derive(Default)]
pub struct Kinds {
    catalog: Arc<Catalog>,
    /// Each CRD that is not being deleted, by its name.
    crds: HashMap<Text, Crd>,
    /// The names of deleted CRDs. Discovery can go on listing their kinds for a while.
    departed: HashSet<Text>,
    /// The groups whose schemas may still be changing.
    changed_groups: HashSet<Text>,
    wants_discovery: bool,
}

struct Crd {
    uid: Uid,
    created: i64,
    version: Version,
    is_supplied: bool,
}

impl Kinds {
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    pub fn is_known(&self) -> bool {
        self.catalog.resources().next().is_some()
    }

    pub fn crd_uid(&self, resource: &Resource) -> Option<&Uid> {
        self.crds.get(resource.qualified_plural().as_str()).map(|crd| &crd.uid)
    }

    /// Whether the kind has a CRD, and discovery has not shown it yet. It may have objects all the same.
    pub fn is_undiscovered(&self, resource: &Resource) -> bool {
        self.crd_uid(resource).is_some() && self.catalog.current(resource).is_none()
    }

    /// Whether we installed the kind's CRD beside a Kyverno that no longer has it.
    pub fn is_supplied(&self, resource: &Resource) -> bool {
        self.crds.get(resource.qualified_plural().as_str()).is_some_and(|crd| crd.is_supplied)
    }

    /// Whether a server of its own serves the kind, with versions that cannot be compared with the cluster's.
    pub fn is_aggregated(&self, resource: &Resource) -> bool {
        let name = || resource.qualified_plural();
        !resource.is_in_built_in_group() && self.crd_uid(resource).is_none() && !self.departed.contains(name().as_str())
    }

    /// Whether the kind's CRD was installed after we last wrote a downstream. Within one second, the versions decide.
    pub fn is_younger_than(&self, resource: &Resource, downstream: &Observed) -> bool {
        let crd = self.crds.get(resource.qualified_plural().as_str());
        crd.is_some_and(|crd| (crd.created, crd.version) > (downstream.written, downstream.version))
    }

    /// `live` is `None` for a CRD that is gone or going. Returns whether it has come to be supplied by us, or ceased to.
    pub fn set_crd(&mut self, name: &Text, live: Option<&Raw>) -> bool {
        self.changed_groups.extend(name.split_once('.').map(|(_, group)| group.into()));
        let is_supplied = live.is_some_and(|raw| raw.label(labels::SUPPLIED).is_some());
        let earlier = if let Some(raw) = live {
            self.departed.remove(name);
            let crd = Crd { uid: raw.uid().into(), created: raw.created(), version: raw.version(), is_supplied };
            self.crds.insert(name.clone(), crd)
        } else {
            self.departed.insert(name.clone());
            self.crds.remove(name)
        };
        earlier.is_some_and(|crd| crd.is_supplied) != is_supplied
    }

    /// Returns whether the catalog changed.
    pub fn set_catalog(&mut self, found: &Catalog) -> bool {
        let served = found.resources().filter(|resource| !self.departed.contains(resource.qualified_plural().as_str()));
        // An API server that is starting leaves custom kinds out of discovery. Only its CRD's deletion ends one.
        let left_out =
            self.catalog.resources().filter(|known| self.crd_uid(known).is_some() && found.current(known).is_none());
        let catalog: Catalog = served.chain(left_out).cloned().collect();
        let has_changed = catalog != *self.catalog;
        if has_changed {
            self.catalog = Arc::new(catalog);
        }
        has_changed
    }

    pub fn changed_groups(&self) -> impl Iterator<Item = &Text> {
        self.changed_groups.iter()
    }

    pub fn forget_changed_groups(&mut self) {
        self.changed_groups.clear();
    }

    pub fn ask_for_discovery(&mut self) {
        self.wants_discovery = true;
    }

    pub fn take_wish_for_discovery(&mut self) -> bool {
        std::mem::take(&mut self.wants_discovery)
    }
}
