//! Shows Offshoot at work on a throw-away local control plane: `cargo run --example demo [-- --keep]`.
#![allow(clippy::expect_used, clippy::panic, reason = "the harness ends the demo when a step does not happen")]

#[path = "../tests/support/mod.rs"]
mod support;

use std::env;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use serde_json::Value;

use support::{Cluster, NETWORK_POLICY, OWN_NAMESPACE, SECRET, project_path};

/// Shows Offshoot at work on a throw-away local control plane
#[derive(Parser)]
struct Options {
    /// Stay up afterwards, for your own kubectl
    #[arg(long)]
    keep: bool,
}

fn main() -> Result<ExitCode> {
    // Cargo builds no binary for an example, so the demo runs itself as the controller.
    if env::args_os().nth(1).is_some_and(|command| command == "run") {
        return Ok(offshoot::cli::main());
    }
    let options = Options::parse();

    heading("Starting etcd, kube-apiserver and kube-controller-manager on loopback, and installing deploy/base");
    let mut cluster = Cluster::install(env::current_exe()?)?;
    // So that the commands shown name the examples as a user would.
    env::set_current_dir(project_path(""))?;
    set_up(&mut cluster)?;
    show_generation(&cluster)?;
    show_repair(&cluster)?;
    show_records(&cluster)?;
    if options.keep {
        stay_up(&cluster)?;
    }
    Ok(ExitCode::SUCCESS)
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
    kubectl(cluster, "-n payments get networkpolicies,secrets")
}

fn show_repair(cluster: &Cluster) -> Result<()> {
    heading("Somebody allows all egress, and Offshoot puts the NetworkPolicy back");
    let tamper = r#"-n payments patch networkpolicy default-deny --type=merge -p '{"spec":{"egress":[{}]}}'"#;
    kubectl(cluster, &format!("{tamper} -o 'jsonpath={{.spec}}'"))?;
    cluster.api.await_field(&NETWORK_POLICY.at("payments", "default-deny"), "/spec/egress", Value::Null);
    kubectl(cluster, "-n payments get networkpolicy default-deny -o 'jsonpath={.spec}'")
}

fn show_records(cluster: &Cluster) -> Result<()> {
    cluster.settle();
    heading("What Offshoot reports");
    kubectl(cluster, "get clusterpolicies")?;
    kubectl(cluster, &format!("-n {OWN_NAMESPACE} get updaterequests"))?;

    heading("Its metrics, without the histogram buckets");
    let metrics = cluster.controller().get("/metrics")?;
    for line in metrics.lines().filter(|line| line.starts_with("offshoot_") && !line.contains("_bucket{")) {
        println!("{line}");
    }

    heading("Every write that it made to a generated object, from the API server's audit log");
    for call in cluster.audit().all().downstream_writes().0 {
        println!("{} {} {}/{}", call.verb, call.resource, call.namespace, call.name);
    }
    Ok(())
}

fn stay_up(cluster: &Cluster) -> Result<()> {
    heading("Staying up until Ctrl-C. In another terminal:");
    println!("export KUBECONFIG={}", cluster.plane.kubeconfig.display());
    println!("{} get clusterpolicies", cluster.plane.kubectl_path().display());
    println!("curl {}/metrics", cluster.controller().url);
    println!("tail -f {}/offshoot-1.log", cluster.plane.directory().display());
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
