//! Mutated policies, paths, selectors and filters: nothing panics, and a tenant stays in its namespace.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or different run.

use std::{cell::RefCell, sync::LazyLock};

use percent_encoding::percent_decode_str;
use proptest::{
    collection::{btree_map, vec},
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};
use serde_json::{Value, json};

use super::{Objects, catalog, yaml};
use crate::{
    api::{
        pointer,
        resource::{ObjectKey, Text},
    },
    policy::{access::lookup::resolve_url, matching::selector::Selector, *},
};

const TENANT: &str = "team";
/// The content of a Secret that rules may read, but that no message may repeat.
const SECRET: &str = "hunter2";

/// Each is valid, and wants something for [`TRIGGER`].
static RULES: LazyLock<Value> = LazyLock::new(|| {
    yaml(
        r#"
- name: data
  match: {any: [{resources: {kinds: [v1/ConfigMap], names: ['i*'], selector: {matchLabels: {tier: gold}}}}]}
  exclude: {all: [{resources: {annotations: {skip: '?*'}, namespaceSelector: {matchLabels: {env: dev}}}}]}
  context:
  - {name: map, configMap: {namespace: team, name: own}}
  - {name: found, apiCall: {urlPath: '/api/v1/namespaces/{{request.namespace}}/secrets/own', jmesPath: data.key, default: x}}
  preconditions: {all: [{key: '{{request.operation}}', operator: AnyIn, value: [CREATE, UPDATE]}]}
  generate:
    {apiVersion: v1, kind: Secret, namespace: team, name: '{{map.metadata.name}}', data: {data: {a: '{{found}}'}}}
- name: clone
  match: {resources: {kinds: [ConfigMap], names: [in], operations: [CREATE]}}
  context: [{name: found, variable: {jmesPath: request.object.data.own, default: team}}]
  generate:
    {apiVersion: v1, kind: Secret, namespace: '{{found}}', name: copy, clone: {namespace: other, name: shared}}
- name: list
  match: {all: [{resources: {kinds: [ConfigMap], selector: {matchExpressions: [{key: tier, operator: Exists}]}}}]}
  generate:
    synchronize: true
    namespace: '{{request.namespace}}'
    cloneList: {namespace: other, kinds: [v1/Secret], selector: {matchLabels: {a: '{{request.name}}'}}}
- name: each
  match: {resources: {kinds: [ConfigMap]}}
  generate:
    foreach:
    - list: "split(request.object.data.list, ',')"
      context: [{name: found, apiCall: {urlPath: '/api/v1/namespaces/team/secrets', jmesPath: 'items[0].data.key'}}]
      preconditions: {any: [{key: '{{elementIndex}}', operator: LessThan, value: 5}]}
      apiVersion: v1
      kind: ConfigMap
      namespace: '{{element}}'
      name: 'n{{elementIndex}}'
      data: {data: {a: '{{found}}', b: '$(../a)'}}
"#,
    )
});

static TRIGGER: LazyLock<Value> = LazyLock::new(|| {
    yaml(
        "{kind: ConfigMap, metadata: {name: in, namespace: team, labels: {tier: gold}, annotations: {a: '{{ found }}'}},
          data: {own: team, foreign: other, list: 'team,other,', path: ../../other/secrets/private, kind: ResourceQuota}}",
    )
});

/// What a mutation puts in place of a part of a policy, beside the policy's other parts.
static REPLACEMENTS: LazyLock<Value> = LazyLock::new(|| {
    yaml(
        r#"[null, true, -1, 1.0e+300, [], {}, [null], [[]], '', '*', '*/*', '..', é, a/b, '{{', '$(../name)', '{{@}}',
            team, other, own, private, shared, Namespace, ClusterRole, ResourceQuota, Secret, Pod/exec, DELETE,
            rbac.authorization.k8s.io/v1, '{{found}}', found, '{{request.object}}', '{{request.oldObject.data}}',
            '{{request.object.data.foreign}}', '{{request.object.data.path}}', '{{request.object.data.kind}}',
            '{{request.object.data.none || ``}}', '{{request.object.metadata.annotations.a}}', 'request.object.data.*',
            /api/v1/secrets, /version, '/api/v1/namespaces/{{request.object.data.foreign}}/secrets/private',
            '/api/v1/namespaces/team/secrets/{{request.object.data.path}}', {'{{found}}': '{{found}}'}]"#,
    )
});

