//! What a settled cluster must look like: the synchronized downstreams, the policies' status and the UpdateRequests.

use std::collections::BTreeSet;

use super::{View, deletions::Deletions, lives::Certainty};
use crate::simulation::histories::{
    model::{Item, Maker, Outcome, Policy, content_of, team_of},
    policies::{Condition, HUB, Language},
};

pub fn check(view: &View<'_>, deletions: &Deletions, has_obstacles: bool) -> Result<(), String> {
    for item in view.items.iter().filter(|item| is_served(item, view, deletions) && item.wants()) {
        if !is_open(item, view, deletions) {
            check_downstream(item, view, deletions)?;
        }
    }
    view.policies.values().try_for_each(|policy| check_status(policy, view, deletions, has_obstacles))?;
    for record in view.store.all("updaterequests.kyverno.io") {
        let is_its = |policy: &Policy| {
            let reference = format!("{}/{}", policy.name.namespace, policy.name.name);
            record.value["spec"]["policy"] == reference.trim_start_matches('/')
        };
        if !view.policies.values().any(|policy| is_its(policy)) {
            return Err(format!("{} has outlived its policy", record.key));
        }
    }
    Ok(())
}

fn is_served(item: &Item, view: &View<'_>, deletions: &Deletions) -> bool {
    let is_made_for_it = |maker: &Maker| maker.policy == item.policy.name && maker.trigger == item.trigger.key;
    item.rule().synchronize
        && (view.lives.serves(item) == Certainty::Yes || deletions.maker_at(&item.key).is_some_and(is_made_for_it))
}

/// Whether something may keep the item from its object.
fn is_open(item: &Item, view: &View<'_>, deletions: &Deletions) -> bool {
    let key = &item.key;
    let is_unpredictable = |other: &Item| {
        other.outcome != Outcome::Skips
            && other.outcome != Outcome::LacksSource
            && !(other.wants() && other.rule().synchronize && other.policy.is_active(view.store))
    };
    // A failing item holds on to the names that it wanted before.
    let may_hold_it = |other: &Item| {
        other.outcome == Outcome::Fails && (key.namespace == HUB || team_of(&other.trigger) == key.namespace)
    };
    let may_prevail = |maker: &Maker| {
        view.policies.get(&maker.policy).is_some_and(|policy| {
            let is_excepted = |other: &Item| other.policy.name == maker.policy && other.outcome == Outcome::Excepted;
            !policy.is_active(view.store)
                || policy.rule(&maker.rule).is_some_and(|rule| rule.runs_once())
                || view.items.iter().any(is_excepted)
        })
    };
    view.obstructed.contains(&key.namespace)
        || view.items_at(key).any(is_unpredictable)
        || view.items.iter().any(may_hold_it)
        || view.may_hold_a_deletions_claim(key)
        || deletions.maker_at(key).is_some_and(may_prevail)
        || deletions.unwritable().any(|taken| taken == key)
        || (deletions.is_contested(key)
            && view.items_at(key).any(|other| other.policy.name.language != Language::Classic))
}

fn check_downstream(item: &Item, view: &View<'_>, deletions: &Deletions) -> Result<(), String> {
    let (key, policy) = (&item.key, &item.policy.name);
    let object = view.store.get(key).ok_or_else(|| format!("{key} is missing, though {policy:?} wants it"))?;
    let maker =
        deletions.maker_at(key).filter(|maker| maker.is_labelled).ok_or_else(|| format!("{key} lacks our labels"))?;
    let is_maker = |other: &&Item| {
        other.policy.name == maker.policy && other.rule().name == maker.rule && other.trigger.uid() == maker.trigger_uid
    };
    let winner = view
        .items_at(key)
        .find(is_maker)
        .ok_or_else(|| format!("{key} names a maker that does not want it: {maker:?}"))?;
    if winner.outcome != Outcome::Wants(content_of(object)) {
        return Err(format!("{key} holds {:?}, where its rule {:?}", content_of(object), winner.outcome));
    }
    let rank =
        |policy: &Policy| (policy.name.is_tenants(), policy.object.value["metadata"]["creationTimestamp"].to_string());
    if view.lives.serves(item) == Certainty::Yes && rank(&item.policy) < rank(&winner.policy) {
        return Err(format!("{key} belongs to {:?}, though {policy:?} comes first", maker.policy));
    }
    Ok(())
}

