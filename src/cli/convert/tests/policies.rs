//! Random classic policies of one rule, whose trigger is a Deployment.

use serde_json::{Value, json};

use super::Dice;

const CONTAINERS: &str = "request.object.spec.template.spec.containers";

/// An expression that gives text, where it gives anything.
fn text(dice: &mut Dice, depth: usize) -> String {
    let paths = [
        "request.object.metadata.name",
        "request.namespace",
        "request.operation",
        "request.userInfo.username",
        "request.object.metadata.labels.tier",
        "request.object.metadata.labels.size",
        "request.object.metadata.labels.\"example.com/team\"",
        "request.object.metadata.annotations.note",
        "request.oldObject.metadata.labels.tier",
        "request.object.spec.template.spec.containers[0].image",
        "request.object.spec.template.spec.containers[-1].name",
        "request.object.spec.template.spec.containers[?name == 'proxy'] | [0].image",
        "settings.data.colour",
        "settings.data.\"{{ request.object.metadata.labels.tier || 'gold' }}\"",
        "tier",
        "colour",
        "firstPod",
    ];
    if depth == 0 || dice.one_in(3) {
        return dice.pick(&paths).into();
    }
    let inner = text(dice, depth - 1);
    match dice.below(17) {
        0..=2 => format!("({inner}) || 'none'"),
        3 | 4 => format!("({inner}) || ''"),
        5 => format!("({inner}) || ({})", text(dice, depth - 1)),
        6 => format!("to_upper({inner})"),
        7 => format!("replace_all({inner}, 'o', '0')"),
        8 => format!("split({inner}, '-')[0]"),
        9 => format!("truncate({inner}, `3`)"),
        10 => format!("base64_decode(base64_encode({inner}))"),
        11 => format!("({}) && ({inner}) || 'else'", test(dice, depth - 1)),
        12 => format!("join('+', {})", list(dice)),
        13 => format!("to_string({})", number(dice)),
        14 => format!("not_null({inner}, 'null')"),
        15 => format!("regex_replace_all('^(g)(.*)$', {inner}, '${{2}}')"),
        _ => format!("trim_prefix({inner}, 'go')"),
    }
}

fn number(dice: &mut Dice) -> String {
    match dice.below(7) {
        0 => "request.object.spec.replicas".into(),
        1 => "request.object.spec.replicas || `1`".into(),
        2 => "add(request.object.spec.replicas || `0`, `2`)".into(),
        3 => "request.object.status.ready || `0`".into(),
        4 => "podCount".into(),
        _ => format!("length({})", list(dice)),
    }
}

fn list(dice: &mut Dice) -> String {
    match dice.below(8) {
        0 => format!("{CONTAINERS}[*].name"),
        1 => format!("{CONTAINERS}[].imagePullPolicy"),
        2 => format!("{CONTAINERS}[].env[].name"),
        3 => format!("{CONTAINERS}[?contains(image, 'nginx') && !args].name"),
        4 => "keys(request.object.metadata.labels || `{}`)".into(),
        5 => "request.object.spec.template.spec.volumes[?configMap].name || `[]`".into(),
        6 => "split(request.object.metadata.annotations.list || 'x', ',')".into(),
        _ => "request.object.metadata.labels.*".into(),
    }
}

fn test(dice: &mut Dice, depth: usize) -> String {
    match dice.below(6) {
        0 => format!("({}) == 'gold'", text(dice, depth)),
        1 => format!("starts_with({}, 'g')", text(dice, depth)),
        2 => format!("contains({}, 'app')", list(dice)),
        3 => format!("!({})", text(dice, depth)),
        4 => "request.object.spec.paused || `false`".into(),
        _ => format!("({}) != `3`", number(dice)),
    }
}

fn braced(expression: String) -> String {
    format!("{{{{ {expression} }}}}")
}

/// A string with placeholders, which is text in the end.
fn string(dice: &mut Dice) -> Value {
    match dice.below(6) {
        0 => dice.item(json!([
            "plain",
            "yes",
            "010",
            "a: b",
            "f((x))",
            "\\{{ x }}",
            "\\$(HOME)",
            "two\nlines",
            "ends\\"
        ])),
        1 => format!("{}({}", braced(text(dice, 2)), braced(number(dice))).into(),
        2 => format!("n-{}-{}", braced(list(dice)), braced(test(dice, 1))).into(),
        3 => format!("x-{}", braced(text(dice, 2))).into(),
        _ => braced(text(dice, 2)).into(),
    }
}

