//! The harness itself. If it missed calls, every test of silence would pass.

use std::net::TcpListener;
use std::process::Command;

use crate::fixtures::*;
use crate::support::cluster::controller_token;
use crate::support::process::{Process, on_free_ports};

#[test]
fn the_audit_log_shows_the_controllers_calls_without_watches_and_leases() {
    let cluster = installed();
    let as_controller = cluster.api.with_token(&controller_token(&cluster.api));
    cluster.namespace("closed", &[]);
    cluster.refuse_config_maps("closed");
    let downstream = CONFIG_MAP.at("default", "made");

    as_controller.create(&LEASE.at(OWN_NAMESPACE, "leader"), json!({}));
    as_controller.send("GET", &format!("{}?watch=true&timeoutSeconds=1", CONFIG_MAP.path("default")), None).accepted();
    as_controller.create(&CONFIG_MAP.at(OWN_NAMESPACE, "ledger"), json!({}));
    as_controller.create(&downstream, json!({}));
    as_controller.try_create(&CONFIG_MAP.at("closed", "made"), "", json!({}));
    as_controller.get(&NAMESPACE.named("closed"));
    as_controller.delete(&downstream);

    eventually("the last call is logged", || cluster.audit().all().downstream_deletes().count() == 1);
    let calls = cluster.audit().all();
    assert_eq!(calls.verbs(), ["create", "create", "create", "get", "delete"]);
    assert_eq!(calls.downstream_writes().verbs(), ["create", "create", "delete"]);
    assert_eq!(calls.on(&downstream).verbs(), ["create", "delete"]);
    assert_eq!(calls.in_namespace("closed").verbs(), ["create", "get"]);
    assert_eq!(calls.on(&CONFIG_MAP.at("closed", "made")).matching(|call| call.code == 403).count(), 1);
    cluster.audit().since(cluster.audit().mark()).assert_none();

    let directory = cluster.plane.directory().to_owned();
    drop(cluster);
    assert!(!directory.exists());
}

#[test]
fn a_server_that_loses_its_port_is_started_on_another() {
    let mut rival = None;
    let server = on_free_ports(|[port]| {
        rival.get_or_insert_with(|| TcpListener::bind(("127.0.0.1", port)));
        Ok(TcpListener::bind(("127.0.0.1", port))?)
    });
    assert_ne!(server.unwrap().local_addr().unwrap(), rival.unwrap().unwrap().local_addr().unwrap());
}

#[test]
fn a_server_that_ends_early_is_reported_with_its_log() {
    let directory = tempfile::tempdir().unwrap();
    let mut failing = Command::new("sh");
    let mut process =
        Process::spawn(failing.args(["-c", "echo bad flag; exit 3"]), directory.path().join("log")).unwrap();
    let error = process.await_start(|_| false).unwrap_err().to_string();
    assert!(error.contains("bad flag"), "{error}");
}
