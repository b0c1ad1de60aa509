//! The vocabulary of the scenarios. Each imports all of it.

use std::time::Duration;

pub use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::simulation::{
    chance::simulate,
    cluster::{Cluster, PATIENCE, QUIET_PERIOD, crd},
    kubectl::Kubectl,
};
pub use crate::simulation::{
    cluster::HOME,
    network::{CallFault, WatchFault},
    server::Key,
};

/// Each scenario runs under this many seeds, so that it does not hold by one order of events alone.
const SEEDS: u64 = 5;
const LOOK_EVERY: Duration = Duration::from_millis(100);

pub const TEAMS: [&str; 4] = ["team-a", "team-b", "team-c", "team-d"];

/// Plays a scenario on a cluster that has the [`TEAMS`]' namespaces and a running replica.
pub fn play(scenario: impl AsyncFn(&mut Stage)) {
    (0..SEEDS).for_each(|seed| play_seed(seed, &scenario));
}

pub fn play_seed(seed: u64, scenario: impl AsyncFn(&mut Stage)) {
    simulate(seed, async {
        let mut stage = Stage { cluster: Cluster::installed() };
        stage.cluster.plane().trace = Some(Vec::new());
        for team in TEAMS {
            stage.create(&namespace(team), json!({}));
        }
        stage.cluster.start_replica();
        stage.settle().await;
        scenario(&mut stage).await;
        stage.cluster.check_indexes().unwrap();
    });
}

pub fn namespace(name: &str) -> Key {
    Key::new("namespaces", "", name)
}

pub fn config_map(namespace: &str, name: &str) -> Key {
    Key::new("configmaps", namespace, name)
}

pub fn secret(namespace: &str, name: &str) -> Key {
    Key::new("secrets", namespace, name)
}

pub fn service_account(namespace: &str, name: &str) -> Key {
    Key::new("serviceaccounts", namespace, name)
}

pub fn deployment(namespace: &str, name: &str) -> Key {
    Key::new("deployments.apps", namespace, name)
}

pub fn cluster_policy(name: &str) -> Key {
    Key::new("clusterpolicies.kyverno.io", "", name)
}

pub fn widget_crd(group: &str) -> Key {
    Key::new("customresourcedefinitions.apiextensions.k8s.io", "", &format!("widgets.{group}"))
}

pub fn for_teams() -> Value {
    json!({"kinds": ["Namespace"], "names": ["team-*"]})
}

pub fn for_label(label: &str) -> Value {
    json!({"kinds": ["Namespace"], "selector": {"matchLabels": {label: "yes"}}})
}

pub fn labelled(label: &str) -> Value {
    json!({"metadata": {"labels": {label: "yes"}}})
}

/// A synchronized rule that serves existing triggers, and makes a ConfigMap of its own name beside each.
pub fn generate_rule(name: &str, resources: Value) -> Value {
    json!({
        "name": name,
        "match": {"any": [{"resources": resources}]},
        "generate": {
            "apiVersion": "v1", "kind": "ConfigMap", "name": name, "namespace": "{{request.namespace}}",
            "synchronize": true, "generateExisting": true, "data": {"data": {"value": "ours"}},
        },
    })
}

pub fn generating_policy() -> Key {
    Key::new("generatingpolicies.policies.kyverno.io", "", "policy")
}

/// A synchronized GeneratingPolicy that makes the ConfigMap `deny` in every team's namespace.
pub fn generating() -> Value {
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "operations": ["CREATE"]});
    let object = "{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {'name': 'deny'}, 'data': {'value': 'ours'}}";
    json!({"spec": {
        "evaluation": {"synchronize": {"enabled": true}, "generateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "team", "expression": "object.metadata.name.startsWith('team-')"}],
        "generate": [{"expression": format!("generator.Apply(object.metadata.name, [{object}])")}],
    }})
}

/// A rule that appends an `x` to the ConfigMap `journal` beside its trigger.
pub fn append_rule(resources: Value) -> Value {
    json!({
        "name": "append",
        "match": {"any": [{"resources": resources}]},
        "mutate": {
            "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{request.namespace}}", "name": "journal"}],
            "patchStrategicMerge": {"data": {"log": "{{target.data.log}}x"}},
        },
    })
}

/// The value with other values at some JSON pointers, whose parents are made as needed.
pub fn with<const N: usize>(mut value: Value, changes: [(&str, Value); N]) -> Value {
    for (pointer, new) in changes {
        *pointer.split('/').skip(1).fold(&mut value, |parent, field| &mut parent[field]) = new;
    }
    value
}