fn condition(dice: &mut Dice) -> Value {
    let equality = dice.pick(&["Equals", "NotEquals", "NotEquals"]);
    let membership = dice.pick(&["AnyIn", "AllIn", "AnyNotIn", "AllNotIn"]);
    let order = dice.pick(&["GreaterThan", "GreaterThanOrEquals", "LessThan", "LessThanOrEquals"]);
    let phase = || "request.object.status.phase || 'none'".to_owned();
    let (key, operator, value) = match dice.below(9) {
        0 | 1 => (text(dice, 1), equality, dice.item(json!(["gold", "", "g*", "?*", "*-?", "3", "2048Mi", "true"]))),
        2 => (number(dice), dice.pick(&[equality, order]), dice.item(json!([0, 3, "3", 1.5]))),
        3 => (test(dice, 1), equality, dice.item(json!([true, false]))),
        4 => (
            text(dice, 1),
            dice.pick(&[membership, "In", "NotIn"]),
            dice.item(json!([["gold", "web"], ["g*", 3], [], ["UPDATE"]])),
        ),
        5 => (list(dice), membership, dice.item(json!([["app", "A"], "app", ["*o*"]]))),
        6 => (phase(), dice.pick(&[equality, membership]), dice.item(json!(["Up", "U*", "none"]))),
        7 => (phase(), equality, dice.item(json!([3, "3", false]))),
        _ => ("request.object.metadata.labels.size || '1'".into(), order, dice.item(json!([2, "1Gi"]))),
    };
    // A rule that compares the operation itself with anything else is invalid.
    let key = if key == "request.operation" { format!("({key})") } else { key };
    json!({"key": braced(key), "operator": operator, "value": value})
}

fn conditions(dice: &mut Dice) -> Value {
    match dice.below(6) {
        0 => json!({"any": [condition(dice), condition(dice)]}),
        1 => json!({"all": dice.some(2, condition)}),
        2 => json!([condition(dice)]),
        _ => json!({}),
    }
}

