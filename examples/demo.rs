//! Shows Offshoot at work on a throw-away local control plane: `cargo run --example demo [-- --keep | --empty]`.
#![allow(clippy::expect_used, clippy::panic, reason = "the harness ends the demo when a step does not happen")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::collections::BTreeMap;
use std::os::unix::fs::symlink;
use std::path::{self, Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Result, ensure};
use clap::Parser;
use serde_json::{Value, json};

use support::{CLUSTER_POLICY, Cluster, NAMESPACE, NETWORK_POLICY, OWN_NAMESPACE, SECRET, project_path};

const NAMESPACES: usize = 100;
const QUOTA_POLICY: &str = r#"apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: quota
  annotations:
    offshoot.dev/waves: "[{count: 5, wait: 2s}, {percent: 25, wait: 2s}]"
spec:
  rules:
    - name: memory
      match: {any: [{resources: {kinds: [Namespace], names: ["team-*"]}}]}
      generate:
        generateExisting: true
        synchronize: true
        apiVersion: v1
        kind: ResourceQuota
        namespace: "{{ request.object.metadata.name }}"
        name: memory
        data: {spec: {hard: {requests.memory: 4Gi}}}
"#;

/// Shows Offshoot at work on a throw-away local control plane
#[derive(Parser)]
struct Options {
    /// Stay up afterwards, for your own kubectl
    #[arg(long)]
    keep: bool,
    /// Skip the tour, and stay up with Offshoot running and no policy, as docs/tutorial.md needs
    #[arg(long)]
    empty: bool,
}

