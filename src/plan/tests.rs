//! Rules and live objects in, verdicts and bodies out.

use serde_json::{Value, json};

use super::{observed::Provenance, *};
use crate::{
    api::{
        labels,
        object::{put, take},
        raw::Raw,
        resource::{ObjectKey, well_known},
    },
    policy::{
        Candidate, Environment, Operations, Request, Scope, Settings, compile,
        tests::{Objects, catalog, policy_with, yaml},
    },
};

pub(super) fn signing_key() -> SigningKey {
    SigningKey::new(b"0123456789abcdef", "cluster").unwrap()
}

fn rendered(policy: &Value, objects: &str, nonce: u64, earlier: &[Desired]) -> Vec<Desired> {
    let (catalog, settings, signing_key) = (catalog(), Settings::read(&Value::Null, "own"), signing_key());
    let lookups = Objects(serde_json::from_value(yaml(objects)).unwrap());
    let environment = Environment {
        catalog: &catalog,
        scope: &Scope::CONTROLLER,
        settings: &settings,
        exceptions: &[],
        lookups: &lookups,
    };
    let (rule, key) = (compile(policy).unwrap().rules.remove(0), ObjectKey::new(&well_known::CONFIG_MAP, "team", "in"));
    let object = json!({"metadata": {"name": "in", "namespace": "team"}});
    let trigger = Candidate { resource: &key.resource, object: &object, namespace_labels: &[], admission: None };
    let request = Request { trigger, old_object: None, operations: Operations::CREATE };
    let lineage = Lineage { rule: &rule, trigger: &key, trigger_uid: "uid-1", depth: 0, signing_key: &signing_key };
    let seeds = |_: &[Desired]| earlier.iter().map(|old| (old.key.clone(), old.stamp.seed.clone().unwrap())).collect();
    let rendering = render(request, environment, lineage, &RandomSeed::new(nonce, 1_000 * nonce as i64), seeds);
    assert_eq!(rendering.evaluation.errors, []);
    rendering.desired
}

pub(super) fn desired(changes: &str) -> Desired {
    rendered(&policy_with("", changes), "[]", 1, &[]).remove(0)
}

fn body(desired: &Desired) -> Value {
    desired.body(Carryover::default(), None, &signing_key())
}

fn edited(desired: &Desired, path: &[&str], value: Value) -> Value {
    let mut live = body(desired);
    if value.is_null() {
        take(&mut live, path);
    } else {
        put(&mut live, path, value);
    }
    live
}

fn observe(live: &Value, key: &ObjectKey) -> Observed {
    Observed::read(&Raw::from(live), key, &signing_key())
}

#[test]
fn tells_drift_from_what_belongs_to_others() {
    let wanted = desired("generate.data: {metadata: {labels: {n: 1}, annotations: {a: b}}, data: {k: v}}");
    let cases: [(&[&str], Value, bool); 12] = [
        (&["data", "k"], json!("edited"), true),
        (&["data", "k"], Value::Null, true),
        (&["data", "added"], json!("v"), true),
        (&["metadata", "labels", "n"], json!("2"), true),
        (&["metadata", "annotations", "a"], Value::Null, true),
        (&["metadata", "labels", labels::RULE_NAME], json!("other"), true),
        (&["metadata", "annotations", labels::STAMP], Value::Null, true),
        (&["metadata", "labels", "n"], json!("1"), false),
        (&["metadata", "labels", "theirs"], json!("x"), false),
        (&["metadata", "annotations", "theirs"], json!("x"), false),
        (&["metadata", "finalizers"], json!(["example.com/hold"]), false),
        (&["status"], json!({"phase": "Ready"}), false),
    ];
    for (path, value, is_drift) in cases {
        let live = edited(&wanted, path, value);
        let observed = observe(&live, &wanted.key);
        assert_eq!(observed.fingerprint != wanted.fingerprint, is_drift, "{path:?}");
        let mut update = body(&wanted);
        wanted.carry_over(&mut update, &observed, None);
        assert_eq!(update, if is_drift { body(&wanted) } else { live }, "an update after {path:?}");
    }
}

