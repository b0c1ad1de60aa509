//! What a phase costs the controller.

use std::time::{Duration, Instant};

use crate::fixtures::*;
use crate::machine::{Memory, cpu_seconds};
use crate::support::audit::Calls;

/// What the allocator and buffers may add between two readings that should be level, in MiB.
pub const MEMORY_NOISE: f64 = 4.0;

pub struct Cost {
    pub time: Duration,
    /// Up to the silence that follows the phase, so bookkeeping is included.
    pub calls: Calls,
    pub cpu_seconds: f64,
    pub memory: Memory,
}

impl Cost {
    /// `phase` returns the time to report.
    pub fn of(cluster: &Cluster, phase: impl FnOnce() -> Duration) -> Self {
        Self::amid_calls(cluster, || {
            let time = phase();
            cluster.settle();
            time
        })
    }

    /// For a phase after which the controller does not fall silent.
    pub fn amid_calls(cluster: &Cluster, phase: impl FnOnce() -> Duration) -> Self {
        let process = cluster.controller().process.id();
        let (mark, cpu_before) = (cluster.audit().mark(), cpu_seconds(process));
        let time = phase();
        let (calls, memory) = (cluster.audit().since(mark), Memory::of(process));
        Self { time, calls, cpu_seconds: cpu_seconds(process) - cpu_before, memory }
    }

    /// The time is that until `/readyz` answers; the rest runs on until the new process has looked at everything.
    pub fn of_restart(cluster: &mut Cluster) -> Self {
        cluster.stop();
        let (mark, start) = (cluster.audit().mark(), Instant::now());
        cluster.start();
        let time = start.elapsed();
        cluster.settle();
        eventually("the queue is empty", || cluster.controller().metric("offshoot_queue_depth", &[]) == Some(0.0));
        let cpu_seconds = cpu_seconds(cluster.controller().process.id());
        Self { time, calls: cluster.audit().since(mark), cpu_seconds, memory: memory(cluster) }
    }
}

pub fn memory(cluster: &Cluster) -> Memory {
    Memory::of(cluster.controller().process.id())
}

pub fn median(samples: impl IntoIterator<Item = Duration>) -> Duration {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort();
    samples[samples.len() / 2]
}
