//! The commands reach a cluster in the ways that kubectl does.

use std::fs;
use std::process::Command;

use crate::fixtures::*;
use crate::support::tunnel::Tunnel;

/// Runs `offshoot status` with the administrator's kubeconfig, as `change` leaves it. The error is what it printed.
fn status(cluster: &Cluster, environment: &[(&str, &str)], change: impl FnOnce(&mut Value)) -> Result<(), String> {
    let mut config: Value = serde_json::from_slice(&fs::read(&cluster.plane.kubeconfig).unwrap()).unwrap();
    change(&mut config);
    let file = cluster.plane.directory().join("changed.kubeconfig");
    fs::write(&file, config.to_string()).unwrap();
    let files = std::env::join_paths([cluster.plane.directory().join("absent.kubeconfig"), file]).unwrap();
    let mut command = Command::new(&cluster.launch.program);
    command.arg("status").env_clear().env("KUBECONFIG", files).envs(environment.iter().copied());
    let output = command.output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

#[test]
fn a_plugin_runs_once_and_is_named_if_it_is_missing() {
    let cluster = installed();
    let runs = cluster.plane.directory().join("runs");
    let use_plugin = |command: &'static str| {
        let runs = runs.clone();
        move |config: &mut Value| {
            let (user, version) = (&mut config["users"][0]["user"], "client.authentication.k8s.io/v1");
            let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": user["token"]}});
            let arguments = json!(["-c", r#"echo run >> "$1"; echo "$2""#, "plugin", runs, answer.to_string()]);
            *user = json!({"exec": {"apiVersion": version, "command": command, "args": arguments, "interactiveMode": "Never"}});
        }
    };

    assert_eq!(status(&cluster, &[], use_plugin("/bin/sh")), Ok(()));
    assert_eq!(fs::read_to_string(&runs).unwrap(), "run\n");
    let refusal = status(&cluster, &[], use_plugin("/absent/example-login")).unwrap_err();
    assert!(refusal.contains("credential plugin /absent/example-login"), "{refusal}");
}

#[test]
fn a_kubeconfig_that_impersonates_has_only_that_users_rights() {
    let cluster = installed();
    let as_alice = |groups: Value| {
        move |config: &mut Value| {
            let user = &mut config["users"][0]["user"];
            (user["as"], user["as-groups"]) = ("alice".into(), groups);
        }
    };
    let refusal = status(&cluster, &[], as_alice(json!([]))).unwrap_err();
    assert!(refusal.contains("alice"), "{refusal}");
    assert_eq!(status(&cluster, &[], as_alice(json!(["system:masters"]))), Ok(()));
}

#[test]
fn proxies_are_used_where_kubectl_uses_them() {
    let cluster = installed();
    let tunnel = Tunnel::to(&cluster.plane.server).unwrap();
    let [http, socks] = ["http://user:word@", "socks5://"].map(|start| format!("{start}{}", tunnel.address));
    let port = cluster.plane.server.rsplit(':').next().unwrap();
    // The environment's proxy is not for loopback, which Linux also reaches by the unspecified address.
    let elsewhere = json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "127.0.0.1"});
    let cases = [
        (vec![("NO_PROXY", "*")], json!({"proxy-url": http}), Some("Basic dXNlcjp3b3Jk")),
        (vec![], json!({"proxy-url": socks}), Some("socks5")),
        (vec![("HTTPS_PROXY", &*tunnel.address)], elsewhere.clone(), Some("CONNECT 0.0.0.0")),
        (vec![("https_proxy", &*http), ("NO_PROXY", "example.com,0.0.0.0/8")], elsewhere, None),
        (vec![("HTTPS_PROXY", &*http)], json!({}), None),
    ];
    for (environment, settings, expected) in cases {
        let add = |config: &mut Value| {
            config["clusters"][0]["cluster"].as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        };
        assert_eq!(status(&cluster, &environment, add), Ok(()), "{environment:?} {settings}");
        let requests = std::mem::take(&mut *tunnel.requests.lock());
        assert_eq!(requests.is_empty(), expected.is_none(), "{environment:?} {settings}");
        assert!(requests.iter().all(|request| request.contains(expected.unwrap())), "{requests:?}");
    }
}
