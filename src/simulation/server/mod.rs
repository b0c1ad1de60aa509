//! An API server in memory. It depends on nothing else in the crate, so that the contract test can include it.
//!
//! It has no server-side apply, defaulting or conversion. Tests on the real control plane cover those.

mod admission;
mod authorization;
mod kinds;
mod managed_fields;
mod read;
mod request;
mod store;
mod write;

use std::collections::BTreeSet;

pub use authorization::REVOCATION;
pub use read::Watch;
pub use request::{Reply, Request};
use serde_json::{Value, json};
pub use store::{Change, Key, Object, Store};

use kinds::Kinds;

#[derive(Clone)]
pub struct Server {
    pub store: Store,
    /// The time in whole seconds, which the caller keeps current.
    pub now: i64,
    /// The namespaces in which an admission policy refuses to create or update ConfigMaps and Secrets.
    pub refusing: BTreeSet<String>,
    /// Each refusal repeats the request, as a webhook's may.
    pub quotes_requests: bool,
    /// RBAC denies every create and update in the teams' namespaces.
    pub denies_team_writes: bool,
    /// As in an API server that is starting, discovery leaves out the kinds that CRDs define.
    pub hides_custom_kinds: bool,
    kinds: Kinds,
    /// A restore of etcd does not bring old UIDs back into use.
    uids_given: u64,
}

impl Server {
    pub fn new(now: i64) -> Self {
        let store = Store::default();
        let mut server = Self {
            kinds: Kinds::of(&store),
            store,
            now,
            refusing: BTreeSet::new(),
            quotes_requests: false,
            denies_team_writes: false,
            hides_custom_kinds: false,
            uids_given: 0,
        };
        for name in ["default", "kube-system"] {
            server.call("POST", "/api/v1/namespaces", &json!({"metadata": {"name": name}}));
        }
        server
    }

    /// Answers anything but a watch.
    pub fn call(&mut self, method: &str, uri: &str, body: &Value) -> Reply {
        if matches!(uri, "/api" | "/apis") {
            let kinds = if self.hides_custom_kinds { &Kinds::of(&Store::default()) } else { &self.kinds };
            return Reply::ok(kinds.discovery(uri == "/api").to_string());
        }
        let reply = Request::parse(uri, &self.kinds).and_then(|request| match (method, request.name.is_empty()) {
            ("GET", true) => read::list(&self.store, &request),
            ("GET", false) => read::get(&self.store, &request),
            ("POST" | "PUT", _) if self.denies_team_writes && request.namespace.starts_with("team-") => {
                Err(authorization::denial("controller", if method == "PUT" { "update" } else { "create" }, &request))
            }
            ("POST", true) => write::create(self, &request, body.clone()),
            ("PUT", false) => write::update(self, &request, body.clone()),
            ("PATCH", false) => write::merge_patch(self, &request, body),
            ("DELETE", false) => write::delete(self, &request, body),
            _ => Err(Reply::failure(405, "MethodNotAllowed", "the server does not allow this method")),
        });
        if method != "GET" && uri.contains(kinds::CRDS) {
            self.kinds = Kinds::of(&self.store);
        }
        reply.unwrap_or_else(
            |failure| if self.quotes_requests { failure.quoting(&format!("{uri} {body}")) } else { failure },
        )
    }

    /// For a request that impersonates a ServiceAccount.
    pub fn call_as(&mut self, user: &str, method: &str, uri: &str, body: &Value) -> Reply {
        if uri == authorization::REVIEWS {
            return authorization::review(&self.store, user, body);
        }
        let checked = Request::parse(uri, &self.kinds)
            .and_then(|request| authorization::check(&self.store, user, method, &request));
        checked.map_or_else(|refusal| refusal, |()| self.call(method, uri, body))
    }

    pub fn watch(&self, uri: &str) -> Result<Watch, Reply> {
        Watch::open(&self.store, Request::parse(uri, &self.kinds)?)
    }

    /// Whether the watch's kind is still served at its version.
    pub fn serves(&self, watch: &Watch) -> bool {
        self.kinds.serves(watch.request())
    }

    /// Does what the platform's controllers do for namespaces and CRDs that are being deleted.
    pub fn collect_garbage(&mut self) {
        write::empty_terminating(self);
        self.kinds = Kinds::of(&self.store);
    }

    pub fn restore(&mut self, snapshot: Store) {
        self.kinds = Kinds::of(&snapshot);
        self.store = snapshot;
    }
}
