//! `offshoot completions`, and the names by which kubectl runs a plugin.

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use super::output;

#[derive(Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    pub fn execute(self, mut command: Command) -> Result<ExitCode> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "offshoot", &mut script);
        output::print(&String::from_utf8_lossy(&script)).map(|()| ExitCode::SUCCESS)
    }
}

pub fn is_run_as(name: &str) -> bool {
    env::args_os().next().is_some_and(|path| Path::new(&path).file_stem().is_some_and(|stem| stem == name))
}

/// Answers kubectl, which passes the words so far. It reads one choice a line, then whether to offer files.
pub fn answer_kubectl(mut root: Command) -> Result<ExitCode> {
    root.build();
    let mut words: Vec<String> = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()).collect();
    let typed = words.pop().unwrap_or_default();
    let command = words.first().and_then(|name| root.find_subcommand(name)).unwrap_or(&root);
    let long = |flag: &clap::Arg| Some(format!("--{}", flag.get_long()?));
    let is_last = |flag: &&clap::Arg| {
        [long(flag), flag.get_short().map(|c| format!("-{c}"))]
            .iter()
            .flatten()
            .any(|spelling| Some(spelling) == words.last())
    };
    let mut choices: Vec<String> = match command.get_arguments().find(is_last) {
        Some(flag) if flag.get_action().takes_values() => {
            flag.get_possible_values().iter().map(|value| value.get_name().into()).collect()
        }
        _ if typed.starts_with('-') => command.get_arguments().filter_map(long).collect(),
        _ => command.get_subcommands().map(|subcommand| subcommand.get_name().into()).collect(),
    };
    let directive = if choices.is_empty() { ":0\n" } else { ":4\n" };
    choices.retain(|choice| choice.starts_with(&typed));
    choices.push(directive.into());
    output::print(&choices.join("\n")).map(|()| ExitCode::SUCCESS)
}
