//! Copies follow their source.

use crate::fixtures::*;

const CONSENT: &str = "offshoot.dev/allow-clone-to";

#[test]
fn a_copy_comes_and_goes_with_its_source() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let (source, copy) = (CONFIG_MAP.at("platform", "bundle"), CONFIG_MAP.at("shop", "bundle"));
    let policy = cluster.policy("certificates", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    cluster.namespace("shop", &["team"]);
    cluster.await_failure(&policy, &["bundle"]);

    cluster.config_map("platform", "bundle", "first");
    cluster.await_value(&copy, "first");
    cluster.await_no_failure(&policy);
    cluster.api.delete(&source);
    cluster.api.await_gone(&copy);
    cluster.config_map("platform", "bundle", "second");
    cluster.await_value(&copy, "second");

    assert_eq!(cluster.api.field(&copy, &label("generate.kyverno.io/source-uid")), cluster.api.uid(&source));
    cluster.audit().all().writes().in_namespace("platform").assert_none();
}

#[test]
fn a_copy_inherits_nothing_that_ties_it_to_the_sources_owners() {
    let cluster = running();
    cluster.namespace("platform", &[]);
    let owner_uid = cluster.api.uid(&cluster.config_map("platform", "owner", ""));
    let (source, copy) = (CONFIG_MAP.at("platform", "bundle"), CONFIG_MAP.at("shop", "bundle"));
    let metadata = json!({
        "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner_uid}],
        "finalizers": ["example.com/hold"],
        "labels": {MANAGED_BY: "Helm", "tier": "shared"},
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": r#"{"metadata":{"namespace":"platform"}}"#},
    });
    cluster.api.create(&source, json!({"metadata": metadata, "data": {"value": "first"}}));
    cluster.policy("bundle", [Rule::for_namespaces("copy", "team").clone_of(&source)]);
    let namespace = cluster.namespace("shop", &["team"]);

    let copied = cluster.api.await_object(&copy)["metadata"].take();
    assert!(copied["ownerReferences"].is_null() && copied["finalizers"].is_null(), "{copied}");
    assert_eq!([&copied["labels"][MANAGED_BY], &copied["labels"]["tier"]], ["kyverno", "shared"]);
    cluster.set_value(&source, "second");
    cluster.await_value(&copy, "second");
    assert_eq!(cluster.api.uid(&copy), copied["uid"]);
    cluster.remove_label(&namespace, "team");
    cluster.api.await_gone(&copy);
}

#[test]
fn a_namespaced_policy_clones_from_elsewhere_only_with_the_sources_consent() {
    const CRON_JOB: Kind = Kind::new("batch/v1", "CronJob", "cronjobs");
    let cluster = running_with(&[SECRET]);
    let sources = [SECRET, CONFIG_MAP].map(|kind| kind.at("kube-system", "backup-settings"));
    let copies = [SECRET, CONFIG_MAP].map(|kind| kind.at("shop", "backup-settings"));
    for source in &sources {
        cluster.api.create(source, json!({"data": {"value": "c2hhcmVk"}}));
    }
    cluster.namespace("shop", &[]);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "backup", "image": "backup"}]}});
    let job = json!({"spec": {"schedule": "@daily", "jobTemplate": {"spec": {"template": pod}}}});
    cluster.api.create(&CRON_JOB.at("shop", "backup"), job);
    let rules = sources.each_ref().map(|source| {
        Rule::for_objects(source.kind.plural, json!({"kinds": ["CronJob"], "names": ["backup"]})).clone_of(source).json
    });
    let spec = json!({"generateExistingOnPolicyUpdate": true, "rules": rules});

    let policy = cluster.submit(POLICY.at("shop", "backup"), spec.clone());
    cluster.await_failure(&policy, &[CONSENT]);
    cluster.audit().all().downstream_writes().assert_none();

    for (source, copy) in sources.iter().zip(&copies) {
        cluster.annotate(source, CONSENT, "billing,sh*");
        cluster.await_value(copy, "c2hhcmVk");
    }
    cluster.await_message(&policy, &["generateExistingOnPolicyUpdate"]);
    for (source, copy) in sources.iter().zip(&copies) {
        cluster.annotate(source, CONSENT, "billing");
        cluster.api.await_gone(copy);
    }

    cluster.api.delete(&policy);
    cluster.submit(CLUSTER_POLICY.named("backup"), spec);
    for copy in &copies {
        cluster.await_value(copy, "c2hhcmVk");
    }
}
