//! The controller under test, as a process.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use ureq::Agent;

use super::OWN_NAMESPACE;
use super::process::{Process, on_free_ports};
use super::wait::PATIENCE;

/// How to run the controller.
pub struct Launch {
    pub program: PathBuf,
    pub kubeconfig: PathBuf,
    /// Beyond `--namespace` and `--listen`.
    pub flags: Vec<String>,
}

pub struct Controller {
    pub process: Process,
    /// Serves metrics and health.
    pub url: String,
}

impl Controller {
    /// Returns once `/readyz` says so.
    pub fn start(launch: &Launch, log: PathBuf) -> Result<Self> {
        on_free_ports(|[port]| {
            let listen = format!("127.0.0.1:{port}");
            let mut command = Command::new(&launch.program);
            command.args(["run", "--namespace", OWN_NAMESPACE, "--listen", &listen]).args(&launch.flags);
            let mut process = Process::spawn(command.env("KUBECONFIG", &launch.kubeconfig), log.clone())?;
            let url = format!("http://{listen}");
            process.await_start(|_| fetch(&format!("{url}/readyz")).is_ok())?;
            Ok(Self { process, url })
        })
    }

    /// The body of a successful answer.
    pub fn get(&self, path: &str) -> Result<String> {
        fetch(&format!("{}{path}", self.url))
    }

    /// The sum of a metric's series whose labels contain each of `labels`, such as `verb="create"`.
    /// `None` if there is no such series.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let page = self.get("/metrics").expect("the controller serves metrics");
        page.lines()
            .filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' '])))
            .filter(|series| labels.iter().all(|label| series.contains(label)))
            .filter_map(|series| series.rsplit(' ').next()?.parse::<f64>().ok())
            .reduce(|sum, value| sum + value)
    }
}

pub fn fetch(url: &str) -> Result<String> {
    let agent = Agent::from(Agent::config_builder().proxy(None).timeout_global(Some(PATIENCE)).build());
    Ok(agent.get(url).call()?.body_mut().read_to_string()?)
}
