//! A marker in a Secret goes through every route, expression and use, into a server that quotes whatever it refuses.

use std::{io, sync::Arc};

use base64::prelude::*;
use parking_lot::Mutex;
use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::stage::*;

const TEAM: &str = "team-a";
const VAULT: &str = "vault";

/// The ways in which a classic rule comes by the object, as `held`.
#[derive(Debug, Clone, Copy)]
enum Route {
    Get,
    List,
    ListWithLimit,
    ThroughVariable,
    GlobalContext,
    Trigger,
}

const ROUTES: [Route; 6] =
    [Route::Get, Route::List, Route::ListWithLimit, Route::ThroughVariable, Route::GlobalContext, Route::Trigger];

/// The same expression of the entry `held.data.p` in JMESPath and in CEL.
const EXPRESSIONS: [(&str, &str); 5] = [
    ("held.data.p", "held.data.p"),
    ("base64_decode(held.data.p)", "string(base64.decode(held.data.p))"),
    ("to_upper(base64_decode(held.data.p))", "string(base64.decode(held.data.p)).upperAscii()"),
    ("join('.', ['a', base64_decode(held.data.p), 'b'])", "'a.' + string(base64.decode(held.data.p)) + '.b'"),
    ("base64_encode(held.data.p)", "base64.encode(bytes(held.data.p))"),
];

/// `kind` is `Secret`, or `ConfigMap` to show that the marker would be found.
fn rule_on(route: Route, kind: &str) -> Value {
    let path = format!("/api/v1/namespaces/{TEAM}/{}s", kind.to_lowercase());
    let first = "items[?metadata.name == 'vault'] | [0]";
    let context = match route {
        Route::Get => json!([{"name": "held", "apiCall": {"urlPath": format!("{path}/{VAULT}")}}]),
        Route::List => json!([{"name": "held", "apiCall": {"urlPath": path, "jmesPath": first}}]),
        Route::ListWithLimit => json!([{"name": "held", "apiCall": {"urlPath": path + "?limit=9", "jmesPath": first}}]),
        Route::ThroughVariable => json!([
            {"name": "all", "apiCall": {"urlPath": path}},
            {"name": "held", "variable": {"jmesPath": format!("all.{first}")}},
        ]),
        Route::GlobalContext => json!([{"name": "held", "globalReference": {"name": "all", "jmesPath": &first[5..]}}]),
        Route::Trigger => json!([{"name": "held", "variable": {"jmesPath": "request.object"}}]),
    };
    let resources = match route {
        Route::Trigger => json!({"kinds": [kind], "names": [VAULT]}),
        _ => json!({"kinds": ["Namespace"], "names": [TEAM]}),
    };
    with(generate_rule("out", resources), [("/context", context)])
}

