//! `deploy/monitoring`: the alerts, their runbooks and the dashboard.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;

use crate::fixtures::installs::read_yaml;
use crate::fixtures::*;
use crate::support::prometheus::{JOB, Prometheus};

fn each<'a>(value: &'a Value, list: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    value[list].as_array().into_iter().flatten()
}

fn alerts() -> Vec<Value> {
    each(&read_yaml("deploy/monitoring/alerts.yaml"), "groups")
        .flat_map(|group| each(group, "rules"))
        .cloned()
        .collect()
}

/// As Grafana would send them.
fn dashboard_queries() -> Vec<String> {
    let dashboard = fs::read_to_string(project_path("deploy/monitoring/dashboard.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = each(&dashboard, "panels").flat_map(|panel| each(panel, "panels").chain([panel]));
    let targets = panels.flat_map(|panel| each(panel, "targets")).map(|target| target["expr"].as_str().unwrap());
    let variables = each(&dashboard["templating"], "list").filter(|variable| variable["type"] == "query");
    let label_values = Regex::new(r"^label_values\((.+), (\w+)\)$").unwrap();
    let choices =
        variables.map(|variable| label_values.replace(variable["query"].as_str().unwrap(), "count by ($2) ($1)"));
    let queries = targets.map(Into::into).chain(choices);
    queries.map(|query| query.replace("$job", JOB).replace("$__rate_interval", "1m")).collect()
}

/// The series that the alerts read. A label matched by pattern, such as an error's code, need not have appeared yet.
fn alert_selectors() -> Vec<String> {
    let selector = Regex::new(r"\b(offshoot_\w+|up\b)(\{[^}~]*\})?").unwrap();
    let in_alert = |alert: &Value| {
        selector.find_iter(alert["expr"].as_str().unwrap()).map(|found| found.as_str().to_owned()).collect::<Vec<_>>()
    };
    alerts().iter().flat_map(in_alert).collect()
}

#[test]
fn the_alerts_pass_their_unit_tests() {
    for arguments in [["check", "rules", "alerts.yaml"], ["test", "rules", "alerts-test.yaml"]] {
        let mut promtool = tools::command("promtool").unwrap();
        let output = promtool.args(arguments).current_dir(project_path("deploy/monitoring")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&[output.stdout, output.stderr].concat()));
    }
}

#[test]
fn every_alert_has_a_runbook_and_is_tested_firing_and_quiet() {
    let runbooks = fs::read_to_string(project_path("docs/runbooks.md")).unwrap();
    let unit_tests = read_yaml("deploy/monitoring/alerts-test.yaml");
    let cases: Vec<_> = each(&unit_tests, "tests").flat_map(|test| each(test, "alert_rule_test")).collect();

    for alert in alerts() {
        let name = alert["alert"].as_str().unwrap();
        let own_cases = cases.iter().filter(|case| case["alertname"] == name);
        let fires: BTreeSet<_> = own_cases.map(|case| each(case, "exp_alerts").next().is_some()).collect();
        assert_eq!(fires, [false, true].into(), "{name} needs a case that fires and one that does not");
        assert!(runbooks.contains(&format!("\n## {name}\n")), "{name} has no runbook");
    }
}

#[test]
fn every_query_finds_series_in_a_prometheus_that_scrapes_the_controller() {
    let cluster = running();
    let prometheus = Prometheus::scraping(cluster.controller(), cluster.plane.directory()).unwrap();
    // Work shows in a rate only if a scrape came before it.
    eventually("the first scrape", || prometheus.values("up").unwrap() == [1.0]);

    cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    cluster.namespace("shop", &["team"]);
    cluster.await_value(&CONFIG_MAP.at("shop", "settings"), "ours");

    let queries = dashboard_queries();
    assert!(!queries.is_empty());
    for query in queries.into_iter().chain(alert_selectors()) {
        eventually(&format!("{query} gives a number"), || {
            prometheus.values(&query).unwrap().iter().any(|value| value.is_finite())
        });
    }
}
