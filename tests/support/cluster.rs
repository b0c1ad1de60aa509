//! A control plane with `deploy/base` installed, and the controller running on it with only those rights.

use std::path::PathBuf;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::api::{Api, JSON};
use super::audit::{Audit, Mark, QUIET_PERIOD};
use super::controller::{Controller, Launch};
use super::kinds::{CLUSTER_ROLE, CRD, Kind, LEASE, SERVICE_ACCOUNT};
use super::plane::Plane;
use super::wait::{PATIENCE, eventually, poll};
use super::{AGGREGATION_LABEL, CONTROLLER_USER, OWN_NAMESPACE, project_path};

pub const READ_AND_WRITE: &[&str] = &["get", "list", "watch", "create", "update", "patch", "delete"];
const TOKEN_LIFETIME_SECONDS: u64 = 30 * 24 * 60 * 60;

/// Dropped during a panic, it prints what the controller said and did.
pub struct Cluster {
    pub api: Api,
    /// Applies from the next start.
    pub launch: Launch,
    /// Every run so far; only the last can be alive.
    runs: Vec<Controller>,
    pub plane: Plane,
}

impl Cluster {
    /// Leaves the controller stopped. `program` is what will run as `offshoot`.
    pub fn install(program: impl Into<PathBuf>) -> Result<Self> {
        let plane = Plane::start()?;
        // Validating makes kubectl read the whole OpenAPI document. The server refuses unknown fields without it.
        plane.kubectl(&["apply", "--server-side", "--validate=false", "--kustomize", &project_path("deploy/base")])?;
        Self::on(plane, program)
    }

    /// Likewise, on a plane where the same objects were installed in some other way.
    pub fn on(plane: Plane, program: impl Into<PathBuf>) -> Result<Self> {
        let kubeconfig = plane.write_kubeconfig("controller", &plane.server, &controller_token(&plane.api))?;
        let launch = Launch { program: program.into(), kubeconfig, flags: Vec::new() };
        let cluster = Self { api: plane.api.clone(), launch, runs: Vec::new(), plane };
        cluster.await_crds();
        // One right from each role that the controller manager has to aggregate.
        cluster.await_right("watch", "kyverno.io", "clusterpolicies");
        cluster.await_right("watch", "", "namespaces");
        Ok(cluster)
    }

    pub fn audit(&self) -> &Audit {
        &self.plane.audit
    }

    #[track_caller]
    pub fn await_crds(&self) {
        let is_established = |crd: &Value| {
            let mut conditions = crd["status"]["conditions"].as_array().into_iter().flatten();
            conditions.any(|condition| condition["type"] == "Established" && condition["status"] == "True")
        };
        eventually("every CRD is established", || self.api.list(CRD, "").iter().all(is_established));
    }

    /// Gives the controller more rights as a user would, through an aggregated role.
    #[track_caller]
    pub fn grant(&self, kind: Kind, verbs: &[&str]) {
        let role = json!({
            "metadata": {"labels": {AGGREGATION_LABEL: "true"}},
            "rules": [{"apiGroups": [kind.group()], "resources": [kind.plural], "verbs": verbs}],
        });
        self.api.create(
            &CLUSTER_ROLE.named(&format!("granted:{}:{}", kind.plural.replace('/', ":"), verbs.join("-"))),
            role,
        );
        for verb in verbs {
            self.await_right(verb, kind.group(), kind.plural);
        }
    }

