//! The commands that need no cluster, run as a user runs them.
#![cfg(test)]

mod bodies;
mod check;
mod completions;
mod convert;
mod files;
mod rbac;
mod recipes;
mod render;
mod slips;
mod test;
mod traps;

use std::{fs, process::Command};

use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_offshoot");
const NAMESPACE: &str = "{apiVersion: v1, kind: Namespace, metadata: {name: team, labels: {env: prod}}}";
const GENERATE: &str = "\
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata:
  name: p
spec:
  rules:
  - name: r
    match: {resources: {kinds: [Namespace]}}
    generate:
      apiVersion: v1
      kind: ConfigMap
      name: out
      namespace: '{{request.name}}'
      data: {data: {a: 'yes'}}
";

struct Outcome {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    #[track_caller]
    fn says(&self, code: i32, text: &str) {
        let all = format!("{}{}", self.stdout, self.stderr);
        assert!(self.code == code && all.contains(text), "exit {}: {all}", self.code);
    }
}

/// Runs in a folder that holds the files. The first is standard input too.
fn run(arguments: &str, files: &[(&str, &[u8])]) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new(BINARY);
    for (name, content) in files.iter().rev() {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        command.stdin(fs::File::open(path).unwrap());
    }
    let output = command.args(arguments.split_whitespace()).current_dir(&folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Outcome { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Passes the documents with `-f`, as `in.yaml`.
fn run_on(arguments: &str, documents: &[&str]) -> Outcome {
    run(&format!("{arguments} -f in.yaml"), &[("in.yaml", documents.join("\n---\n").as_bytes())])
}

fn policy(rule: &str) -> String {
    policy_with_rules(&[format!("{{name: r, {rule}}}")])
}

fn policy_with_rules(rules: &[String]) -> String {
    let rules = rules.join(", ");
    format!("{{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {{name: p}}, spec: {{rules: [{rules}]}}}}")
}
