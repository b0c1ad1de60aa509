//! Turns a history's changes into real objects, under names that no other seed uses.

use super::history::*;
use super::model::Model;
use crate::fixtures::*;
use crate::support::api::{Api, JSON_PATCH, MERGE_PATCH};

pub struct Stage {
    pub api: Api,
    /// Starts every cluster-scoped name, and is the label that opts a trigger in.
    prefix: String,
}

impl Stage {
    pub fn set(cluster: &Cluster, seed: u64) -> Self {
        let stage = Self { api: cluster.api.clone(), prefix: format!("seed{seed}") };
        cluster.namespace(&stage.library(), &[]);
        stage
    }

    /// Leaves only empty namespaces for the next seed, because deleting those is slow.
    pub fn clear(&self) {
        let mut collections = vec![CLUSTER_POLICY.path(""), UPDATE_REQUEST.path(OWN_NAMESPACE)];
        for namespace in (0..TENANTS).map(|tenant| self.namespace(tenant)).chain([self.library()]) {
            collections.extend([CONFIG_MAP.path(&namespace), SERVICE_ACCOUNT.path(&namespace)]);
        }
        collections.push(format!("{}?labelSelector=offshoot.dev/ledger", CONFIG_MAP.path(OWN_NAMESPACE)));
        for collection in collections {
            self.api.send("DELETE", &collection, None).accepted();
        }
    }

    /// Returns whether the change took effect: a downstream may not be there to edit or delete.
    pub fn perform(&self, cluster: &Cluster, model: &Model, now: usize, change: Change) -> bool {
        let submit = |policy, spec| cluster.submit_policy(&self.policy(policy).name, [self.rule(policy, spec, now)]);
        match change {
            Change::CreatePolicy(policy, spec) => drop(submit(policy, spec)),
            Change::EditPolicy(policy) => drop(submit(policy, model.spec(policy))),
            Change::DeletePolicy(policy) => self.api.delete(&self.policy(policy)),
            Change::PutTrigger(id, trigger) => {
                let labels = json!({&self.prefix: trigger.opted_in.to_string()});
                let annotations = json!({"note": now.to_string(), "items": trigger.items});
                self.put(&self.trigger(id), json!({"metadata": {"labels": labels, "annotations": annotations}}));
            }
            Change::DeleteTrigger(id) => self.api.delete(&self.trigger(id)),
            Change::PutSource(id) => {
                let metadata = json!({"labels": {"list": format!("p{}", id.policy)}});
                self.put(&self.source(id), json!({"metadata": metadata, "data": {"value": format!("source {now}")}}));
            }
            Change::DeleteSource(id) => self.api.delete(&self.source(id)),
            Change::EditDownstream(slot) => {
                let patch = json!([{"op": "replace", "path": "/data/value", "value": format!("edit {now}")}]);
                return self.send_if_present("PATCH", &self.downstream(slot), Some((JSON_PATCH, &patch)));
            }
            Change::DeleteDownstream(slot) => return self.send_if_present("DELETE", &self.downstream(slot), None),
        }
        true
    }

    fn put(&self, object: &Address, body: Value) {
        if !self.send_if_present("PATCH", object, Some((MERGE_PATCH, &body))) {
            self.api.create(object, body);
        }
    }

    fn send_if_present(&self, method: &str, object: &Address, body: Option<(&str, &Value)>) -> bool {
        let reply = self.api.send(method, &object.path(), body);
        let is_present = reply.code != 404;
        if is_present {
            reply.accepted();
        }
        is_present
    }

    fn rule(&self, policy: usize, spec: Spec, revision: usize) -> Rule {
        let (rule, namespace) = match spec.trigger {
            TriggerKind::Namespace => (Rule::for_namespaces("rule", &self.prefix), "name"),
            TriggerKind::ServiceAccount => {
                let selector = json!({"matchLabels": {&self.prefix: "true"}});
                (Rule::for_objects("rule", json!({"kinds": ["ServiceAccount"], "selector": selector})), "namespace")
            }
        };
        let value = format!("rule {revision} trigger {{{{ request.object.metadata.annotations.note }}}}");
        let first = self.source(SourceId { policy, item: ITEMS[0] });
        let rule = match spec.shape {
            Shape::Data => rule.config_map(&first.name, &value),
            Shape::Clone => rule.clone_of(&first),
            Shape::CloneList => rule.clone_list(json!({
                "namespace": self.library(),
                "kinds": ["v1/ConfigMap"],
                "selector": {"matchLabels": {"list": format!("p{policy}")}},
            })),
            Shape::Foreach => {
                let each = json!({
                    "list": "split(request.object.metadata.annotations.items, ',')",
                    "apiVersion": "v1",
                    "kind": "ConfigMap",
                    "namespace": format!("{{{{ request.object.metadata.{namespace} }}}}"),
                    "name": format!("p{policy}-{{{{ element }}}}"),
                    "data": {"data": {"value": value}},
                });
                rule.generate("foreach", json!([each]))
            }
        };
        let rule = rule.generate("synchronize", spec.synchronize).generate("generateExisting", spec.generate_existing);
        match spec.orphan {
            Some(orphan) => rule.generate("orphanDownstreamOnPolicyDelete", orphan),
            None => rule,
        }
    }

    pub fn policy(&self, policy: usize) -> Address {
        CLUSTER_POLICY.named(&format!("{}-p{policy}", self.prefix))
    }

    pub fn namespace(&self, tenant: usize) -> String {
        format!("{}-t{tenant}", self.prefix)
    }

    pub fn downstream(&self, slot: Slot) -> Address {
        CONFIG_MAP.at(&self.namespace(slot.tenant), &format!("p{}-{}", slot.policy, slot.item))
    }

    /// The namespace of the sources.
    pub fn library(&self) -> String {
        format!("{}-library", self.prefix)
    }

    fn source(&self, id: SourceId) -> Address {
        CONFIG_MAP.at(&self.library(), &format!("p{}-{}", id.policy, id.item))
    }

    fn trigger(&self, id: TriggerId) -> Address {
        match id.kind {
            TriggerKind::Namespace => NAMESPACE.named(&self.namespace(id.tenant)),
            TriggerKind::ServiceAccount => SERVICE_ACCOUNT.at(&self.namespace(id.tenant), "app"),
        }
    }
}
