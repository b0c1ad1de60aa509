//! Says what a GeneratingPolicy wants for one trigger.

use std::sync::Arc;

use serde_json::Value;

use super::{
    host::{Applied, CelHost, Roots},
    judge::judge,
    writable::check_named,
};
use crate::{
    api::{
        object::{Digest, Object},
        resource::{ObjectKey, Text},
    },
    expr::cel::{Activation, Destination},
    message::{Draft, draft},
    policy::{
        access::{
            place::{check_name, check_place},
            scope::Access,
        },
        context::variables::{Environment, EvaluationState, Variables},
        document::problem::Problem,
        evaluation::{
            evaluate::{Applicability, Evaluation, Request, Source, Wanted, request_document},
            extent::Extent,
        },
        matching::cause::Cause,
        rule::{
            cel::{CelRule, Producer, Work},
            model::Rule,
        },
    },
};

pub fn generate(
    (rule, cel): (&Rule, &CelRule),
    request: Request<'_>,
    run: &EvaluationState<'_>,
    out: &mut Evaluation,
) -> Result<Applicability, Problem> {
    let Work::Generate(producers) = &cel.work else { return Ok(Applicability::Inapplicable) };
    judge((rule, cel), request, run, |_, activation, host| {
        for producer in producers {
            let (field, result) = match producer {
                Producer::Expression(expression) => {
                    (&expression.field, activation.evaluate(&expression.program).map(|_| Vec::new()))
                }
                Producer::Template(field, template) => (field, activation.render(template)),
            };
            let (documents, error) = result.map_or_else(|error| (Vec::new(), Some(error)), |all| (all, None));
            let in_place = documents.into_iter().map(|object| {
                let namespace = Some(object.meta("namespace").to_owned()).filter(|namespace| !namespace.is_empty());
                Applied::Object { namespace, object }
            });
            for (index, applied) in host.applied.take().into_iter().chain(in_place).enumerate() {
                match applied {
                    Applied::Object { namespace, object } => {
                        let instance_id = Digest::of(&(field, index));
                        let wanted = want(object, namespace.as_deref(), instance_id, run.environment);
                        let added = wanted.and_then(|wanted| {
                            let Some(wanted) = wanted else { return Ok(()) };
                            let Environment { catalog, scope, .. } = run.environment;
                            check_named(rule, cel, &wanted.key.resource, catalog, scope)
                                .map_err(|why| Problem::at("kind", why))?;
                            out.want(wanted)
                        });
                        out.errors.extend(added.err().map(|problem| Problem::at(field, problem)));
                    }
                    Applied::Absent(lookup) => {
                        let (namespace, name) = (lookup.namespace.unwrap_or_default(), lookup.name.unwrap_or_default());
                        let place = if namespace.is_empty() {
                            Draft::default()
                        } else {
                            Draft::namespace(&namespace).then("/")
                        };
                        // The lookup was made, so its plural is one that the cluster serves.
                        let source = draft![Draft::words(lookup.plural), " ", place, Draft::name_in(&namespace, &name)];
                        out.missing.push(Problem::at(field, draft!["source ", source, " not found: create it"]));
                    }
                }
            }
            if let Some(error) = error {
                return out.errors.push(Problem::at(field, error));
            }
        }
    })
}

/// Where the policy's objects would go, as far as that can be evaluated apart from the rest.
pub fn extents(cel: &CelRule, request: Request<'_>, cause: Cause<'_>, run: &EvaluationState<'_>) -> Vec<Extent> {
    let Work::Generate(producers) = &cel.work else { return Vec::new() };
    let (object, scope) = (Arc::new(request.trigger.object.clone()), Variables::none(run));
    let roots = Roots { object, request: request_document(request, cause), exceptions: Arc::default() };
    let host = CelHost::new(scope.frame("trigger"), roots, Some((request.trigger, cel)));
    let activation = Activation::new(&cel.variables, &host);
    let destinations = producers.iter().flat_map(|producer| match producer {
        Producer::Expression(expression) => activation.destinations(&expression.program),
        Producer::Template(_, template) => template.destinations(&activation),
    });
    let extent = |Destination { kind, namespace, name }| Extent {
        kind: kind.and_then(|(api_version, kind)| run.environment.catalog.target(&api_version, &kind).ok()),
        namespace: namespace.map(Text::from),
        name: name.map(Text::from),
    };
    destinations.map(extent).collect()
}

/// `None` for a source that would be copied onto itself.
fn want(
    body: Value,
    namespace: Option<&str>,
    instance_id: Digest,
    within: Environment<'_>,
) -> Result<Option<Wanted>, Problem> {
    let (Some(api_version), Some(kind)) = (body["apiVersion"].as_str(), body["kind"].as_str()) else {
        return Err(Problem::at("", "each object needs apiVersion and kind"));
    };
    let resource = within.catalog.target(api_version, kind).map_err(|message| Problem::at("kind", message))?;
    let namespace = namespace.or(within.scope.tenant()).filter(|_| resource.namespaced).unwrap_or_default();
    check_place(within.scope, Access::Write, &resource, namespace).map_err(|why| Problem::at("namespace", why))?;
    check_name(body.meta("name")).map_err(|message| Problem::at("metadata.name", message))?;
    let source = (!body.meta("resourceVersion").is_empty()).then(|| Source {
        resource: resource.clone(),
        namespace: body.meta("namespace").into(),
        uid: body.meta("uid").to_owned(),
        unlabelled_name: None,
    });
    if source.as_ref().is_some_and(|source| *source.namespace == *namespace && !source.uid.is_empty())
        && is_source(&body)
    {
        return Ok(None);
    }
    let key = ObjectKey::new(&resource, namespace, body.meta("name"));
    Ok(Some(Wanted { key, body, source, origin: 0, instance_id }))
}

/// An expression that renames its source builds new metadata, and has no reason to copy the creation time.
fn is_source(body: &Value) -> bool {
    !body.meta("creationTimestamp").is_empty()
}
