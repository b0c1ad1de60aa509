//! Follows the UpdateRequests in our namespace: our own records, and those that someone else made.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use tokio::time::Instant;

use super::{pace::Pace, records::ROLLOUT, rules::ItemId, state::State};
use crate::{
    ambient::{self, HashMap},
    api::{
        labels,
        object::put,
        policy::Operation,
        raw::Raw,
        resource::{Text, well_known},
        update_request::{COMPLETED, PENDING, UpdateRequestSpec, UpdateRequestStatus},
    },
    cluster::watch::Update,
    policy::{Admission, Family, PolicyId},
};

/// Others' requests that are held in memory. The rest are fetched as these are cleared away.
const MAX_IN_HAND: usize = 200;
/// Each policy has room for this many even so, because another's may wait for as long as it is suspended.
const RESERVED_PER_POLICY: usize = 20;

/// Whose room a request takes: its policy's, or `None` for all that name no policy that exists.
pub type Share = Option<PolicyId>;

#[derive(Default)]
pub struct Requests {
    pub ours: HashMap<Text, Stored>,
    pub theirs: HashMap<Text, Stored>,
    /// The shares that have requests for which there was no room.
    pub overflowed: BTreeSet<Share>,
    pub orphans_pace: Pace,
    pub pace: Pace,
}

#[derive(Clone)]
pub struct Stored {
    pub uid: Text,
    pub version: u64,
    /// Which of our records it is.
    pub role: Option<Text>,
    pub share: Share,
    pub spec: Arc<UpdateRequestSpec>,
    pub status: UpdateRequestStatus,
    pub created: i64,
    pub is_approved: bool,
    pub is_held: bool,
    /// From our webhook: a fingerprint of what the request would make of its object.
    pub effect: Option<String>,
    /// When we first saw it, and how old it was then.
    seen: (Instant, Duration),
    /// The items that were set going for it.
    pub taken_up: Option<Vec<ItemId>>,
    /// For a subresource, its parent as last read; null if there was none.
    pub parent: Option<Value>,
    pub reads: u32,
    pub read_at: Instant,
    in_this_list: bool,
}

impl Stored {
    fn read(raw: &Raw) -> Self {
        let mut object = raw.parse(&well_known::UPDATE_REQUEST).unwrap_or_default();
        // Creation times are rounded down to the second.
        let seconds_old = (ambient::now().as_second() - raw.created() - 1).try_into().unwrap_or_default();
        let is_from_webhook = raw.label(labels::ADMISSION) == Some(labels::ADMISSION_FORMAT);
        let mut part = |field: &str| object.get_mut(field).map(Value::take).unwrap_or_default();
        Self {
            uid: raw.uid().into(),
            version: raw.version(),
            role: raw.label(labels::RECORD).map(Text::from),
            spec: Arc::new(serde_json::from_value(part("spec")).unwrap_or_default()),
            status: serde_json::from_value(part("status")).unwrap_or_default(),
            created: raw.created(),
            is_approved: raw.annotation(labels::APPROVE) == Some("true"),
            is_held: raw.annotation(labels::HOLD) == Some("true"),
            effect: raw.annotation(labels::EFFECT).filter(|_| is_from_webhook).map(str::to_owned),
            seen: (Instant::now(), Duration::from_secs(seconds_old)),
            share: None,
            taken_up: None,
            parent: None,
            reads: 0,
            read_at: Instant::now(),
            in_this_list: true,
        }
    }

    pub fn age(&self) -> Duration {
        self.seen.1 + self.seen.0.elapsed()
    }

    pub fn family(&self) -> Option<Family> {
        Family::of_request(&self.spec.request_type)
    }

    pub fn policy(&self) -> PolicyId {
        PolicyId::from_reference(self.family().unwrap_or_default(), &self.spec.policy)
    }

    pub fn is_from_webhook(&self) -> bool {
        self.effect.is_some()
    }

    /// Kyverno writes this field even when it is empty.
    pub fn is_from_kyverno(&self) -> bool {
        self.spec.context.0.get("userInfo").is_some()
    }

    /// The admission request that it carries.
    pub fn request(&self) -> Option<&Value> {
        Some(&self.spec.context.0["admissionRequestInfo"]["admissionRequest"])
            .filter(|own| own["operation"].is_string())
    }

    pub fn operation(&self) -> Option<Operation> {
        serde_json::from_value(self.request()?["operation"].clone()).ok()
    }

    /// The object that the admission request is about.
    pub fn subject(&self) -> &Value {
        let field = if self.operation() == Some(Operation::Delete) { "oldObject" } else { "object" };
        self.request().map_or(&Value::Null, |request| &request[field])
    }

    pub fn admission(&self) -> Option<Admission> {
        let (mut admission, requester) = (Admission::read(self.request()?)?, &self.spec.context.0["userInfo"]);
        for field in ["roles", "clusterRoles", "userInfo"].into_iter().filter(|field| !requester[field].is_null()) {
            if admission.request[field].is_null() {
                put(&mut admission.request, &[field], requester[field].clone());
            }
        }
        Some(admission)
    }

