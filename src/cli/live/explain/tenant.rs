//! `explain` for someone who has rights in one namespace only. No policy can be evaluated with those, so it goes by the
//! marks on the objects and by the controller's Events.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::json;

use super::{
    events::{self, Warning},
    report::{DownstreamReport, Origin, Report, RuleReport},
};
use crate::{
    api::{labels, raw::Raw, resource::ObjectKey, selection::Selection, update_request::Reference},
    cli::output,
    cluster::{Client, Reviewed, discovery},
    controller::DownstreamState,
    plan::{self, History, SigningKey, Stamp},
    policy::{Catalog, RuleId},
};

const LISTS_AT_ONCE: usize = 16;

pub async fn is_one(client: &Client) -> Result<bool> {
    let action = json!({"verb": "list", "resource": "namespaces"});
    Ok(!client.is_allowed(Reviewed::Ourselves, action).await.context("cannot check your rights")?)
}

pub async fn report(client: &Client, key: &ObjectKey) -> Result<Report> {
    let namespace = events::namespace_of(key);
    ensure!(!namespace.is_empty(), "to explain {key}, your account needs the ClusterRole offshoot:reader");
    output::note("your account cannot read the whole cluster, so this goes by the objects' labels and by Events");
    let raw = client.get(key).await.with_context(|| format!("cannot read {key}"))?;
    let mut warnings = events::list(client, namespace).await.context("cannot list Events")?;
    let downstreams = if key.resource.is_namespace() {
        downstreams_in(client, namespace).await?
    } else {
        warnings.retain(|warning| warning.regards(key) || warning.message.contains(&key.to_string()));
        Vec::from_iter(raw.clone().map(|raw| (key.clone(), raw)))
    };
    // A write of the object since then shows that the failure is over.
    warnings.retain(|warning| {
        let time = warning.time.parse::<Timestamp>().map_or(i64::MAX, |time| time.as_second());
        !downstreams.iter().any(|(key, raw)| warning.regards(key) && History::of(raw).touched > time)
    });
    let mut told = BTreeSet::new();
    warnings.retain(|warning| told.insert(warning.message.clone()));
    ensure!(
        raw.is_some() || !warnings.is_empty(),
        "{key} is not in the cluster, and no Event tells of it: check its name and -n, or explain ns/{namespace}"
    );

    let mut report = Report { object: key.to_string(), exists: raw.is_some(), ..Report::default() };
    report.patched_at = raw.as_ref().and_then(plan::last_patched).map(|time| time.to_string());
    let mut by_rule = BTreeMap::<RuleId, Vec<DownstreamReport>>::new();
    for (own, raw) in &downstreams {
        let Some((rule, trigger)) = maker(own, raw) else { continue };
        let downstream = describe(own, &rule, &warnings);
        if own == key {
            report.as_downstream.push(Origin { name: (&rule).into(), trigger: trigger.to_string(), downstream });
        } else {
            by_rule.entry(rule).or_default().push(downstream);
        }
    }
    report.made_here = by_rule.into_iter().map(|(rule, generates)| RuleReport::listing(&rule, generates)).collect();
    Ok(Report { events: warnings, ..report })
}

/// Of every kind that the caller may list there.
async fn downstreams_in(client: &Client, namespace: &str) -> Result<Vec<(ObjectKey, Raw)>> {
    let catalog =
        discovery::discover(client, &Catalog::default()).await.context("cannot discover the cluster's kinds")?;
    let kinds = catalog.resources().filter(|kind| kind.namespaced && catalog.current(kind) == Some(kind));
    let lists = kinds.map(async |kind| {
        let found = client.read(&Selection::all(kind).within(namespace).labelled(labels::DOWNSTREAM_SELECTOR)).await;
        found.into_iter().flatten().map(|raw| (ObjectKey::new(kind, namespace, raw.name()), raw)).collect::<Vec<_>>()
    });
    Ok(stream::iter(lists).buffered(LISTS_AT_ONCE).concat().await)
}

fn maker(key: &ObjectKey, raw: &Raw) -> Option<(RuleId, Reference)> {
    let any_key = SigningKey::stand_in("").ok()?;
    let stamp = raw.annotation(labels::STAMP).and_then(|text| Stamp::read(text, key, &any_key)).map(|(stamp, _)| stamp);
    let label = |name| raw.label(name).unwrap_or_default().to_owned();
    let trigger = Reference {
        kind: label(labels::TRIGGER_KIND),
        namespace: label(labels::TRIGGER_NAMESPACE),
        name: stamp.as_ref().map_or_else(|| label(labels::TRIGGER_NAME), |stamp| stamp.trigger.clone()),
        ..Reference::default()
    };
    Some((stamp.map(|stamp| stamp.rule).or_else(|| plan::labelled_rule(|name| raw.label(name)))?, trigger))
}

fn describe(key: &ObjectKey, rule: &RuleId, warnings: &[Warning]) -> DownstreamReport {
    let cause = warnings.iter().filter(|warning| warning.regards(key)).find_map(|warning| warning.cause_for(rule));
    let state = if cause.is_some() { DownstreamState::Failing } else { DownstreamState::Made };
    DownstreamReport {
        object: key.to_string(),
        source: None,
        state,
        meaning: state.meaning(),
        cause: cause.map(Into::into),
    }
}
