//! A stand-in for Kyverno: its install, the UpdateRequests of its admission controller, and its Lease.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    cluster::{Cluster, HOME},
    kubectl::Kubectl,
    server::{Key, Object},
};
use crate::{ambient, api::labels, cluster::kyverno_lease::KYVERNO_LEASE, controller::Options};

const LEASE_SECONDS: u64 = 12;
const RENEW_EVERY: Duration = Duration::from_secs(2);
const HOLDER: &str = "kyverno-background-controller-7d9-x2";
/// As with a release that is not called `kyverno`.
pub const SETTINGS: &str = "engine-kyverno";

/// Configures a replica as the chart does beside Kyverno.
pub fn in_its_place(options: &mut Options) {
    with_a_lease_of_our_own(options);
    options.lease_name = KYVERNO_LEASE.into();
}

pub fn with_a_lease_of_our_own(options: &mut Options) {
    options.kyverno_namespace = HOME.into();
    options.exception_namespace = None;
}

pub fn admission_controller() -> Key {
    Key::new("deployments.apps", HOME, "kyverno-admission-controller")
}

pub fn lease() -> Key {
    Key::new("leases.coordination.k8s.io", HOME, KYVERNO_LEASE)
}

pub fn install(cluster: &Cluster, flags: &[&str], settings: Value) {
    let env = json!([{"name": "KYVERNO_NAMESPACE"}, {"name": "INIT_CONFIG", "value": SETTINGS}]);
    let deployment = json!({
        "metadata": {"labels": {"app.kubernetes.io/component": "admission-controller"}},
        "spec": {"template": {"spec": {"containers": [{"args": flags, "env": env}]}}},
    });
    let (kubectl, webhooks) = (Kubectl(cluster), "validatingwebhookconfigurations.admissionregistration.k8s.io");
    kubectl.create(&Key::new("configmaps", HOME, SETTINGS), json!({"data": settings}));
    kubectl.create(&admission_controller(), deployment);
    kubectl.create(&Key::new(webhooks, "", "kyverno-resource-validating-webhook-cfg"), json!({}));
}

/// The labels of what a ClusterPolicy's rule made for a trigger.
pub fn labels_for(policy: &str, rule: &str, trigger: &Value) -> Value {
    json!({
        labels::MANAGED_BY: "kyverno",
        labels::POLICY_NAME: policy,
        labels::POLICY_NAMESPACE: "",
        labels::RULE_NAME: rule,
        labels::TRIGGER_GROUP: "",
        labels::TRIGGER_VERSION: "v1",
        labels::TRIGGER_KIND: trigger["kind"],
        labels::TRIGGER_NAMESPACE: trigger["metadata"]["namespace"].as_str().unwrap_or_default(),
        labels::TRIGGER_UID: trigger["metadata"]["uid"],
    })
}

/// An object as an admission request shows it. Null if it is not there.
pub fn admitted(cluster: &Cluster, kind: &str, key: &Key) -> Value {
    let with_version = |object: &Object| {
        let mut value = Value::clone(&object.value);
        value["kind"] = kind.into();
        value["metadata"]["resourceVersion"] = object.version.to_string().into();
        value
    };
    Kubectl(cluster).get(key).as_deref().map(with_version).unwrap_or_default()
}

/// Queues the work of a ClusterPolicy's rule for a change to an object of the core group.
pub fn request(cluster: &Cluster, (request_type, policy, rule): (&str, &str, &str), old: &Value, new: &Value) {
    let (operation, subject) = match (old.is_null(), new.is_null()) {
        (true, _) => ("CREATE", new),
        (_, true) => ("DELETE", old),
        _ => ("UPDATE", new),
    };
    let (kind, metadata) = (subject["kind"].as_str().unwrap(), &subject["metadata"]);
    let namespace = metadata["namespace"].as_str().unwrap_or_default();
    let trigger = json!({"kind": kind, "namespace": namespace, "name": metadata["name"], "uid": metadata["uid"]});
    let request = json!({
        "uid": format!("{:x}", ambient::random::<u64>()), "operation": operation, "object": new, "oldObject": old,
        "kind": {"kind": kind}, "resource": {"resource": format!("{}s", kind.to_lowercase())},
        "namespace": namespace, "name": metadata["name"], "userInfo": {"username": "alice"},
    });
    let mut spec = json!({
        "requestType": request_type, "policy": policy, "rule": rule, "resource": trigger,
        "context": {"userInfo": {}, "admissionRequestInfo": {"operation": operation, "admissionRequest": request}},
    });
    if request_type == "generate" {
        spec["ruleContext"] = json!([{"rule": rule, "trigger": trigger, "deleteDownstream": new.is_null()}]);
    }
    let key = Key::new("updaterequests.kyverno.io", HOME, &format!("ur-{:010}", cluster.plane().server.store.version));
    Kubectl(cluster).create(&key, json!({"spec": spec}));
    Kubectl(cluster).patch_status(&key, json!({"state": "Pending"}));
}

/// Its background controller's part in the election. It never releases the Lease.
#[derive(Default)]
pub struct Candidate {
    /// The Lease's version when another last held it, and since when it has been that.
    seen: Option<(u64, Instant)>,
    renewed: Option<Instant>,
}

impl Candidate {
    pub fn leads(&self) -> bool {
        self.renewed.is_some()
    }

    /// Renews the Lease, or takes it if that is allowed.
    pub fn campaign(&mut self, cluster: &Cluster) {
        let kubectl = Kubectl(cluster);
        if let Some(held) =
            kubectl.get(&lease()).filter(|lease| lease.value["spec"]["holderIdentity"].is_string() && !self.leads())
        {
            let (_, since) = *self.seen.insert(
                self.seen.filter(|(version, _)| *version == held.version).unwrap_or((held.version, Instant::now())),
            );
            if since.elapsed().as_secs() < held.value["spec"]["leaseDurationSeconds"].as_u64().unwrap() {
                return;
            }
        }
        if self.renewed.is_none_or(|renewed| renewed.elapsed() >= RENEW_EVERY) {
            let now = ambient::now().to_string();
            let spec = json!({"holderIdentity": HOLDER, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": now});
            kubectl.create_or_patch(&lease(), json!({"spec": spec}));
            self.renewed = Some(Instant::now());
        }
    }
}
