//! Keys and digests of policies that stamps and ledgers store. A running install holds these values: if a test here
//! fails, mend the code, never the value.

use serde_json::{Value, json};

use super::{policy_with, yaml};
use crate::{
    api::resource::{ObjectKey, well_known},
    policy::{matching::selector::Selector, *},
};

const CLONE: &str = "generate.clone: {namespace: hub, name: s}";
const CLONE_LIST: &str = "generate: {namespace: a, cloneList: {namespace: hub, kinds: [v1/Secret, v1/ConfigMap],
    selector: {matchLabels: {a: b}}}}";
const FOREACH: &str = "generate: {foreach: [{list: request.object.data.*, apiVersion: v1, kind: Secret, namespace: a,
    name: '{{element}}', data: {}}]}";
const FILTERED: &str =
    "exclude: {resources: {names: [x]}}, preconditions: {all: [{key: a, operator: Equals, value: a}]}";
const MUTATE: &str =
    "generate: null, mutate: {targets: [{apiVersion: v1, kind: Secret, name: s}], patchStrategicMerge: {a: b}}";

fn cel_policy(kind: &str) -> Value {
    let namespace = if kind.starts_with("Namespaced") { "team" } else { "" };
    let rules = yaml("[{apiGroups: [''], apiVersions: [v1], resources: [configmaps], operations: [CREATE]}]");
    let mut spec = if kind.ends_with("GeneratingPolicy") {
        let expression =
            if namespace.is_empty() { "generator.Apply('team', [object])" } else { "generator.Apply([object])" };
        json!({"generate": [{"expression": expression}], "evaluation": {"synchronize": {"enabled": true}}})
    } else {
        yaml(
            "{mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: 'Object{}'}}],
              evaluation: {mutateExisting: {enabled: true}}}",
        )
    };
    spec["matchConstraints"] = json!({"resourceRules": rules});
    json!({"kind": kind, "metadata": {"name": "p", "namespace": namespace}, "spec": spec})
}

#[test]
fn policy_and_rule_ids() {
    let cases = [
        (Family::Classic, "", r#"{"namespace":"","name":"p"}"#),
        (Family::Classic, "team", r#"{"namespace":"team","name":"p"}"#),
        (Family::Generating, "", r#"{"namespace":"","name":"p","family":"generating"}"#),
        (Family::Mutating, "team", r#"{"namespace":"team","name":"p","family":"mutating"}"#),
    ];
    for (family, namespace, stored) in cases {
        let rule = RuleId { policy: PolicyId::new(family, namespace, "p"), name: "r".into() };
        let stored_rule = format!(r#"{{"policy":{stored},"name":"r"}}"#);
        assert_eq!(serde_json::to_string(&rule.policy).unwrap(), stored);
        assert_eq!(serde_json::to_string(&rule).unwrap(), stored_rule);
        assert_eq!(serde_json::from_str::<RuleId>(&stored_rule).unwrap(), rule);
    }
}

#[test]
fn operations_are_stored_as_numbers() {
    let cases = [
        (Operations::NONE, "0"),
        (Operations::CREATE, "1"),
        (Operations::UPDATE, "2"),
        (Operations::DELETE, "4"),
        (Operations::STATUS, "8"),
        (Operations::EXISTING, "16"),
        (Operations::ANY_LIVE, "11"),
    ];
    for (operations, stored) in cases {
        assert_eq!(serde_json::to_string(&operations).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Operations>(stored).unwrap(), operations);
    }
    let of_later_release: Operations = serde_json::from_str("129").unwrap();
    assert_eq!(serde_json::to_string(&of_later_release.without(Operations::CREATE)).unwrap(), "128");
}

#[test]
fn origins_of_targets() {
    let mut origins = Vec::new();
    for changes in ["", CLONE, CLONE_LIST, FOREACH] {
        let rule = compile(&policy_with("", changes)).unwrap().rules.remove(0);
        origins.extend(rule.outputs().iter().flat_map(|output| &output.targets).map(|target| target.origin));
    }
    assert_eq!(
        origins,
        [5558315331872856629, 5811291597567387739, 9465237194892668993, 14118911078025447450, 888011778147476204]
    );
}

#[test]
fn digests_of_classic_rules() {
    let digests =
        ["", FILTERED, CLONE, MUTATE].map(|changes| compile(&policy_with("", changes)).unwrap().rules[0].match_digest);
    assert_eq!(digests, [5630339651567702663, 15636252013202617257, 9195409083751284091, 15053278119975905940]);
}

#[test]
fn digests_of_cel_policies() {
    let kinds = ["GeneratingPolicy", "NamespacedGeneratingPolicy", "MutatingPolicy", "NamespacedMutatingPolicy"];
    let digests = kinds.map(|kind| compile(&cel_policy(kind)).unwrap().rules[0].match_digest);
    assert_eq!(digests, [11419842683849836489, 12153724244279868719, 5637510098520500765, 5637510098520500765]);
}

#[test]
fn digests_of_a_patched_target() {
    let key = ObjectKey::new(&well_known::SECRET, "team", "s");
    let mut targets = TargetSelector::at(&key, "status", Selector::default(), Selector::default());
    targets.entry = 2;
    let (passed_over, written) = targets.digests("uid-1");
    assert_eq!([passed_over, written], [11510180437147072179, 9274168443751137892]);
}
