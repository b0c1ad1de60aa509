//! A control plane on loopback: etcd, kube-apiserver and kube-controller-manager. It has no nodes.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::thread::available_parallelism;

use anyhow::{Context, Result, anyhow};
use parking_lot::{Condvar, Mutex};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use super::api::Api;
use super::audit::{self, Audit};
use super::process::{Process, Watchdog, on_free_ports, output_of};
use super::tools::{Sources, Tools};

/// Only what the tests rely on. The others would cost time and put objects into every namespace.
const CONTROLLERS: &str = "clusterrole-aggregation,garbagecollector,namespace";

/// Fields drop in order: the servers stop before their directory goes.
pub struct Plane {
    pub api: Api,
    pub audit: Audit,
    pub server: String,
    /// An administrator's.
    pub kubeconfig: PathBuf,
    tools: &'static Tools,
    controller_manager: Process,
    apiserver: Process,
    etcd: Process,
    etcd_url: String,
    admin_token: String,
    directory: TempDir,
    directory_watchdog: Watchdog,
    slot: Slot,
}

impl Plane {
    pub fn start() -> Result<Self> {
        let tools = tools()?;
        let slot = Slot::acquire();
        let directory = tempfile::Builder::new()
            .prefix("offshoot-plane-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(std::path::absolute(std::env::temp_dir())?)?;
        let home = directory.path();
        let directory_watchdog = Watchdog::removing(home)?;

        let token = format!("{:032x}", rand::random::<u128>());
        fs::write(home.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;
        fs::write(home.join("audit-policy.json"), audit::policy().to_string())?;
        write_keys(home)?;

        let (etcd, etcd_url) = on_free_ports(|ports| start_etcd(tools, home, ports)).context("starting etcd")?;
        let (apiserver, server, api) = on_free_ports(|[port]| start_apiserver(tools, home, &etcd_url, port, &token))
            .context("starting kube-apiserver")?;
        let kubeconfig = write_kubeconfig(home, "admin", &server, &token)?;
        let controller_manager = start_controller_manager(tools, home, &kubeconfig)?;
        let audit = Audit::open(&home.join("audit.log"))?;
        Ok(Self {
            api,
            audit,
            server,
            kubeconfig,
            tools,
            controller_manager,
            apiserver,
            etcd,
            etcd_url,
            admin_token: token,
            directory,
            directory_watchdog,
            slot,
        })
    }

    /// Kills the API server, and returns once another is ready on the same port and the same etcd.
    pub fn restart_apiserver(&mut self) -> Result<()> {
        let port = self.server.rsplit(':').next().context("the server's address has a port")?.parse()?;
        self.apiserver.kill();
        (self.apiserver, ..) = start_apiserver(self.tools, self.directory(), &self.etcd_url, port, &self.admin_token)
            .context("restarting kube-apiserver")?;
        Ok(())
    }

    /// Holds the keys and logs, and goes with the plane.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// A kubeconfig for `token`. `server` is this plane's, or that of a proxy in front of it.
    pub fn write_kubeconfig(&self, name: &str, server: &str, token: &str) -> Result<PathBuf> {
        write_kubeconfig(self.directory(), name, server, token)
    }

    pub fn kubectl_path(&self) -> &Path {
        &self.tools.kubectl
    }

    pub fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        let mut kubectl = Command::new(self.kubectl_path());
        kubectl.env("KUBECONFIG", &self.kubeconfig).env("KUBECACHEDIR", self.directory().join("kubectl-cache"));
        output_of(kubectl.env("KUBERC", "off").args(arguments))
    }
}

fn tools() -> Result<&'static Tools> {
    static TOOLS: OnceLock<Result<Tools>> = OnceLock::new();
    TOOLS.get_or_init(|| Sources::from_environment()?.tools()).as_ref().map_err(|error| anyhow!("{error:#}"))
}

fn write_keys(home: &Path) -> Result<()> {
    let authority_key = KeyPair::generate()?;
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "Offshoot test authority");
    fs::write(home.join("ca.crt"), authority.self_signed(&authority_key)?.pem())?;

    let server_key = KeyPair::generate()?;
    let issuer = Issuer::new(authority, authority_key);
    let certificate = CertificateParams::new(["127.0.0.1".to_owned()])?.signed_by(&server_key, &issuer)?;
    fs::write(home.join("server.crt"), certificate.pem())?;
    fs::write(home.join("server.key"), server_key.serialize_pem())?;

    let accounts_key = KeyPair::generate()?;
    fs::write(home.join("accounts.key"), accounts_key.serialize_pem())?;
    Ok(fs::write(home.join("accounts.pub"), accounts_key.public_key_pem())?)
}

