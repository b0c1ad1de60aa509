//! Caps the calls in flight, for each host and in all.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::CallError;

pub const PER_HOST: usize = 16;
const IN_ALL: usize = 64;

pub struct CallLimits {
    all: Arc<Semaphore>,
    /// Weak, so that a host is forgotten once no call holds or awaits one of its slots.
    hosts: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl Default for CallLimits {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(IN_ALL)), hosts: Mutex::default() }
    }
}

impl CallLimits {
    /// The host's slot comes first, so that calls queued for a slow host hold nothing that others need.
    pub async fn take(&self, host: &str) -> Result<[OwnedSemaphorePermit; 2], CallError> {
        let closed = |_| CallError::Unreachable("the controller is stopping".into());
        let of_host = self.of(host).acquire_owned().await.map_err(closed)?;
        Ok([of_host, self.all.clone().acquire_owned().await.map_err(closed)?])
    }

    fn of(&self, host: &str) -> Arc<Semaphore> {
        let mut hosts = self.hosts.lock();
        hosts.get(host).and_then(Weak::upgrade).unwrap_or_else(|| {
            hosts.retain(|_, slots| slots.strong_count() > 0);
            let slots = Arc::new(Semaphore::new(PER_HOST));
            hosts.insert(host.into(), Arc::downgrade(&slots));
            slots
        })
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_full_host_delays_no_other_until_all_slots_are_taken() {
        let slots = CallLimits::default();
        let fill = |host| std::iter::from_fn(|| slots.take(host).now_or_never()).collect::<Vec<_>>();
        let held = ["a", "b", "c", "d", "e"].map(fill);
        assert_eq!(held.each_ref().map(Vec::len), [16, 16, 16, 16, 0]);
        drop(held);
        assert_eq!(fill("f").len(), 16);
        assert_eq!(slots.hosts.lock().len(), 1);
    }
}
