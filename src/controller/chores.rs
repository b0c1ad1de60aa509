//! Carries out, and clears away, the UpdateRequests that someone else made.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    foundation::Base,
    pace::TICK,
    requests::{Share, Stored},
    rules::ItemId,
    slots::Turn,
    state::{Role, Shared, State},
    uptake::Uptake,
};
use crate::{
    api::{
        labels,
        object::put,
        raw::Raw,
        resource::{ObjectKey, Text, well_known},
        selection::Selection,
        update_request::{COMPLETED, FAILED},
    },
    cluster::{ApiError, Write, backoff},
};

/// A user's request never gets a state, and is taken as it is after this long.
const STATELESS_FOR: Duration = Duration::from_secs(5);
/// Kyverno sets the state of its own within seconds, and makes a duplicate if one is gone by then.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);
/// The request's watch may be ahead of its policy's or its trigger's.
const CATCH_UP_FOR: Duration = Duration::from_secs(2);
/// Longer than the slowest other webhook may hold an admission request up.
const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(35);
const REFUSED_FOR: Duration = Duration::from_secs(600);

enum Chore {
    Clear(ObjectKey, Text),
    Refuse(ObjectKey, Value),
    /// Lists the requests, until this share of the room is full again.
    FetchMore(Selection, Share),
    /// The name of a request, and the object whose subresource it is for.
    ReadParent(Text, ObjectKey),
}

pub async fn serve(shared: Arc<Shared>) {
    loop {
        let chores = shared.state.lock().request_chores();
        if chores.is_empty() {
            let _ = timeout(TICK, shared.signals.requests.notified()).await;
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
            shared.state.lock().see_request(&raw);
        }
        Chore::FetchMore(selection, share) => {
            let earlier = std::mem::take(&mut shared.state.lock().requests.overflowed);
            let reached_the_end = fetch_more(shared, &selection, &share).await;
            if !matches!(reached_the_end, Ok(true)) {
                shared.state.lock().requests.overflowed.extend(earlier);
            }
            reached_the_end?;
        }
        Chore::ReadParent(name, key) => {
            let found = shared.client.get(&key).await.inspect_err(|error| tracing::warn!(%error, "cannot read {key}"));
            if let Some(stored) = shared.state.lock().requests.theirs.get_mut(&name) {
                let parse = |raw: Raw| raw.parse(&key.resource).unwrap_or_else(|_| raw.outline());
                stored.parent = found.ok().map(|found| found.map(parse).unwrap_or_default());
                stored.read_at = Instant::now() + backoff::PLUMBING.delay(stored.reads);
                stored.reads += 1;
            }
        }
    }
    Ok(())
}

/// Returns whether it came to the end of the list.
async fn fetch_more(shared: &Shared, selection: &Selection, share: &Share) -> Result<bool, ApiError> {
    let mut next_page = Some(String::new());
    while let Some(token) = next_page {
        if shared.state.lock().requests.overflowed.contains(share) {
            return Ok(false);
        }
        let (page, rest) = shared.client.page(selection, &token).await?;
        page.iter().for_each(|raw| shared.state.lock().see_request(raw));
        next_page = rest;
    }
    Ok(true)
}

impl State {
    fn request_chores(&mut self) -> Vec<Chore> {
        self.catch_up();
        if self.role != Role::Leader || !self.is_synced(Base::Requests) || !self.requests.pace.allows(Duration::ZERO) {
            return Vec::new();
        }
        if let Some(share) = self.requests.drained_share() {
            let all = Selection::all(&well_known::UPDATE_REQUEST).within(self.options.namespace.as_str());
            return vec![Chore::FetchMore(all.labelled(format!("!{}", labels::RECORD)), share.clone())];
        }
        let mut theirs: Vec<_> = self.requests.theirs.iter().map(|(name, own)| (name.clone(), own.clone())).collect();
        theirs.sort_by_key(|(_, stored)| stored.version);
        theirs.into_iter().filter_map(|(name, stored)| self.chore_for(name, &stored)).collect()
    }

    fn chore_for(&mut self, name: Text, stored: &Stored) -> Option<Chore> {
        let key = ObjectKey::new(&well_known::UPDATE_REQUEST, self.options.namespace.as_str(), name);
        let (age, clear) = (stored.age(), || Some(Chore::Clear(key.clone(), stored.uid.clone())));
        let refuse = |message: String| {
            let mut body = key.header();
            put(&mut body, &["metadata", "resourceVersion"], stored.version.to_string().into());
            put(&mut body, &["status"], json!({"state": FAILED, "message": message}));
            if age > REFUSED_FOR {
                tracing::warn!("clearing away {key}: {message}");
                return clear();
            }
            (stored.status.message != message).then(|| Chore::Refuse(key.clone(), body))
        };
        match stored.status.state.as_str() {
            COMPLETED => return clear(),
            "" if stored.is_from_kyverno() => return clear().filter(|_| age > ABANDONED_AFTER),
            "" if !stored.is_from_webhook() && age < STATELESS_FOR => return None,
            _ => {}
        }
        if stored.family().is_none() {
            let named = labels::fit(&stored.spec.request_type);
            let message =
                format!("requestType {named:?} is not supported; use generate, mutate, cel-generate or cel-mutate");
            return if self.requests.overflowed.contains(&stored.share) { clear() } else { refuse(message) };
        }
        if let Some(items) = &stored.taken_up {
            return if items.iter().any(|id| self.is_in_hand(id, age)) { None } else { clear() };
        }
        let policy = stored.policy();
        if self.policies.get(&policy).is_some_and(|own| own.invalid.is_none()) && !self.is_running(&policy) {
            return None;
        }
        match self.take_up(stored) {
            Uptake::Items(items) if items.is_empty() => clear().filter(|_| age >= CATCH_UP_FOR),
            Uptake::Items(items) => {
                self.requests.theirs.get_mut(&key.name)?.taken_up = Some(items);
                None
            }
            Uptake::Read(parent) if stored.reads == 0 || age < TAKES_EFFECT_WITHIN => {
                (stored.read_at <= Instant::now()).then(|| Chore::ReadParent(key.name.clone(), parent))
            }
            Uptake::NotYet | Uptake::Read(_) => clear().filter(|_| age >= TAKES_EFFECT_WITHIN),
            Uptake::Blocked(Some(why)) => refuse(why),
            Uptake::Blocked(None) => clear().filter(|_| age > REFUSED_FOR),
        }
    }

    /// Until the work is done, or has failed and has a record of our own.
    fn is_in_hand(&self, id: &ItemId, age: Duration) -> bool {
        let (Some(policy), Some(item)) = (self.policies.get(&id.rule.policy), self.item(id)) else { return false };
        if item.one_off {
            // Only so many failures get a record.
            return !(self.has_record_of(id) || (policy.failures.has(id) && age > TAKES_EFFECT_WITHIN));
        }
        let busy = |key| self.queue.is_parked(key) || self.slots.get(key).is_some_and(|slot| slot.turn != Turn::Idle);
        let pending = self.rule(&id.rule).is_some_and(|rule| rule.pending.contains(&id.trigger));
        let patching = self.patches.works.get(id).is_some_and(|work| work.failures == 0 && !work.awaits_targets);
        pending || patching || policy.ledger.is_being_stored() || item.queued.is_some() || item.claims.iter().any(busy)
    }
}