/// Remembers what it was asked.
struct RecordedLookups(Objects, RefCell<Vec<Read>>);

impl RecordedLookups {
    fn new() -> Self {
        let object = |kind: &str, namespace: &str, name: &str, consent: &str| {
            let annotations = json!({"offshoot.dev/allow-clone-to": consent});
            let metadata = json!({"namespace": namespace, "name": name, "uid": name, "annotations": annotations});
            json!({"kind": kind, "metadata": metadata, "data": {"key": SECRET}})
        };
        let objects = vec![
            object("ConfigMap", TENANT, "own", ""),
            object("Secret", TENANT, "own", ""),
            object("Secret", "other", "private", "teams"),
            object("Secret", "other", "shared", "te*"),
        ];
        Self(Objects(objects), RefCell::default())
    }
}

impl Lookups for RecordedLookups {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.1.borrow_mut().push(read.clone());
        self.0.read(read)
    }
}

fn scope(namespace: &str) -> Scope {
    super::scope(namespace)
}

fn pointers(value: &Value, here: String, out: &mut Vec<String>) {
    let fields = value.as_object().into_iter().flatten().map(|(key, child)| (pointer::escape(key), child));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, child)| (index.to_string(), child));
    fields.chain(items).for_each(|(step, child)| pointers(child, format!("{here}/{step}"), out));
    out.push(here);
}

fn pick_pointer(value: &Value, choice: Index) -> String {
    let mut all = Vec::new();
    pointers(value, String::new(), &mut all);
    choice.get(&all).clone()
}

fn mutate(rule: &mut Value, (place, how, choice): (Index, u8, Index)) {
    let pointer = pick_pointer(rule, place);
    let part = rule.pointer_mut(&pointer).unwrap();
    let (replacement, donor) = (choice.get(REPLACEMENTS.as_array().unwrap()), pick_pointer(&RULES, choice));
    let graft = RULES.pointer(&donor).unwrap().clone();
    match (how, part) {
        (0, part) => *part = graft,
        (1, Value::String(text)) => text.push_str(replacement.as_str().unwrap_or("}}")),
        (1..4, Value::Object(map)) => drop(map.insert(donor.rsplit('/').next().unwrap().into(), graft)),
        (4..7, Value::Object(map)) if !map.is_empty() => {
            let key = map.keys().nth(choice.index(map.len())).unwrap().clone();
            map.remove(&key);
        }
        (1..7, Value::Array(items)) => items.push(items.first().unwrap_or(replacement).clone()),
        (_, part) => *part = replacement.clone(),
    }
}

fn policy(namespace: &str, rules: Vec<Value>, first_only: bool) -> Value {
    let apply_rules = if first_only { "One" } else { "All" };
    json!({"metadata": {"name": "p", "namespace": namespace}, "spec": {"applyRules": apply_rules, "rules": rules}})
}

fn mutated_rules() -> impl Strategy<Value = Vec<Value>> {
    let mutations = vec((any::<Index>(), 0..8_u8, any::<Index>()), 0..3);
    let rule = (select(RULES.as_array().unwrap().clone()), mutations).prop_map(|(mut rule, mutations)| {
        mutations.into_iter().for_each(|mutation| mutate(&mut rule, mutation));
        rule
    });
    vec(rule, 1..3)
}

fn run(rule: &Rule, scope: &Scope, object: &Value, lookups: &RecordedLookups) -> Evaluation {
    let (catalog, settings) = (catalog(), Settings::read(&Value::Null, "own"));
    let resource = catalog.target("v1", "ConfigMap").unwrap();
    let trigger = Candidate { resource: &resource, object, namespace_labels: &[], admission: None };
    let environment = Environment { catalog: &catalog, scope, settings: &settings, exceptions: &[], lookups };
    let entropy = Entropy { seed: [0; 32], now: jiff::Timestamp::UNIX_EPOCH };
    evaluate(rule, Request { trigger, old_object: None, operations: Operations::ANY_LIVE }, environment, entropy)
}

