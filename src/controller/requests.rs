//! Follows the UpdateRequests in our namespace, and carries out those that someone else made.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    foundation::Base,
    pace::{Pace, TICK},
    queue::Lane,
    records::ROLLOUT,
    rules::ItemId,
    slots::Turn,
    state::{Role, Shared, State},
    triggers::Trigger,
};
use crate::{
    api::{
        labels,
        raw::Raw,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
        update_request::{
            CEL_GENERATE, CEL_MUTATE, COMPLETED, FAILED, GENERATE, MUTATE, PENDING, Reference, UpdateRequestSpec,
            UpdateRequestStatus,
        },
    },
    cluster::{ApiError, Write, watch::Update},
    policy::{Family, Operations, PolicyId, Projection, RuleId},
};

/// Others' requests that are held in memory. The rest are fetched as these are cleared away.
const MAX_IN_HAND: usize = 200;
/// Kyverno sets a new request's state within three seconds, and makes a duplicate if it is gone by then.
const STATELESS_FOR: Duration = Duration::from_secs(5);
/// The request's watch may be ahead of its policy's or its trigger's.
const CATCH_UP_FOR: Duration = Duration::from_secs(2);
const REFUSED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Requests {
    ours: HashMap<Text, Stored>,
    theirs: HashMap<Text, Stored>,
    overflowed: bool,
    pub orphans_pace: Pace,
    pace: Pace,
}

#[derive(Clone)]
pub struct Stored {
    pub uid: Text,
    pub version: u64,
    /// Which of our records it is.
    pub role: Option<Text>,
    pub spec: UpdateRequestSpec,
    pub status: UpdateRequestStatus,
    /// When it was made, going back no further than any wait needs.
    since: Instant,
    /// The items that were set going for it.
    taken_up: Option<Vec<ItemId>>,
    in_this_list: bool,
}

impl Stored {
    fn read(raw: &Raw) -> Self {
        let object = raw.parse(&well_known::UPDATE_REQUEST).unwrap_or_default();
        let mut spec: UpdateRequestSpec = serde_json::from_value(object["spec"].clone()).unwrap_or_default();
        if spec.context.0["admissionRequestInfo"]["operation"] != "DELETE" {
            spec.context.0 = json!({});
        }
        // Creation times are rounded down to the second.
        let seconds_old = (jiff::Timestamp::now().as_second() - raw.created() - 1).try_into().unwrap_or_default();
        Self {
            uid: raw.uid().into(),
            version: raw.version(),
            role: raw.label(labels::RECORD).map(Text::from),
            status: serde_json::from_value(object["status"].clone()).unwrap_or_default(),
            since: Instant::now()
                .checked_sub(Duration::from_secs(seconds_old).min(STATELESS_FOR))
                .unwrap_or_else(Instant::now),
            taken_up: None,
            in_this_list: true,
            spec,
        }
    }

    fn family(&self) -> Option<Family> {
        match self.spec.request_type.as_str() {
            GENERATE | MUTATE | "" => Some(Family::Classic),
            CEL_GENERATE => Some(Family::Generating),
            CEL_MUTATE => Some(Family::Mutating),
            _ => None,
        }
    }

    fn policy(&self) -> PolicyId {
        PolicyId::from_reference(self.family().unwrap_or_default(), &self.spec.policy)
    }

    fn deleted_object(&self) -> Option<&Value> {
        Some(&self.spec.context.0["admissionRequestInfo"]["admissionRequest"]["oldObject"])
            .filter(|old| old.is_object())
    }

    pub fn awaits_resuming(&self) -> bool {
        self.taken_up.is_none() && self.deleted_object().is_some()
    }
}

impl Requests {
    fn see(&mut self, raw: &Raw) {
        let known = if raw.label(labels::RECORD).is_some() { &mut self.ours } else { &mut self.theirs };
        let has_room = raw.label(labels::RECORD).is_some() || known.len() < MAX_IN_HAND;
        match known.get_mut(raw.name()) {
            Some(old) if raw.version() < old.version => old.in_this_list = true,
            Some(old) if *old.uid == *raw.uid() => {
                *old = Stored { since: old.since, taken_up: old.taken_up.take(), ..Stored::read(raw) };
            }
            Some(old) => *old = Stored::read(raw),
            None if has_room => drop(known.insert(raw.name().into(), Stored::read(raw))),
            None => self.overflowed = true,
        }
    }

