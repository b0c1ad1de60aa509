//! Lookups that no watch can follow: made when a rule first asks, and kept for as long as it does.

use std::sync::Arc;

use serde_json::Value;

use super::state::{Link, State};
use crate::{
    ambient::HashMap,
    cluster::{Task, backoff},
    policy::{Call, PolicyId, Read, Unavailable},
};

/// The limits are each policy's, so that none can starve another.
const MAX_POLLED_PATHS: usize = 256;
const MAX_KEPT_BYTES: usize = 32 << 20;

#[derive(Default)]
pub struct Calls {
    open: HashMap<Arc<Call>, Open>,
    usage: HashMap<PolicyId, Usage>,
}

struct Open {
    /// JSON, which takes a tenth of the memory of its parsed form.
    answer: Result<Box<str>, Unavailable>,
    failing: bool,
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
    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn is_open(&self, call: &Call) -> bool {
        self.open.contains_key(call)
    }

    pub fn is_refused(&self, call: &Call, policy: &PolicyId) -> bool {
        polls_the_api_server(call) && self.usage.get(policy).is_some_and(|usage| usage.polled_paths >= MAX_POLLED_PATHS)
    }

    pub fn answer(&self, call: &Call) -> Result<&str, Unavailable> {
        self.open.get(call).ok_or(Unavailable::Pending)?.answer.as_deref().map_err(Clone::clone)
    }

    pub fn open(&mut self, call: &Arc<Call>, policy: &PolicyId, link: &Link) {
        if self.is_open(call) || self.is_refused(call, policy) {
            return;
        }
        self.usage.entry(policy.clone()).or_default().polled_paths += usize::from(polls_the_api_server(call));
        let task = Task::spawn(keep_answered(link.clone(), call.clone()));
        self.open.insert(
            call.clone(),
            Open { answer: Err(Unavailable::Pending), failing: false, opened_by: policy.clone(), _task: task },
        );
    }

    pub fn close(&mut self, call: &Call) {
        let Some(open) = self.open.remove(call) else { return };
        if let Some(usage) = self.usage.get_mut(&open.opened_by) {
            usage.polled_paths -= usize::from(polls_the_api_server(call));
            usage.bytes -= size(&open.answer);
        }
    }

    /// Their readers open them anew.
    pub fn close_failing(&mut self, policy: &PolicyId) -> Vec<Read> {
        let failing = self.open.iter().filter(|(_, open)| open.opened_by == *policy && open.failing);
        let failing: Vec<Arc<Call>> = failing.map(|(call, _)| call.clone()).collect();
        failing.iter().for_each(|call| self.close(call));
        failing.into_iter().map(Read::Call).collect()
    }

    pub fn retain(&mut self, is_used: impl Fn(&Arc<Call>) -> bool) {
        let unused: Vec<Arc<Call>> = self.open.keys().filter(|call| !is_used(call)).cloned().collect();
        unused.iter().for_each(|call| self.close(call));
        self.usage.retain(|_, usage| *usage != Usage::default());
    }

    /// Returns whether the answer changed. One that cannot be refreshed stands.
    fn set_answer(&mut self, call: &Call, answer: Result<Box<str>, Unavailable>, failed: bool) -> bool {
        let Some(open) = self.open.get_mut(call).filter(|open| !failed || open.failing || open.answer.is_err()) else {
            return false;
        };
        open.failing = failed;
        let usage = self.usage.entry(open.opened_by.clone()).or_default();
        usage.bytes -= size(&open.answer);
        let answer = if usage.bytes + size(&answer) > MAX_KEPT_BYTES {
            let limit = MAX_KEPT_BYTES >> 20;
            Err(Unavailable::Failed(format!("the replies to the policy's calls exceed {limit} MiB: ask for less")))
        } else {
            answer
        };
        usage.bytes += size(&answer);
        std::mem::replace(&mut open.answer, answer) != open.answer
    }
}

async fn keep_answered(link: Link, call: Arc<Call>) {
    let mut failures = 0;
    loop {
        // Boxed, because thousands of these tasks spend their lives asleep.
        let answer = Box::pin(link.client.answer(&call)).await;
        let failed = answer.as_ref().map_or(true, |found| call.is_failure(found));
        if let Some(shared) = link.shared.upgrade() {
            shared.state.lock().on_answer(&call, answer, failed);
            shared.signals.work.notify_one();
        }
        let pause = if failed { Some(backoff::WORK.delay(failures)) } else { call.refresh };
        failures = if failed { failures.saturating_add(1) } else { 0 };
        let Some(pause) = pause else { return };
        tokio::time::sleep(pause).await;
    }
}

impl State {
    fn on_answer(&mut self, call: &Arc<Call>, answer: Result<Vec<Value>, Unavailable>, failed: bool) {
        let answer = answer.map(|found| Value::from(found).to_string().into());
        if self.reads.calls.set_answer(call, answer, failed) {
            self.wake_readers(&[Read::Call(call.clone())], None);
        }
    }
}
