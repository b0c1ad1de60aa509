//! `convert`.

use serde_json::json;

use super::*;

const ON_NAMESPACES: &str = "match: {resources: {kinds: [Namespace]}}";
const MAKES: &str = "generate: {apiVersion: v1, kind: ConfigMap, name: out, namespace: '{{request.name}}'";

fn generating(fields: &str, data: &str) -> String {
    policy(&format!("{ON_NAMESPACES}, {fields} {MAKES}, data: {{data: {data}}}}}"))
}

fn compare(documents: &[&str], objects: &[&str]) -> Outcome {
    let (documents, objects) = (documents.join("\n---\n"), objects.join("\n---\n"));
    run(
        "convert -f in.yaml -r objects.yaml",
        &[("in.yaml", documents.as_bytes()), ("objects.yaml", objects.as_bytes())],
    )
}

#[test]
fn a_body_becomes_a_template_with_named_variables() {
    let classic = generating(
        "context: [{name: site, configMap: {namespace: platform, name: site}}],",
        r#"{env: "{{ request.object.metadata.labels.env || 'dev' }}", url: 'https://{{ site.data.host }}/'}"#,
    );
    let outcome = run_on("convert", &[&classic]);
    assert_eq!(outcome.stdout, EXPECTED);
    outcome.says(0, "kubectl delete clusterpolicies.kyverno.io p\n");
    outcome.says(0, "the new policies were not tried");
    outcome.says(0, "rule r: generate.synchronize: without it, a GeneratingPolicy still overwrites its object");
    run_on("check --strict", &[&outcome.stdout]).says(0, "");
}

const EXPECTED: &str = r#"apiVersion: policies.kyverno.io/v1
kind: GeneratingPolicy
metadata:
  name: p
spec:
  matchConstraints:
    resourceRules:
    - apiGroups:
      - ""
      apiVersions:
      - v1
      resources:
      - namespaces
      operations:
      - CREATE
      - UPDATE
  variables:
  - name: env
    expression: "object.metadata.?labels.?env.orValue('') != '' ? object.metadata.labels.env : 'dev'"
  - name: site
    expression: dyn(resource.Get('v1', 'configmaps', 'platform', 'site'))
  generate:
  - template:
      interpolate: cel
      value: |
        apiVersion: v1
        kind: ConfigMap
        metadata:
          name: out
          namespace: (( request.name ))
        data:
          env: (( variables.env ))
          url: https://(( variables.site.data.host ))/
"#;

#[test]
fn what_cannot_be_carried_over_is_refused_by_rule_and_field() {
    let condition =
        |key: &str, value| format!("preconditions: [{{key: '{{{{ {key} }}}}', operator: Equals, value: {value}}}],");
    let patching =
        |target: &str, patch: &str| policy(&format!("{ON_NAMESPACES}, mutate: {{targets: [{target}], {patch}}}"));
    let pod = "{apiVersion: v1, kind: Pod}";
    let nested =
        (0..40).fold("request.object.metadata.labels.a".to_owned(), |inner, _| format!("{inner} || request.name"));
    let cases = [
        (generating("exclude: {clusterRoles: [admin]},", "{}"), "exclude.clusterRoles: a CEL policy does not see"),
        (
            generating(&condition("request.object.metadata.labels.size", "3"), "{}"),
            "preconditions[0]: the key and the value are of different types",
        ),
        (
            generating("", "{a: '{{ merge(request.object.metadata.labels, `{}`) }}'}"),
            "generate.data.data.a: merge() has no exact counterpart",
        ),
        (generating("", "{a: x, b: $(../a)}"), "generate.data.data.b: CEL has no $( ) references"),
        (
            generating("", &format!("{{a: '{{{{ {nested} }}}}'}}")),
            "generate.data.data.a: in CEL it would be longer than 32 KiB",
        ),
        (
            generating(
                "context: [{name: reply, apiCall: {service: {url: 'https://example.com'}}}],",
                "{a: '{{ reply }}'}",
            ),
            "context[0].apiCall: http.Get does not fail",
        ),
        (
            patching("{apiVersion: v1, kind: '*'}", "patchStrategicMerge: {a: b}"),
            "mutate.targets[0].kind: a MutatingPolicy's targets are of one known kind",
        ),
        (
            patching(pod, "patchStrategicMerge: {spec: {(priority): 1-5, a: b}}"),
            "mutate.patchStrategicMerge.spec.priority: of an anchor's patterns",
        ),
        (
            patching(pod, "patchesJson6902: '[{op: remove, path: /spec/containers/-1}]'"),
            "mutate.patchesJson6902[0].path: a JSONPatch has no negative indices",
        ),
        (
            patching("{apiVersion: a.example.com/v1, kind: Widget}", "patchStrategicMerge: {spec: {parts: [a]}}"),
            "mutate.patchStrategicMerge.spec.parts: how this list merges",
        ),
    ];
    for (classic, refusal) in cases {
        let outcome = run_on("convert", &[&classic]);
        outcome.says(1, &format!("not converted: in.yaml:1: ClusterPolicy p: rule r: {refusal}"));
        assert_eq!(outcome.stdout, "");
    }
    run_on("convert", &[&GENERATE.replace("  rules:", "  generateExistng: true\n  rules:")]).says(1, "generateExistng");
    run_on("convert", &[&policy(&format!("{ON_NAMESPACES}, validate: {{deny: {{}}}}"))]).says(1, "nothing to convert");
}