/// Every use of the expression fails: by itself, or because the namespace refuses the write.
fn classic_rules(base: &Value, expression: &str) -> Vec<Value> {
    let text = format!("{{{{{expression}}}}}");
    let (text, calling) = (text.as_str(), |function: &str| format!("{{{{{function}({expression})}}}}"));
    let generating = |pointer: &str, value: Value| with(base.clone(), [(pointer, value)]);
    let looking_up = |mut entry: Value| {
        entry["name"] = "found".into();
        let mut rule = generating("/generate/data/data/value", json!("{{to_string(found)}}"));
        rule["context"].as_array_mut().unwrap().push(entry);
        rule
    };
    let cloning = |field: &str, source: Value| with(generating("/generate/data", Value::Null), [(field, source)]);
    let patching = |target: Value, field: &str, patch: Value| {
        let mut mutate = json!({"mutateExistingOnPolicyUpdate": true, "targets": [target], field: patch});
        for (field, default) in [("kind", "ConfigMap"), ("namespace", TEAM), ("name", "journal")] {
            mutate["targets"][0].as_object_mut().unwrap().entry(field).or_insert(default.into());
        }
        json!({"name": "patch", "match": base["match"], "context": base["context"], "mutate": mutate})
    };
    let merging = |patch| patching(json!({}), "patchStrategicMerge", patch);
    let operating = |operation: Value| patching(json!({}), "patchesJson6902", json!(json!([operation]).to_string()));
    let mut rules = vec![
        generating("/generate/name", json!(text)),
        generating("/generate/kind", json!(text)),
        generating("/generate/apiVersion", json!(text)),
        generating("/generate/data", json!({"data": {text: text}})),
        generating("/generate/data", json!({text: "unknown"})),
        generating("/generate/data", json!({"metadata": {text: "unknown"}})),
        generating("/generate/data", json!({"metadata": {"labels": {text: ["no text"]}}})),
        with(generating("/generate/kind", json!("Secret")), [("/generate/data", json!({"stringData": {text: []}}))]),
        generating("/generate/data/data/value", json!(format!("{{{{request.\"{text}\"}}}}"))),
        generating("/preconditions", json!({"all": [{"key": calling("abs"), "operator": "Equals", "value": text}]})),
        cloning("/generate/clone", json!({"namespace": TEAM, "name": text})),
        cloning("/generate/clone", json!({"namespace": text, "name": "absent"})),
        cloning(
            "/generate/cloneList",
            json!({"namespace": "team-b", "kinds": ["Secret"], "selector": {"matchLabels": {text: "!"}}}),
        ),
        looking_up(json!({"configMap": {"namespace": TEAM, "name": text}})),
        looking_up(json!({"configMap": {"namespace": text, "name": "absent"}})),
        looking_up(json!({"apiCall": {"urlPath": format!("/api/v1/{text}")}})),
        looking_up(json!({"apiCall": {"urlPath": format!("/api/v1/configmaps?labelSelector=a%3D{text}")}})),
        looking_up(json!({"apiCall": {"urlPath": format!("/api/v1/namespaces/{TEAM}/configmaps/{text}/status")}})),
        looking_up(json!({"apiCall": {"service": {"url": format!("unknown://{text}/{text}")}}})),
        looking_up(json!({"globalReference": {"name": text}})),
        patching(json!({"kind": text}), "patchStrategicMerge", json!({})),
        merging(json!({"data": {text: text}})),
        merging(json!({"data": {text: {"$patch": text}}})),
        merging(json!({"metadata": {"name": text}})),
        operating(json!({"op": "replace", "path": format!("/data/{text}/{text}"), "value": text})),
        operating(json!({"op": "test", "path": format!("/{text}"), "value": text})),
        operating(json!({"op": text, "path": "/data"})),
    ];
    let refusing = ["parse_json", "time_to_cron", "x509_decode"].map(calling);
    rules.extend(refusing.map(|call| generating("/generate/data/data/value", json!(call))));
    rules
}