    /// The work in a record that we write is in memory already.
    pub fn wrote(&mut self, raw: &Raw) {
        self.see(raw);
        if let Some(stored) = self.ours.get_mut(raw.name()) {
            stored.taken_up = Some(Vec::new());
        }
    }

    pub fn forget(&mut self, name: &str) {
        self.ours.remove(name);
        self.theirs.remove(name);
    }

    /// Whether a DELETE trigger may yet come back from one of our records.
    pub fn may_hold_deletions(&self, synced: bool) -> bool {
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

enum Chore {
    Clear(ObjectKey, Text),
    Refuse(ObjectKey, Value),
    FetchMore(Selection),
}

pub async fn serve(shared: Arc<Shared>) {
    loop {
        let chores = shared.state.lock().request_chores();
        if chores.is_empty() {
            tokio::time::sleep(TICK).await;
            continue;
        }
        let calls = stream::iter(chores.into_iter().map(|chore| perform(&shared, chore)));
        let results: Vec<_> = calls.buffer_unordered(4).collect().await;
        let failure = results.into_iter().find_map(Result::err);
        if let Some(error) = &failure {
            tracing::warn!(%error, "cannot clear away an UpdateRequest");
        }
        shared.state.lock().requests.pace.note(failure.is_none());
    }
}

async fn perform(shared: &Shared, chore: Chore) -> Result<(), ApiError> {
    match chore {
        Chore::Clear(key, uid) => {
            shared.client.delete(&key, &uid, None).await?;
            shared.state.lock().requests.forget(&key.name);
        }
        Chore::Refuse(key, body) => {
            let raw = shared.client.write(Write::UpdateStatus, &key, &body).await?;
            shared.state.lock().requests.see(&raw);
        }
        Chore::FetchMore(selection) => {
            let page = shared.client.list(&selection, MAX_IN_HAND).await?;
            let requests = &mut shared.state.lock().requests;
            requests.overflowed = page.len() == MAX_IN_HAND;
            page.iter().for_each(|raw| requests.see(raw));
        }
    }
    Ok(())
}

impl State {
    pub fn on_request(&mut self, update: Update) {
        let Requests { ours, theirs, .. } = &mut self.requests;
        match update {
            Update::Listing => {
                ours.values_mut().chain(theirs.values_mut()).for_each(|stored| stored.in_this_list = false)
            }
            Update::Seen(raw) => self.requests.see(&raw),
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
        for stored in self.requests.ours.values_mut().filter(|stored| stored.deleted_object().is_some()) {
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

    fn is_running(&self, policy: &PolicyId) -> bool {
        self.policies
            .get(policy)
            .is_some_and(|own| own.invalid.is_none() && own.rules.values().all(|rule| rule.running))
    }

    fn request_chores(&mut self) -> Vec<Chore> {
        self.catch_up();
        if self.role != Role::Leader || !self.is_synced(Base::Requests) || !self.requests.pace.allows(Duration::ZERO) {
            return Vec::new();
        }
        if self.requests.overflowed && self.requests.theirs.is_empty() {
            let all = Selection::all(&well_known::UPDATE_REQUEST).within(self.options.namespace.as_str());
            return vec![Chore::FetchMore(all.labelled(format!("!{}", labels::RECORD)))];
        }
        let theirs: Vec<_> = self.requests.theirs.iter().map(|(name, stored)| (name.clone(), stored.clone())).collect();
        theirs.into_iter().filter_map(|(name, stored)| self.chore_for(name, &stored)).collect()
    }

    fn chore_for(&mut self, name: Text, stored: &Stored) -> Option<Chore> {
        let key = ObjectKey::new(&well_known::UPDATE_REQUEST, self.options.namespace.as_str(), name);
        let (age, clear) = (stored.since.elapsed(), || Some(Chore::Clear(key.clone(), stored.uid.clone())));
        if stored.status.state.is_empty() && age < STATELESS_FOR {
            return None;
        }
        if stored.status.state == COMPLETED {
            return clear();
        }
        if stored.family().is_none() {
            let message = format!(
                "requestType {:?} is not supported; use generate, mutate, cel-generate or cel-mutate",
                labels::fit(&stored.spec.request_type)
            );
            if age > REFUSED_FOR || self.requests.overflowed {
                tracing::warn!("clearing away {key}: {message}");
                return clear();
            }
            let body = json!({
                "apiVersion": key.resource.api_version(),
                "kind": key.resource.kind,
                "metadata": {"name": key.name, "resourceVersion": stored.version.to_string()},
                "status": {"state": FAILED, "message": message},
            });
            return (stored.status.message != message).then_some(Chore::Refuse(key, body));
        }
        if let Some(items) = &stored.taken_up {
            // From here on, a failure has a record of our own.
            return if items.iter().any(|id| self.is_in_hand(id)) { None } else { clear() };
        }
        let policy = stored.policy();
        let starting = self.policies.get(&policy).is_some_and(|own| own.invalid.is_none()) && !self.is_running(&policy);
        let items = if starting { return None } else { self.take_up(stored) };
        if items.is_empty() {
            return clear().filter(|_| age >= CATCH_UP_FOR);
        }
        self.requests.theirs.get_mut(&key.name)?.taken_up = Some(items);
        None
    }

    fn is_in_hand(&self, id: &ItemId) -> bool {
        let busy = |key| self.queue.is_parked(key) || self.slots.get(key).is_some_and(|slot| slot.turn != Turn::Idle);
        let pending = self.rule(&id.rule).is_some_and(|rule| rule.pending.contains(&id.trigger));
        let patching = self.patches.works.get(id).is_some_and(|work| work.failures == 0);
        pending || patching || self.item(id).is_some_and(|item| item.queued.is_some() || item.claims.iter().any(busy))
    }

    /// Looks at each trigger that a request names. Whether it matches, and what that calls for, is ours to judge.
    fn take_up(&mut self, stored: &Stored) -> Vec<ItemId> {
        let (spec, mut items) = (&stored.spec, Vec::new());
        let policy = stored.policy();
        let entries = spec.rule_context.iter().map(|entry| (&entry.rule, &entry.trigger, entry.delete_downstream));
        let own = [(&spec.rule, &spec.resource, spec.delete_downstream)];
        // A deletion needs no request: the watches see to it.
        for (rule, trigger, _) in entries.chain(own).filter(|(_, _, delete_downstream)| !delete_downstream) {
            let name = if policy.family.is_classic() { rule.as_str().into() } else { policy.name.clone() };
            let Some(rule) = self.rule(&RuleId { policy: policy.clone(), name }) else {
                continue;
            };
            let rule = rule.rule.id.clone();
            items.extend(match stored.deleted_object() {
                Some(object) => self.take_up_deletion(&rule, trigger, object),
                None => self.take_up_trigger(&rule, trigger),
            });
        }
        self.signals.work.notify_one();
        items
    }

    fn take_up_trigger(&mut self, rule: &Arc<RuleId>, named: &Reference) -> Option<ItemId> {
        let items = &mut self.rule_mut(rule)?.items;
        let item = if named.uid.is_empty() {
            items.values_mut().find(|item| {
                let ObjectKey { resource, namespace, name } = &item.trigger.key;
                resource.kind == named.kind
                    && **name == named.name
                    && (**namespace == named.namespace || !resource.namespaced)
            })
        } else {
            items.get_mut(named.uid.as_str())
        };
        let item = item.filter(|item| !item.is_deleted())?;
        (item.operations, item.eligible) = (Operations::EITHER, true);
        let id = ItemId { trigger: item.trigger.uid.clone(), rule: rule.clone() };
        self.queue_item(id.clone(), Lane::Bulk);
        Some(id)
    }

    fn take_up_deletion(&mut self, rule: &Arc<RuleId>, named: &Reference, object: &Value) -> Option<ItemId> {
        let raw: Raw = serde_json::from_str(&object.to_string()).ok()?;
        let state = self.rule(rule)?;
        let selection = state.seeded.iter().find(|selection| selection.resource.kind == named.kind)?;
        let id = ItemId { trigger: raw.uid().into(), rule: rule.clone() };
        if raw.uid().is_empty() || self.triggers.get(selection)?.get(raw.uid()).is_some() {
            return None;
        }
        if !state.items.contains_key(raw.uid()) {
            let key = ObjectKey::new(&selection.resource, raw.namespace(), raw.name());
            self.trigger_deleted(
                rule,
                Arc::new(Trigger::read(&raw, key, id.trigger.clone(), &Projection::Whole, &self.seal)),
            );
        }
        Some(id)
    }
}
