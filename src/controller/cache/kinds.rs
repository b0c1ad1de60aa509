//! The catalog of kinds, and the CRDs that define some of them.

use std::sync::Arc;

use crate::{
    ambient::{HashMap, HashSet},
    api::{
        identity::{Uid, Version},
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

    /// Whether the kind's CRD was installed after we last wrote a downstream. Within one second, the versions decide.
    pub fn is_younger_than(&self, resource: &Resource, downstream: &Observed) -> bool {
        let crd = self.crds.get(resource.qualified_plural().as_str());
        crd.is_some_and(|crd| (crd.created, crd.version) > (downstream.written, downstream.version))
    }

    /// `live` is `None` for a CRD that is gone or going.
    pub fn set_crd(&mut self, name: &Text, live: Option<&Raw>) {
        self.changed_groups.extend(name.split_once('.').map(|(_, group)| group.into()));
        if let Some(raw) = live {
            self.departed.remove(name);
            self.crds
                .insert(name.clone(), Crd { uid: raw.uid().into(), created: raw.created(), version: raw.version() });
        } else {
            self.crds.remove(name);
            self.departed.insert(name.clone());
        }
    }

    /// Returns whether the catalog changed.
    pub fn set_catalog(&mut self, found: &Catalog) -> bool {
        let served = found.resources().filter(|resource| !self.departed.contains(resource.qualified_plural().as_str()));
        let catalog: Catalog = served.cloned().collect();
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
