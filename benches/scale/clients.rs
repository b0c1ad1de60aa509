//! Many calls at once, and reading more objects than one reply should hold.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::fixtures::*;
use crate::support::api::Api;
use crate::support::cluster::controller_token;

/// As many as the controller has workers by default.
const CONNECTIONS: usize = 48;
const PAGE_SIZE: usize = 250;

/// One client per thread: a shared one keeps few connections open, and would spend its time on TLS handshakes.
pub struct Clients(Vec<Api>);

impl Clients {
    pub fn administrator(cluster: &Cluster) -> Self {
        let kubeconfig: Value = serde_json::from_slice(&fs::read(&cluster.plane.kubeconfig).unwrap()).unwrap();
        Self::connect(cluster, kubeconfig["users"][0]["user"]["token"].as_str().unwrap())
    }

    /// Authenticated, authorized, queued and audited as the controller is.
    pub fn as_controller(cluster: &Cluster) -> Self {
        Self::connect(cluster, &controller_token(&cluster.api))
    }

    fn connect(cluster: &Cluster, token: &str) -> Self {
        let authority = fs::read_to_string(cluster.plane.directory().join("ca.crt")).unwrap();
        let connect = |_| {
            let api = Api::new(&cluster.plane.server, &authority, token).unwrap();
            api.send("GET", "/version", None).accepted();
            api
        };
        Self((0..CONNECTIONS).map(connect).collect())
    }

    pub fn each<T: Sync>(&self, items: &[T], work: impl Fn(&Api, &T) + Sync) {
        let next = AtomicUsize::new(0);
        thread::scope(|threads| {
            for api in self.0.iter().take(items.len()) {
                threads.spawn(|| {
                    while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
                        work(api, item);
                    }
                });
            }
        });
    }
}

/// Visits the objects of a kind that bear the controller's label, a page at a time.
pub fn visit_downstreams(api: &Api, kind: Kind, mut visit: impl FnMut(&Value)) {
    let first_page = format!("{}?limit={PAGE_SIZE}&labelSelector={MANAGED_BY}", kind.path(""));
    let mut path = first_page.clone();
    loop {
        let page = api.send("GET", &path, None).accepted();
        page["items"].as_array().into_iter().flatten().for_each(&mut visit);
        let Some(token) = page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) else { return };
        path = format!("{first_page}&continue={}", utf8_percent_encode(token, NON_ALPHANUMERIC));
    }
}
