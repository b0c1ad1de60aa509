//! The commands of the tutorial and the roll-out guide work, and print what those pages show.
//!
//! Each `sh` block is run, unless it comes after the line [`NOT_RUN`]. A `text` block is the output of the one before it.
//! There, `...` stands for any text, and spacing and ages do not count.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use regex::Regex;

use crate::fixtures::wait::{PATIENCE, poll};
use crate::fixtures::*;

const NOT_RUN: &str = "<!-- not run by tests/cluster/tutorial.rs -->";
/// Commands that change nothing. A reader is slower than the controller and a test is not, so these are repeated.
const LOOKING: [&str; 4] = ["kubectl get ", "offshoot status", "offshoot explain ", "offshoot rollout history "];

#[derive(Debug, PartialEq)]
struct Step {
    script: String,
    /// Without it, the script only has to succeed.
    shown: Option<String>,
}

fn steps(page: &str) -> Vec<Step> {
    let block = Regex::new(&format!(r"(?ms)^({NOT_RUN}\n)?```(\w*)\n(.*?)^```$")).unwrap();
    let (mut steps, mut is_run) = (Vec::<Step>::new(), false);
    for found in block.captures_iter(page) {
        match &found[2] {
            "sh" => {
                is_run = found.get(1).is_none();
                steps.extend(is_run.then(|| Step { script: found[3].into(), shown: None }));
            }
            "text" if is_run => {
                let earlier = steps.last_mut().unwrap().shown.replace(found[3].into());
                assert_eq!(earlier, None, "one block of commands has two of output");
            }
            _ => {}
        }
    }
    steps
}

fn is_as_shown(printed: &str, shown: &str) -> bool {
    let age = Regex::new(r"(?m) (\d+m)?\d+[sm]$").unwrap();
    let words = |text| age.replace_all(text, " AGE").split_whitespace().collect::<Vec<_>>().join(" ");
    let parts: Vec<_> = words(shown).split("...").map(|part| regex::escape(part.trim())).collect();
    Regex::new(&format!("^{}$", parts.join(".*"))).unwrap().is_match(&words(printed))
}

/// Whether the script succeeded, and what it printed.
fn run(cluster: &Cluster, folder: &Path, script: &str) -> (bool, String) {
    let programs = [cluster.launch.program.as_path(), cluster.plane.kubectl_path()];
    let mut path: Vec<_> = programs.map(|program| std::path::absolute(program.parent().unwrap()).unwrap()).into();
    path.extend(env::split_paths(&env::var_os("PATH").unwrap()));
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", &format!("exec 2>&1\n{script}")])
        .current_dir(folder)
        .env("PATH", env::join_paths(path).unwrap())
        .env("KUBECONFIG", &cluster.plane.kubeconfig)
        .env("KUBECACHEDIR", cluster.plane.directory().join("kubectl-cache"))
        .env("KUBERC", "off")
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

/// Follows a page in an empty folder, on a cluster like that of `cargo run --example demo -- --empty`.
fn follow(page: &str) {
    let steps = steps(&fs::read_to_string(project_path(page)).unwrap());
    assert!(steps.iter().filter(|step| step.shown.is_some()).count() >= 5, "{page} has lost its steps");
    let (cluster, folder) = (running(), tempfile::tempdir().unwrap());
    for Step { script, shown } in steps {
        let only_looks = script.lines().all(|line| LOOKING.iter().any(|command| line.starts_with(command)));
        let mut printed = String::new();
        let went_well = poll(PATIENCE, || {
            let succeeded;
            (succeeded, printed) = run(&cluster, folder.path(), &script);
            let went_well = shown.as_ref().map_or(succeeded, |shown| is_as_shown(&printed, shown));
            (went_well || !only_looks).then_some(went_well)
        });
        let shown = shown.as_deref().unwrap_or("that it succeeds");
        assert!(went_well == Some(true), "{page}:\n{script}\nprinted:\n{printed}\nbut the page shows:\n{shown}");
    }
}

#[test]
fn the_tutorial_can_be_followed() {
    follow("docs/tutorial.md");
}

#[test]
fn the_guide_to_staged_rollouts_can_be_followed() {
    follow("docs/rollouts.md");
}

#[test]
fn a_page_is_read_as_steps_with_their_output() {
    let page = format!(
        "```sh\na\n```\n```text\n1\n```\n{NOT_RUN}\n```sh\nb\n```\n```text\n2\n```\n```yaml\nc\n```\n```sh\nd\n```\n"
    );
    assert_eq!(
        steps(&page),
        [Step { script: "a\n".into(), shown: Some("1\n".into()) }, Step { script: "d\n".into(), shown: None }]
    );
}

#[test]
fn only_spacing_ages_and_what_is_left_out_may_differ() {
    let shown = "NAME   PODS   AGE\nshop   10     5s\ncause: ... refused\n";
    assert!(is_as_shown("NAME PODS AGE\nshop 10 2m3s\ncause: it was refused\n", shown));
    assert!(!is_as_shown("NAME PODS AGE\nshop 20 5s\ncause: it was refused\n", shown));
    assert!(!is_as_shown("NAME PODS AGE\nshop 10 5s\ncause: it was refused\nerror\n", shown));
}
