//! The kinds that are known without a cluster.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::{
        object::{Object, items},
        resource::{Resource, plural_of, split_api_version},
    },
    message::nearest,
    policy::{Catalog, Mention},
};

/// A group, its versions in order of preference, and its kinds. A cluster-scoped one starts with `*`.
const BUILT_IN: [(&str, &str, &str); 25] = [
    ("", "v1", "Binding *ComponentStatus ConfigMap Endpoints Event LimitRange *Namespace *Node *PersistentVolume"),
    (
        "",
        "v1",
        "PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io",
        "v1",
        "*MutatingAdmissionPolicy *MutatingAdmissionPolicyBinding *MutatingWebhookConfiguration \
         *ValidatingAdmissionPolicy *ValidatingAdmissionPolicyBinding *ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "v1", "*CustomResourceDefinition"),
    ("apiregistration.k8s.io", "v1", "*APIService"),
    ("apps", "v1", "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet"),
    ("authentication.k8s.io", "v1", "*SelfSubjectReview *TokenReview"),
    (
        "authorization.k8s.io",
        "v1",
        "LocalSubjectAccessReview *SelfSubjectAccessReview *SelfSubjectRulesReview *SubjectAccessReview",
    ),
    ("autoscaling", "v2 v1", "HorizontalPodAutoscaler"),
    ("batch", "v1", "CronJob Job"),
    ("certificates.k8s.io", "v1", "*CertificateSigningRequest"),
    ("coordination.k8s.io", "v1", "Lease"),
    ("discovery.k8s.io", "v1", "EndpointSlice"),
    ("events.k8s.io", "v1", "Event"),
    ("flowcontrol.apiserver.k8s.io", "v1", "*FlowSchema *PriorityLevelConfiguration"),
    ("networking.k8s.io", "v1", "Ingress *IngressClass *IPAddress NetworkPolicy *ServiceCIDR"),
    ("node.k8s.io", "v1", "*RuntimeClass"),
    ("policy", "v1", "PodDisruptionBudget"),
    ("rbac.authorization.k8s.io", "v1", "*ClusterRole *ClusterRoleBinding Role RoleBinding"),
    ("resource.k8s.io", "v1 v1beta2 v1beta1", "*DeviceClass ResourceClaim ResourceClaimTemplate *ResourceSlice"),
    ("scheduling.k8s.io", "v1", "*PriorityClass"),
    (
        "storage.k8s.io",
        "v1",
        "*CSIDriver *CSINode CSIStorageCapacity *StorageClass *VolumeAttachment *VolumeAttributesClass",
    ),
    ("kyverno.io", "v1 v2beta1", "*ClusterPolicy Policy"),
    (
        "kyverno.io",
        "v2 v2beta1 v2alpha1",
        "CleanupPolicy *ClusterCleanupPolicy *GlobalContextEntry PolicyException UpdateRequest",
    ),
    (
        "policies.kyverno.io",
        "v1 v1beta1 v1alpha1",
        "*DeletingPolicy *GeneratingPolicy *ImageValidatingPolicy *MutatingPolicy *ValidatingPolicy PolicyException \
         NamespacedDeletingPolicy NamespacedGeneratingPolicy NamespacedImageValidatingPolicy \
         NamespacedMutatingPolicy NamespacedValidatingPolicy",
    ),
];

fn kinds_in(is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = &'static str> {
    let groups = BUILT_IN.into_iter().filter(move |(group, ..)| is_wanted(group));
    groups.flat_map(|(_, _, kinds)| kinds.split(' ')).map(|listed| listed.trim_start_matches('*'))
}

pub fn is_built_in(kind: &str) -> bool {
    kinds_in(|_| true).any(|known| known == kind)
}

pub fn kyverno_kinds() -> impl Iterator<Item = &'static str> {
    kinds_in(|group| group.ends_with("kyverno.io"))
}

/// Whether a kind that the table lacks is a mistake, and not some CRD's.
fn is_mistaken(mention: &Mention) -> bool {
    let group = split_api_version(&mention.api_version).0;
    let is_named = |kind: &str| kind == mention.kind || plural_of(kind) == mention.plural;
    // A CRD's group has a dot.
    !group.contains('.')
        || BUILT_IN.iter().any(|(known, ..)| *known == group)
        || kinds_in(|known| nearest(group, [known]).is_some()).any(is_named)
}