#[test]
fn the_steps_keep_a_policy_whose_other_rules_were_not_converted() {
    let others = format!(
        "  - {{name: roles, match: {{resources: {{kinds: [Namespace]}}, roles: [a]}}, {MAKES}}}}}\n  \
         - {{name: deny, {ON_NAMESPACES}, validate: {{deny: {{}}}}}}\n"
    );
    let outcome = run_on("convert -o json", &[&format!("{GENERATE}{others}")]);
    outcome.says(1, "Remove only these rules from ClusterPolicy p, and keep it: r\n");
    assert!(!outcome.stderr.contains("kubectl delete"), "{}", outcome.stderr);
    assert_eq!(
        outcome.json()["items"].as_array().unwrap().iter().map(|it| &it["metadata"]["name"]).collect::<Vec<_>>(),
        ["p-r"]
    );
}

#[test]
fn an_exception_goes_with_its_rule_or_keeps_it_from_being_converted() {
    let exception = |filter: &str| {
        format!(
            "{{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {{name: e, namespace: offshoot}}, \
              spec: {{exceptions: [{{policyName: p, ruleNames: [r]}}], match: {{any: [{filter}]}}}}}}"
        )
    };
    let spares_team = exception("{resources: {kinds: [Namespace], names: [te*]}}");
    let converted = run_on("convert -o json", &[GENERATE, &spares_team]).json();
    assert_eq!(converted["items"][1]["spec"]["policyRefs"], json!([{"kind": "GeneratingPolicy", "name": "p"}]));
    let shop = NAMESPACE.replace("team", "shop");
    compare(&[GENERATE, &spares_team], &[NAMESPACE, &shop]).says(0, "old and new render the same object\n");

    let with_condition = spares_team.replace(
        "match:",
        r#"conditions: {all: [{key: "{{ request.object.metadata.labels.a || '' }}", operator: Equals, value: b}]}, match:"#,
    );
    let converted = run_on("convert -o json", &[GENERATE, &with_condition]).json();
    let condition = &converted["items"][1]["spec"]["matchConditions"][1]["expression"];
    assert_eq!(condition, "request.object.metadata.?labels.?a.orValue('') == 'b'");

    let outcome = run_on("convert", &[GENERATE, &exception("{clusterRoles: [admin]}")]);
    outcome.says(1, "rule r: PolicyException offshoot/e: spec.match.any[0].clusterRoles");
    assert_eq!(outcome.stdout, "");
}

