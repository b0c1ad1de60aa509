//! Reads of other objects, as `resource.Get` and `resource.List`.

use percent_encoding::percent_decode_str;

use super::templates;
use crate::{
    api::{
        policy::{ApiCall, ObjectName},
        resource::{Resource, well_known},
        selection::{equality, terms},
    },
    convert::{
        cel::Cel,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    expr::written,
};

/// The arguments that say where objects are. A namespaced policy names no namespace, since it reaches only its own.
pub fn namespace_argument(translator: &Translator<'_>, namespace: &Term) -> Outcome<Option<Cel>> {
    if translator.namespace.is_empty() {
        return Ok(Some(namespace.value.clone()));
    }
    let is_own = match namespace.as_str() {
        Some(name) => name.is_empty() || name == translator.namespace,
        None => namespace.value.text() == "request.namespace" || is_of_trigger(namespace.value.text()),
    };
    let refusal =
        "a namespaced CEL policy reaches only its own namespace: write {{ request.namespace }}, or use a ClusterPolicy";
    if is_own { Ok(None) } else { Err(translator.refusal(refusal)) }
}

fn is_of_trigger(text: &str) -> bool {
    matches!(text.trim_start_matches("request."), "object.metadata.namespace" | "oldObject.metadata.namespace")
}

fn place(translator: &Translator<'_>, resource: &Resource, namespace: &Term) -> Outcome<Vec<Cel>> {
    let namespace = if resource.namespaced { namespace.clone() } else { Term::text("") };
    let kind = [Cel::string(&resource.api_version()), Cel::string(&resource.plural)];
    Ok(kind.into_iter().chain(namespace_argument(translator, &namespace)?).collect())
}

pub fn get(translator: &Translator<'_>, resource: &Resource, namespace: &Term, name: &Term) -> Outcome<Term> {
    let place = place(translator, resource, namespace)?;
    Ok(Term::never_empty(Cel::call("resource.Get", place.iter().chain([&name.value])), Type::of_kind(resource)))
}

/// A List object, of those that have the labels.
pub fn list(
    translator: &Translator<'_>,
    resource: &Resource,
    namespace: &Term,
    labels: &[(Term, Term)],
) -> Outcome<Term> {
    // Kyverno wants the values of a map to have one type, which it must be able to see.
    let text = |term: &Term| {
        if term.literal.is_some() || labels.len() == 1 {
            term.value.clone()
        } else {
            Cel::call("string", [&term.value])
        }
    };
    let selector = Cel::braces("", labels.iter().map(|(key, value)| (text(key), text(value))));
    let mut arguments = place(translator, resource, namespace)?;
    arguments.extend((!labels.is_empty()).then_some(selector));
    let kind = Type::record([("items", Type::list(Type::of_kind(resource)))]);
    Ok(Term::never_empty(Cel::call("resource.List", &arguments), kind))
}

/// For a result that is read further. Kyverno types its fields as `any`, over which it lets no macro loop.
pub fn readable(found: Term) -> Term {
    Term { value: found.value.dynamic(), ..found }
}

pub fn config_map(translator: &mut Translator<'_>, written: &ObjectName) -> Outcome<Term> {
    let default = if translator.namespace.is_empty() { "default" } else { translator.namespace };
    let namespace = written.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(default);
    let namespace = templates::text(translator, namespace)?;
    let name = templates::text(translator, written.name.as_deref().unwrap_or_default())?;
    get(translator, &well_known::CONFIG_MAP, &namespace, &name).map(readable)
}

pub fn global_context(translator: &mut Translator<'_>, name: &str) -> Outcome<Term> {
    if name.contains(['.', '{']) {
        return Err(translator.refusal(
            "the name could be an entry's or a projection's: convert without it, then write globalContext.Get(entry, projection)",
        ));
    }
    translator.warn("a GlobalContextEntry that is absent failed the classic rule, and is null to the new policy");
    Ok(Term::new(Cel::call("globalContext.Get", [&Cel::string(name), &Cel::string("")]), Type::Any))
}

/// The reply to a GET. If the call has a `default`, one object may be absent.
pub fn api_call(translator: &mut Translator<'_>, call: &ApiCall) -> Outcome<Term> {
    if call.service.is_some() {
        return Err(translator.refusal(
            "http.Get does not fail on an error's status, as a service call does: write it by hand, and test statusCode",
        ));
    }
    if call.method.as_deref() == Some("POST") {
        return Err(translator.refusal("a POST is not carried over: write it by hand with resource.Post"));
    }
    let has_default = call.default.is_some();
    translator
        .under("urlPath", |translator| of_url(translator, call.url_path.as_deref().unwrap_or_default(), has_default))
}

fn of_url(translator: &mut Translator<'_>, url: &str, may_be_absent: bool) -> Outcome<Term> {
    let (url, gaps) = templates::marked(translator, url)?;
    let (path, query) = url.split_once('?').unwrap_or((&url, ""));
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let segments: Vec<&str> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let (group, version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => ("", "", [].as_slice()),
    };
    let (namespace, plural, name) = match rest {
        ["namespaces", namespace, plural] if *plural != "status" => (*namespace, *plural, None),
        ["namespaces", namespace, plural, name] => (*namespace, *plural, Some(*name)),
        [plural] => ("", *plural, None),
        [plural, name] => ("", *plural, Some(*name)),
        _ => return Err(translator.refusal("CEL reads only an object or a list of them: look up the whole object")),
    };
    let Some(resource) = translator.catalog.by_plural(group, version, plural) else {
        return Err(translator.refusal(if [group, version, plural].into_iter().any(written::is_marked) {
            "its kind is computed: write the group, version and plural out"
        } else {
            "its kind is not known: pass the CRD with -f"
        }));
    };
    let mut labels = Vec::new();
    for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
        let remedy = "resource.List selects only by labels that have one value: filter in jmesPath instead";
        let selector = parameter.strip_prefix("labelSelector=").ok_or_else(|| translator.refusal(remedy))?;
        for term in terms(&decoded(&selector.replace('+', " "))) {
            let Some((key, true, value)) = equality(term) else { return Err(translator.refusal(remedy)) };
            labels.push((
                templates::unmarked(translator, key.trim(), &gaps)?,
                templates::unmarked(translator, value, &gaps)?,
            ));
        }
    }
    let namespace = templates::unmarked(translator, &decoded(namespace), &gaps)?;
    let Some(name) = name else { return list(translator, resource, &namespace, &labels).map(readable) };
    let name = templates::unmarked(translator, &decoded(name), &gaps)?;
    let object = readable(get(translator, resource, &namespace, &name)?);
    if !may_be_absent {
        return Ok(object);
    }
    translator.warn(format!(
        "resource.Get fails where the object is absent, so the new policy looks for it first, which needs the right to list {}",
        resource.plural
    ));
    let all = readable(list(translator, resource, &namespace, &[])?).value.field("items");
    let test = translator
        .in_loop("item", |_, item| all.each("exists", item, &item.field("metadata").field("name").equals(&name.value)));
    Ok(object.only_if(test))
}
