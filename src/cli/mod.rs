//! Commands and flags.

mod completions;
mod convert;
mod input;
mod live;
mod manifests;
mod offline;
mod output;
mod run;
mod yaml;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Generates, clones, synchronizes and patches Kubernetes resources from Kyverno policies.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller against the cluster in KUBECONFIG, or the one it is running in
    Run(Box<run::RunOptions>),
    /// Print what policies would generate or patch for the given objects, without a cluster
    Render(Box<offline::Render>),
    /// Validate policies and exceptions, without a cluster
    Check(offline::Check),
    /// Run kyverno-test.yaml files against generate and mutate rules, without a cluster
    Test(offline::Test),
    /// Print the smallest aggregated ClusterRole that policies need
    Rbac(offline::Rbac),
    /// Turn classic generate and mutate-existing rules into CEL policies, and compare the two
    Convert(Box<convert::Convert>),
    /// Show what applying or deleting policies would do in the cluster, without writing
    Plan(Box<live::Plan>),
    /// Show which rule made an object, and what each rule does for it and why
    Explain(live::Explain),
    /// Show for each policy how much is in sync, pending and failing
    Status(live::Status),
    /// Follow, promote or abort a roll-out in waves
    #[command(subcommand)]
    Rollout(live::Rollout),
    /// Check what a switch from Kyverno would do, or whether an install is sound
    Doctor(live::Doctor),
    /// Stop writing and deleting for a policy
    Suspend(live::Steer),
    /// Catch up with a suspended policy
    Resume(live::Steer),
    /// Try a policy's failing work now
    Retry(live::Steer),
    /// Let a policy's waiting mass deletion go ahead
    Approve(live::Steer),
    /// Stop the clock of a policy's waiting mass deletion
    Hold(live::Steer),
    /// Print a shell's completion script
    Completions(completions::Completions),
    /// Print the objects that install Offshoot, for `kubectl apply --server-side -f -`
    Manifests(manifests::Manifests),
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    let mut command = Cli::command();
    if completions::is_run_as("kubectl_complete-offshoot") {
        return output::finish(completions::answer_kubectl(command));
    } else if completions::is_run_as("kubectl-offshoot") {
        command = command.bin_name("kubectl offshoot");
    }
    match Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()).command {
        Command::Run(run) => run.execute(),
        Command::Render(render) => output::finish(render.execute()),
        Command::Check(check) => output::finish(check.execute()),
        Command::Test(test) => output::finish(test.execute()),
        Command::Rbac(rbac) => output::finish(rbac.execute()),
        Command::Plan(plan) => plan.execute(),
        Command::Convert(convert) => output::finish(convert.execute()),
        Command::Explain(explain) => output::finish(explain.execute()),
        Command::Status(status) => output::finish(status.execute()),
        Command::Rollout(rollout) => output::finish(rollout.execute()),
        Command::Doctor(doctor) => doctor.execute(),
        Command::Suspend(steer) => output::finish(steer.execute(live::Order::Suspend)),
        Command::Resume(steer) => output::finish(steer.execute(live::Order::Resume)),
        Command::Retry(steer) => output::finish(steer.execute(live::Order::Retry)),
        Command::Approve(steer) => output::finish(steer.execute(live::Order::Approve)),
        Command::Hold(steer) => output::finish(steer.execute(live::Order::Hold)),
        Command::Completions(completions) => output::finish(completions.execute(Cli::command())),
        Command::Manifests(manifests) => manifests.execute(),
    }
}
