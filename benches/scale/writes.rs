//! Waits for writes by following the audit log. Unlike a list or a watch, that costs the API server nothing.

use std::collections::HashSet;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::fixtures::*;
use crate::support::audit::{Audit, Call, Mark};

const LONGEST_STALL: Duration = Duration::from_secs(120);
const SHORTEST_PAUSE: Duration = Duration::from_micros(500);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub fn is_accepted_write(call: &Call) -> bool {
    call.code < 300 && !matches!(&*call.verb, "get" | "list") && call.subresource.is_empty()
}

/// Objects that are yet to be written. Make it before whatever causes the writes.
pub struct Awaited<'a> {
    audit: &'a Audit,
    read_up_to: Mark,
    /// Resource, namespace and name.
    unwritten: HashSet<(String, String, String)>,
    total: usize,
}

impl<'a> Awaited<'a> {
    pub fn new(cluster: &'a Cluster, objects: &[Address]) -> Self {
        Self::since(cluster, cluster.audit().mark(), objects)
    }

    pub fn since(cluster: &'a Cluster, mark: Mark, objects: &[Address]) -> Self {
        let key = |object: &Address| (object.kind.plural.into(), object.namespace.clone(), object.name.clone());
        let unwritten: HashSet<_> = objects.iter().map(key).collect();
        Self { audit: cluster.audit(), read_up_to: mark, total: unwritten.len(), unwritten }
    }

    pub fn written(&mut self) -> usize {
        // Calls that arrive between these two reads are seen twice, which does a set no harm.
        let mark = self.audit.mark();
        for call in self.audit.since(self.read_up_to).0.into_iter().filter(is_accepted_write) {
            self.unwritten.remove(&(call.resource, call.namespace, call.name));
        }
        self.read_up_to = mark;
        self.total - self.unwritten.len()
    }

    #[track_caller]
    pub fn wait(&mut self) {
        self.wait_for(self.total);
    }

    #[track_caller]
    pub fn wait_for(&mut self, count: usize) {
        let start = Instant::now();
        let (mut written, mut last_progress) = (self.written(), start);
        while written < count {
            let (total, example) = (self.total, self.unwritten.iter().next());
            assert!(last_progress.elapsed() < LONGEST_STALL, "stalled at {written} of {total}, without {example:?}");
            // Keeps the error near one per cent, without spinning through a long phase.
            sleep((start.elapsed() / 100).clamp(SHORTEST_PAUSE, LONGEST_PAUSE));
            let latest = self.written();
            if latest > written {
                (written, last_progress) = (latest, Instant::now());
            }
        }
    }
}

/// The time from the start of `cause` until each of `objects` has been written.
#[track_caller]
pub fn time_until_written(cluster: &Cluster, objects: &[Address], cause: impl FnOnce()) -> Duration {
    let mut awaited = Awaited::new(cluster, objects);
    let start = Instant::now();
    cause();
    awaited.wait();
    start.elapsed()
}
