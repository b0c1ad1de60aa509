//! The keyed lists of the built-in kinds, by field name, for when there is no schema.

use super::Merging;
use crate::api::resource::Resource;
use crate::patch::keys::Key;

/// Groups under `k8s.io` that are installed as custom resources.
const ADD_ON_GROUPS: [&str; 3] = ["gateway.networking.k8s.io", "snapshot.storage.k8s.io", "autoscaling.k8s.io"];

const NAME: &[Key<'_>] = &[required("name")];
const UID: &[Key<'_>] = &[required("uid")];
const TYPE: &[Key<'_>] = &[required("type")];
const IP: &[Key<'_>] = &[required("ip")];
const MOUNT_PATH: &[Key<'_>] = &[required("mountPath")];
const DEVICE_PATH: &[Key<'_>] = &[required("devicePath")];
const TOPOLOGY: &[Key<'_>] = &[required("topologyKey"), required("whenUnsatisfiable")];
const PROTOCOL: Key<'_> = Key { name: "protocol", default: Some("TCP") };
const CONTAINER_PORT: &[Key<'_>] = &[required("containerPort"), PROTOCOL];
const SERVICE_PORT: &[Key<'_>] = &[required("port"), PROTOCOL];

const fn required(name: &str) -> Key<'_> {
    Key { name, default: None }
}

/// As much of a position in an object as decides what a field name means there.
#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Opaque,
    UnknownRoot,
    Metadata,
    /// Anywhere else in a built-in kind.
    BuiltIn,
    Service,
    ServiceSpec,
    ServiceAccount,
    Status,
    Containers,
    Container,
    Keyed(&'static [Key<'static>]),
    Set,
}

impl Place {
    pub fn root_of(resource: &Resource) -> Self {
        let group = resource.group.as_str();
        match (group, resource.kind.as_str()) {
            ("", "Service") => Self::Service,
            ("", "ServiceAccount") => Self::ServiceAccount,
            ("" | "apps" | "autoscaling" | "batch" | "policy", _) => Self::BuiltIn,
            _ if group.ends_with(".k8s.io") && !ADD_ON_GROUPS.contains(&group) => Self::BuiltIn,
            _ => Self::UnknownRoot,
        }
    }

    pub fn field(self, name: &str) -> Self {
        match (self, name) {
            (Self::Opaque, _) => Self::Opaque,
            (_, "metadata") => Self::Metadata,
            (Self::Metadata, "finalizers") => Self::Set,
            (Self::Metadata, "ownerReferences") => Self::Keyed(UID),
            (Self::Metadata | Self::UnknownRoot, _) => Self::Opaque,
            (Self::Service, "spec") => Self::ServiceSpec,
            (Self::ServiceSpec, "ports") => Self::Keyed(SERVICE_PORT),
            (Self::ServiceAccount, "secrets") => Self::Keyed(NAME),
            (Self::ServiceAccount, _) => Self::BuiltIn,
            (Self::Container, "ports") => Self::Keyed(CONTAINER_PORT),
            (Self::Container, "env") => Self::Keyed(NAME),
            (Self::Container, "volumeMounts") => Self::Keyed(MOUNT_PATH),
            (Self::Container, "volumeDevices") => Self::Keyed(DEVICE_PATH),
            (Self::Status, "conditions" | "addresses") => Self::Keyed(TYPE),
            (Self::Status, "podIPs" | "hostIPs") | (_, "hostAliases") => Self::Keyed(IP),
            (_, "status") => Self::Status,
            (_, "containers" | "initContainers" | "ephemeralContainers") => Self::Containers,
            (_, "volumes" | "imagePullSecrets" | "schedulingGates" | "resourceClaims" | "claims") => Self::Keyed(NAME),
            (_, "webhooks" | "matchConditions" | "variables" | "drivers") => Self::Keyed(NAME),
            (_, "topologySpreadConstraints") => Self::Keyed(TOPOLOGY),
            (_, "podCIDRs") => Self::Set,
            _ => Self::BuiltIn,
        }
    }

    pub fn item(self) -> Self {
        match self {
            Self::Opaque | Self::UnknownRoot => Self::Opaque,
            Self::Containers => Self::Container,
            _ => Self::BuiltIn,
        }
    }

    pub fn merging(self) -> Merging<'static> {
        match self {
            Self::Containers => Merging::ByKey(NAME.to_vec()),
            Self::Keyed(keys) => Merging::ByKey(keys.to_vec()),
            Self::Set => Merging::Unite,
            _ => Merging::Replace,
        }
    }

    pub fn is_atomic_list(self) -> bool {
        matches!(self, Self::BuiltIn)
    }
}
