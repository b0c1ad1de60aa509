//! Reads a `GlobalContextEntry`: the entry itself, then the data that it describes.

use std::time::Duration;

use jiff::SignedDuration;
use serde_json::Value;

use super::{
    api_call::{ApiCall, Lack, data_of},
    variables::{EvaluationState, Frame, Variables},
};
use crate::{
    api::{
        global_context::{GlobalContextSpec, KubernetesResource, RepeatedCall},
        resource::{is_namespace_name, is_path_segment, well_known},
        selection::Selection,
    },
    expr::Query,
    message::{Draft, draft},
    policy::{
        access::{lookup::Read, scope::Access},
        document::problem::{Problem, parse_spec},
    },
};

const DEFAULT_REFRESH: Duration = Duration::from_secs(600);
const SHORTEST_REFRESH: Duration = Duration::from_secs(1);

/// `reference` is `entry` or `entry.projection`, and an entry's own name may have dots.
pub fn by_reference(run: &EvaluationState<'_>, reference: &str) -> Result<Value, Draft> {
    let found = match (data(run, reference, "")?, reference.rsplit_once('.')) {
        (None, Some((name, projection))) => data(run, name, projection)?,
        (found, _) => found,
    };
    found.ok_or_else(|| "found no GlobalContextEntry of that name: create it".into())
}

/// `None` if there is no such entry. An empty `projection` is all the data.
pub fn data(run: &EvaluationState<'_>, name: &str, projection: &str) -> Result<Option<Value>, Draft> {
    let kind = &well_known::GLOBAL_CONTEXT;
    run.environment.scope.permit(Access::Read, kind, "")?;
    if let Some(given) = run.environment.lookups.given_global(name) {
        let part = if projection.is_empty() { Some(given) } else { given.get(projection).cloned() };
        return part.map(Some).ok_or_else(|| "the test's globalContextEntries has no such projection: add it".into());
    }
    let Some(kind) = run.environment.catalog.current(kind).filter(|_| is_path_segment(name)) else { return Ok(None) };
    let found = run.cached(&Read::Objects(Selection::all(kind).named(name)))?;
    let load = |entry| {
        load(run, entry, projection).map_err(|problem| draft!["GlobalContextEntry ", name.to_owned(), ": ", problem])
    };
    found.first().map(load).transpose()
}

fn load(run: &EvaluationState<'_>, entry: &Value, projection: &str) -> Result<Value, Problem> {
    let spec: GlobalContextSpec = parse_spec(entry)?;
    // The data is the same for every trigger, so nothing of the trigger is in scope.
    let nothing = Variables::none(run);
    let frame = nothing.frame("global");
    let data = match (&spec.kubernetes_resource, &spec.api_call) {
        (Some(objects), None) => list(run, objects).map_err(|why| Problem::at("spec.kubernetesResource", why))?,
        (None, Some(repeated)) => call(&frame, repeated).map_err(|problem| problem.under("spec.apiCall"))?,
        _ => return Err(Problem::at("spec", "give exactly one of kubernetesResource and apiCall")),
    };
    if projection.is_empty() {
        return Ok(data);
    }
    let at = |message: Draft| Problem::at("spec.projections", message);
    let chosen = spec.projections.iter().flatten().find(|declared| declared.name == projection);
    let chosen = chosen.ok_or_else(|| at("it has no projection of that name: add it".into()))?;
    Query::compile(&chosen.jmes_path).and_then(|query| query.search_in(&data, &frame)).map_err(|e| at(e.into()))
}

fn list(run: &EvaluationState<'_>, objects: &KubernetesResource) -> Result<Value, Draft> {
    let (catalog, group) = (run.environment.catalog, objects.group.as_deref().unwrap_or_default());
    let resource = catalog.by_plural(group, &objects.version, &objects.resource);
    let resource = resource.ok_or_else(|| catalog.unknown_resource(group, &objects.version, &objects.resource))?;
    let namespace = objects.namespace.as_deref().filter(|_| resource.namespaced).unwrap_or_default();
    if !namespace.is_empty() && !is_namespace_name(namespace) {
        return Err("its namespace is not a valid one".into());
    }
    let found = run.cached(&Read::Objects(Selection::all(resource).within(namespace)));
    Ok(found?.into())
}

fn call(frame: &Frame<'_>, repeated: &RepeatedCall) -> Result<Value, Problem> {
    let parse = |text: &str| Duration::try_from(text.parse::<SignedDuration>().ok()?).ok();
    let refresh = repeated.refresh_interval.as_deref().map_or(Some(DEFAULT_REFRESH), parse);
    let refresh = refresh.filter(|refresh| *refresh >= SHORTEST_REFRESH);
    let refresh = refresh.ok_or_else(|| Problem::at("refreshInterval", "use a duration of 1s or more, such as 10m"))?;
    if repeated.call.jmes_path.is_some() || repeated.call.default.is_some() {
        return Err(Problem::at("", "it cannot have jmesPath or default: use projections"));
    }
    let read = ApiCall::compile(&repeated.call)?.render(frame, Some(refresh))?;
    data_of(&read, frame.run.cached(&read)).map_err(|(Lack::Answer(why) | Lack::Error(why))| Problem::at("", why))
}
