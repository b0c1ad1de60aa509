//! Evaluates a MutatingPolicy: first its targets, then what each becomes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    CelRule, Located, Targets, Work,
    exception::allowances,
    host::{CelHost, Roots, all_hold},
    judge::judge,
    rights::check_named,
};
use crate::{
    api::{
        cel_policy::PatchType,
        object::{Digest, Object, items},
        policy::Operation,
        resource::ObjectKey,
    },
    expr::cel::Activation,
    patch::{self, Strictness},
    policy::{
        aim::{Aim, MAX_KINDS, check_subresource, place_of},
        catalog::{Catalog, KindPattern},
        cause::Cause,
        evaluate::{Request, Verdict, request_document},
        matcher::Candidate,
        model::{Problem, Rule},
        patching::{Aiming, Subject},
        scope::{Access, Scope},
        selector::Selector,
        target::{check_name, check_place},
        variables::{Environment, Run, Variables},
    },
};

pub(in crate::policy) fn aim((rule, cel): (&Rule, &CelRule), request: Request<'_>, run: &Run<'_>) -> Aiming {
    let (Work::Mutate(mutations), mut aiming) = (&cel.work, Aiming::default()) else { return Aiming::default() };
    let Environment { catalog, scope, .. } = run.environment;
    let mut found = Ok(Vec::new());
    if rule.is_scan(request.trigger.resource) {
        (aiming.cause, found) = (Some(Cause::default()), mutations.targets.listed(catalog, scope));
    } else {
        let judged = judge((rule, cel), request, run, |cause, activation, _| {
            aiming.cause = Some(cause);
            found = match &mutations.targets {
                Targets::Yielded(expression, parts) => yielded(activation, expression, parts, catalog, scope),
                Targets::Listed { is_trigger: true, kinds, .. } => {
                    Ok(vec![aim_at_trigger(request.trigger, kinds, catalog)])
                }
                listed => listed.listed(catalog, scope),
            };
        });
        aiming.errors.extend(judged.err());
    }
    if let (Targets::Yielded(Located { field, .. }, _), Ok(aims)) = (&mutations.targets, &found)
        && let Err(why) =
            aims.iter().try_for_each(|aim| check_named(rule, cel, &aim.selection.resource, catalog, scope))
    {
        found = Err(Problem::at(field, why));
    }
    match found {
        Ok(aims) => aiming.aims = aims,
        Err(problem) => aiming.errors.push(problem),
    }
    aiming
}

fn aim_at_trigger(trigger: Candidate<'_>, kinds: &[(KindPattern, Vec<String>)], catalog: &Catalog) -> Aim {
    let Candidate { resource, object, .. } = trigger;
    let resource = catalog.current(resource).cloned().unwrap_or_else(|| Arc::new(resource.clone()));
    let pattern = kinds.iter().map(|(pattern, _)| pattern).find(|pattern| pattern.names_kind(&resource));
    let key = ObjectKey::new(&resource, object.meta("namespace"), object.meta("name"));
    Aim::at(&key, pattern.map_or("", |pattern| &pattern.subresource), Selector::default(), Selector::default())
}

impl Targets {
    /// Kinds that the cluster lacks are left out; binding reports them.
    pub(super) fn listed(&self, catalog: &Catalog, scope: &Scope) -> Result<Vec<Aim>, Problem> {
        let Self::Listed { field, kinds, objects, namespaces, .. } = self else { return Ok(Vec::new()) };
        let at = |message: String| Problem::at(format!("{field}.resourceRules"), message);
        let mut aims = Vec::new();
        for (pattern, names) in kinds {
            check_subresource(&pattern.subresource).map_err(at)?;
            let found = catalog.matching(&pattern.parent());
            if found.len() > MAX_KINDS {
                return Err(at(format!("it covers more than {MAX_KINDS} kinds: name fewer")));
            }
            for resource in found {
                let place = place_of(&resource, "", scope).map_err(|problem| at(problem.message))?;
                names.iter().try_for_each(|name| check_name(name)).map_err(at)?;
                for name in names.iter().map(String::as_str).chain(names.is_empty().then_some("")) {
                    let key = ObjectKey::new(&resource, place, name);
                    aims.push(Aim::at(&key, &pattern.subresource, objects.clone(), namespaces.clone()));
                }
            }
        }
        Ok(aims)
    }
}

fn yielded(
    activation: &Activation<'_>,
    Located { field, program }: &Located,
    parts: &[KindPattern],
    catalog: &Catalog,
    scope: &Scope,
) -> Result<Vec<Aim>, Problem> {
    let found = activation.evaluate(program).map_err(|error| Problem::at(field, error))?.unwrap_or_default();
    let objects = match &found {
        Value::Null => &[],
        Value::Array(objects) => objects.as_slice(),
        list if list["items"].is_array() && list.meta("name").is_empty() => items(&list["items"]),
        one => std::slice::from_ref(one),
    };
    let aim = |object: &Value| {
        let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str()) else {
            return Err("each target needs apiVersion and kind".to_owned());
        };
        let resource = catalog.target(api_version, kind)?;
        let namespace = if resource.namespaced { object.meta("namespace") } else { "" };
        check_place(scope, Access::Write, &resource, namespace)?;
        check_name(object.meta("name"))?;
        let part = parts.iter().find(|pattern| pattern.names_kind(&resource)).map_or("", |own| &own.subresource);
        check_subresource(part)?;
        let key = ObjectKey::new(&resource, namespace, object.meta("name"));
        Ok(Aim::at(&key, part, Selector::default(), Selector::default()))
    };
    objects.iter().map(aim).collect::<Result<_, _>>().map_err(|message| Problem::at(field, message))
}

/// `admitted` is the trigger, if the target is that and is still on its way in.
pub(in crate::policy) fn patch(
    (rule, cel): (&Rule, &CelRule),
    request: Request<'_>,
    Subject { cause, aim, object }: Subject<'_>,
    admitted: Option<Candidate<'_>>,
    run: &Run<'_>,
) -> Result<Value, Problem> {
    let resource = &aim.selection.resource;
    let key = ObjectKey::new(resource, object.meta("namespace"), object.meta("name"));
    let (Work::Mutate(mutations), false) = (&cel.work, run.environment.settings.filters_out(&key, "")) else {
        return Ok(object.clone());
    };
    let is_trigger = matches!(mutations.targets, Targets::Listed { is_trigger: true, .. });
    // An earlier run may have patched the object since it was the trigger, so that `matchConditions` no longer hold.
    if is_trigger && admitted.is_none() && aim.subresource != "scale" {
        let as_it_is = Request { trigger: Candidate { object, ..request.trigger }, ..request };
        if judge((rule, cel), as_it_is, run, |_, _, _| ())? != Verdict::Applies {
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
    scope.site = Digest::of(&object.meta("uid"));
    let mut roots = Roots { object: Arc::new(object.clone()), request, exceptions: Arc::new(json!({})) };
    let trigger = admitted.map(|own| (own, cel));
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
