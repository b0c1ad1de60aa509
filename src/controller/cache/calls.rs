//! Lookups that no watch can follow. Each is made when a rule first asks, and kept for as long as one does.

use std::sync::Arc;

use serde_json::Value;
use tokio::sync::Semaphore;

use super::{
    memory::{HeldJson, MemoryPool},
    watch::Watcher,
};
use crate::{
    ambient::HashMap,
    cluster::Task,
    controller::queue::Party,
    policy::{Call, PolicyId, Unavailable},
};

/// The limit is each policy's, so that none can starve another.
const MAX_POLLED_PATHS: usize = 256;
/// For each party, so that its thousands of calls cannot all queue at the rate limit ahead of others' writes.
const CALLS_AT_ONCE: usize = 16;

pub struct Calls {
    watcher: Watcher,
    memory: MemoryPool,
    open: HashMap<Arc<Call>, OpenCall>,
    polled_paths: HashMap<PolicyId, usize>,
    turns: HashMap<Party, Arc<Semaphore>>,
}

struct OpenCall {
    answer: Result<Arc<HeldJson>, Unavailable>,
    is_failing: bool,
    /// The size of its last reply, if there was no room for that.
    lacking_bytes: Option<usize>,
    opened_by: PolicyId,
    _task: Task,
}

fn polls_the_api_server(call: &Call) -> bool {
    call.service.is_none() && call.refresh.is_some()
}

impl Calls {
    pub fn new(watcher: Watcher, memory: MemoryPool) -> Self {
        let (open, polled_paths, turns) = Default::default();
        Self { watcher, memory, open, polled_paths, turns }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_open(&self, call: &Call) -> bool {
        self.open.contains_key(call)
    }

    pub fn is_over_limit(&self, call: &Call, policy: &PolicyId) -> bool {
        polls_the_api_server(call) && self.polled_paths.get(policy).is_some_and(|count| *count >= MAX_POLLED_PATHS)
    }

    /// Each value as JSON.
    pub fn answer(&self, call: &Call) -> Result<Vec<&str>, Unavailable> {
        let held = self.open.get(call).ok_or(Unavailable::Pending)?.answer.as_ref().map_err(Clone::clone)?;
        Ok(held.objects().iter().map(|json| &**json).collect())
    }

    pub fn open(&mut self, call: &Arc<Call>, policy: &PolicyId) {
        *self.polled_paths.entry(policy.clone()).or_default() += usize::from(polls_the_api_server(call));
        let turns = self.turns.entry(Party::of(policy)).or_insert_with(|| Arc::new(Semaphore::new(CALLS_AT_ONCE)));
        let task = self.watcher.poll(call.clone(), turns.clone());
        let open = OpenCall {
            answer: Err(Unavailable::Pending),
            is_failing: false,
            lacking_bytes: None,
            opened_by: policy.clone(),
            _task: task,
        };
        self.open.insert(call.clone(), open);
    }

    pub fn close(&mut self, call: &Call) {
        let Some(open) = self.open.remove(call) else { return };
        if let Some(count) = self.polled_paths.get_mut(&open.opened_by) {
            *count -= usize::from(polls_the_api_server(call));
        }
    }

    /// Returns the calls that it closed. Their readers open them anew.
    pub fn close_failing(&mut self, policy: &PolicyId) -> Vec<Arc<Call>> {
        let failing = self.open.iter().filter(|(_, open)| open.opened_by == *policy && open.is_failing);
        let failing: Vec<Arc<Call>> = failing.map(|(call, _)| call.clone()).collect();
        failing.iter().for_each(|call| self.close(call));
        failing
    }

    /// It also closes the calls for whose replies there is room now, so that their readers make them again.
    pub fn retain(&mut self, is_used: impl Fn(&Arc<Call>) -> bool) {
        let mut free = self.memory.free_bytes();
        let mut take_room = |bytes| free.checked_sub(bytes).map(|left| free = left).is_some();
        let over =
            self.open.iter().filter(|(call, open)| !is_used(call) || open.lacking_bytes.is_some_and(&mut take_room));
        let over: Vec<Arc<Call>> = over.map(|(call, _)| call.clone()).collect();
        over.iter().for_each(|call| self.close(call));
        self.polled_paths.retain(|_, count| *count > 0);
        self.turns.retain(|_, turns| Arc::strong_count(turns) > 1);
    }

    /// Returns whether the answer changed. A good answer stands when its refresh fails, unless that may be because an
    /// account has lost its right.
    pub fn set_answer(&mut self, call: &Call, answer: Result<Vec<Value>, Unavailable>, has_failed: bool) -> bool {
        let Some(open) = self.open.get_mut(call) else { return false };
        if has_failed && !open.is_failing && open.answer.is_ok() && call.account.is_none() {
            return false;
        }
        open.is_failing = has_failed;
        let is_same = match (&open.answer, &answer) {
            (Ok(held), Ok(found)) => {
                found.iter().map(|value| value.to_string().into_boxed_str()).eq(held.objects().iter().cloned())
            }
            (earlier, latest) => earlier.as_ref().err() == latest.as_ref().err(),
        };
        if !is_same {
            // The old answer makes room for the new.
            open.answer = Err(Unavailable::Pending);
            open.lacking_bytes = None;
            open.answer = answer.and_then(|found| {
                let size = || found.iter().map(|value| value.to_string().len()).sum();
                self.memory.hold(Party::of(&open.opened_by), &found).inspect_err(|_| open.lacking_bytes = Some(size()))
            });
        }
        !is_same
    }
}