fn main() -> Result<ExitCode> {
    // Cargo builds no binary for an example, so the demo is also `offshoot`, through a link of that name.
    if env::args_os().next().is_some_and(|program| Path::new(&program).ends_with("offshoot")) {
        return Ok(offshoot::cli::main());
    }
    let options = Options::parse();

    heading("Starting etcd, kube-apiserver and kube-controller-manager on loopback, and installing deploy/base");
    let mut cluster = Cluster::install(PathBuf::new())?;
    link_programs(&mut cluster)?;
    if options.empty {
        cluster.try_start()?;
    } else {
        tour(&mut cluster)?;
    }
    if options.keep || options.empty {
        stay_up(&cluster)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The folder that holds `offshoot` and `kubectl`.
fn programs(cluster: &Cluster) -> PathBuf {
    cluster.plane.directory().join("bin")
}

fn link_programs(cluster: &mut Cluster) -> Result<()> {
    let folder = programs(cluster);
    fs::create_dir(&folder)?;
    cluster.launch.program = folder.join("offshoot");
    symlink(env::current_exe()?, &cluster.launch.program)?;
    Ok(symlink(path::absolute(cluster.plane.kubectl_path())?, folder.join("kubectl"))?)
}

fn tour(cluster: &mut Cluster) -> Result<()> {
    // So that the commands shown name their files as a user would.
    env::set_current_dir(project_path(""))?;
    set_up(cluster)?;
    show_generation(cluster)?;
    show_repair(cluster)?;
    env::set_current_dir(cluster.plane.directory())?;
    show_rollout(cluster)?;
    show_failure(cluster)?;
    show_records(cluster)
}

fn set_up(cluster: &mut Cluster) -> Result<()> {
    heading("Granting access to Secrets, starting Offshoot and applying two policies");
    kubectl(cluster, "apply -f examples/secrets-role.yaml")?;
    cluster.await_right("watch", "", "secrets");
    cluster.try_start()?;
    kubectl(cluster, "create namespace platform")?;
    kubectl(cluster, "-n platform create secret generic registry-credentials --from-literal=token=example")?;
    kubectl(cluster, "apply -f examples/default-deny.yaml -f examples/registry-credentials.yaml")?;
    kubectl(cluster, "wait --for=condition=Ready clusterpolicies --all")
}

fn show_generation(cluster: &Cluster) -> Result<()> {
    heading("A team's namespace gets its NetworkPolicy and Secret");
    kubectl(cluster, "create namespace payments")?;
    kubectl(cluster, "label namespace payments example.com/team=payments")?;
    cluster.api.await_object(&NETWORK_POLICY.at("payments", "default-deny"));
    cluster.api.await_object(&SECRET.at("payments", "registry-credentials"));
    kubectl(cluster, "-n payments get networkpolicies,secrets")?;
    offshoot(cluster, "explain namespace/payments", 0)
}

fn show_repair(cluster: &Cluster) -> Result<()> {
    heading("Somebody allows all egress, and Offshoot puts the NetworkPolicy back");
    let tamper = r#"-n payments patch networkpolicy default-deny --type=merge -p '{"spec":{"egress":[{}]}}'"#;
    kubectl(cluster, &format!("{tamper} -o 'jsonpath={{.spec}}'"))?;
    cluster.api.await_field(&NETWORK_POLICY.at("payments", "default-deny"), "/spec/egress", Value::Null);
    kubectl(cluster, "-n payments get networkpolicy default-deny -o 'jsonpath={.spec}'")
}

fn show_rollout(cluster: &Cluster) -> Result<()> {
    heading(&format!("A quota reaches {NAMESPACES} namespaces in three waves"));
    for index in 0..NAMESPACES {
        cluster.api.create(&NAMESPACE.named(&format!("team-{index:02}")), json!({}));
    }
    fs::write("quota.yaml", QUOTA_POLICY)?;
    print!("$ cat quota.yaml\n{QUOTA_POLICY}");
    kubectl(cluster, "apply -f quota.yaml")?;
    offshoot(cluster, "rollout status quota --timeout 120", 0)
}

fn show_failure(cluster: &Cluster) -> Result<()> {
    heading("An edit says 8GB for 8Gi. It fails in the first wave, and goes no further");
    fs::write("quota-typo.yaml", QUOTA_POLICY.replace("4Gi", "8GB"))?;
    kubectl(cluster, "apply -f quota-typo.yaml")?;
    offshoot(cluster, "rollout status quota --timeout 120", 1)?;
    offshoot(cluster, "status", 0)?;
    offshoot(cluster, "explain resourcequota/memory -n team-00", 0)?;

    heading("The edit is reverted");
    kubectl(cluster, "apply -f quota.yaml")?;
    cluster.api.await_field(&CLUSTER_POLICY.named("quota"), "/status/state", "Ready");
    offshoot(cluster, "rollout history quota", 0)
}

fn show_records(cluster: &Cluster) -> Result<()> {
    cluster.settle();
    heading("What Offshoot reports. It has now stopped making calls");
    kubectl(cluster, "get clusterpolicies")?;
    kubectl(cluster, &format!("-n {OWN_NAMESPACE} get updaterequests"))?;

    heading("Some of its metrics");
    let metrics = cluster.controller().get("/metrics")?;
    let names = ["offshoot_reconciles_total", "offshoot_api_calls_total", "offshoot_policy_in_sync"];
    for line in metrics.lines().filter(|line| names.iter().any(|name| line.starts_with(name))) {
        println!("{line}");
    }

    heading("Every write that it sent for a generated object, from the API server's audit log");
    let mut counts = BTreeMap::<_, usize>::new();
    for call in cluster.audit().all().downstream_writes().0 {
        *counts.entry((call.resource, call.verb, call.code)).or_default() += 1;
    }
    for ((resource, verb, code), count) in counts {
        println!("{count:>4} x {verb} {resource}: HTTP {code}");
    }
    Ok(())
}

fn stay_up(cluster: &Cluster) -> Result<()> {
    heading("Staying up until Ctrl-C. For `kubectl` and `offshoot` on this cluster, paste this into another terminal:");
    println!(
        "export KUBECONFIG='{}' PATH='{}':\"$PATH\"",
        cluster.plane.kubeconfig.display(),
        programs(cluster).display()
    );
    println!("\nMetrics: {}/metrics", cluster.controller().url);
    println!("Log:     {}/offshoot-1.log", cluster.plane.directory().display());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    Ok(runtime.block_on(tokio::signal::ctrl_c())?)
}

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Shows a command and its output. An argument may be in single quotes, but holds no space.
fn kubectl(cluster: &Cluster, arguments: &str) -> Result<()> {
    println!("$ kubectl {arguments}");
    let arguments: Vec<_> = arguments.split(' ').map(|argument| argument.trim_matches('\'')).collect();
    println!("{}", cluster.plane.kubectl(&arguments)?.trim_end());
    Ok(())
}

/// Shows a command, and its output as it comes. It must end with the exit code `expected`.
fn offshoot(cluster: &Cluster, arguments: &str, expected: i32) -> Result<()> {
    println!("$ offshoot {arguments}");
    let mut command = Command::new(&cluster.launch.program);
    let status = command.args(arguments.split(' ')).env("KUBECONFIG", &cluster.plane.kubeconfig).status()?;
    ensure!(status.code() == Some(expected), "`offshoot {arguments}` ended with {status}");
    Ok(())
}