#[test]
fn what_the_platform_adds_is_not_drift_and_survives_an_update() {
    let account = desired("generate.kind: ServiceAccount, generate.data: {imagePullSecrets: [{name: ours}]}");
    let refilled = json!([{"name": "theirs"}, {"name": "ours"}]);
    let observed = observe(&edited(&account, &["imagePullSecrets"], refilled), &account.key);
    assert_eq!(observed.fingerprint, account.fingerprint);
    let changed = desired("generate.kind: ServiceAccount, generate.data: {imagePullSecrets: [{name: new}]}");
    let mut update = body(&changed);
    changed.carry_over(&mut update, &observed, None);
    assert_eq!(update["imagePullSecrets"], json!([{"name": "new"}, {"name": "theirs"}]));

    for (spec, is_drift) in [("{ports: [{port: 80}]}", false), ("{ports: [{port: 80, nodePort: 30001}]}", true)] {
        let service = desired(&format!("generate.kind: Service, generate.data: {{spec: {spec}}}"));
        let live = edited(&service, &["spec"], yaml("{clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30002}]}"));
        assert_eq!(observe(&live, &service.key).fingerprint != service.fingerprint, is_drift, "{spec}");
    }
}

#[test]
fn a_restart_and_injected_data_are_drift_only_where_the_rule_has_a_say() {
    let writers = |ours: Value| json!([{"manager": MANAGER, "fieldsV1": {"f:data": ours}}, {"manager": "injector"}]);
    let restart = ["spec", "template", "metadata", "annotations", "kubectl.kubernetes.io/restartedAt"];
    let cases: [(&str, &[&str], Value, bool); 4] = [
        ("{spec: {template: {metadata: {labels: {a: b}}}}}", &restart, json!({}), false),
        ("{}", &["data", "ca.crt"], json!({".": {}}), false),
        ("{data: {k: v}}", &["data", "ca.crt"], json!({"f:k": {}}), true),
        // The rule used to give this key.
        ("{}", &["data", "dropped"], json!({"f:dropped": {}}), true),
    ];
    for (data, path, ours, is_drift) in cases {
        let wanted = desired(&format!("generate.data: {data}"));
        let mut live = edited(&wanted, path, json!("theirs"));
        let unmanaged = live.clone();
        live["metadata"]["managedFields"] = writers(ours);
        let observed = observe(&live, &wanted.key);
        assert_eq!(
            !observed.contents().any(|content| content == wanted.fingerprint.content),
            is_drift,
            "{data} {path:?}"
        );
        let mut update = body(&wanted);
        wanted.carry_over(&mut update, &observed, Some(&live));
        assert_eq!(update, if is_drift { body(&wanted) } else { unmanaged }, "an update of {data} after {path:?}");
    }
}

#[test]
fn under_server_side_apply_only_our_own_fields_count() {
    let mut policy = policy_with("", "generate.data: {data: {k: v}, list: [{name: a, v: 1}]}");
    policy["spec"]["useServerSideApply"] = json!(true);
    let wanted = rendered(&policy, "[]", 1, &[]).remove(0);
    let fingerprint = |owned_data: Value| {
        let mut live = edited(&wanted, &["data", "theirs"], json!("x"));
        live["list"] = yaml("[{name: b}, {name: a, v: 1, defaulted: true}]");
        let fields = json!({"f:data": owned_data, "f:list": {r#"k:{"name":"a"}"#: {".": {}, "f:name": {}, "f:v": {}}}});
        live["metadata"]["managedFields"] =
            json!([{"manager": APPLY_MANAGER, "operation": "Apply", "fieldsV1": fields}]);
        observe(&live, &wanted.key).fingerprint
    };
    assert_eq!(fingerprint(json!({"f:k": {}})), wanted.fingerprint);
    assert_ne!(fingerprint(json!({".": {}})), wanted.fingerprint, "another writer took the key");
    assert_ne!(fingerprint(json!({"f:k": {}, "f:theirs": {}})), wanted.fingerprint, "a key was added under our name");
}

#[test]
fn a_clone_leaves_out_what_belongs_to_its_source() {
    let source = "[{kind: Service, status: {a: b}, spec: {clusterIP: 10.0.0.1, ports: [{port: 80, nodePort: 30001}]}, metadata: {
        name: s, namespace: shared, uid: u, resourceVersion: '5', finalizers: [f], ownerReferences: [{uid: o}],
        labels: {app.kubernetes.io/managed-by: Helm, keep: a},
        annotations: {kubectl.kubernetes.io/last-applied-configuration: x, offshoot.dev/allow-clone-to: '*', keep: b}}}]";
    let policy = policy_with("", "generate.kind: Service, generate.clone: {namespace: shared, name: s}");
    let copy = body(&rendered(&policy, source, 1, &[])[0]);
    assert_eq!(copy["metadata"]["labels"][labels::MANAGED_BY], "kyverno");
    assert_eq!(copy["metadata"]["labels"]["generate.kyverno.io/source-uid"], "u");
    let expected = "{apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]},
                     metadata: {name: out, namespace: team, labels: {keep: a}, annotations: {keep: b}}}";
    assert_eq!(released(copy), yaml(expected));
}

