use std::os::unix::process::CommandExt;

use super::*;

#[test]
fn each_shell_gets_a_script() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        run(&format!("completions {shell}"), &[]).says(0, "render");
    }
}

#[test]
fn it_works_as_a_plugin_of_kubectl() {
    let run_as = |name: &str, words: &[&str]| {
        String::from_utf8(Command::new(BINARY).arg0(name).args(words).output().unwrap().stdout).unwrap()
    };
    assert!(run_as("/bin/kubectl-offshoot", &["render", "-h"]).contains("Usage: kubectl offshoot render"));
    assert_eq!(run_as("kubectl_complete-offshoot", &["ren"]), "render\n:4\n");
    assert_eq!(run_as("kubectl_complete-offshoot", &["render", "-o", ""]), "json\nyaml\n:4\n");
    assert_eq!(run_as("kubectl_complete-offshoot", &["render", "-f", ""]), ":0\n");
}
