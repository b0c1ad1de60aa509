//! A MutatingPolicy patches its targets once when it is new, and then once for each change to a trigger.

use crate::fixtures::*;

const EXCEPTION: Kind = Kind::new(CEL, "PolicyException", "policyexceptions");

#[test]
fn it_scans_once_follows_triggers_and_honours_exceptions_until_they_expire() {
    let mut cluster = installed();
    cluster.launch.flags = vec!["--exception-namespace=default".into()];
    cluster.start();
    let [chosen, other] = [("chosen", &["team"][..]), ("other", &[])].map(|(name, labels)| {
        cluster.namespace(name, labels);
        cluster.config_map(name, "log", "")
    });
    let spared = cluster.config_map("chosen", "spared", "");
    let exception = json!({
        "policyRefs": [{"kind": "MutatingPolicy", "name": "log"}],
        "matchConditions": [{"name": "spared", "expression": "object.metadata.name == 'spared'"}],
    });
    cluster.api.create(&EXCEPTION.at("default", "spare"), json!({"spec": exception}));
    let append = "Object{data: {'value': object.data.value + '[' + request.name + ']'}}";
    let mark = "[JSONPatch{op: 'add', path: '/data/length', value: string(size(object.data.value))}]";
    let spec = json!({
        "evaluation": {"mutateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [resource_rule(SERVICE_ACCOUNT, &["CREATE"])]},
        "targetMatchConstraints": {
            "resourceRules": [resource_rule(CONFIG_MAP, &["UPDATE"])],
            "namespaceSelector": {"matchLabels": {"team": "true"}},
        },
        "mutations": [
            {"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": append}},
            {"patchType": "JSONPatch", "jsonPatch": {"expression": mark}},
        ],
    });
    cluster.api.create(&SERVICE_ACCOUNT.at("other", "older"), json!({}));
    let policy = cluster.submit(MUTATING_POLICY.named("log"), spec);
    cluster.api.await_field(&chosen, "/data", json!({"value": "[log]", "length": "5"}));
    cluster.await_healthy(&policy);

    cluster.restart();
    cluster.api.create(&SERVICE_ACCOUNT.at("other", "a"), json!({}));
    cluster.await_value(&chosen, "[log][a]");
    cluster.api.patch(&EXCEPTION.at("default", "spare"), json!({"spec": {"expiresAt": "2020-01-01T00:00:00Z"}}));
    cluster.settle();
    cluster.api.create(&SERVICE_ACCOUNT.at("other", "b"), json!({}));
    cluster.await_value(&spared, "[b]");
    cluster.await_value(&chosen, "[log][a][b]");
    cluster.await_value(&other, "");
}