#[test]
fn only_our_own_signature_on_the_same_object_is_proof() {
    let wanted = desired("");
    let provenance = |key: &ObjectKey, signing_key: &SigningKey| {
        Observed::read(&Raw::from(&body(&wanted)), key, signing_key).owner.unwrap().provenance
    };
    let copy = ObjectKey::new(&wanted.key.resource, "elsewhere", "out");
    assert_eq!(provenance(&wanted.key, &signing_key()), Provenance::Signed);
    assert_eq!(provenance(&copy, &signing_key()), Provenance::Claimed);
    assert_eq!(provenance(&wanted.key, &SigningKey::new(b"another key", "cluster").unwrap()), Provenance::Claimed);
    assert_eq!(
        provenance(&wanted.key, &SigningKey::new(b"0123456789abcdef", "restored").unwrap()),
        Provenance::Restored
    );
}

/// An upgrade must rewrite no downstream, so the password may never change, nor a field of the stamp that is compared.
#[test]
fn the_stamp_and_random_values_are_stable_across_releases() {
    let secret =
        body(&desired("generate.kind: Secret, generate.data: {stringData: {p: \"{{ random('[a-z]{12}') }}\"}}"));
    assert_eq!(
        secret["metadata"]["annotations"][labels::STAMP],
        concat!(
            r#"v1 apmyEk6jtXtL8J8mvjoLaw {"cluster":"9704e628edc9fe5c","rule":{"policy":{"namespace":"","name":"p"},"#,
            r#""name":"r"},"trigger":"in","origin":"6677643da8063a9c","roll":{"nonce":"0000000000000001","time":1000,"#,
            r#""result":"sU_jlXB-7m8yYmbNESBp1A"},"sent":11025809572311545485}"#
        )
    );
    assert_eq!(secret["data"]["p"], "eXlxcXhtcGJrbWVr");
}

#[test]
fn random_values_change_only_with_what_they_are_rendered_with() {
    let policy = |list: &str, user: &str| {
        let data =
            format!("{{data: {{user: {user}, password: '{{{{ password }}}}', at: '{{{{ time_now_utc() }}}}'}}}}");
        let entry = format!(
            "{{list: \"{list}\", apiVersion: v1, kind: ConfigMap, namespace: team, name: '{{{{element}}}}', data: {data}}}"
        );
        let context = "[{name: password, variable: {jmesPath: \"random('[a-z]{20}')\"}}]";
        policy_with("", &format!("context: {context}, generate: {{foreach: [{entry}]}}"))
    };
    let passwords =
        |objects: &[Desired]| objects.iter().map(|object| body(object)["data"]["password"].clone()).collect::<Vec<_>>();
    let first = rendered(&policy("['a']", "ann"), "[]", 1, &[]);
    assert_eq!(rendered(&policy("['a']", "ann"), "[]", 2, &first)[0].fingerprint, first[0].fingerprint);
    assert_eq!(
        passwords(&rendered(&policy("['new', 'a']", "ann"), "[]", 2, &first)),
        [passwords(&first), passwords(&first)].concat()
    );
    assert_ne!(passwords(&rendered(&policy("['a']", "bob"), "[]", 2, &first)), passwords(&first));

    let live = json!({"data": {"user": "tampered", "password": "from-backup", "at": "then"}});
    let mut pinned = first[0].body(Carryover { pinned: true, taken: false }, Some(&live), &signing_key());
    assert_eq!(take(&mut pinned, &["data"]), Some(json!({"user": "ann", "password": "from-backup", "at": "then"})));
}

#[test]
fn an_objects_stamp_and_kind_say_whether_it_may_be_deleted() {
    let observed = observe(&body(&desired("")), &desired("").key);
    let made = observed.owner.clone().unwrap();
    let (clone, taken) = (Owner { cloned: true, ..made.clone() }, Owner { taken: true, ..made.clone() });
    let restored = Owner { provenance: Provenance::Restored, ..made.clone() };
    let cases = [
        (&well_known::CONFIG_MAP, &made, "Delete"),
        (&well_known::CONFIG_MAP, &restored, "Keep"),
        (&well_known::CONFIG_MAP, &taken, "Release"),
        (&well_known::CONFIG_MAP, &clone, "Keep"),
        (&well_known::NAMESPACE, &made, "Release"),
    ];
    for (kind, owner, expected) in cases {
        let facts = RemovalFacts {
            object: ObjectFacts::of(kind, &observed, owner),
            rule: RuleFacts::Deleted { orphan: None },
            has_lost_a_claim: false,
            undecided_claimant: None,
            deletes_stateful: false,
        };
        let verdict = format!("{:?}", judge(&facts));
        assert!(verdict.starts_with(expected), "{} {owner:?}: {verdict}", kind.kind);
    }
}