    #[track_caller]
    pub fn await_right(&self, verb: &str, group: &str, resource: &str) {
        eventually(&format!("the controller may {verb} {resource}"), || {
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            self.controller_may(json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource}))
        });
    }

    /// `action` is the `resourceAttributes` of a SubjectAccessReview.
    pub fn controller_may(&self, action: Value) -> bool {
        let review = json!({"spec": {"user": CONTROLLER_USER, "resourceAttributes": action}});
        let reply = self.api.send("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", Some((JSON, &review)));
        reply.accepted()["status"]["allowed"] == true
    }

    pub fn try_start(&mut self) -> Result<()> {
        let log = self.plane.directory().join(format!("offshoot-{}.log", self.runs.len() + 1));
        self.runs.push(Controller::start(&self.launch, log).context("starting the controller")?);
        Ok(())
    }

    #[track_caller]
    pub fn start(&mut self) {
        if let Err(error) = self.try_start() {
            panic!("{error:#}");
        }
    }

    /// Sends SIGTERM and insists on a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        let status = self.last_run().process.terminate().expect("stopping the controller");
        assert!(status.success(), "the controller answered SIGTERM with {status}");
    }

    /// Sends SIGKILL, and clears the Leases so that the next start need not wait for them to expire.
    #[track_caller]
    pub fn kill(&mut self) {
        self.last_run().process.kill();
        self.api.send("DELETE", &LEASE.path(OWN_NAMESPACE), None).accepted();
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.start();
    }

    pub fn controller(&self) -> &Controller {
        self.runs.last().expect("the controller was started")
    }

    fn last_run(&mut self) -> &mut Controller {
        self.runs.last_mut().expect("the controller was started")
    }

    /// What all runs have logged.
    pub fn log(&self) -> String {
        self.runs.iter().map(|run| run.process.log()).collect()
    }

    /// Waits until the controller has made no call for [`QUIET_PERIOD`], and returns that position in the audit log.
    #[track_caller]
    pub fn settle(&self) -> Mark {
        let (mut mark, mut quiet_since) = (self.audit().mark(), Instant::now());
        eventually("the controller stops making calls", || {
            let latest = self.audit().mark();
            if latest != mark {
                (mark, quiet_since) = (latest, Instant::now());
            }
            quiet_since.elapsed() >= QUIET_PERIOD
        });
        self.assert_alive();
        mark
    }

    /// Lets [`QUIET_PERIOD`] pass, and fails on any call since `mark`.
    #[track_caller]
    pub fn assert_silent_since(&self, mark: Mark) {
        poll(QUIET_PERIOD, || (self.audit().mark() != mark).then_some(()));
        self.audit().since(mark).assert_none();
        self.assert_alive();
    }

    /// A dead controller is silent too.
    #[track_caller]
    fn assert_alive(&self) {
        self.controller().get("/healthz").expect("the controller is alive");
    }

    fn print_diagnosis(&mut self) {
        for (index, run) in self.runs.iter_mut().enumerate() {
            let state = run.process.exit_status().map_or("running".to_owned(), |status| status.to_string());
            eprintln!("--- controller log, run {} ({state})\n{}", index + 1, run.process.log_tail(60));
        }
        let calls = self.audit().all().0;
        eprintln!("--- last calls\n{:#?}", &calls[calls.len().saturating_sub(40)..]);
        for (kinds, columns) in [
            ("clusterpolicies,policies", "READY:.status.conditions[*].status,MESSAGE:.status.conditions[*].message"),
            ("updaterequests", "POLICY:.spec.policy,TRIGGER:.spec.resource.name,STATUS:.status"),
            ("events", "REASON:.reason,MESSAGE:.message"),
        ] {
            let output = format!("--output=custom-columns=NAME:.metadata.name,{columns}");
            let timeout = format!("--request-timeout={}s", PATIENCE.as_secs());
            let table = self.plane.kubectl(&["get", kinds, "--all-namespaces", &output, &timeout]);
            eprintln!("--- {kinds}\n{}", table.unwrap_or_else(|error| error.to_string()));
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_diagnosis();
        }
    }
}

/// A token of the ServiceAccount in `deploy/base`.
pub fn controller_token(api: &Api) -> String {
    let path = format!("{}/token", SERVICE_ACCOUNT.at(OWN_NAMESPACE, "offshoot").path());
    let request = json!({"spec": {"expirationSeconds": TOKEN_LIFETIME_SECONDS}});
    let reply = api.send("POST", &path, Some((JSON, &request))).accepted();
    reply["status"]["token"].as_str().expect("a TokenRequest yields a token").to_owned()
}
