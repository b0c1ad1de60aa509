//! The live reads that must agree with the caches before something is done that cannot be undone.

use std::sync::Arc;

use super::claim::ItemId;
use crate::{
    api::{
        identity::Uid,
        resource::{ObjectKey, Resource, Text, well_known},
        selection::Selection,
    },
    policy::{Family, PolicyId},
};

#[derive(Debug, Clone, PartialEq)]
pub enum Check {
    Policy(PolicyId),
    /// Every policy of a family in a namespace, or every cluster-wide one, is known.
    Policies(Family, Text),
    /// The kind's CRD is there and is not being deleted.
    Crd(Arc<Resource>),
    Trigger(ItemId, ObjectKey),
    /// The object is still there with this UID, and is not being deleted.
    Exists(ObjectKey, Uid),
    Namespace(Text),
    /// A source or a lookup.
    Objects(Selection),
    /// The exceptions that a policy of one language can have.
    Exceptions(Selection),
}

impl Check {
    /// What has to be read for it.
    pub fn selection(&self) -> Selection {
        match self {
            Self::Policy(id) => Selection::one(&id.key()),
            Self::Policies(family, namespace) => {
                Selection::all(family.resource(!namespace.is_empty())).within(namespace.clone())
            }
            Self::Crd(kind) => Selection::all(&well_known::CRD).named(kind.qualified_plural()),
            Self::Trigger(_, key) | Self::Exists(key, _) => Selection::one(key),
            Self::Namespace(name) => Selection::all(&well_known::NAMESPACE).named(name.clone()),
            Self::Objects(selection) | Self::Exceptions(selection) => selection.clone(),
        }
    }
}
