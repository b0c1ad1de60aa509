//! Policies in, wanted objects or problems out.

mod cel;
mod explain;
mod fuzz;
mod patch;
mod pins;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{
        object::{Object, put},
        resource::{ObjectKey, Resource, Text},
    },
    policy::{
        Scope,
        access::{catalog::KindPattern, lookup::resolve_url, scope::Tenancy},
        *,
    },
};

pub fn catalog() -> Catalog {
    [
        ("v1", "Namespace", "namespaces", false),
        ("v1", "ConfigMap", "configmaps", true),
        ("v1", "Secret", "secrets", true),
        ("v1", "Service", "services", true),
        ("v1", "ServiceAccount", "serviceaccounts", true),
        ("v1", "ResourceQuota", "resourcequotas", true),
        ("apps/v1", "Deployment", "deployments", true),
        ("batch/v1", "Job", "jobs", true),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", false),
    ]
    .into_iter()
    .map(|(api_version, kind, plural, namespaced)| Resource::new(api_version, kind, plural, namespaced))
    .collect()
}

/// A cluster's objects, for lookups.
pub struct Objects(pub Vec<Value>);

impl Lookups for Objects {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        let Read::Objects(wanted) = read else { return Err(Unavailable::Pending) };
        if &*wanted.name == "forbidden" {
            return Err(Unavailable::Failed("no right".into()));
        }
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        let selected = |object: &&Value| {
            object["kind"] == wanted.resource.kind
                && fits(&wanted.namespace, object.meta("namespace"))
                && fits(&wanted.name, object.meta("name"))
        };
        Ok(self.0.iter().filter(selected).cloned().collect())
    }
}

pub fn yaml(text: &str) -> Value {
    serde_saphyr::from_str(text).unwrap()
}

/// A policy of one rule, `r`: a ConfigMap for each ConfigMap, with the given fields replaced.
pub fn policy_with(namespace: &str, changes: &str) -> Value {
    let mut rule = yaml(
        "{name: r, match: {any: [{resources: {kinds: [ConfigMap]}}]},
          generate: {apiVersion: v1, kind: ConfigMap, name: out, namespace: '{{request.namespace}}'}}",
    );
    for (path, value) in yaml(&format!("{{{changes}}}")).as_object().unwrap() {
        put(&mut rule, &path.split('.').collect::<Vec<_>>(), value.clone());
    }
    json!({"metadata": {"name": "p", "namespace": namespace}, "spec": {"rules": [rule]}})
}

pub fn scope(namespace: &str) -> Scope {
    let tenancy = Tenancy { denied_kinds: Arc::from(["ResourceQuota".to_owned()]), default_account: None };
    tenancy.scope_of(&PolicyId::new(Family::Classic, namespace, "p"), None)
}

fn trigger() -> Value {
    yaml(
        "{kind: ConfigMap, metadata: {name: in, namespace: team, labels: {tier: gold}, annotations: {note: '{{ x }}'}},
          data: {path: '../../other/secrets/x', query: 'x?a=b'}}",
    )
}

fn run(policy: &Value, objects: &str, operations: Operations) -> Vec<Evaluation> {
    let (catalog, scope, settings) = (catalog(), scope(policy.meta("namespace")), Settings::read(&Value::Null, "own"));
    let lookups = Objects(serde_json::from_value(yaml(objects)).unwrap());
    let environment =
        Environment { catalog: &catalog, scope: &scope, settings: &settings, exceptions: &[], lookups: &lookups };
    let resource = catalog.target("v1", "ConfigMap").unwrap();
    let namespace_labels = [(Text::from("env"), Text::from("prod"))];
    let evaluate_rule = |rule: &Arc<Rule>| {
        let object = rule.projection.apply(&trigger());
        let trigger =
            Candidate { resource: &resource, object: &object, namespace_labels: &namespace_labels, admission: None };
        let entropy = Entropy { seed: [0; 32], now: jiff::Timestamp::UNIX_EPOCH };
        evaluate(rule, Request { trigger, old_object: None, operations }, environment, entropy)
    };
    compile(policy).unwrap().rules.iter().map(evaluate_rule).collect()
}

fn run_one(namespace: &str, changes: &str, objects: &str) -> Evaluation {
    run(&policy_with(namespace, changes), objects, Operations::CREATE).remove(0)
}

