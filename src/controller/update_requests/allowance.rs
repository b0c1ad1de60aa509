//! Keeps our records well below Kyverno's `updateRequestThreshold`, at which it queues no more work.

use std::collections::BTreeMap;

use super::{
    cache::UpdateRequests,
    publish::{Batch, RecordCall},
};
use crate::{
    api::{
        labels::{self, BRAKE_RECORD, POLICY_RECORD, ROLLOUT_RECORD},
        update_request::FAILED,
    },
    policy::PolicyId,
};

/// The threshold is cut into so many parts, of which our records take seven at most.
const PARTS: usize = 20;

/// The records that share some of the room, so that no sort can crowd out another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Allowance {
    Health,
    Rollouts,
    /// Those that are the only copy of some work.
    Work,
    Failures,
    Tenants,
}

impl Allowance {
    fn of(policy: &PolicyId, sort: &str, holds_work: bool) -> Self {
        match sort {
            _ if policy.is_namespaced() => Self::Tenants,
            POLICY_RECORD => Self::Health,
            ROLLOUT_RECORD => Self::Rollouts,
            _ if holds_work => Self::Work,
            _ => Self::Failures,
        }
    }

    /// Healthy policies leave a part to those that are not.
    fn parts(self, has_failed: bool) -> usize {
        if self == Self::Health { 2 + usize::from(has_failed) } else { 1 }
    }
}

/// Drops the new records that there is no room for. A mass deletion always gets its record, because that is where it is
/// approved.
pub fn leave_room_for_kyverno(batches: &mut [Batch], requests: &UpdateRequests, threshold: usize) {
    let mut counts = BTreeMap::<Allowance, usize>::new();
    for (_, record) in requests.records() {
        let sort = record.record.as_deref().unwrap_or_default();
        *counts.entry(Allowance::of(&record.policy(), sort, record.admission_request().is_some())).or_default() += 1;
    }
    for Batch { policy, calls, .. } in batches {
        calls.retain(|call| {
            let RecordCall::Create(_, body) = call else { return true };
            let sort = body["metadata"]["labels"][labels::RECORD].as_str().unwrap_or_default();
            let holds_work = body["spec"]["context"]["admissionRequestInfo"]["admissionRequest"].is_object();
            let allowance = Allowance::of(policy, sort, holds_work);
            let (count, parts) =
                (counts.entry(allowance).or_default(), allowance.parts(body["status"]["state"] == FAILED));
            let fits = sort == BRAKE_RECORD || *count < threshold / PARTS * parts;
            *count += usize::from(fits);
            fits
        });
    }
}
