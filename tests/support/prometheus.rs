//! A Prometheus on loopback that scrapes one controller.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::Agent;

use super::controller::Controller;
use super::process::{Process, on_free_ports};
use super::tools;
use super::wait::PATIENCE;

/// What the chart's ServiceMonitor calls the job.
pub const JOB: &str = "offshoot";

pub struct Prometheus {
    process: Process,
    url: String,
}

impl Prometheus {
    /// Keeps its configuration, data and log in `directory`.
    pub fn scraping(controller: &Controller, directory: &Path) -> Result<Self> {
        let target = controller.url.trim_start_matches("http://");
        let job = json!({"job_name": JOB, "scrape_interval": "1s", "static_configs": [{"targets": [target]}]});
        fs::write(directory.join("prometheus.yaml"), json!({"scrape_configs": [job]}).to_string())?;
        on_free_ports(|[port]| {
            let mut command = tools::command("prometheus")?;
            command.args(["--config.file=prometheus.yaml", "--storage.tsdb.path=prometheus-data"]);
            command.arg(format!("--web.listen-address=127.0.0.1:{port}")).current_dir(directory);
            let mut process = Process::spawn(&mut command, directory.join("prometheus.log"))?;
            process.await_start(|process| process.log().contains("ready to receive web requests"))?;
            Ok(Self { process, url: format!("http://127.0.0.1:{port}") })
        })
    }

    /// The present value of each series that `query` gives.
    pub fn values(&self, query: &str) -> Result<Vec<f64>> {
        let config = Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE));
        let request = Agent::from(config.build()).get(format!("{}/api/v1/query", self.url)).query("query", query);
        let reply: Value = request.call()?.body_mut().read_json()?;
        ensure!(reply["status"] == "success", "{query}: {}", reply["error"]);
        let series = reply["data"]["result"].as_array().into_iter().flatten();
        series.map(|series| Ok(series["value"][1].as_str().unwrap_or_default().parse()?)).collect()
    }
}