fn names(evaluation: &Evaluation) -> Vec<&str> {
    evaluation.wanted.iter().map(|wanted| &*wanted.key.name).collect()
}

#[test]
fn filters_match_as_in_kyverno() {
    let cases = [
        ("kinds: [ConfigMap]", true),
        ("kinds: [v1/ConfigMap]", true),
        ("kinds: ['*/*/Config*']", true),
        ("kinds: [apps/v1/ConfigMap]", false),
        ("kinds: [ConfigMap], names: ['i?']", true),
        ("kinds: [ConfigMap], name: 'i'", false),
        ("kinds: [ConfigMap], namespaces: [other, 'te*']", true),
        ("kinds: [ConfigMap], annotations: {'n*': '?*'}", true),
        ("kinds: [ConfigMap], annotations: {note: other}", false),
        ("kinds: [ConfigMap], selector: {matchLabels: {'t*': 'g*'}}", true),
        ("kinds: [ConfigMap], selector: {matchExpressions: [{key: tier, operator: NotIn, values: [gold]}]}", false),
        ("kinds: [ConfigMap], selector: {matchExpressions: [{key: x, operator: DoesNotExist}]}", true),
        ("kinds: [ConfigMap], namespaceSelector: {matchLabels: {env: prod}}", true),
        ("kinds: [ConfigMap], namespaceSelector: {matchLabels: {tier: gold}}", false),
        ("kinds: [ConfigMap], operations: [CREATE]", true),
        ("kinds: [ConfigMap], operations: [UPDATE, DELETE]", false),
    ];
    for (filter, matches) in cases {
        assert_eq!(
            run_one("", &format!("match: {{resources: {{{filter}}}}}"), "[]").applies,
            matches,
            "match {filter}"
        );
        assert_eq!(
            run_one("", &format!("exclude: {{all: [{{resources: {{{filter}}}}}]}}"), "[]").applies,
            !matches,
            "exclude {filter}"
        );
    }
    assert!(run_one("", "exclude: {any: [{resources: {}}]}", "[]").applies, "an empty filter excludes nothing");
    assert!(!run_one("other", "", "[]").applies, "a Policy matches only in its own namespace");
}

#[test]
fn kinds_are_spelt_as_in_kyverno() {
    let cases = [
        ("Pod", "Pod", ""),
        ("v1/Pod.status", "Pod", "status"),
        ("Pod/exec", "Pod", "exec"),
        ("apps/v1/Deployment/scale", "Deployment", "scale"),
        ("apps/Deployment", "apps", "Deployment"),
        ("*/status", "*", "status"),
        ("example.com/v1beta1/Widget", "Widget", ""),
    ];
    for (text, kind, subresource) in cases {
        let pattern = KindPattern::parse(text);
        assert_eq!((&*pattern.kind, &*pattern.subresource), (kind, subresource), "{text}");
    }
}

#[test]
fn a_watch_is_narrowed_only_by_what_every_filter_shares() {
    let gold = "selector: {matchLabels: {tier: gold}}";
    let cases = [
        (
            format!("any: [{{resources: {{kinds: [Secret], namespaces: [a], {gold}}}}}]"),
            "secrets in a labelled tier=gold",
        ),
        (format!("any: [{{resources: {{kinds: [Secret], {gold}}}}}, {{resources: {{kinds: [Secret]}}}}]"), "secrets"),
        (format!("all: [{{resources: {{kinds: [Secret]}}}}, {{resources: {{{gold}}}}}]"), "secrets labelled tier=gold"),
        (format!("resources: {{kinds: [Secret], operations: [DELETE], {gold}}}"), "secrets"),
        (
            "resources: {kinds: [Secret], namespaces: ['a*'], selector: {matchLabels: {tier: '?*'}}}".into(),
            "secrets labelled tier",
        ),
        ("resources: {kinds: [Namespace], namespaces: [a]}".into(), "namespaces"),
    ];
    for (block, expected) in cases {
        let policy = compile(&policy_with("", &format!("match: {{{block}}}"))).unwrap();
        let binding = bind(&policy.rules[0], &catalog(), &Scope::CONTROLLER).unwrap();
        assert_eq!(binding.triggers.iter().map(ToString::to_string).collect::<Vec<_>>(), [expected], "{block}");
    }
}