fn write_kubeconfig(home: &Path, name: &str, server: &str, token: &str) -> Result<PathBuf> {
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, "certificate-authority": home.join("ca.crt")}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
        "current-context": "local",
    });
    let path = home.join(format!("{name}.kubeconfig"));
    fs::write(&path, config.to_string())?;
    Ok(path)
}

/// A server that runs in `home`, where the relative paths in its flags point.
fn server_command(program: &Path, home: &Path) -> Result<Command> {
    let mut command = Command::new(std::path::absolute(program)?);
    // Collecting garbage less often takes a good part off the start-up.
    command.current_dir(home).env("GOGC", "400");
    Ok(command)
}

fn start_etcd(tools: &Tools, home: &Path, ports: [u16; 2]) -> Result<(Process, String)> {
    let [client_url, peer_url] = ports.map(|port| format!("http://127.0.0.1:{port}"));
    let mut command = server_command(&tools.etcd, home)?;
    if cfg!(target_arch = "aarch64") {
        // etcd 3.4 refuses to start on Arm without it.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    command.arg("--unsafe-no-fsync").args([
        format!("--data-dir=etcd-{}", ports[0]),
        format!("--listen-client-urls={client_url}"),
        format!("--advertise-client-urls={client_url}"),
        format!("--listen-peer-urls={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster=default={peer_url}"),
    ]);
    // A lone member waits out an election timeout before it leads.
    command.args(["--heartbeat-interval=20", "--election-timeout=100"]);
    let mut etcd = Process::spawn(&mut command, home.join("etcd.log"))?;
    // Asking the port could reach somebody else's etcd; the log is surely ours.
    etcd.await_start(|etcd| etcd.log().contains("ready to serve client requests"))?;
    Ok((etcd, client_url))
}

fn start_apiserver(tools: &Tools, home: &Path, etcd: &str, port: u16, token: &str) -> Result<(Process, String, Api)> {
    let mut command = server_command(&tools.apiserver, home)?;
    command.args([format!("--etcd-servers={etcd}"), format!("--secure-port={port}")]).args([
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        // The `kubernetes` Service may not point at loopback.
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/16",
        "--tls-cert-file=server.crt",
        "--tls-private-key-file=server.key",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=accounts.pub",
        "--service-account-signing-key-file=accounts.key",
        "--audit-policy-file=audit-policy.json",
        "--audit-log-path=audit.log",
        // In megabytes. A rotation would hide calls from the reader.
        "--audit-log-maxsize=100000",
        "--profiling=false",
    ]);
    let server = format!("https://127.0.0.1:{port}");
    let api = Api::new(&server, &fs::read_to_string(home.join("ca.crt"))?, token)?;
    let mut apiserver = Process::spawn(&mut command, home.join("kube-apiserver.log"))?;
    let answers = |path| api.try_send("GET", path, None).is_ok_and(|reply| reply.code == 200);
    apiserver.await_start(|_| answers("/readyz") && answers("/api/v1/namespaces/default"))?;
    Ok((apiserver, server, api))
}

fn start_controller_manager(tools: &Tools, home: &Path, kubeconfig: &Path) -> Result<Process> {
    let mut command = server_command(&tools.controller_manager, home)?;
    command.arg("--kubeconfig").arg(kubeconfig).arg(format!("--controllers={CONTROLLERS}"));
    command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
    Process::spawn(&mut command, home.join("kube-controller-manager.log"))
}

/// The right to run a plane. Two per core, because a plane mostly idles once it is up.
struct Slot;

static SLOTS_TAKEN: Mutex<usize> = Mutex::new(0);
static SLOT_FREED: Condvar = Condvar::new();

impl Slot {
    fn acquire() -> Self {
        let limit = 2 * available_parallelism().map_or(1, usize::from);
        let mut taken = SLOTS_TAKEN.lock();
        SLOT_FREED.wait_while(&mut taken, |taken| *taken >= limit);
        *taken += 1;
        Self
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        *SLOTS_TAKEN.lock() -= 1;
        SLOT_FREED.notify_one();
    }
}