fn cel_policies(kind: &str, expression: &str) -> Vec<(&'static str, Value)> {
    let value =
        expression.replace("held", &format!("resource.Get('v1', '{}s', '{TEAM}', '{VAULT}')", kind.to_lowercase()));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["namespaces"], "resourceNames": [TEAM], "operations": ["CREATE", "UPDATE"]});
    let common =
        json!({"matchConstraints": {"resourceRules": [rule]}, "variables": [{"name": "v", "expression": value}]});
    let object = |kind: &str, name: &str, rest: &str| {
        format!("{{'apiVersion': 'v1', 'kind': {kind}, 'metadata': {{'name': {name}}}, {rest}}}")
    };
    let holding = |value: &str| object("'ConfigMap'", "'out'", &format!("'data': {{'value': string({value})}}"));
    let objects = [
        object("'ConfigMap'", "variables.v", ""),
        object("variables.v", "'out'", ""),
        object("'ConfigMap'", "'out'", "variables.v: 'unknown'"),
        format!("resource.Get('v1', 'configmaps', '{TEAM}', variables.v)"),
        format!("resource.Get('v1', variables.v, '{TEAM}', 'absent')"),
        holding("variables.v"),
        holding("{'a': 'b'}[variables.v]"),
        holding("int(variables.v)"),
        holding("timestamp(variables.v)"),
        holding("quantity(variables.v).asInteger()"),
        holding("'a'.matches('(' + variables.v)"),
        holding("size(resource.List('v1', 'configmaps', '', {variables.v: '!'}).items)"),
        holding("http.Get('unknown://' + variables.v).statusCode"),
    ];
    let generating = objects.map(|object| {
        let generate = json!([{"expression": format!("generator.Apply('{TEAM}', [{object}])")}]);
        let switches = json!({"generateExisting": {"enabled": true}});
        ("generatingpolicies", with(common.clone(), [("/generate", generate), ("/evaluation", switches)]))
    });
    let patches = [
        json!({"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'remove', path: '/' + variables.v}]"}}),
        json!({"patchType": "JSONPatch", "jsonPatch": {"expression": "[JSONPatch{op: 'add', path: '/data/a', value: variables.v}]"}}),
    ];
    let mutating = patches.map(|patch| {
        let target = json!({"expression": format!("resource.Get('v1', 'configmaps', '{TEAM}', 'journal')")});
        let switches = json!({"mutateExisting": {"enabled": true}});
        let changes = [("/mutations", json!([patch])), ("/targetMatchConstraints", target), ("/evaluation", switches)];
        ("mutatingpolicies", with(common.clone(), changes))
    });
    generating.into_iter().chain(mutating).collect()
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The debug log and the metrics, and the statuses, records, ledgers and Events whenever the scenario records them.
fn recording(seed: u64, scenario: impl AsyncFn(&mut Stage, &dyn Fn(&Stage))) -> Vec<String> {
    let (log, outputs) = (Log::default(), Mutex::new(Vec::new()));
    let writer = log.clone();
    let subscriber =
        tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(move || writer.clone());
    // While there is only one subscriber, `tracing` lets a thread that lacks it turn a line off for every thread.
    let _second = tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new());
    let _logging = tracing::subscriber::set_default(subscriber.finish());
    let record = |stage: &Stage| {
        let is_output = |key: &Key| key.namespace == HOME || key.resource.starts_with("events") || key.name == "policy";
        let reported = stage.kubectl().select(|object| is_output(&object.key));
        outputs.lock().extend(reported.iter().map(|object| object.value.to_string()));
    };
    play_seed(seed, async |stage| {
        scenario(stage, &record).await;
        outputs.lock().push(stage.cluster.leader().unwrap().metrics.text().unwrap());
    });
    let log = String::from_utf8(log.0.lock().clone()).unwrap();
    outputs.into_inner().into_iter().chain(log.lines().map(str::to_owned)).collect()
}

/// Each policy runs by itself to the point of failing.
fn outputs(seed: u64, kind: &str, value: &str, route: Route, (classic, cel): (&str, &str)) -> Vec<String> {
    recording(seed, async |stage, record| {
        let plural = format!("{}s", kind.to_lowercase());
        stage.define_global_context();
        let objects = json!({"version": "v1", "resource": plural, "namespace": TEAM});
        stage.create(
            &Key::new("globalcontextentries.kyverno.io", "", "all"),
            json!({"spec": {"kubernetesResource": objects}}),
        );
        stage.create(&Key::new(&plural, TEAM, VAULT), json!({"data": {"p": BASE64_STANDARD.encode(value)}}));
        stage.create_journal(TEAM);
        stage.cluster.plane().server.refusing.insert(TEAM.into());
        stage.cluster.plane().server.quotes_requests = true;
        stage.settle().await;

        let rules = classic_rules(&rule_on(route, kind), classic).into_iter();
        let classic = rules.map(|rule| ("clusterpolicies.kyverno.io".to_owned(), json!({"rules": [rule]})));
        let cel =
            cel_policies(kind, cel).into_iter().map(|(plural, spec)| (format!("{plural}.policies.kyverno.io"), spec));
        for (resource, spec) in classic.chain(cel) {
            let policy = Key::new(&resource, "", "policy");
            stage.create(&policy, json!({"spec": spec}));
            stage.until(&format!("this fails: {spec}"), || stage.message(&policy).contains("item fails")).await;
            wait(3).await;
            record(stage);
            stage.delete(&policy);
            wait(1).await;
        }
    })
}