#[test]
fn a_bad_policy_is_refused_with_its_rule_and_field() {
    let cases = [
        ("", "generate.name: ''", "generate.name: it is required"),
        ("", "generate.clone: {name: a}, generate.data: {}", "generate: use only one of"),
        ("", "generate.data: {data: {'+(a)': b}}", "generate.data: +(a) is an anchor"),
        ("", "generate.data: {data: {a: '{{ nothing }}'}}", "there is no variable \"nothing\""),
        ("", "generate.data: {data: {a: '{{ element }}'}}", "there is no variable \"element\""),
        ("", "generate.name: '{{ images.containers }}', imageExtractors: {Pod: []}", "imageExtractors: it is not"),
        ("", "generate.data: {data: {a: '{{ nope(request.name) }}'}}", "generate.data.data.a: "),
        ("", "generate.namespace: ''", "generate.namespace: ConfigMap is namespaced"),
        ("", "generate.kind: Namespace, generate.namespace: a", "Namespace is cluster-scoped: remove"),
        (
            "",
            "generate.kind: Namespace, generate.namespace: '{{ request.name }}'",
            "Namespace is cluster-scoped: remove",
        ),
        ("", "match: {any: [{resources: {names: [a]}}]}", "match: each filter needs resources.kinds"),
        ("", "match: {resources: {kinds: ['*']}}", "match.resources.kinds: \"*\""),
        ("", "match.resources: {kinds: [Secret]}", "match: use only one of"),
        ("", "match: {resources: {kinds: [Secret], names: ['{{x}}']}}", "cannot use {{ }}"),
        ("", "match: {resources: {kinds: [Secret], selector: {matchLabels: {a: 'b,c=d'}}}}", "not a valid label value"),
        ("", "context: [{name: request, variable: {value: 1}}]", "context[0].name: "),
        ("", "context: [{name: a, imageRegistry: {reference: b}}]", "context[0].imageRegistry: it is not supported"),
        ("", "context: [{name: a, apiCall: {urlPath: /api, method: PUT}}]", "context[0].apiCall.method: "),
        ("", "preconditions: [{key: a, operator: Like, value: b}]", "preconditions"),
        ("", "validate: {message: a}", "give exactly one of"),
        ("", "generate: null, mutate: {targets: [{kind: Secret}]}", "mutate: give exactly one of"),
        ("team", "generate.namespace: other", "generate.namespace: a Policy in namespace team cannot reach"),
        ("team", "generate.kind: ResourceQuota", "--namespaced-deny-kinds"),
        ("team", "generate.kind: ClusterRole, generate.apiVersion: rbac.authorization.k8s.io/v1", "cluster-scoped"),
        ("team", "match: {resources: {kinds: [Namespace]}}", "match.resources.kinds: Namespace is cluster-scoped"),
    ];
    for (namespace, changes, expected) in cases {
        let bound = |policy: Policy| bind(&policy.rules[0], &catalog(), &scope(namespace)).map_err(|p| p.in_rule("r"));
        let problem = compile(&policy_with(namespace, changes)).and_then(bound).expect_err(changes).to_string();
        assert!(problem.starts_with("rule r: ") && problem.contains(expected), "{changes}: {problem}");
    }
    let mistyped = compile(&policy_with("", "generate.synchronize: maybe")).unwrap_err();
    assert!(mistyped.field.starts_with("spec.rules[0].generate"), "{mistyped}");
}

#[test]
fn a_rule_says_why_it_needs_the_admission_request() {
    let cases = [
        ("exclude: {any: [{clusterRoles: [admin]}]}", "exclude.any[0].clusterRoles"),
        ("generate.name: '{{request.userInfo.username}}'", "request.userInfo"),
        ("generate.name: '{{serviceAccountName}}'", "serviceAccountName"),
        ("match: {resources: {kinds: [Pod/exec]}}", "match.resources.kinds"),
    ];
    for (changes, field) in cases {
        let policy = compile(&policy_with("", changes)).unwrap();
        assert_eq!(policy.rules[0].admission.as_ref().unwrap().field, field);
    }
}

#[test]
fn a_misspelt_field_of_the_request_gets_a_notice_and_needs_no_webhook() {
    let policy = policy_with("", "generate.name: \"{{ request.nmae || 'plain' }}\"");
    let compiled = compile(&policy).unwrap();
    let notices: Vec<_> = compiled.notices.iter().map(Problem::to_string).collect();
    assert_eq!(notices, ["rule r: generate.name: a request has no field \"nmae\": did you mean request.name?"]);
    assert_eq!(compiled.rules[0].admission, None);
    assert_eq!(names(&run(&policy, "[]", Operations::CREATE)[0]), ["plain"]);
}