    pub fn awaits_resuming(&self) -> bool {
        self.taken_up.is_none() && self.request().is_some()
    }
}

impl Requests {
    fn see(&mut self, raw: &Raw, exists: impl Fn(&PolicyId) -> bool) {
        let mut stored = Stored::read(raw);
        stored.share = Some(stored.policy()).filter(exists);
        let has_room = stored.role.is_some()
            || self.theirs.len() < MAX_IN_HAND
            || self.theirs.values().filter(|other| other.share == stored.share).count() < RESERVED_PER_POLICY;
        let known = if stored.role.is_some() { &mut self.ours } else { &mut self.theirs };
        match known.get_mut(raw.name()) {
            Some(old) if raw.version() < old.version => old.in_this_list = true,
            Some(old) if *old.uid == *raw.uid() => {
                *old = Stored { seen: old.seen, taken_up: old.taken_up.take(), ..stored };
            }
            Some(old) => *old = stored,
            None if has_room => drop(known.insert(raw.name().into(), stored)),
            None => drop(self.overflowed.insert(stored.share)),
        }
    }

    /// A share that has none of its requests in hand, and more to fetch.
    pub fn drained_share(&self) -> Option<&Share> {
        self.overflowed.iter().find(|share| self.theirs.values().all(|stored| stored.share != **share))
    }

    /// The work in a record that we write is in memory already.
    pub fn wrote(&mut self, raw: &Raw) {
        self.see(raw, |_| true);
        if let Some(stored) = self.ours.get_mut(raw.name()) {
            stored.taken_up = Some(Vec::new());
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.ours.remove(name);
        self.theirs.remove(name);
    }

    /// Whether work that happens once may yet come back from a request.
    pub fn may_hold_one_offs(&self, synced: bool) -> bool {
        !synced || self.ours.values().any(Stored::awaits_resuming)
    }

    pub fn records_by_policy(&self) -> BTreeMap<PolicyId, BTreeMap<Text, &Stored>> {
        let mut by_policy = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, stored) in &self.ours {
            by_policy.entry(stored.policy()).or_default().insert(name.clone(), stored);
        }
        by_policy
    }

    pub fn states(&self) -> impl Iterator<Item = &str> + Clone {
        let states = self.ours.values().chain(self.theirs.values()).map(|stored| stored.status.state.as_str());
        states.map(|state| if state.is_empty() { PENDING } else { state })
    }
}

impl State {
    pub fn see_request(&mut self, raw: &Raw) {
        self.requests.see(raw, |policy| self.policies.contains_key(policy));
    }

    pub fn on_request(&mut self, update: Update) {
        let Requests { ours, theirs, .. } = &mut self.requests;
        match update {
            Update::Listing => {
                ours.values_mut().chain(theirs.values_mut()).for_each(|stored| stored.in_this_list = false)
            }
            Update::Seen(raw) => {
                self.see_request(&raw);
                if raw.label(labels::ADMISSION).is_some() {
                    self.signals.requests.notify_one();
                }
            }
            Update::Gone(raw) => {
                if [ours, theirs].iter().any(|known| known.get(raw.name()).is_some_and(|old| *old.uid == *raw.uid())) {
                    self.requests.forget(raw.name());
                }
            }
            Update::Listed => {
                [ours, theirs].into_iter().for_each(|known| known.retain(|_, stored| stored.in_this_list))
            }
            Update::Health(_) => {}
        }
    }

    /// Takes up what the last leader recorded and did not finish.
    pub fn resume_recorded_work(&mut self) {
        // An invalid policy has no items, so the record is the only copy again.
        for stored in self.requests.ours.values_mut().filter(|stored| stored.request().is_some()) {
            let policy = self.policies.get(&stored.policy());
            stored.taken_up.take_if(|_| policy.is_some_and(|policy| policy.invalid.is_some()));
        }
        let unseen = self.requests.ours.iter().filter(|(_, stored)| stored.taken_up.is_none());
        for (name, stored) in unseen.map(|(name, stored)| (name.clone(), stored.clone())).collect::<Vec<_>>() {
            let policy = stored.policy();
            if stored.awaits_resuming() {
                if !self.is_running(&policy) {
                    continue;
                }
                self.take_up(&stored);
            } else if stored.role.as_deref() == Some(ROLLOUT) && stored.status.state != COMPLETED {
                self.begin_rollout(&policy, "resumed after a restart", true);
            }
            if let Some(stored) = self.requests.ours.get_mut(&name) {
                stored.taken_up = Some(Vec::new());
            }
        }
    }

    pub fn is_running(&self, policy: &PolicyId) -> bool {
        self.policies
            .get(policy)
            .is_some_and(|own| own.invalid.is_none() && own.rules.values().all(|rule| rule.running))
    }
}
