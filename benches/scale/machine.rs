//! What `/proc` says about the machine and about a process.

use std::fs;
use std::process::Command;
use std::thread::available_parallelism;

use crate::subject;
use crate::support::process::output_of;
use crate::support::tools::Sources;

/// Linux reports processor time in hundredths of a second, whatever its own timer does.
const TICKS_PER_SECOND: f64 = 100.0;

pub fn description() -> String {
    let processor = field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into());
    let cores = available_parallelism().map_or(1, usize::from);
    let gibibytes = mebibytes("/proc/meminfo", "MemTotal") / 1024.0;
    let tools = Sources::from_environment().and_then(|sources| sources.tools()).unwrap();
    let [kubernetes, etcd] = [&tools.apiserver, &tools.etcd].map(|program| {
        output_of(Command::new(program).arg("--version")).unwrap().lines().next().unwrap().replace(" Version:", "")
    });
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    format!(
        "{processor}, {cores} cores, {gibibytes:.0} GiB; {kubernetes}, {etcd}; {}. \
         Load average at the start: {}.",
        subject::description(),
        load.split(' ').next().unwrap(),
    )
}

/// User and system time, over all threads.
pub fn cpu_seconds(process: u32) -> f64 {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let after_name = stat.rsplit_once(')').unwrap().1.split_whitespace();
    after_name.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
}

pub fn open_files(process: u32) -> usize {
    fs::read_dir(format!("/proc/{process}/fd")).unwrap().count()
}

/// Resident memory in MiB.
#[derive(Clone, Copy)]
pub struct Memory {
    pub now: f64,
    /// Since the process started.
    pub peak: f64,
}

impl Memory {
    pub fn of(process: u32) -> Self {
        let status = format!("/proc/{process}/status");
        Self { now: mebibytes(&status, "VmRSS"), peak: mebibytes(&status, "VmHWM") }
    }
}

fn mebibytes(file: &str, name: &str) -> f64 {
    let text = field(file, name).unwrap_or_else(|| panic!("{file} has no {name}: has the process ended?"));
    text.trim_end_matches(" kB").parse::<f64>().unwrap() / 1024.0
}

fn field(file: &str, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name)?;
    Some(value.trim().into())
}