fn built_in() -> Vec<Arc<Resource>> {
    let mut resources = Vec::new();
    for (group, versions, kinds) in BUILT_IN {
        for (version, listed) in
            versions.split(' ').flat_map(|version| kinds.split(' ').map(move |kind| (version, kind)))
        {
            let kind = listed.trim_start_matches('*');
            resources.push(Resource::new(&format!("{group}/{version}"), kind, &plural_of(kind), kind == listed));
        }
    }
    resources
}

fn defined_by(crd: &Value) -> impl Iterator<Item = Arc<Resource>> {
    let (spec, text) = (&crd["spec"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
    items(&spec["versions"]).iter().filter(|version| version["served"] != false).map(move |version| {
        Arc::new(Resource {
            group: text(&spec["group"]),
            version: text(&version["name"]),
            kind: text(&spec["names"]["kind"]),
            plural: text(&spec["names"]["plural"]),
            namespaced: spec["scope"] != "Cluster",
        })
    })
}

/// The catalog, and those of its kinds whose plural and scope are guessed.
pub fn catalog(objects: &[&Value], mut mentions: Vec<Mention>) -> (Catalog, Vec<Arc<Resource>>) {
    let mut known = built_in();
    known.extend(
        objects
            .iter()
            .filter(|object| object["kind"] == "CustomResourceDefinition")
            .flat_map(|object| defined_by(object)),
    );
    mentions.retain(|mention| !is_mistaken(mention));
    mentions.sort_by_key(|mention| (mention.kind.is_empty(), mention.namespaced.is_none()));
    let mut of_objects: Vec<Mention> = (objects.iter())
        .map(|object| Mention {
            api_version: object["apiVersion"].as_str().unwrap_or_default().into(),
            kind: object["kind"].as_str().unwrap_or_default().into(),
            plural: String::new(),
            namespaced: Some(!object.meta("namespace").is_empty()),
        })
        .collect();
    of_objects.sort_by_key(|mention| mention.namespaced != Some(true));

    let mut guessed = Vec::new();
    for mention in of_objects.iter().chain(&mentions) {
        let (group, version) = split_api_version(&mention.api_version);
        let is_same = |resource: &&Arc<Resource>| {
            resource.group == group && (resource.kind == mention.kind || resource.plural == mention.plural)
        };
        if known.iter().filter(is_same).any(|resource| resource.version == version) {
            continue;
        }
        let resource = match known.iter().find(is_same) {
            Some(sibling) => Arc::new(Resource { version: version.into(), ..Resource::clone(sibling) }),
            None => {
                let (kind, plural) = if mention.kind.is_empty() {
                    (&mention.plural, mention.plural.clone())
                } else {
                    (&mention.kind, plural_of(&mention.kind))
                };
                // Files often leave an object's namespace to kubectl, so a policy that gives one knows better.
                let is_placed = |other: &Mention| {
                    other.kind == *kind && other.api_version == mention.api_version && other.namespaced == Some(true)
                };
                let namespaced = mention.namespaced != Some(false) || mentions.iter().any(is_placed);
                let resource = Resource::new(&mention.api_version, kind, &plural, namespaced);
                guessed.push(resource.clone());
                resource
            }
        };
        known.push(resource);
    }
    (known.into_iter().collect(), guessed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn kinds_come_from_the_table_from_crds_and_from_guesses() {
        let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": {
            "group": "a.io", "scope": "Cluster", "names": {"kind": "Mouse", "plural": "mice"}, "versions": [{"name": "v1"}]}});
        let gateway = json!({"apiVersion": "a.io/v1", "kind": "Gateway", "metadata": {"namespace": "n"}});
        let (catalog, guessed) = catalog(&[&crd, &gateway], Vec::new());
        let cases = [
            ("v1", "Endpoints", "endpoints", true),
            ("networking.k8s.io/v1", "IngressClass", "ingressclasses", false),
            ("kyverno.io/v2", "GlobalContextEntry", "globalcontextentries", false),
            ("a.io/v1", "Mouse", "mice", false),
            ("a.io/v1", "Gateway", "gateways", true),
        ];
        for (api_version, kind, plural, namespaced) in cases {
            assert_eq!(catalog.target(api_version, kind), Ok(Resource::new(api_version, kind, plural, namespaced)));
        }
        assert_eq!(guessed.len(), 1);
    }
}
