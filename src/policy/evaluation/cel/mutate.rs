//! Evaluates a MutatingPolicy: first its targets, then what each becomes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    exception::allowances,
    host::{CelHost, Roots, all_hold},
    judge::judge,
    writable::check_named,
};
use crate::{
    api::{
        cel_policy::PatchType,
        object::{Digest, Object, items},
        policy::Operation,
        resource::ObjectKey,
    },
    expr::cel::Activation,
    message::{Draft, draft},
    patch::{self, Strictness},
    policy::{
        access::{
            catalog::{Catalog, KindPattern},
            place::{MAX_KINDS, check_name, check_place, check_subresource, place_of},
            scope::{Access, Scope},
        },
        context::variables::{Environment, EvaluationState, Variables},
        document::problem::{Located, Problem},
        evaluation::{
            evaluate::{Applicability, Request, request_document},
            patching::{Subject, TargetSearch},
            target_selector::TargetSelector,
        },
        matching::{cause::Cause, matcher::Candidate, selector::Selector},
        rule::{
            cel::{CelRule, Targets, Work},
            model::Rule,
        },
    },
};

pub fn find_targets((rule, cel): (&Rule, &CelRule), request: Request<'_>, run: &EvaluationState<'_>) -> TargetSearch {
    let (Work::Mutate(mutations), mut search) = (&cel.work, TargetSearch::default()) else {
        return TargetSearch::default();
    };
    let Environment { catalog, scope, .. } = run.environment;
    let mut found = Ok(Vec::new());
    if rule.is_scan(request.trigger.resource) {
        search.cause = Some(Cause::default());
        found = mutations.targets.listed(catalog, scope);
    } else {
        let judged = judge((rule, cel), request, run, |cause, activation, _| {
            search.cause = Some(cause);
            found = match &mutations.targets {
                Targets::Yielded(expression, parts) => yielded(activation, expression, parts, catalog, scope),
                Targets::Listed { is_trigger: true, kinds, .. } => {
                    Ok(vec![select_trigger(request.trigger, kinds, catalog)])
                }
                listed => listed.listed(catalog, scope),
            };
        });
        search.errors.extend(judged.err());
    }
    if let (Targets::Yielded(Located { field, .. }, _), Ok(selectors)) = (&mutations.targets, &found)
        && let Err(why) = selectors
            .iter()
            .try_for_each(|selector| check_named(rule, cel, &selector.selection.resource, catalog, scope))
    {
        found = Err(Problem::at(field, why));
    }
    match found {
        Ok(selectors) => search.selectors = selectors,
        Err(problem) => search.errors.push(problem),
    }
    search
}

fn select_trigger(trigger: Candidate<'_>, kinds: &[(KindPattern, Vec<String>)], catalog: &Catalog) -> TargetSelector {
    let Candidate { resource, object, .. } = trigger;
    let resource = catalog.current(resource).cloned().unwrap_or_else(|| Arc::new(resource.clone()));
    let pattern = kinds.iter().map(|(pattern, _)| pattern).find(|pattern| pattern.names_kind(&resource));
    let key = ObjectKey::new(&resource, object.meta("namespace"), object.meta("name"));
    TargetSelector::at(
        &key,
        pattern.map_or("", |pattern| &pattern.subresource),
        Selector::default(),
        Selector::default(),
    )
}

impl Targets {
    /// Kinds that the cluster lacks are left out; binding reports them.
    pub(in crate::policy) fn listed(&self, catalog: &Catalog, scope: &Scope) -> Result<Vec<TargetSelector>, Problem> {
        let Self::Listed { field, kinds, objects, namespaces, .. } = self else { return Ok(Vec::new()) };
        let at = |message: Draft| Problem::at(format!("{field}.resourceRules"), message);
        let mut selectors = Vec::new();
        for (pattern, names) in kinds {
            check_subresource(&pattern.subresource).map_err(at)?;
            let found = catalog.matching(&pattern.parent());
            if found.len() > MAX_KINDS {
                return Err(at(draft!["it covers more than ", MAX_KINDS, " kinds: name fewer"]));
            }
            for resource in found {
                let place = place_of(&resource, "", scope).map_err(|problem| at(problem.message))?;
                names.iter().try_for_each(|name| check_name(name)).map_err(at)?;
                for name in names.iter().map(String::as_str).chain(names.is_empty().then_some("")) {
                    let key = ObjectKey::new(&resource, place, name);
                    selectors.push(TargetSelector::at(&key, &pattern.subresource, objects.clone(), namespaces.clone()));
                }
            }
        }
        Ok(selectors)
    }
}

