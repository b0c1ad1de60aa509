//! The binary as the Deployment starts it: no kubeconfig, a mounted token, any user, and a root with only the image.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::fixtures::installs::*;
use crate::fixtures::*;
use crate::support::api::JSON;
use crate::support::controller::fetch;
use crate::support::process::{Process, output_of};
use crate::support::tools::Sources;
use crate::support::wait::eventually_within;

const PROGRAM: &str = env!("CARGO_BIN_EXE_offshoot");
const MOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// As OpenShift would choose one.
const USER: &str = "1000680000";
/// The API server remembers a token's verdict for ten seconds, and the controller reads its token once a minute.
const ROTATION: Duration = Duration::from_secs(120);
const IS_APART: &str = "OFFSHOOT_TEST_HAS_ITS_OWN_NETWORK";

#[test]
fn it_runs_as_its_pod_would() {
    if std::env::var_os(IS_APART).is_some() {
        return run_as_a_pod();
    }
    // It listens on every address, so the whole test runs again where there is only loopback, and nothing to install from.
    Sources::from_environment().unwrap().tools().unwrap();
    let mut apart = tools::command("bwrap").unwrap();
    apart.args(["--unshare-net", "--die-with-parent", "--dev-bind", "/", "/"]).env(IS_APART, "1");
    apart.arg(std::env::current_exe().unwrap()).args([
        "--exact",
        "in_cluster::it_runs_as_its_pod_would",
        "--nocapture",
    ]);
    assert!(output_of(&mut apart).unwrap().contains("1 passed"));
}

/// Puts a token into the mount as the kubelet does. It is void once the returned Secret is gone.
fn mount_token(cluster: &Cluster, mount: &Path, name: &str) -> Address {
    let anchor = SECRET.at(OWN_NAMESPACE, name);
    cluster.api.create(&anchor, json!({}));
    let request = json!({"spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": name}}});
    let path = format!("{}/token", SERVICE_ACCOUNT.at(OWN_NAMESPACE, "offshoot").path());
    let reply = cluster.api.send("POST", &path, Some((JSON, &request))).accepted();
    fs::write(mount.join("next"), reply["status"]["token"].as_str().unwrap()).unwrap();
    fs::rename(mount.join("next"), mount.join("token")).unwrap();
    anchor
}

fn container(cluster: &Cluster, mount: &Path) -> Command {
    let pod = &kustomize(&project_path("deploy/base"))["Deployment/offshoot"]["spec"]["template"]["spec"];
    assert_eq!(pod["automountServiceAccountToken"], true);
    let mut command = tools::command("bwrap").unwrap();
    command.args([
        "--unshare-user",
        "--uid",
        USER,
        "--gid",
        "0",
        "--cap-drop",
        "ALL",
        "--die-with-parent",
        "--clearenv",
    ]);
    let linked = output_of(Command::new("ldd").arg(PROGRAM)).unwrap();
    for library in linked.split_whitespace().filter(|word| word.starts_with('/')) {
        let in_the_image = ["/ld-linux", "/libc.so", "/libm.so", "/libgcc_s.so"];
        assert!(in_the_image.iter().any(|name| library.contains(name)), "the image has no {library}");
        command.args(["--ro-bind", library, library]);
    }
    command.args(["--ro-bind", PROGRAM, "/usr/local/bin/offshoot", "--ro-bind", "/proc", "/proc", "--dev", "/dev"]);
    command.arg("--ro-bind").arg(mount).args([MOUNT, "--remount-ro", "/"]);
    let port = cluster.plane.server.rsplit(':').next().unwrap();
    for (name, value) in [("KUBERNETES_SERVICE_HOST", "127.0.0.1"), ("KUBERNETES_SERVICE_PORT", port), ("HOME", "/")] {
        command.args(["--setenv", name, value]);
    }
    for variable in pod["containers"][0]["env"].as_array().unwrap() {
        assert_eq!(variable["valueFrom"]["fieldRef"]["fieldPath"], "metadata.namespace");
        command.args(["--setenv", variable["name"].as_str().unwrap(), OWN_NAMESPACE]);
    }
    let arguments = pod["containers"][0]["args"].as_array().unwrap().iter().map(|word| word.as_str().unwrap());
    command.arg("/usr/local/bin/offshoot").args(arguments.map(|word| word.replace("$(POD_NAMESPACE)", OWN_NAMESPACE)));
    command
}

fn run_as_a_pod() {
    let (cluster, mount) = (installed(), tempfile::tempdir().unwrap());
    fs::copy(cluster.plane.directory().join("ca.crt"), mount.path().join("ca.crt")).unwrap();
    fs::write(mount.path().join("namespace"), OWN_NAMESPACE).unwrap();
    let first_token = mount_token(&cluster, mount.path(), "first");
    let mut pod =
        Process::spawn(&mut container(&cluster, mount.path()), cluster.plane.directory().join("pod.log")).unwrap();
    let is_ready = |host: &str| fetch(&format!("http://{host}:8000/readyz")).is_ok();
    pod.await_start(|_| is_ready("127.0.0.1")).unwrap();
    assert!(is_ready("[::1]"), "{:?}", TcpStream::connect("[::1]:8000"));
    cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);

    cluster.api.delete(&first_token);
    eventually_within(ROTATION, "a replica whose token is void is not ready", || !is_ready("127.0.0.1"));
    assert!(fetch("http://127.0.0.1:8000/healthz").is_ok());

    mount_token(&cluster, mount.path(), "second");
    eventually_within(ROTATION, "it has taken up the new token", || is_ready("127.0.0.1"));
    cluster.namespace("shop", &["team"]);
    cluster.await_value(&CONFIG_MAP.at("shop", "settings"), "ours");
}
