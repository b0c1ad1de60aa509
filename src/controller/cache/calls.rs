//! Lookups that no watch can follow. Each is made when a rule first asks, and kept for as long as one does.

use std::sync::Arc;

use super::watch::Watcher;
use crate::{
    ambient::HashMap,
    cluster::Task,
    message::draft,
    policy::{Call, PolicyId, Unavailable},
};

/// The limits are each policy's, so that none can starve another.
const MAX_POLLED_PATHS: usize = 256;
const MAX_KEPT_BYTES: usize = 32 << 20;

pub struct Calls {
    watcher: Watcher,
    open: HashMap<Arc<Call>, OpenCall>,
    usage: HashMap<PolicyId, Usage>,
}

struct OpenCall {
    /// JSON, which takes a tenth of the memory of its parsed form.
    answer: Result<Box<str>, Unavailable>,
    is_failing: bool,
    opened_by: PolicyId,
    _task: Task,
}

#[derive(Default, PartialEq)]
struct Usage {
    polled_paths: usize,
    bytes: usize,
}

fn polls_the_api_server(call: &Call) -> bool {
    call.service.is_none() && call.refresh.is_some()
}

fn size(answer: &Result<Box<str>, Unavailable>) -> usize {
    answer.as_ref().map_or(0, |json| json.len())
}

impl Calls {
    pub fn new(watcher: Watcher) -> Self {
        Self { watcher, open: HashMap::default(), usage: HashMap::default() }
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_open(&self, call: &Call) -> bool {
        self.open.contains_key(call)
    }

    pub fn is_over_limit(&self, call: &Call, policy: &PolicyId) -> bool {
        polls_the_api_server(call) && self.usage.get(policy).is_some_and(|usage| usage.polled_paths >= MAX_POLLED_PATHS)
    }

    pub fn answer(&self, call: &Call) -> Result<&str, Unavailable> {
        self.open.get(call).ok_or(Unavailable::Pending)?.answer.as_deref().map_err(Clone::clone)
    }

    pub fn open(&mut self, call: &Arc<Call>, policy: &PolicyId) {
        self.usage.entry(policy.clone()).or_default().polled_paths += usize::from(polls_the_api_server(call));
        let task = self.watcher.poll(call.clone());
        let open =
            OpenCall { answer: Err(Unavailable::Pending), is_failing: false, opened_by: policy.clone(), _task: task };
        self.open.insert(call.clone(), open);
    }

    pub fn close(&mut self, call: &Call) {
        let Some(open) = self.open.remove(call) else { return };
        if let Some(usage) = self.usage.get_mut(&open.opened_by) {
            usage.polled_paths -= usize::from(polls_the_api_server(call));
            usage.bytes -= size(&open.answer);
        }
    }

    /// Returns the calls that it closed. Their readers open them anew.
    pub fn close_failing(&mut self, policy: &PolicyId) -> Vec<Arc<Call>> {
        let failing = self.open.iter().filter(|(_, open)| open.opened_by == *policy && open.is_failing);
        let failing: Vec<Arc<Call>> = failing.map(|(call, _)| call.clone()).collect();
        failing.iter().for_each(|call| self.close(call));
        failing
    }

    pub fn retain(&mut self, is_used: impl Fn(&Arc<Call>) -> bool) {
        let unused: Vec<Arc<Call>> = self.open.keys().filter(|call| !is_used(call)).cloned().collect();
        unused.iter().for_each(|call| self.close(call));
        self.usage.retain(|_, usage| *usage != Usage::default());
    }

    /// Returns whether the answer changed. A good answer stands when its refresh fails, unless that may be because an
    /// account has lost its right.
    pub fn set_answer(&mut self, call: &Call, mut answer: Result<Box<str>, Unavailable>, has_failed: bool) -> bool {
        let Some(open) = self.open.get_mut(call) else { return false };
        if has_failed && !open.is_failing && open.answer.is_ok() && call.account.is_none() {
            return false;
        }
        open.is_failing = has_failed;
        let usage = self.usage.entry(open.opened_by.clone()).or_default();
        usage.bytes -= size(&open.answer);
        if usage.bytes + size(&answer) > MAX_KEPT_BYTES {
            let limit = MAX_KEPT_BYTES >> 20;
            answer = Err(Unavailable::Failed(draft![
                "the replies to the policy's calls exceed ",
                limit,
                " MiB: ask for less"
            ]));
        }
        usage.bytes += size(&answer);
        std::mem::replace(&mut open.answer, answer) != open.answer
    }
}
