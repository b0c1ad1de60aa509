//! The simulation's API server answers as the real one does.

#[allow(dead_code, unused_imports, reason = "the simulation uses more of it")]
#[path = "../../../src/simulation/server/mod.rs"]
mod server;
mod sides;

use sides::{Session, Side};

use crate::fixtures::{plane::Plane, *};

const NAMESPACES: &str = "/api/v1/namespaces";
const MAPS: &str = "/api/v1/namespaces/shop/configmaps";
const SECRETS: &str = "/api/v1/namespaces/shop/secrets";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

#[test]
fn the_simulated_server_answers_as_the_real_one_does() {
    let plane = Plane::start().unwrap();
    let [real, simulated] = [Side::Real(plane.api.clone()), Side::simulated()].map(|side| {
        let mut session = Session::on(side);
        session.call("POST", NAMESPACES, named("shop"));
        versions_and_preconditions(&mut session);
        lists_and_watches(&mut session);
        times_of_writes(&mut session);
        refusals(&mut session);
        custom_kinds(&mut session);
        terminating_namespace(&mut session);
        session.answers
    });
    let differences: Vec<String> = std::iter::zip(&real, &simulated)
        .filter(|(real, simulated)| real != simulated)
        .map(|((call, real), (_, simulated))| format!("{call}\n       real: {real}\n  simulated: {simulated}"))
        .collect();
    assert!(differences.is_empty() && real.len() == simulated.len(), "{}", differences.join("\n"));
}

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