#[test]
fn the_comparison_shows_differences_and_never_passes_on_nothing() {
    let random = generating("", r#"{a: "{{ random('[a-z]{9}') }}", at: '{{ time_now() }}'}"#);
    compare(&[&random], &[NAMESPACE]).says(0, "old and new render the same object");
    compare(&[&random], &["{apiVersion: v1, kind: Secret, metadata: {name: s}}"]).says(1, "nothing was compared");

    let accented = "{apiVersion: v1, kind: Namespace, metadata: {name: team, annotations: {a: é, b: x}}}";
    let upper = generating("", "{a: '{{ to_upper(request.object.metadata.annotations.a) }}'}");
    compare(&[&upper], &[accented])
        .says(1, "ConfigMap team/out differs (- classic, + new):\n  - data.a: \"É\"\n  + data.a: \"é\"");
    let secret = upper.replace("ConfigMap", "Secret").replace("data: {data:", "data: {stringData:");
    compare(&[&secret], &[accented]).says(1, "  - data.a: ***\n  + data.a: ***");
    let past_the_end = generating("", r#"{a: "x{{ split(request.object.metadata.annotations.b, '-')[1] }}"}"#);
    compare(&[&past_the_end], &[accented]).says(1, "only the new policy fails");
}

#[test]
fn a_namespaced_policy_stays_namespaced() {
    let rules = "\
- name: copy
  match: {resources: {kinds: [ServiceAccount]}}
  generate: {apiVersion: v1, kind: ConfigMap, name: copy, namespace: team, synchronize: true, clone: {namespace: team, name: own}}
- name: mark
  match: {resources: {kinds: [ServiceAccount]}}
  mutate: {targets: [{apiVersion: v1, kind: ConfigMap}], patchStrategicMerge: {data: {by: '{{ request.name }}'}}}
";
    let classic = format!(
        "apiVersion: kyverno.io/v1\nkind: Policy\nmetadata: {{name: p, namespace: team}}\nspec:\n rules:\n {}",
        rules.replace('\n', "\n ")
    );
    let object = |kind, name| format!("{{apiVersion: v1, kind: {kind}, metadata: {{name: {name}, namespace: team}}}}");
    let outcome = compare(&[&classic], &[&object("ServiceAccount", "robot"), &object("ConfigMap", "own")]);
    for text in [
        "kind: NamespacedGeneratingPolicy",
        "kind: NamespacedMutatingPolicy",
        "kubectl delete policies.kyverno.io p -n team",
    ] {
        outcome.says(0, text);
    }
    run_on("convert", &[&classic.replace("{namespace: team, name: own}", "{namespace: platform, name: own}")])
        .says(1, "generate.clone: a namespaced CEL policy reaches only its own namespace");
}

#[test]
fn common_idioms_render_the_same() {
    let objects = [
        "{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {env: prod}, annotations: {all: '[\"team\"]', num: '5'}}}",
        "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: team}, spec: {replicas: 1}}",
    ];
    let patching = |patch: &str| {
        policy(&format!("{ON_NAMESPACES}, mutate: {{targets: [{{apiVersion: apps/v1, kind: Deployment}}], {patch}}}"))
    };
    let json = |operations: &str| {
        patching(&format!("patchesJson6902: '[{operations}, {{op: add, path: /spec/paused, value: true}}]'"))
    };
    let holds =
        |key: &str, rest: &str| generating(&format!("preconditions: [{{key: '{{{{ {key} }}}}', {rest}}}],"), "{}");
    let chain: String =
        (1..40).map(|n| format!(", {{name: v{n}, variable: {{jmesPath: v{m} || v{m}}}}}", m = n - 1)).collect();
    let cases = [
        holds("request.operation", "operator: In, value: CREATE"),
        holds("request.name", "operator: AnyIn, value: '{{ request.object.metadata.annotations.all }}'"),
        holds("v39", "operator: Equals, value: team").replace(
            "preconditions",
            &format!(
                "context: [{{name: v0, variable: {{jmesPath: request.object.metadata.name}}}}{chain}], preconditions"
            ),
        ),
        generating(
            "",
            r#"{a: "{{ regex_replace_all('(t)(e)', request.name, '$2-${1}x') }}", b: 'sum(((a))) {{ request.name }}'}"#,
        ),
        generating(
            "",
            r#"{a: "{{ not_null(request.object.metadata.labels.x, request.object.metadata.labels.env) }}"}"#,
        ),
        generating("", r#"{a: "{{ join(',', split(request.object.metadata.annotations.x, ',')[] || ['none']) }}"}"#),
        policy(&format!(
            "{ON_NAMESPACES}, generate: {{foreach: [{{list: '`[{{\"a\": 1}}, {{}}, {{\"a\": 2}}]`', apiVersion: v1, kind: ConfigMap, \
             name: 'n{{{{ elementIndex }}}}', namespace: team, preconditions: [{{key: '{{{{ element.a }}}}', operator: NotEquals, value: 0}}]}}]}}"
        )),
        patching("patchStrategicMerge: {metadata: {labels: '{{ request.object.metadata.labels }}'}}"),
        json("{op: add, path: /metadata/annotations/a, value: b}, {op: remove, path: /metadata/annotations}"),
        json("{op: replace, path: /spec/replicas, value: {{ request.object.metadata.annotations.num }} }"),
    ];
    for classic in cases {
        compare(&[&classic], &objects).says(0, "old and new render the same");
    }
}

#[test]
fn a_target_without_the_list_that_its_precondition_searches_is_skipped() {
    let deployment = |name: &str, pod: &str| {
        format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: {name}}}, spec: {{template: {{spec: {{{pod}}}}}}}}}"
        )
    };
    let targets = [
        deployment("bare", ""),
        deployment("app", "volumes: [{name: app}]"),
        deployment("db", "volumes: [{name: db}]"),
    ];
    for operator in ["AnyIn", "AllIn", "AnyNotIn", "AllNotIn", "In", "NotIn"] {
        let classic = policy(&format!(
            "{ON_NAMESPACES}, mutate: {{patchStrategicMerge: {{spec: {{paused: true}}}}, targets: [{{apiVersion: apps/v1, kind: Deployment, \
             preconditions: [{{key: app, operator: {operator}, value: '{{{{ target.spec.template.spec.volumes[*].name }}}}'}}]}}]}}"
        ));
        compare(&[&classic], &[NAMESPACE, &targets.join("\n---\n")]).says(0, "old and new render the same object");
    }
}