#[test]
fn each_filtered_namespace_is_one_problem_and_no_notice() {
    let filter = "{resources: {kinds: [Secret, Service], namespaces: [kube-system, team, own]}}";
    let compiled = compile(&policy_with("", &format!("match: {{any: [{filter}, {filter}]}}"))).unwrap();
    let problems = filtered_namespaces(&compiled.rules[0], &Settings::read(&Value::Null, "own"));
    assert_eq!(problems.len(), 2, "{problems:?}");
    for (problem, name) in problems.iter().zip(["kube-system", "own"]) {
        assert!(
            problem.to_string().contains(&format!("resourceFilters leaves out the namespace {name},")),
            "{problem}"
        );
    }
    assert_eq!(compiled.notices, []);
}

#[test]
fn a_near_miss_is_named_with_its_fix() {
    for spelling in ["deployment", " Deployment", "deployments", "apps/Deployment", "v2/Deployment"] {
        assert!(catalog().unknown(spelling).in_full().ends_with("did you mean \"apps/v1/Deployment\"?"), "{spelling}");
    }
}

#[test]
fn a_tenants_lookup_cannot_leave_its_namespace() {
    let resolve = |url| resolve_url(url, &catalog(), &scope("team"));
    assert!(resolve("/api/v1/namespaces/team/secrets/a").is_ok());
    assert!(resolve("/api/v1/namespaces/team/secrets/?labelSelector=a%3Db").is_ok());
    let escapes = [
        "/api/v1/namespaces/other/secrets/a",
        "/api/v1/namespaces/team/../other/secrets/a",
        "/api/v1/namespaces/team/secrets/%2e%2e/%2e%2e/other/secrets",
        "/api/v1/namespaces/team/secrets/..%2F..%2Fother",
        "/api/v1/namespaces/team/secrets/%252e%252e",
        "/api/v1/secrets?x=/namespaces/team/",
        "/api/v1/namespaces//secrets",
        "/api/v1/namespaces/team",
        "/api/v1/namespaces/team/services/a/proxy",
        "/apis/rbac.authorization.k8s.io/v1/namespaces/team/clusterroles",
        "/version",
    ];
    for url in escapes {
        assert!(resolve(url).is_err(), "{url}");
    }
}

#[test]
fn data_cannot_steer_a_lookup_or_become_a_template() {
    let lookup = |field| {
        let url = format!("/api/v1/namespaces/team/secrets/{{{{request.object.data.{field}}}}}");
        let changes = format!("context: [{{name: s, apiCall: {{urlPath: '{url}'}}}}], generate.data: '{{{{s}}}}'");
        run_one("", &changes, "[{kind: Secret, metadata: {name: x, namespace: team}}]")
            .errors
            .remove(0)
            .message
            .in_full()
            .to_owned()
    };
    assert!(lookup("path").contains("a segment of the path"));
    assert!(lookup("query").contains("found no secrets named x?a=b"));
    let copied = run_one("", "generate.data: {data: {a: 'is {{request.object.metadata.annotations.note}}'}}", "[]");
    assert_eq!(copied.wanted[0].body["data"]["a"], "is {{ x }}");
}