/// Judges the path that would be sent, as a server that decodes and cleans paths would read it.
fn stays_with_tenant(read: &Read) -> bool {
    let url = match read {
        Read::Objects(selection) => selection.key().map_or(selection.list_path(), |key| key.path()),
        Read::Call(call) => call.url.clone(),
    };
    let path = percent_decode_str(url.split(['?', '#']).next().unwrap()).decode_utf8_lossy();
    let segments: Vec<_> = path.split('/').skip(1).collect();
    let (["api", _, place @ ..] | ["apis", _, _, place @ ..]) = segments.as_slice() else { return false };
    let ["namespaces", TENANT, plural, rest @ ..] = place else { return false };
    catalog().resources().any(|resource| resource.namespaced && resource.plural == *plural)
        && matches!(rest, [] | [_] | [_, "status" | "scale"])
        && !segments.iter().any(|segment| matches!(*segment, "" | "." | ".."))
}

fn url_piece() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const PIECES: &[&str] = &[
        "/", "/", "..", ".", "%2e", "%2F", "%252f", "%", "%ff", "?", "#", "&", "=", "\\", " ", "é", "team", "other", "namespaces",
        "secrets", "clusterroles", "status", "proxy", "a", "labelSelector=", "watch", "%77atch=1", "limit=1",
    ];
    vec(select(PIECES), 0..4).prop_map(|pieces| pieces.concat())
}

fn url() -> impl Strategy<Value = String> {
    const PATHS: &[&str] = &[
        "/api/v1/namespaces/team/secrets/a",
        "/api/v1/namespaces/team/configmaps",
        "/api/v1/namespaces/other/secrets/a",
        "/api/v1/namespaces/team/status",
        "/apis/apps/v1/namespaces/team/deployments/a/scale",
        "/apis/rbac.authorization.k8s.io/v1/namespaces/team/clusterroles",
    ];
    (select(PATHS), vec((any::<Index>(), 0..3, url_piece()), 0..3), url_piece()).prop_map(|(path, edits, tail)| {
        let mut segments: Vec<String> = path.split('/').map(str::to_owned).collect();
        for (place, how, piece) in edits {
            let at = place.index(segments.len());
            match how {
                0 => segments[at] = piece,
                1 => segments[at].push_str(&piece),
                _ => segments.insert(at, piece),
            }
        }
        segments.join("/") + &tail
    })
}

fn label_text() -> impl Strategy<Value = String> {
    prop_oneof![8 => "[ab]", 2 => "[ab*?]{0,2}", 1 => "[ab,=!() /.é]{0,4}"]
}

/// Whether the API server would accept a selector's text. It is stricter than [`Selector::parse`].
fn is_valid_query(query: &str) -> bool {
    static QUERY: LazyLock<regex::Regex> =
        LazyLock::new(|| regex::Regex::new(r"^(!?[\w./-]+(=[\w.-]*| (in|notin) \([\w.,-]*\))?(,|$))*$").unwrap());
    QUERY.is_match(query)
}

