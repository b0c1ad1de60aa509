//! How long a healthy policy takes to serve a new namespace, alone and then beside a policy that misbehaves.

use std::net::TcpListener;
use std::thread::sleep;
use std::time::Duration;

use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::{Cost, median};
use crate::report::{Report, time};
use crate::subject;
use crate::tenants::{Downstream, addresses, names, time_to_serve};
use crate::writes::time_until_written;

const SAMPLES: usize = 30;
/// Spreads the samples out, so that they cannot all fall into one pause of the neighbour's.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(100);
const ALLOWED_RATIO: f64 = 5.0;
/// The neighbour's name, and the label of its namespaces.
const NEIGHBOUR: &str = "neighbour";

/// Each evaluation compares every one of a thousand names with all the others.
pub fn run_costly(size: usize, report: &mut Report) {
    run_beside(size, report, |cluster, _| {
        cluster.config_map("default", "names", &json!(names("user", 0..1_000)).to_string());
        let context = json!([
            {"name": "list", "configMap": {"namespace": "default", "name": "names"}},
            {"name": "users", "variable": {"jmesPath": "parse_json(list.data.value)"}},
        ]);
        let is_repeated =
            json!({"key": "{{ length(users[?@ == '{{element}}']) }}", "operator": "GreaterThan", "value": 1});
        let each = json!({
            "list": "users", "preconditions": {"all": [is_repeated]},
            "apiVersion": "v1", "kind": "ConfigMap", "namespace": "default", "name": "{{element}}", "data": {},
        });
        let rule = neighbours_rule().with("context", context).generate("foreach", json!([each]));
        cluster.await_message(&cluster.submit_policy(NEIGHBOUR, [rule]), &["slowed down"]);
    });
}

/// An admission webhook never answers for its writes.
pub fn run_hung(size: usize, report: &mut Report) {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    run_beside(size, report, |cluster, _| {
        let webhook = |name: &str, kind, seconds: u32| {
            json!({
                "name": format!("{name}.example.com"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
                "rules": [resource_rule(kind, &["CREATE"])], "timeoutSeconds": seconds,
            })
        };
        // The second gives up quickly, and so shows when both are in force.
        let webhooks = [webhook("silent", LIMIT_RANGE, 10), webhook("probe", QUOTA, 1)];
        cluster.api.create(&WEBHOOKS.named("silent"), json!({"webhooks": webhooks}));
        let probe = || cluster.api.try_create(&QUOTA.at("default", "probe"), "?dryRun=All", json!({}));
        eventually("the webhook is called", || probe().code >= 500);
        cluster.await_message(&cluster.submit_policy(NEIGHBOUR, [limit_range("Container")]), &["slowed down"]);
    });
}

/// The API server refuses each of its writes as invalid.
pub fn run_refused(size: usize, report: &mut Report) {
    run_beside(size, report, |cluster, _| {
        cluster.await_message(&cluster.submit_policy(NEIGHBOUR, [limit_range("Nonsense")]), &["Nonsense"]);
    });
}

/// The conversion webhook of the kind that it has made goes down, and then the policy is edited.
pub fn run_broken_kind(size: usize, report: &mut Report) {
    run_beside(size, report, |cluster, namespaces| {
        let crd = cluster.define_widgets();
        cluster.grant(WIDGET, READ_AND_WRITE);
        let served = with_storage(cluster.api.field(&crd, "/spec/versions/0"), "v1", false);
        let versions = json!([with_storage(served.clone(), "v1beta1", true), served]);
        cluster.api.patch(&crd, json!({"spec": {"versions": versions}}));
        let widget = |size: u32| Downstream::new(WIDGET, "widget", json!({"spec": {"size": size}}));
        let submit =
            |size| cluster.submit_policy(NEIGHBOUR, [neighbours_rule().data(WIDGET, "widget", widget(size).body)]);
        time_until_written(cluster, &addresses(&[widget(1)], namespaces), || drop(submit(1)));

        let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{closed}")}});
        cluster.api.patch(&crd, json!({"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}));
        eventually("the kind is broken", || {
            cluster.api.send("GET", &widget(1).at(&namespaces[0]).path(), None).code >= 400
        });
        cluster.await_message(&submit(2), &["conversion webhook"]);
    });
}

fn with_storage(mut version: Value, name: &str, is_storage: bool) -> Value {
    (version["name"], version["storage"]) = (name.into(), is_storage.into());
    version
}

fn neighbours_rule() -> Rule {
    Rule::for_namespaces(NEIGHBOUR, NEIGHBOUR).generate_existing()
}

fn limit_range(limited_type: &str) -> Rule {
    neighbours_rule().data(LIMIT_RANGE, "limits", json!({"spec": {"limits": [{"type": limited_type}]}}))
}

/// `misbehave` returns once the neighbour's status shows its trouble.
fn run_beside(size: usize, report: &mut Report, misbehave: impl FnOnce(&Cluster, &[String])) {
    let cluster = subject::started();
    let (namespaces, labels) = (names(NEIGHBOUR, 0..size), json!({"metadata": {"labels": {NEIGHBOUR: "true"}}}));
    Clients::administrator(&cluster)
        .each(&namespaces, |api, name| drop(api.create(&NAMESPACE.named(name), labels.clone())));
    let wanted = [Downstream::config_map("healthy")];
    cluster.policy("healthy", [wanted[0].data_rule()]);
    cluster.settle();

    let mut measure = |phase: &str| {
        let serve = |name: &String| {
            sleep(BETWEEN_SAMPLES);
            time_to_serve(&cluster, &wanted, name)
        };
        let mut samples = Vec::new();
        let cost = Cost::amid_calls(&cluster, || {
            samples.extend(names(phase, 0..SAMPLES).iter().map(serve));
            median(samples.clone())
        });
        report.phase(&format!("New namespace {phase}, median of {SAMPLES}"), &cost);
        report.note(format!("The slowest {phase}: {}", time(*samples.iter().max().unwrap())));
        cost.time
    };
    let alone = measure("alone");
    misbehave(&cluster, &namespaces);
    let ratio = measure("beside").div_duration_f64(alone);
    report.check(ratio <= ALLOWED_RATIO, format!("Beside over alone: {ratio:.2}, with {ALLOWED_RATIO} allowed"));
    report.check(cluster.message(&CLUSTER_POLICY.named(NEIGHBOUR)) != "Ready", "The neighbour is still in trouble");
}