#[test]
fn context_entries_load_lazily_and_errors_are_not_answers() {
    let objects = "[{kind: ConfigMap, metadata: {name: map, namespace: default}, data: {a: from-map}}]";
    let call = |name: &str| {
        format!("{{name: v, apiCall: {{urlPath: /api/v1/namespaces/a/secrets/{name}, default: fallback}}}}")
    };
    let of_map = |query: &str| {
        let path = "/api/v1/namespaces/default/configmaps/map";
        format!("{{name: v, apiCall: {{urlPath: {path}, jmesPath: '{query}', default: fallback}}}}")
    };
    let cases = [
        (
            "{name: v, variable: {value: a}}, {name: v, variable: {jmesPath: \"join('-', [v, 'b'])\"}}".into(),
            Some("a-b"),
        ),
        ("{name: v, variable: {jmesPath: request.object.data.none, default: fallback}}".into(), Some("fallback")),
        ("{name: v, variable: {value: {k: 7}, jmesPath: k}}".into(), Some("7")),
        ("{name: m, configMap: {name: map}}, {name: v, variable: {jmesPath: m.data.a}}".into(), Some("from-map")),
        ("{name: m, configMap: {name: none}}, {name: v, variable: {value: unused}}".into(), Some("unused")),
        (
            "{name: m, configMap: {name: none}}, {name: v, variable: {jmesPath: \"m.a || 'x'\", default: y}}".into(),
            None,
        ),
        (call("absent"), Some("fallback")),
        (call("forbidden"), None),
        (of_map("data.a"), Some("from-map")),
        (of_map("data.absent"), Some("fallback")),
        (of_map("length(`1`)"), None),
    ];
    for (entries, expected) in cases {
        let evaluation = run_one("", &format!("context: [{entries}], generate.name: '{{{{v}}}}'"), objects);
        assert_eq!(
            (names(&evaluation).pop(), evaluation.errors.is_empty()),
            (expected, expected.is_some()),
            "{entries}"
        );
    }
}

#[test]
fn foreach_goes_on_past_a_failing_element_and_wants_each_object_once() {
    let entry = "{list: \"['a', 'b', 'a', `null`, 'x/y', 'c']\", apiVersion: v1, kind: Secret, \
                  namespace: team, name: '{{element}}', data: {type: 'n{{elementIndex}}'}}";
    let evaluation = run_one("", &format!("generate: {{foreach: [{entry}]}}"), "[]");
    assert_eq!(names(&evaluation), ["a", "b", "c"]);
    assert_eq!(evaluation.wanted[2].body["type"], "n5");
    assert_eq!(
        evaluation.errors.iter().map(|problem| &*problem.field).collect::<Vec<_>>(),
        ["generate.foreach[0].name"]
    );
}

#[test]
fn a_source_without_consent_reads_the_same_as_none() {
    let clone = |objects: &str| run_one("team", "generate.clone: {namespace: shared, name: s}", objects);
    let source = |globs| {
        format!(
            "[{{kind: ConfigMap, metadata: {{name: s, namespace: shared, annotations: {{offshoot.dev/allow-clone-to: '{globs}'}}}}}}]"
        )
    };
    let (absent, refusing) = (clone("[]"), clone(&source("other, teams")));
    assert_eq!((names(&refusing).len(), refusing.errors.len(), refusing.missing.len()), (0, 0, 1));
    assert_eq!(absent.missing, refusing.missing);
    assert_eq!(names(&clone(&source("other, te*"))), ["out"]);
}

#[test]
fn with_apply_rules_one_only_the_first_rule_that_applies_runs() {
    let rule = |name: &str, tier: &str| {
        let condition =
            format!("[{{key: '{{{{request.object.metadata.labels.tier}}}}', operator: Equals, value: {tier}}}]");
        policy_with("", &format!("name: {name}, preconditions: {condition}"))["spec"]["rules"][0].clone()
    };
    let rules = [rule("a", "silver"), rule("b", "gold"), rule("c", "gold")];
    let policy = json!({"metadata": {"name": "p"}, "spec": {"applyRules": "One", "rules": rules}});
    assert_eq!(
        run(&policy, "[]", Operations::CREATE).iter().map(|e| e.applies).collect::<Vec<_>>(),
        [false, true, false]
    );
}

#[test]
fn resource_filters_drop_triggers() {
    let custom =
        Settings::read(&json!({"resourceFilters": "[Secret,*,tls-*] [*/*,ops,*] [Namespace,*,legacy]"}), "own");
    let default = Settings::read(&Value::Null, "own");
    let cases = [
        (&custom, ("Secret", "a", "tls-1"), true),
        (&custom, ("ConfigMap", "a", "tls-1"), false),
        (&custom, ("Namespace", "", "ops"), true),
        (&custom, ("Namespace", "", "legacy"), true),
        (&custom, ("Namespace", "", "kube-system"), false),
        (&default, ("Namespace", "", "kube-system"), true),
        (&default, ("ConfigMap", "own", "a"), true),
        (&default, ("Namespace", "", "team"), false),
    ];
    for (settings, (kind, namespace, name), dropped) in cases {
        let key = ObjectKey::new(&catalog().target("v1", kind).unwrap(), namespace, name);
        assert_eq!(settings.filters_out(&key, ""), dropped, "{key}");
    }
}
