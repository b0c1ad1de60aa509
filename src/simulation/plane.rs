//! The simulated control plane: the server, the network, and a record of all that happens on them.

use std::{fmt, sync::Arc};

use serde_json::Value;
use tokio::{sync::Notify, time::Instant};

use super::{
    chance,
    histories::Oracle,
    network::{Network, WatchFault},
    server::{Reply, Server},
};
use crate::ambient;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Actor<'a> {
    User,
    /// Kubernetes' own controllers.
    Platform,
    Replica(usize),
    /// A replica that impersonates this user.
    Account(&'a str),
}

/// One of the controller's calls, other than to its Lease.
#[derive(Debug, Clone)]
pub struct Call {
    pub at: Instant,
    pub method: String,
    pub uri: String,
}

pub struct Plane {
    pub server: Server,
    pub network: Network,
    pub calls: Vec<Call>,
    /// A line for everything that happens, if that is wanted.
    pub trace: Option<Vec<String>>,
    /// Only in a random history.
    pub oracle: Option<Oracle>,
    /// Wakes the garbage collector.
    pub deletions: Arc<Notify>,
}

impl Plane {
    pub fn new(server: Server) -> Self {
        let (network, calls, trace, oracle, deletions) = Default::default();
        Self { server, network, calls, trace, oracle, deletions }
    }

    pub fn note(&mut self, what: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:8.3} {what}", chance::elapsed().as_secs_f64()));
        }
    }

    pub fn note_fault(&mut self, what: fmt::Arguments<'_>) {
        self.note(format_args!("fault: {what}"));
        self.oracle.iter_mut().for_each(Oracle::note_disturbance);
    }

    pub fn note_lost_reply(&mut self) {
        self.oracle.iter_mut().for_each(Oracle::note_lost_reply);
    }

    pub fn call(&mut self, actor: Actor<'_>, method: &str, uri: &str, body: &Value) -> Reply {
        let reply = self.change(actor, |server| match actor {
            Actor::Account(user) => server.call_as(user, method, uri, body),
            _ => server.call(method, uri, body),
        });
        if !uri.contains("/leases") {
            let (name, version) = (body["metadata"]["name"].as_str().unwrap_or_default(), self.server.store.version);
            self.note(format_args!("{actor:?} {method} {uri} {name} -> {} @{version}", reply.code));
            if let Actor::Replica(_) | Actor::Account(_) = actor {
                self.calls.push(Call { at: Instant::now(), method: method.into(), uri: uri.into() });
            }
        }
        if method == "DELETE" || actor == Actor::User {
            self.deletions.notify_one();
        }
        reply
    }

    /// Shows whatever `act` changes to the watches and to the oracle.
    pub fn change<T>(&mut self, actor: Actor<'_>, act: impl FnOnce(&mut Server) -> T) -> T {
        self.server.now = ambient::now().as_second();
        let before = self.server.store.version;
        let result = act(&mut self.server);
        let changes = self.server.store.changes_after(before);
        for change in changes {
            let is_of_crd = change.key.resource.starts_with("customresourcedefinitions");
            let watches = self.network.watches.values();
            watches
                .filter(|watch| is_of_crd || *watch.resource() == *change.key.resource)
                .for_each(|watch| watch.wake());
        }
        if let Some(oracle) = self.oracle.as_mut().filter(|_| !changes.is_empty()) {
            oracle.note_changes(actor, changes, &self.server);
        }
        result
    }

    /// Has the oracle look again, after something changed that is no object.
    pub fn reconsider(&mut self) {
        self.oracle.iter_mut().for_each(|oracle| oracle.evaluate(&self.server, false));
    }

    pub fn judge(&mut self) -> Result<(), String> {
        self.oracle.as_mut().map_or(Ok(()), |oracle| oracle.judge(&self.server))
    }

    pub fn crash(&mut self, replica: usize) {
        self.note(format_args!("replica {replica} crashes"));
        self.oracle.iter_mut().for_each(Oracle::note_disturbance);
        let reach = &mut self.network.replicas[replica];
        reach.has_crashed = true;
        reach.crash.notify_one();
    }

    /// An empty resource stands for all of them.
    pub fn strike_watches(&mut self, resource: &str, fault: WatchFault) {
        self.note_fault(format_args!("{fault:?} for the watches of {resource:?}"));
        let watches = self.network.watches.values_mut();
        watches.filter(|watch| watch.resource().starts_with(resource)).for_each(|watch| watch.strike(fault));
    }
}
