//! Child processes that never outlive their owner, and ports for them to listen on.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;

use super::wait::poll;

const START_TIMEOUT: Duration = Duration::from_secs(120);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);
const PORT_ATTEMPTS: usize = 5;

/// Runs a command to its end and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("starting {command:?}"))?;
    ensure!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A server that is killed when this is dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
    watchdog: Option<Watchdog>,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let output = File::create(&log)?;
        // Out of the terminal's group, so that Ctrl-C does not stop etcd under a running API server.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        let child = command.spawn().with_context(|| format!("starting {}", command.get_program().display()))?;
        let mut process = Self { child, log, watchdog: None };
        process.watchdog = Some(Watchdog::spawn(r#"kill -KILL "$1""#, process.id().to_string().as_ref())?);
        Ok(process)
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn log_tail(&self, lines: usize) -> String {
        let log = self.log();
        log.split_inclusive('\n').skip(log.lines().count().saturating_sub(lines)).collect()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().ok().flatten()?;
        // The id is free for another process now.
        self.watchdog = None;
        Some(status)
    }

    /// Waits until `is_ready` holds, and fails at once if the process ends first.
    pub fn await_start(&mut self, mut is_ready: impl FnMut(&Self) -> bool) -> Result<()> {
        let outcome = poll(START_TIMEOUT, || match self.exit_status() {
            Some(status) => Some(Err(status)),
            None => is_ready(self).then_some(Ok(())),
        });
        match outcome {
            Some(Ok(())) => Ok(()),
            Some(Err(status)) => bail!("ended with {status}; {} says:\n{}", self.log.display(), self.log_tail(30)),
            None => bail!("not ready in {START_TIMEOUT:?}; {} says:\n{}", self.log.display(), self.log_tail(30)),
        }
    }

    /// Sends SIGTERM and waits for the end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        if let Some(status) = self.exit_status() {
            bail!("the process had already ended with {status}");
        }
        output_of(Command::new("sh").args(["-c", r#"kill -TERM "$1""#, "sh", &self.id().to_string()]))?;
        poll(STOP_TIMEOUT, || self.exit_status()).context("the process ignored SIGTERM")
    }

    pub fn kill(&mut self) {
        // Both fail only if the process is gone already.
        self.child.kill().ok();
        self.watchdog = None;
        self.child.wait().ok();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Cleans up if this program dies without running destructors: a shell waits for the end of a pipe that we hold.
pub struct Watchdog(Child);

impl Watchdog {
    pub fn removing(directory: &Path) -> Result<Self> {
        // The pause lets the other watchdogs kill whatever still writes there.
        Self::spawn(r#"sleep 1; rm -rf -- "$1""#, directory.as_os_str())
    }

    fn spawn(clean_up: &str, argument: &OsStr) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; {clean_up}"), "sh"]).arg(argument);
        Ok(Self(shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn()?))
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// Starts a server on `N` free loopback ports, and again on others if something took one before the server did.
pub fn on_free_ports<const N: usize, T>(mut start: impl FnMut([u16; N]) -> Result<T>) -> Result<T> {
    let mut attempt = 1;
    loop {
        match start(free_ports()?) {
            Err(error) if attempt < PORT_ATTEMPTS && format!("{error:#}").contains("already in use") => attempt += 1,
            outcome => return outcome,
        }
    }
}

fn free_ports<const N: usize>() -> Result<[u16; N]> {
    // A port looks free until its server has started, so none is handed out twice.
    static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut ports = [0; N];
    for port in &mut ports {
        while *port == 0 || !HANDED_OUT.lock().insert(*port) {
            *port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        }
    }
    Ok(ports)
}