pub async fn wait(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

pub struct Stage {
    pub cluster: Cluster,
}

impl Stage {
    pub fn kubectl(&self) -> Kubectl<'_> {
        Kubectl(&self.cluster)
    }

    #[track_caller]
    pub fn create(&self, key: &Key, body: Value) {
        let reply = self.kubectl().create(key, body);
        assert_eq!(reply.code, 201, "{}", reply.json());
    }

    #[track_caller]
    pub fn patch(&self, key: &Key, patch: Value) {
        let reply = self.kubectl().patch(key, patch);
        assert_eq!(reply.code, 200, "{}", reply.json());
    }

    #[track_caller]
    pub fn delete(&self, key: &Key) {
        assert_eq!(self.kubectl().delete(key).code, 200, "{key} is not there");
    }

    /// Creates a ClusterPolicy, or replaces its rules.
    pub fn apply<const N: usize>(&self, name: &str, rules: [Value; N]) {
        self.kubectl().create_or_patch(&cluster_policy(name), json!({"spec": {"rules": rules.as_slice()}}));
    }

    /// Sets one of our annotations, or removes it with null.
    #[track_caller]
    pub fn annotate(&self, key: &Key, name: &str, value: Value) {
        self.patch(key, json!({"metadata": {"annotations": {format!("offshoot.dev/{name}"): value}}}));
    }

    pub fn define_widgets(&self, group: &str, versions: &[&str]) {
        let key = widget_crd(group);
        self.kubectl().create_or_patch(&key, crd(group, "Widget", "widgets", "Namespaced", versions));
    }

    pub fn define_global_context(&self) {
        let (group, plural) = ("kyverno.io", "globalcontextentries");
        let key = Key::new("customresourcedefinitions.apiextensions.k8s.io", "", &format!("{plural}.{group}"));
        self.create(&key, crd(group, "GlobalContextEntry", plural, "Cluster", &["v1"]));
    }

    pub fn create_journal(&self, team: &str) {
        self.create(&config_map(team, "journal"), json!({"data": {"log": "-"}}));
    }

    /// How often [`append_rule`] has patched the team's journal.
    pub fn runs_in(&self, team: &str) -> usize {
        self.field(&config_map(team, "journal"), "/data/log").as_str().unwrap().matches('x').count()
    }

    pub fn exists(&self, key: &Key) -> bool {
        self.kubectl().get(key).is_some()
    }

    /// Null if the object or the field is not there.
    pub fn field(&self, key: &Key, pointer: &str) -> Value {
        self.kubectl().get(key).and_then(|object| object.value.pointer(pointer).cloned()).unwrap_or_default()
    }

    /// The message of a policy's `Ready` condition, in either language.
    pub fn message(&self, policy: &Key) -> String {
        let status = self.field(policy, "/status");
        status.get("conditionStatus").unwrap_or(&status)["conditions"][0]["message"].as_str().unwrap_or_default().into()
    }

    pub fn has_event(&self, reason: &str, words: &str) -> bool {
        let events = self.kubectl().select(|object| object.key.resource.starts_with("events"));
        events.iter().any(|event| event.value["reason"] == reason && event.value["note"].to_string().contains(words))
    }

    /// How many calls with this method the controller has made in the teams' namespaces.
    pub fn calls(&self, method: &str) -> usize {
        let plane = self.cluster.plane();
        plane.calls.iter().filter(|call| call.method == method && call.uri.contains("/namespaces/team-")).count()
    }

    pub async fn until(&self, what: &str, holds: impl Fn() -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !holds() {
            assert!(Instant::now() < deadline, "it never came to pass that {what}");
            sleep(LOOK_EVERY).await;
        }
    }

    /// Waits until the controller has done all that it will, but for retrying what it reports as failing.
    pub async fn settle(&self) {
        sleep(QUIET_PERIOD).await;
        self.until("it settles", || self.cluster.unsettled(true).is_none()).await;
        sleep(QUIET_PERIOD).await;
    }

    /// Stops the controller cleanly, lets something happen, and starts it again.
    pub async fn while_down(&mut self, meanwhile: impl AsyncFnOnce(&Self)) {
        self.cluster.stop_leader().await;
        wait(2).await;
        meanwhile(self).await;
        wait(2).await;
        self.cluster.start_replica();
        self.settle().await;
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.cluster.plane().trace.take().unwrap_or_default().join("\n"));
        }
    }
}