/// The outputs that hold the marker in any of the forms that [`EXPRESSIONS`] give it.
fn leaks(outputs: Vec<String>, marker: &str) -> Vec<String> {
    // Base64 turns each 3 bytes into 4, so these are the starts of the longer encodings.
    let once = BASE64_STANDARD.encode(&marker[..9]);
    let forms = [marker[..9].to_owned(), marker[..9].to_uppercase(), BASE64_STANDARD.encode(&once), once];
    outputs.into_iter().filter(|output| forms.iter().any(|form| output.contains(form))).collect()
}

proptest! {
    #![proptest_config(Config { cases: 3, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 0, ..Config::default() })]

    #[test]
    fn a_secrets_data_reaches_no_output(seed: u64, marker in "zq[a-z]{10}", tail in select(&["", " !", "\n\"x"][..])) {
        for (turn, route) in ROUTES.into_iter().enumerate() {
            let expressions = EXPRESSIONS[(turn + seed as usize % EXPRESSIONS.len()) % EXPRESSIONS.len()];
            let found = leaks(outputs(seed, "Secret", &format!("{marker}{tail}"), route, expressions), &marker);
            prop_assert!(found.is_empty(), "{route:?}, {expressions:?}: {}", found[0]);
        }
    }
}

#[test]
fn a_config_maps_data_is_quoted_in_every_output() {
    let found = leaks(outputs(0, "ConfigMap", "zqmarkerzq", Route::Get, EXPRESSIONS[1]), "zqmarkerzq");
    for output in ["\"conditions\"", "\"requestType\"", "\"note\"", "WARN", "DEBUG"] {
        assert!(found.iter().any(|text| text.contains(output)), "{output}");
    }
}

/// The outputs while a downstream that was made from the marker outlives its rendering: a restart, then a refused
/// edit, release and deletion, and last a deleted trigger that has the marker in an annotation.
fn outputs_of_stored(kind: &str, marker: &str) -> Vec<String> {
    recording(0, async |stage, record| {
        let vault = Key::new(&format!("{}s", kind.to_lowercase()), TEAM, VAULT);
        let body =
            json!({"metadata": {"annotations": {"copy": marker}}, "data": {"p": BASE64_STANDARD.encode(marker)}});
        let (policy, text) = (cluster_policy("policy"), json!("{{base64_decode(held.data.p)}}"));
        let holding = with(rule_on(Route::Get, kind), [("/generate/data/data/value", text.clone())]);
        let naming = with(rule_on(Route::Get, kind), [("/name", json!("named")), ("/generate/name", text)]);
        stage.create(&vault, body);
        stage.apply("policy", [holding, naming]);
        stage.settle().await;
        assert!(stage.exists(&config_map(TEAM, marker)));

        let plain = generate_rule("out", json!({"kinds": ["Namespace"], "names": [TEAM]}));
        stage.cluster.plane().server.refusing.insert(TEAM.into());
        stage.cluster.plane().server.quotes_requests = true;
        stage.while_down(async |stage| stage.apply("policy", [plain.clone()])).await;
        assert!(!stage.exists(&config_map(TEAM, marker)) && stage.message(&policy).contains("cannot update"));
        record(stage);

        stage.apply("policy", [with(plain, [("/generate/namespace", json!("team-b"))])]);
        stage.until("the release is refused", || stage.message(&policy).contains("cannot remove")).await;
        wait(3).await;
        record(stage);

        let on_delete = generate_rule("last", json!({"kinds": [kind], "names": [VAULT], "operations": ["DELETE"]}));
        stage.apply("policy", [with(on_delete, [("/generate/data/data/value", json!("{{length(request.object)}}"))])]);
        stage.settle().await;
        stage.delete(&vault);
        stage.settle().await;
        record(stage);
    })
}

#[test]
fn what_was_made_from_a_secret_stays_hidden_when_its_rendering_is_gone() {
    let marker = "zqmarkerzq";
    assert_eq!(leaks(outputs_of_stored("Secret", marker), marker), [""; 0]);
    let found = leaks(outputs_of_stored("ConfigMap", marker), marker);
    for output in ["deleted ConfigMap", "cannot remove", "admissionRequest"] {
        assert!(found.iter().any(|text| text.contains(output)), "{output}");
    }
}
