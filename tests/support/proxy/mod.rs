//! A proxy on loopback that injects faults between one controller and its API server.
//!
//! It speaks plain HTTP to the controller, and calls the API server with the controller's token.

mod fault;
mod relay;
mod state;
mod watch;
mod wire;

use std::fs;
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;

use anyhow::Result;
use parking_lot::Mutex;
use ureq::Agent;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::cluster::controller_token;
use super::plane::Plane;
use super::process::output_of;
pub use fault::{Fault, Scope};
pub use state::Arrival;
use state::{State, Tripwire};

pub struct Proxy {
    /// Leads a controller through this proxy.
    pub kubeconfig: PathBuf,
    address: SocketAddr,
    shared: Arc<Shared>,
}

struct Shared {
    agent: Agent,
    server: String,
    token: String,
    state: Mutex<State>,
}

impl Proxy {
    pub fn start(plane: &Plane) -> Result<Self> {
        let authority = Certificate::from_pem(&fs::read(plane.directory().join("ca.crt"))?)?;
        let config = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::new_with_certs(&[authority])).build())
            .proxy(None)
            .http_status_as_error(false)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64);
        let (server, token) = (plane.server.clone(), controller_token(&plane.api));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let address = listener.local_addr()?;
        let name = format!("proxy-{}", address.port());
        let kubeconfig = plane.write_kubeconfig(&name, &format!("http://{address}"), "added-by-the-proxy")?;
        let shared = Arc::new(Shared { agent: config.build().into(), server, token, state: Mutex::default() });
        let for_listener = shared.clone();
        thread::spawn(move || accept(&listener, &for_listener));
        Ok(Self { kubeconfig, address, shared })
    }

    /// Spoils the next `times` calls in `scope` that the fault can apply to. A fault of watches instead hits every
    /// such watch that is open, and waits for the next only if none is.
    pub fn inject(&self, fault: Fault, scope: Scope, times: usize) {
        self.shared.state.lock().inject(fault, scope, times);
    }

    /// Swallows everything in `scope` without an answer, as a broken network does, until [`Self::heal`].
    pub fn cut_off(&self, scope: Scope) {
        self.shared.state.lock().cut_off(scope);
    }

    /// Sends SIGKILL once the API server has answered the `nth` write in `scope` from now, before the process hears
    /// that answer. No later write gets through. Reap the process only after the kill or [`Self::spare`].
    pub fn kill_after_write(&self, nth: usize, scope: Scope, process_id: u32) {
        self.shared.state.lock().tripwire = Some(Tripwire { writes_left: nth, scope, process_id });
    }

    /// Withdraws [`Self::kill_after_write`].
    pub fn spare(&self) {
        self.shared.state.lock().tripwire = None;
    }

    /// Injects nothing more. A stalled watch stays so: noticing that is the controller's job.
    pub fn heal(&self) {
        self.shared.state.lock().heal();
    }

    /// The faults that took effect, each with the request that it hit.
    pub fn fired(&self) -> Vec<(Fault, String)> {
        self.shared.state.lock().fired.clone()
    }

    pub fn has_killed(&self) -> bool {
        self.shared.state.lock().has_killed
    }

    /// The writes that the controller sent, whether or not they got through, less those to Leases.
    pub fn writes(&self) -> Vec<Arrival> {
        self.shared.state.lock().writes.clone()
    }

    /// How many watches lag or are stalled at the moment.
    pub fn held_watches(&self) -> usize {
        self.shared.state.lock().held_watches
    }

    /// How often the controller has come back to something that had failed.
    pub fn retries(&self) -> usize {
        self.shared.state.lock().retries
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.spare();
        self.shared.state.lock().is_stopped = true;
        // Wakes the listener.
        TcpStream::connect(self.address).ok();
    }
}

fn accept(listener: &TcpListener, shared: &Arc<Shared>) {
    for client in listener.incoming().flatten() {
        if shared.state.lock().is_stopped {
            return;
        }
        let shared = shared.clone();
        thread::spawn(move || {
            // Whatever went wrong, the controller sees a broken connection.
            relay::serve(&shared, &client).ok();
            client.shutdown(Shutdown::Both).ok();
        });
    }
}

fn kill(process_id: u32) -> Result<()> {
    output_of(Command::new("sh").args(["-c", r#"kill -KILL "$1""#, "sh", &process_id.to_string()])).map(drop)
}