fn filter(dice: &mut Dice, is_for_match: bool) -> Value {
    let mut resources = dice.item(json!([
        {}, {}, {}, {"names": ["web"]}, {"names": ["w*", "db"]}, {"namespaces": ["s?op"]}, {"namespaces": ["kube-*", "x"]},
        {"annotations": {"note": "*"}}, {"annotations": {"l*": "?*"}}, {"operations": ["UPDATE"]}, {"operations": ["DELETE"]},
        {"selector": {"matchLabels": {"tier": "gold"}}}, {"selector": {"matchLabels": {"example.com/*": "g*"}}},
        {"selector": {"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["silver", ""]}]}},
        {"selector": {"matchExpressions": [{"key": "size", "operator": "Exists"}]}},
        {"namespaceSelector": {"matchLabels": {"env": "prod"}}},
        {"namespaceSelector": {"matchExpressions": [{"key": "env", "operator": "DoesNotExist"}]}},
    ]));
    if is_for_match || dice.one_in(3) {
        resources["kinds"] = dice.item(json!([["Deployment"], ["apps/v1/Deployment"], ["StatefulSet", "Deployment"]]));
    }
    let subjects =
        if dice.one_in(12) { json!([{"kind": "User", "name": dice.pick(&["a*", "bob"])}]) } else { json!([]) };
    json!({"resources": resources, "subjects": subjects})
}

fn block(dice: &mut Dice, is_for_match: bool) -> Value {
    match dice.below(5) {
        0 => json!({"any": [filter(dice, is_for_match), filter(dice, is_for_match)]}),
        1 => json!({"all": [filter(dice, is_for_match), filter(dice, false)]}),
        2 => filter(dice, is_for_match),
        _ => json!({"any": [filter(dice, is_for_match)]}),
    }
}

fn context() -> Value {
    let pods = "/api/v1/namespaces/{{ request.namespace }}/pods";
    json!([
        {"name": "settings", "configMap": {"namespace": "shop", "name": "settings"}},
        {"name": "tier", "variable": {"jmesPath": "request.object.metadata.labels.tier", "default": "bronze"}},
        {"name": "colour", "apiCall": {
            "urlPath": "/api/v1/namespaces/shop/configmaps/{{ request.name }}", "jmesPath": "data.colour", "default": "grey"}},
        {"name": "podCount", "apiCall": {"urlPath": format!("{pods}?labelSelector=tier=gold"), "jmesPath": "items | length(@)"}},
        {"name": "firstPod", "apiCall": {"urlPath": pods, "jmesPath": "items[?metadata.labels.tier == '{{ tier }}'].metadata.name | [0]"}},
    ])
}

fn generate(dice: &mut Dice) -> Value {
    let data = match dice.below(4) {
        0 => json!({"data": {"a": string(dice), "{{ request.name }}-key": string(dice)}}),
        1 => {
            json!({"metadata": {"labels": {"count": braced(number(dice)), "flag": true}}, "immutable": braced(test(dice, 1))})
        }
        _ => {
            json!({"metadata": {"annotations": {"b": string(dice)}}, "data": {"a": string(dice), "p": "{{ random('[a-z]{9}') }}"}})
        }
    };
    let made = |name: &str, content: &str, value: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "namespace": "{{ request.namespace }}-out", content: value});
    let selector = dice.item(
        json!([{"matchLabels": {"tier": "gold"}}, {"matchExpressions": [{"key": "size", "operator": "Exists"}]}]),
    );
    let mut generate = match dice.below(9) {
        0 => made(dice.pick(&["settings", "renamed"]), "clone", json!({"namespace": "shop", "name": "settings"})),
        1 => {
            json!({"namespace": "out", "cloneList": {"namespace": "shop", "kinds": ["v1/ConfigMap"], "selector": selector}})
        }
        2 => {
            let mut each =
                made("n{{ elementIndex }}", "data", json!({"data": {"e": "{{ element }}", "s": string(dice)}}));
            each["list"] = list(dice).into();
            json!({"foreach": [each]})
        }
        3 => {
            let mut each = made("{{ element.name }}", "data", data);
            each["list"] = CONTAINERS.into();
            each["context"] = json!([{"name": "image", "variable": {"value": "{{ element.image }}"}}]);
            each["preconditions"] = json!({"all": [{"key": "{{ image }}", "operator": "Equals", "value": "nginx:*"}]});
            json!({"foreach": [each]})
        }
        _ => made("{{ request.object.metadata.name }}-config", "data", data),
    };
    generate["synchronize"] = dice.one_in(2).into();
    generate["generateExisting"] = dice.one_in(3).into();
    generate
}

fn strategic_patch(dice: &mut Dice) -> Value {
    let metadata = match dice.below(6) {
        0 => json!({"labels": {"+(tier)": "none", "count": 3}}),
        1 => json!({"labels": {"size": null}, "annotations": {"note": "{{ @ }}!"}}),
        2 => json!({"<(name)": dice.pick(&["!web", "w*b | x", "w* & !*r"]), "annotations": {"from": string(dice)}}),
        3 => {
            json!({"labels": {"(size)": dice.pick(&["3", ">=1Gi", "*"]), "{{ request.name }}": "{{ target.metadata.name }}"}})
        }
        4 => json!({"finalizers": ["example.com/a", "example.com/b"]}),
        _ => json!({"annotations": {"seen": string(dice)}}),
    };
    let spec = dice.item(json!([
        {"<(containers)": null}, {"hostNetwork": true}, {"nodeSelector": {"disk": "ssd"}}, {"tolerations": [{"key": "k"}]},
        {"tolerations": [{"key": "k"}, {"(key)": "*"}]},
        {"containers": [{"(image)": "*:latest", "+(imagePullPolicy)": "Always"}]},
        {"containers": [{"(name)": "?*", "env": [{"name": "A", "value": "2"}, {"name": "C", "value": "3"}]}]},
        {"containers": [{"name": "proxy", "image": "proxy:3", "args": ["-x"]}, {"name": "extra", "image": "e"}]},
        {"containers": [{"name": "app", "ports": [{"containerPort": 80, "name": "http"}], "resources": {"limits": {"cpu": "1"}}}]},
        {"containers": [{"name": "logs", "$patch": "delete"}]},
        {"containers": [{"env": [{"valueFrom": {"secretKeyRef": {"<(name)": "login"}}}]}]},
        {"volumes": [{"<(emptyDir)": {}}]}, {"volumes": [{"configMap": {"<(name)": "{{ request.name }}"}}]},
        {"nodeSelector": {"$patch": "replace", "only": "this"}}, {"nodeSelector": {"$patch": "delete"}},
    ]));
    if dice.one_in(4) { json!({"metadata": metadata}) } else { json!({"metadata": metadata, "spec": spec}) }
}