#[test]
fn a_body_that_the_api_server_would_refuse_gets_a_warning() {
    run_on("convert", &[&generating("", "[a]")]).says(0, "old and new both fail offshoot check: in.yaml:1");
}

#[test]
fn each_difference_that_the_comparison_shows_has_its_warning() {
    let namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: team, annotations: {map: '{\"k\": null}', word: 'yes', hex: '0x10'}}}";
    let target = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: team, labels: {k: v}}, spec: {replicas: 1, paused: false}}";
    let patching = |target: &str, patch: &str| {
        let patch = patch.replace("NOTES", "request.object.metadata.annotations");
        policy(&format!(
            "{ON_NAMESPACES}, mutate: {{targets: [{{apiVersion: apps/v1, kind: Deployment, {target}}}], {patch}}}"
        ))
    };
    let json = |operations: &str| patching("", &format!("patchesJson6902: '[{operations}]'"));
    let joined = |list: &str| {
        let list = list.replace("NOTES", "request.object.metadata.annotations");
        generating("", &format!("{{a: \"x{{{{ join(',', {list}[] || `[]`) }}}}\"}}"))
    };
    let cases = [
        (
            patching("", "patchStrategicMerge: {metadata: {labels: '{{ parse_json(NOTES.map) }}'}}"),
            "every value of this map",
        ),
        (
            json(
                r#"{op: add, path: "/metadata/labels/{{request.name}}", value: a}, {op: remove, path: /metadata/labels/team}"#,
            ),
            "a remove of what that operation added",
        ),
        (json("{op: replace, path: /spec/paused, value: {{ NOTES.word }} }"), "to be true or false"),
        (json("{op: replace, path: /spec/replicas, value: {{ NOTES.hex }} }"), "to be a decimal number"),
        (
            patching(
                "preconditions: [{key: '{{ target.metadata.labels.absent }}-x', operator: Equals, value: v-x}]",
                "patchStrategicMerge: {spec: {paused: true}}",
            ),
            "was skipped, and now fails",
        ),
        (joined("parse_json(NOTES.word)"), "fails if parse_json() does"),
        (joined("split(to_upper(NOTES.absent), ',')"), "fails if split() does"),
    ];
    for (classic, warning) in cases {
        let outcome = compare(&[&classic], &[namespace, target]);
        outcome.says(1, "with --operation");
        outcome.says(1, warning);
    }
}

#[test]
fn a_rule_that_patches_everything_for_each_trigger_is_tried_on_a_sample() {
    let classic = policy(
        "match: {resources: {kinds: [ServiceAccount], operations: [CREATE]}}, \
         mutate: {targets: [{apiVersion: v1, kind: Namespace}], patchStrategicMerge: {metadata: {labels: {a: b}}}}",
    );
    let accounts: Vec<_> =
        (0..399).map(|n| format!("{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: n{n}}}}}")).collect();
    let outcome = compare(&[&classic], &[&accounts.join("\n---\n"), NAMESPACE]);
    outcome.says(0, "so only 250 triggers are tried");
    outcome.says(0, "old and new render the same object");

    let for_none = classic
        .replace("mutate:", "preconditions: [{key: '{{ request.name }}', operator: Equals, value: n398}], mutate:");
    compare(&[&for_none], &[&accounts.join("\n---\n"), NAMESPACE]).says(1, "nothing for the triggers that were tried");
}