/// Mutations of rules that wanted nothing would test little.
#[test]
fn every_rule_to_be_mutated_wants_something() {
    for rule in RULES.as_array().unwrap() {
        let compiled = compile(&policy(TENANT, vec![rule.clone()], false)).unwrap().rules.remove(0);
        bind(&compiled, &catalog(), &scope(TENANT)).unwrap();
        let evaluation = run(&compiled, &scope(TENANT), &TRIGGER, &RecordedLookups::new());
        assert!(!evaluation.wanted.is_empty(), "{}: {evaluation:?}", rule["name"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_policy_keeps_a_tenant_in_its_namespace(rules in mutated_rules(), first_only: bool) {
        let clones = json!(rules).to_string().contains("\"clone");
        for rule in compile(&policy(TENANT, rules, first_only)).map(|policy| policy.rules).unwrap_or_default() {
            let lookups = RecordedLookups::new();
            // Even for a rule that binding refuses: each of the two checks must hold alone.
            for wanted in run(&rule, &scope(TENANT), &TRIGGER, &lookups).wanted {
                let ObjectKey { resource, namespace, .. } = &wanted.key;
                prop_assert!(resource.namespaced && **namespace == *TENANT && resource.kind != "ResourceQuota");
                prop_assert!(wanted.source.is_none_or(|source| source.uid != "private"));
            }
            let binding = bind(&rule, &catalog(), &scope(TENANT)).unwrap_or_default();
            prop_assert!(binding.triggers.into_iter().all(|watched| stays_with_tenant(&Read::Objects(watched))));
            for read in lookups.1.take().iter().chain(&binding.reads) {
                let is_source = clones && matches!(read, Read::Objects(source) if !source.namespace.is_empty());
                prop_assert!(is_source || stays_with_tenant(read), "{read:?}");
            }
        }
    }

    #[test]
    fn a_mutated_policy_needs_only_its_projection_and_quotes_no_secret(rules in mutated_rules(), first_only: bool) {
        for rule in compile(&policy("", rules, first_only)).map(|policy| policy.rules).unwrap_or_default() {
            let _ = bind(&rule, &catalog(), &Scope::CONTROLLER);
            let outcome = |object: &Value| {
                let found = run(&rule, &Scope::CONTROLLER, object, &RecordedLookups::new());
                let wanted: Vec<_> = found.wanted.into_iter().map(|wanted| (wanted.key, wanted.body)).collect();
                (found.applies, wanted, found.errors)
            };
            let whole = outcome(&TRIGGER);
            prop_assert_eq!(&outcome(&rule.projection.apply(&TRIGGER)), &whole);
            let messages = format!("{:?}", whole.2);
            prop_assert!(!messages.contains(SECRET), "{messages}");
        }
    }

    #[test]
    fn a_tenants_url_is_refused_or_stays_in_its_namespace(url in url()) {
        let _ = resolve_url(&url, &catalog(), &Scope::CONTROLLER);
        if let Ok(read) = resolve_url(&url, &catalog(), &scope(TENANT)) {
            prop_assert!(stays_with_tenant(&read), "{read:?}");
            prop_assert!(!matches!(&read, Read::Call(call) if call.url.contains("?watch=") || call.url.contains("&watch=")));
        }
    }

    #[test]
    fn text_inserted_as_a_name_stays_that_name(name in url_piece()) {
        let mut object = TRIGGER.clone();
        object["wanted"] = name.as_str().into();
        let changes = "context: [{name: found, apiCall: {urlPath: '/api/v1/namespaces/team/secrets/{{request.object.wanted}}'}}],
                       generate.name: '{{found}}', match.any: [{resources: {kinds: ['?*']}}]";
        let (rule, lookups) = (compile(&super::policy_with("", changes)).unwrap().rules.remove(0), RecordedLookups::new());
        prop_assert!(run(&rule, &Scope::CONTROLLER, &object, &lookups).applies);
        for read in lookups.1.take() {
            let secrets = crate::api::selection::Selection::all(&catalog().target("v1", "Secret").unwrap());
            prop_assert_eq!(read, Read::Objects(secrets.within(TENANT).named(name.as_str())));
            prop_assert!(!name.is_empty());
        }
    }

    #[test]
    fn the_server_selects_whatever_a_selector_matches(
        match_labels in btree_map(label_text(), label_text(), 0..2),
        expressions in vec((label_text(), select(&["In", "NotIn", "Exists", "DoesNotExist"][..]), vec(label_text(), 1..3)), 0..3),
        labels in btree_map("[ab]{1,2}", "[ab]{0,2}", 0..4),
    ) {
        let expression = |(key, operator, values): &(String, &str, Vec<String>)| {
            json!({"key": key, "operator": operator, "values": operator.ends_with("In").then_some(values)})
        };
        let written = json!({"matchLabels": match_labels, "matchExpressions": Value::from_iter(expressions.iter().map(expression))});
        let Ok(selector) = Selector::compile(&serde_json::from_value(written).unwrap()) else { return Ok(()) };
        prop_assert!(is_valid_query(&selector.query()), "the API server would refuse {:?}", selector.query());
        let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let matches = selector.matches(labels.clone());
        let selected = Selector::parse(&selector.query()).unwrap().matches(labels);
        prop_assert!(selected == matches || (selected && selector.has_globs()), "{}", selector.query());
    }

    #[test]
    fn a_malformed_resource_filter_does_not_disturb_its_neighbours(
        noise in [(); 2].map(|()| vec(select(&["[", "]", ",", "*", "/", ".", " ", "\n", "é", "v1", "Secret", "b"][..]), 0..8)),
    ) {
        let filters = format!("{}[Secret,a,*]{}", noise[0].concat(), noise[1].concat());
        let settings = Settings::read(&json!({"resourceFilters": filters}), "own");
        let secret = ObjectKey::new(&catalog().target("v1", "Secret").unwrap(), Text::from("a"), "b");
        prop_assert!(settings.filters_out(&secret, ""));
    }
}
