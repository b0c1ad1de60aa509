//! Commands and flags.

mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    Run(Box<run::Run>),
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(run) => run.execute(),
    }
}
