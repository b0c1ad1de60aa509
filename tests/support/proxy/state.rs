//! The faults that are waiting, and the record of what happened.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::Sender;
use std::time::Instant;

use super::fault::{Fault, Scope};
use super::watch::Message;
use super::wire::Request;

#[derive(Clone, Debug)]
pub struct Arrival {
    pub at: Instant,
    pub request: String,
}

pub struct Tripwire {
    pub writes_left: usize,
    pub scope: Scope,
    pub process_id: u32,
}

pub enum Treatment {
    Relay(Option<Fault>),
    RelayAndKill,
    Swallow,
}

struct Injection {
    fault: Fault,
    scope: Scope,
    times: usize,
}

#[derive(Default)]
pub struct State {
    pub tripwire: Option<Tripwire>,
    pub has_killed: bool,
    pub is_stopped: bool,
    pub fired: Vec<(Fault, String)>,
    pub writes: Vec<Arrival>,
    pub held_watches: usize,
    pub retries: usize,
    injections: Vec<Injection>,
    cut: Option<Scope>,
    failed_subjects: BTreeSet<String>,
    watches: BTreeMap<usize, (Request, Sender<Message>)>,
    watches_opened: usize,
}

impl State {
    pub fn inject(&mut self, fault: Fault, scope: Scope, times: usize) {
        if !fault.is_of_watches() || self.disturb_watches(fault, scope) == 0 {
            self.injections.push(Injection { fault, scope, times });
        }
    }

    pub fn cut_off(&mut self, scope: Scope) {
        self.cut = Some(scope);
        self.disturb_watches(Fault::WatchStall, scope);
    }

    pub fn heal(&mut self) {
        self.injections.clear();
        self.cut = None;
    }

    fn disturb_watches(&self, fault: Fault, scope: Scope) -> usize {
        let covered = self.watches.values().filter(|(request, _)| scope.covers(request));
        covered.filter(|(_, inbox)| inbox.send(Message::Fault(fault)).is_ok()).count()
    }

    pub fn admit(&mut self, request: &Request) -> Treatment {
        self.retries += usize::from(self.failed_subjects.remove(&request.subject));
        let is_write = request.verb.is_write() && Scope::Work.covers(request);
        if is_write {
            self.writes.push(Arrival { at: Instant::now(), request: request.to_string() });
        }
        if self.cut.is_some_and(|scope| scope.covers(request)) {
            return Treatment::Swallow;
        }
        if let Some(tripwire) = self.tripwire.as_mut().filter(|_| is_write) {
            if tripwire.writes_left == 0 {
                return Treatment::Swallow;
            }
            tripwire.writes_left -= usize::from(tripwire.scope.covers(request));
            if tripwire.writes_left == 0 {
                return Treatment::RelayAndKill;
            }
        }
        let mut waiting = self.injections.iter_mut().filter(|injection| injection.times > 0);
        let due = waiting.find(|injection| injection.fault.applies_to(request.verb) && injection.scope.covers(request));
        Treatment::Relay(due.map(|injection| {
            injection.times -= 1;
            injection.fault
        }))
    }

    pub fn note_fired(&mut self, fault: Fault, request: &Request) {
        self.fired.push((fault, request.to_string()));
        if !matches!(fault, Fault::SlowList(_) | Fault::WatchLag(_)) {
            self.note_failure(request);
        }
    }

    pub fn note_failure(&mut self, request: &Request) {
        self.failed_subjects.insert(request.subject.clone());
    }

    pub fn open_watch(&mut self, request: &Request, inbox: Sender<Message>) -> usize {
        self.watches_opened += 1;
        self.watches.insert(self.watches_opened, (request.clone(), inbox));
        self.watches_opened
    }

    pub fn close_watch(&mut self, id: usize) {
        self.watches.remove(&id);
    }
}