fn yielded(
    activation: &Activation<'_>,
    Located { field, program }: &Located,
    parts: &[KindPattern],
    catalog: &Catalog,
    scope: &Scope,
) -> Result<Vec<TargetSelector>, Problem> {
    let found = activation.evaluate(program).map_err(|error| Problem::at(field, error))?.unwrap_or_default();
    let objects = match &found {
        Value::Null => &[],
        Value::Array(objects) => objects.as_slice(),
        list if list["items"].is_array() && list.meta("name").is_empty() => items(&list["items"]),
        one => std::slice::from_ref(one),
    };
    let selector = |object: &Value| {
        let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            return Err("each target needs apiVersion and kind".into());
        };
        let resource = catalog.target(api_version, kind)?;
        let namespace = if resource.namespaced { object.meta("namespace") } else { "" };
        check_place(scope, Access::Write, &resource, namespace)?;
        check_name(object.meta("name"))?;
        let part =
            parts.iter().find(|pattern| pattern.names_kind(&resource)).map_or("", |pattern| &pattern.subresource);
        check_subresource(part)?;
        let key = ObjectKey::new(&resource, namespace, object.meta("name"));
        Ok(TargetSelector::at(&key, part, Selector::default(), Selector::default()))
    };
    objects.iter().map(selector).collect::<Result<_, Draft>>().map_err(|message| Problem::at(field, message))
}

/// `admitted` is the trigger, if the target is that and is still on its way in.
pub fn patch(
    (rule, cel): (&Rule, &CelRule),
    request: Request<'_>,
    Subject { cause, selector, object }: Subject<'_>,
    admitted: Option<Candidate<'_>>,
    run: &EvaluationState<'_>,
) -> Result<Value, Problem> {
    let resource = &selector.selection.resource;
    let key = ObjectKey::new(resource, object.meta("namespace"), object.meta("name"));
    let (Work::Mutate(mutations), false) = (&cel.work, run.environment.settings.filters_out(&key, "")) else {
        return Ok(object.clone());
    };
    let is_trigger = matches!(mutations.targets, Targets::Listed { is_trigger: true, .. });
    // An earlier run may have patched the object since it was the trigger, so that `matchConditions` no longer hold.
    if is_trigger && admitted.is_none() && selector.subresource != "scale" {
        let as_it_is = Request { trigger: Candidate { object, ..request.trigger }, ..request };
        if judge((rule, cel), as_it_is, run, |_, _, _| ())? != Applicability::Applies {
            return Ok(object.clone());
        }
    }
    let request = if rule.is_scan(request.trigger.resource) {
        let trigger = Candidate { resource, object, namespace_labels: &[], admission: None };
        request_document(Request { trigger, ..request }, Cause { operation: Some(Operation::Update), ..cause })
    } else {
        request_document(request, cause)
    };
    let mut scope = Variables::none(run);
    scope.instance_id = Digest::of(&object.meta("uid"));
    let mut roots = Roots { object: Arc::new(object.clone()), request, exceptions: Arc::new(json!({})) };
    let trigger = admitted.map(|candidate| (candidate, cel));
    let Some(exceptions) = allowances(&scope, &roots, trigger)? else { return Ok(object.clone()) };
    roots.exceptions = exceptions;
    let host = |roots: &Roots| CelHost::new(scope.frame("target"), roots.clone(), trigger);
    if !all_hold(&Activation::new(&cel.variables, &host(&roots)), &mutations.conditions)? {
        return Ok(object.clone());
    }
    for (patch_type, Located { field, program }) in &mutations.steps {
        let step = || -> Result<Value, Problem> {
            let document = Activation::new(&cel.variables, &host(&roots)).evaluate(program)?;
            let document = document.ok_or_else(|| Problem::at("", "it yields an object that was not found"))?;
            run.charge_copy(&roots.object)?;
            Ok(match patch_type {
                PatchType::JsonPatch => patch::json_patch(&roots.object, &document, Strictness::Strict)?,
                PatchType::ApplyConfiguration => {
                    // A Scale is not described by its parent's schema.
                    let is_own_kind = object["kind"] == resource.kind;
                    let schemas = if is_own_kind { run.schemas(resource)? } else { Arc::default() };
                    patch::apply_configuration(
                        &roots.object,
                        &document,
                        schemas.shape(resource),
                        mutations.may_set_atomic,
                    )?
                }
            })
        };
        roots.object = Arc::new(step().map_err(|problem| Problem::at(field, problem))?);
    }
    Ok(Arc::unwrap_or_clone(roots.object))
}
