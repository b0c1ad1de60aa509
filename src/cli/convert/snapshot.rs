//! Reads from a cluster what the policies would read there.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::is_classic_exception;
use crate::{
    api::{
        object::Object,
        resource::{Resource, Text, well_known},
        selection::Selection,
    },
    cli::{input::Document, live::Connection, offline::Bundle, output},
    cluster::{Client, Page, discovery},
    policy::{self, Catalog, Exception, Purpose},
};

/// Each is held in memory, and each lookup searches them all.
const MAX_OBJECTS: usize = 25_000;

/// Gives the bundle the cluster's kinds and objects.
pub fn add_to(bundle: &mut Bundle, connection: &Connection) -> Result<()> {
    let work = async {
        let client = connection.open().await?.client;
        let catalog =
            discovery::discover(&client, &Catalog::default()).await.context("cannot discover the cluster's kinds")?;
        bundle.catalog = Arc::new(catalog);
        let mut objects = Vec::new();
        for (resource, namespace) in selections(bundle) {
            objects.extend(list(&client, &Selection::all(&resource).within(namespace), objects.len()).await?);
        }
        // An exception counts for a conversion only if it is among the files, since it is converted too.
        objects.retain(|object| !is_classic_exception(object));
        warn_of_exceptions(&client, bundle).await;
        bundle.objects.extend(objects);
        Ok(())
    };
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Each kind that a rule reads, with its namespace, or none for all.
fn selections(bundle: &Bundle) -> Vec<(Arc<Resource>, Text)> {
    let mut all = BTreeSet::new();
    for given in &bundle.policies {
        for rule in given.compiled.iter().flat_map(|policy| &policy.rules) {
            let needs = policy::rights(rule, &bundle.catalog, &given.scope).needs.into_iter();
            let read = needs.filter(|need| !matches!(need.purpose, Purpose::Downstream | Purpose::Call));
            all.extend(read.map(|need| (need.resource, need.namespace)));
            all.extend(rule.tests_namespace_labels().then(|| (Arc::clone(&well_known::NAMESPACE), Text::default())));
        }
    }
    let is_part = |(resource, namespace): &&(Arc<Resource>, Text)| {
        !namespace.is_empty() && all.contains(&(resource.clone(), Text::default()))
    };
    all.iter().filter(|selection| !is_part(selection)).cloned().collect()
}

async fn list(client: &Client, selection: &Selection, held: usize) -> Result<Vec<Document>> {
    let kind = selection.resource.qualified_plural();
    let (mut found, mut next) = (Vec::new(), Some(String::new()));
    while let Some(token) = next {
        let page = client.visit_page(selection, Page::whole(&token), |raw| found.push(raw)).await;
        next = page.with_context(|| format!("cannot list {kind}: get that permission, or compare on files with -r"))?.0;
        ensure!(
            held + found.len() <= MAX_OBJECTS,
            "with {kind}, the policies read more than {MAX_OBJECTS} objects: save a sample with kubectl, and compare on it with -r"
        );
    }
    let parsed = found.iter().map(|raw| {
        raw.parse(&selection.resource).ok().with_context(|| format!("one of the {kind} is nested too deeply"))
    });
    parsed.map(|object: Result<Value>| Ok(Document::in_memory("the cluster", object?))).collect()
}

async fn warn_of_exceptions(client: &Client, bundle: &Bundle) {
    let Some(kind) = bundle.catalog.current(&well_known::EXCEPTION) else { return };
    let stored = match list(client, &Selection::all(kind), 0).await {
        Ok(stored) => stored,
        Err(error) => {
            return output::warning(format_args!("the cluster may have exceptions that the files lack: {error:#}"));
        }
    };
    let given: Vec<_> = bundle.objects.iter().filter(|document| is_classic_exception(document)).collect();
    let is_given = |object: &Value| {
        given.iter().any(|it| ["name", "namespace"].iter().all(|field| it.object.meta(field) == object.meta(field)))
    };
    let rules: Vec<_> =
        bundle.policies.iter().flat_map(|given| given.compiled.iter().flat_map(|policy| &policy.rules)).collect();
    for exception in
        stored.iter().filter(|it| !is_given(&it.object)).filter_map(|it| Exception::compile(&it.object).ok())
    {
        if let Some(rule) = rules.iter().find(|rule| exception.names(&rule.id)) {
            output::warning(format_args!(
                "PolicyException {} in the cluster spares triggers of {}, and the new policy would not: add it with -f",
                exception.name, rule.id
            ));
        }
    }
}