fn json_operation(dice: &mut Dice) -> Value {
    dice.item(json!([
        {"op": "add", "path": "/metadata/labels/example.com~1seen", "value": "{{ request.name }}"},
        {"op": "add", "path": "/metadata/annotations/{{ request.name }}", "value": 3},
        {"op": "remove", "path": "/metadata/labels/tier"},
        {"op": "replace", "path": "/spec/containers/0/image", "value": "new:{{ tier }}"},
        {"op": "add", "path": "/spec/tolerations/-", "value": {"key": "k", "tolerationSeconds": 5}},
        {"op": "add", "path": "/spec/containers/0/env/0", "value": {"name": "FIRST"}},
        {"op": "remove", "path": "/spec/containers/1"},
    ]))
}

fn mutate(dice: &mut Dice) -> Value {
    let mut target = dice.item(json!([
        {"name": "{{ request.name }}", "namespace": "{{ request.namespace }}"}, {"name": "{{ request.name }}"},
        {"namespace": "sh*", "name": "w?r*"}, {"namespace": "shop"}, {"selector": {"matchLabels": {"tier": "{{ tier }}"}}},
        {"preconditions": {"all": [{"key": "{{ target.metadata.labels.tier }}", "operator": "NotEquals", "value": "silver"}]}},
    ]));
    (target["apiVersion"], target["kind"]) = ("v1".into(), "Pod".into());
    let each = json!([
        {"list": "target.spec.containers", "patchStrategicMerge": {"spec": {"containers": [
            {"(name)": "{{ element.name }}", "image": "mirror/{{ element.image }}", "env": [{"name": "N", "value": "n{{ elementIndex }}"}]}]}}},
        {"list": CONTAINERS, "patchStrategicMerge": {
            "metadata": {"annotations": {"image-{{ element.name }}": "{{ element.image }}"}},
            "spec": {"containers": [{"name": "{{ element.name }}", "image": "{{ element.image }}"}]}}},
        {"list": "target.spec.containers", "order": "Descending",
         "preconditions": {"all": [{"key": "{{ element.name }}", "operator": "NotEquals", "value": "app"}]},
         "patchesJson6902": "- {op: remove, path: '/spec/containers/{{ elementIndex }}'}"},
    ]);
    let (field, patch) = match dice.below(6) {
        0 => ("patchesJson6902", json!([json_operation(dice), json_operation(dice)]).to_string().into()),
        1 => ("foreach", json!([dice.item(each)])),
        _ => ("patchStrategicMerge", strategic_patch(dice)),
    };
    json!({"targets": [target], field: patch, "mutateExistingOnPolicyUpdate": dice.one_in(3)})
}

pub fn policy_and_exceptions(dice: &mut Dice) -> Vec<Value> {
    let mut rule =
        json!({"name": "r", "match": block(dice, true), "context": context(), "preconditions": conditions(dice)});
    if dice.one_in(4) {
        rule["exclude"] = block(dice, false);
    }
    let (action, written) = if dice.one_in(2) { ("generate", generate(dice)) } else { ("mutate", mutate(dice)) };
    rule[action] = written;
    let mut spared = block(dice, true);
    for filter in ["/subjects", "/any/0/subjects", "/any/1/subjects", "/all/0/subjects", "/all/1/subjects"] {
        spared.pointer_mut(filter).into_iter().for_each(|subjects| *subjects = json!([]));
    }
    let exception = json!({
        "apiVersion": "kyverno.io/v2", "kind": "PolicyException", "metadata": {"name": "e", "namespace": "offshoot"},
        "spec": {"exceptions": [{"policyName": "p", "ruleNames": ["*"]}], "match": spared},
    });
    let policy = json!({"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": [rule]}});
    [policy].into_iter().chain(dice.one_in(8).then_some(exception)).collect()
}