fn check_status(policy: &Policy, view: &View<'_>, deletions: &Deletions, has_obstacles: bool) -> Result<(), String> {
    let (name, object) = (&policy.name, &view.store.get(&policy.object.key).unwrap().value);
    let status = &object["status"];
    let condition = &status.get("conditionStatus").unwrap_or(status)["conditions"][0];
    let is_ready = !policy.spec.is_invalid && !policy.lacks_a_kind(view.store);
    let wrong = |why: &str| Err(format!("the status of {name:?} {why}: {condition}"));
    if condition["observedGeneration"] != object["metadata"]["generation"] {
        return wrong("is not of its generation");
    }
    if (condition["status"] == "True") != is_ready {
        return wrong(if is_ready { "should say ready" } else { "should not say ready" });
    }

    let items = || view.items.iter().filter(|item| item.policy.name == *name);
    let must_fail = items().filter(|item| is_served(item, view, deletions)).any(|item| {
        let is_alone =
            view.items_at(&item.key).count() == 1 && !policy.is_suspended() && !deletions.is_contested(&item.key);
        let is_refused = item.wants()
            && is_alone
            && view.obstructed.contains(&item.key.namespace)
            && view.store.get(&item.key).is_none();
        // A rule that finds the object it looks for does not get as far as failing.
        let may_stop_early = item.rule().condition == Condition::UnlessExists && view.store.get(&item.key).is_some();
        let is_undisputed = view.lives.serves(item) == Certainty::Yes && !may_stop_early;
        is_undisputed && (is_refused || matches!(item.outcome, Outcome::Fails | Outcome::LacksSource))
    });
    let is_disputed = |item: &Item| {
        let is_anothers = |maker: &Maker| maker.policy != *name || maker.rule != item.rule().name;
        let is_shared = view.items_at(&item.key).filter(|other| other.outcome != Outcome::Skips).count() > 1;
        !item.rule().patches()
            && (is_shared || deletions.maker_at(&item.key).is_some_and(is_anothers) || is_open(item, view, deletions))
    };
    let may_fail = has_obstacles
        || policy.is_suspended()
        || policy.spec.rules.iter().any(|rule| rule.on_delete)
        || items().any(|item| match item.outcome {
            Outcome::Wants(_) => is_disputed(item),
            Outcome::Skips | Outcome::Excepted => false,
            Outcome::Fails | Outcome::LacksSource | Outcome::Unsure => true,
        });
    let message = condition["message"].as_str().unwrap_or_default();
    match message.contains("item fails") || message.contains("items fail") {
        false if must_fail => wrong("hides a failure"),
        true if !may_fail => wrong("reports a failure that is none"),
        false if is_ready && !may_fail && message != "Ready" => wrong("has a notice that is out of date"),
        has_failures if is_ready && !has_failures && !policy.is_suspended() => check_health(policy, view, !may_fail),
        _ if status["state"] == "Ready" => wrong("looks healthy"),
        _ if !is_ready && status["conditions"][1]["type"] != "Stalled" => wrong("is not stalled"),
        _ => Ok(()),
    }
}

/// For a policy that reports nothing wrong. `is_certain` says that nothing can keep it from any of its objects.
fn check_health(policy: &Policy, view: &View<'_>, is_certain: bool) -> Result<(), String> {
    let status = &view.store.get(&policy.object.key).unwrap().value["status"];
    let kept = || {
        let own = view.items.iter().filter(|item| item.policy.name == policy.name);
        own.filter(|item| item.wants() && item.rule().synchronize && !item.rule().patches())
    };
    let most: BTreeSet<_> = kept().map(|item| &item.key).collect();
    let least: BTreeSet<_> =
        kept().filter(|item| view.lives.serves(item) == Certainty::Yes).map(|item| &item.key).collect();
    let (counts, in_sync) = (&status["counts"], status["counts"]["inSync"].as_u64().unwrap_or_default() as usize);
    let has_right_counts =
        (least.len()..=most.len()).contains(&in_sync) && counts["wanted"] == in_sync && counts["pending"] == 0;
    let looks_healthy = status["state"] == "Ready" && status["conditions"].as_array().map(Vec::len) == Some(1);
    if counts["pending"] == 0 && !looks_healthy {
        Err(format!("{:?} has nothing left to do, and does not look healthy: {status}", policy.name))
    } else if is_certain && !has_right_counts {
        Err(format!("{:?} keeps {} to {} objects, and counts {counts}", policy.name, least.len(), most.len()))
    } else {
        Ok(())
    }
}