fn versions_and_preconditions(session: &mut Session) {
    let one = format!("{MAPS}/one");
    session.call("GET", &one, Value::Null);
    session.call("PUT", &one, named("one"));
    session.call("POST", "/api/v1/namespaces/nowhere/configmaps", named("one"));
    session.call("POST", &format!("{MAPS}?dryRun=All"), named("one"));
    let first = session.call("POST", MAPS, named("one"));
    session.call("POST", MAPS, named("one"));
    session.call("POST", &format!("{MAPS}?dryRun=All"), named("one"));
    session.call("PUT", &one, first.clone());

    let mut edited = first.clone();
    edited["data"] = json!({"key": "value"});
    session.call("PUT", &format!("{one}?dryRun=All"), edited.clone());
    session.call("PUT", &one, edited.clone());
    session.call("PUT", &one, edited);
    session.call("PUT", &one, json!({"metadata": {"name": "one", "uid": "another"}}));
    let stale = json!({"resourceVersion": first["metadata"]["resourceVersion"]});
    session.call("DELETE", &one, json!({"preconditions": stale}));
    session.call("DELETE", &one, json!({"preconditions": {"uid": "another"}}));

    session.call("PATCH", &one, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    session.call("DELETE", &one, json!({"preconditions": {"uid": first["metadata"]["uid"]}}));
    session.call("GET", &one, Value::Null);
    session.call("POST", MAPS, named("one"));
    session.call("PATCH", &one, json!({"data": {"key": "while terminating"}}));
    session.call("PATCH", &one, json!({"metadata": {"finalizers": null}}));
    session.call("GET", &one, Value::Null);
    session.call("DELETE", &one, Value::Null);
}

fn lists_and_watches(session: &mut Session) {
    let start = session.call("GET", MAPS, Value::Null)["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
    let labelled = |name: &str, team: &str| json!({"metadata": {"name": name, "labels": {"team": team}}});
    for (name, team) in [("c", "red"), ("a", "red"), ("b", "blue")] {
        session.call("POST", MAPS, labelled(name, team));
    }
    session.call("POST", MAPS, named("d"));
    for selector in ["team", "!team", "team%3Dred", "team!%3Dred", "team+in+(red,green)", "team+notin+(red),team"] {
        session.call("GET", &format!("{MAPS}?labelSelector={selector}"), Value::Null);
    }
    session.call("GET", "/api/v1/configmaps?fieldSelector=metadata.name%3Db,metadata.namespace%3Dshop", Value::Null);

    let page = session.call("GET", &format!("{MAPS}?limit=2"), Value::Null);
    session.call("DELETE", &format!("{MAPS}/c"), Value::Null);
    let token = page["metadata"]["continue"].as_str().unwrap();
    session.call("GET", &format!("{MAPS}?limit=2&continue={token}"), Value::Null);

    session.call("PATCH", &format!("{MAPS}/a"), json!({"data": {"key": "value"}}));
    session.call("PATCH", &format!("{MAPS}/a"), labelled("a", "blue"));
    session.call("PATCH", &format!("{MAPS}/b"), labelled("b", "red"));
    session.watch(&format!("{MAPS}?labelSelector=team%3Dred"), &start);
    session.watch_amid_writes_to(&format!("{MAPS}/d"), &format!("{MAPS}?fieldSelector=metadata.name%3Dc"), &start);
}

fn times_of_writes(session: &mut Session) {
    let timed = format!("{MAPS}/timed");
    let body = json!({"metadata": {"name": "timed", "labels": {"a": "1", "b": "1"}}, "data": {"x": "1", "y": "1"}});
    session.call("POST", MAPS, body);
    let edits = [
        ("user", json!({"metadata": {"labels": {"a": null}}})),
        ("user", json!({"data": {"x": "2"}})),
        ("other", json!({"data": {"x": "2"}})),
        ("other", json!({"data": {"y": "2"}})),
        ("user", json!({"data": {"y": null}})),
    ];
    for (manager, patch) in edits {
        session.patch_a_second_later(&timed, manager, patch);
    }
}

fn refusals(session: &mut Session) {
    let frozen = format!("{MAPS}/frozen");
    session.call("POST", MAPS, json!({"metadata": {"name": "frozen"}, "immutable": true, "data": {"key": "1"}}));
    session.call("PATCH", &frozen, json!({"data": {"key": "2"}}));
    session.call("PATCH", &frozen, json!({"immutable": false}));
    session.call("PATCH", &frozen, json!({"metadata": {"labels": {"still": "allowed"}}}));
    session.call("POST", SECRETS, named("typed"));
    session.call("PATCH", &format!("{SECRETS}/typed"), json!({"type": "example.com/other"}));
    session.call("POST", &format!("{MAPS}?fieldValidation=Strict"), json!({"metadata": {"name": "typo"}, "dta": {}}));

    let (quotas, full) = ("/api/v1/namespaces/shop/resourcequotas", json!({"count/secrets": "1"}));
    session.call("POST", quotas, json!({"metadata": {"name": "objects"}, "spec": {"hard": full}}));
    session.call("PATCH", &format!("{quotas}/objects/status"), json!({"status": {"hard": full, "used": full}}));
    session.call_until(403, "POST", &format!("{SECRETS}?dryRun=All"), named("another"));
    session.call("POST", &format!("{SECRETS}?dryRun=All"), named("typed"));
    session.call("PATCH", &format!("{SECRETS}/typed"), json!({"data": {"key": "dmFsdWU="}}));

    let guarded = "/api/v1/namespaces/guarded/configmaps";
    session.call("POST", NAMESPACES, named("guarded"));
    session.call("POST", guarded, named("earlier"));
    session.refuse_writes_in("guarded");
    session.call_until(403, "POST", &format!("{guarded}?dryRun=All"), named("later"));
    session.call("POST", guarded, named("earlier"));
    session.call("PATCH", &format!("{guarded}/earlier"), json!({"data": {"key": "value"}}));
    session.call("DELETE", &format!("{guarded}/earlier"), Value::Null);
}

fn custom_kinds(session: &mut Session) {
    let crd = |versions: &[&str]| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": schema, "subresources": {"status": {}}});
        let (names, versions) = (json!({"kind": "Gear", "plural": "gears"}), versions.iter().map(version));
        let spec = json!({"group": "a.example", "scope": "Namespaced", "names": names, "versions": Value::from_iter(versions)});
        json!({"metadata": {"name": "gears.a.example"}, "spec": spec})
    };
    let [gears, gears_v2] = ["v1", "v2"].map(|version| format!("/apis/a.example/{version}/namespaces/shop/gears"));
    let (definition, big) = (format!("{CRDS}/gears.a.example"), format!("{gears}/big"));
    let gear = |name: &str| json!({"apiVersion": "a.example/v1", "kind": "Gear", "metadata": {"name": name}, "spec": {"teeth": 1}, "status": {"seen": 1}});
    session.call("GET", &gears, Value::Null);
    session.call("POST", CRDS, crd(&["v1"]));
    session.call_until(200, "GET", &gears, Value::Null);
    session.call("POST", &gears, gear("big"));
    session.watch_from_long_ago(&format!("{gears}?labelSelector=team"));
    session.call("PUT", &big, gear("big"));
    session.call("PATCH", &big, json!({"spec": {"teeth": 2}, "status": {"seen": 2}}));
    session.call("PATCH", &big, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    session.patch_a_second_later(
        &format!("{big}/status"),
        "user",
        json!({"spec": {"teeth": 3}, "status": {"seen": 3}}),
    );

    session.call("GET", &gears_v2, Value::Null);
    session.call("PATCH", &definition, crd(&["v1", "v2"]));
    session.call_until(200, "GET", &format!("{gears_v2}/big"), Value::Null);

    session.call("DELETE", &definition, Value::Null);
    session.await_terminating(&big);
    session.call_until(403, "POST", &format!("{gears}?dryRun=All"), gear("small"));
    session.call("PATCH", &big, json!({"metadata": {"finalizers": null}}));
    session.call_until(404, "GET", &definition, Value::Null);
    session.call_until(404, "GET", &gears, Value::Null);
}

fn terminating_namespace(session: &mut Session) {
    let (shop, held) = (format!("{NAMESPACES}/shop"), format!("{MAPS}/d"));
    session.call("PATCH", &held, json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    session.call("DELETE", &shop, Value::Null);
    session.call_until(403, "POST", &format!("{MAPS}?dryRun=All"), named("late"));
    session.await_terminating(&held);
    session.call_until(404, "GET", &format!("{MAPS}/a"), Value::Null);
    session.call("GET", &shop, Value::Null);
    session.call("PATCH", &held, json!({"metadata": {"finalizers": null}}));
    session.call_until(404, "GET", &shop, Value::Null);
}
