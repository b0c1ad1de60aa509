//! `resource.*` and `generator.Apply`, whose arguments depend on the dialect.

use std::{collections::BTreeMap, ops::RangeInclusive, sync::Arc};

use super::{Body, Call, Function, global};
use crate::expr::{
    Error,
    cel::{
        Lookup, Variables,
        json::{expand_list, from_json, to_json},
        tree::{Item, Node},
        val::{Opaque, SLOT_BYTES, Val},
    },
};

pub const APPLY: &str = "generator.Apply";
const GET: &str = "resource.Get";
pub const LIST: &str = "resource.List";
const POST: &str = "resource.Post";
const TO_GVR: &str = "resource.ToGVR";

/// Keeps a loop from asking the host millions of times.
pub(super) const STEPS_PER_REQUEST: usize = 1_000;

/// A larger selector counts as computed, so that one variable cannot be copied into many lookups.
const MAX_WRITTEN_LABELS: usize = 32;

pub(super) const FUNCTIONS: &[Function] = &[
    in_dialect(false, APPLY, 2..=2, apply),
    in_dialect(true, APPLY, 1..=1, apply),
    in_dialect(false, GET, 3..=4, get),
    in_dialect(true, GET, 2..=3, get),
    in_dialect(false, LIST, 2..=4, list),
    in_dialect(true, LIST, 1..=3, list),
    in_dialect(false, POST, 3..=4, post),
    in_dialect(true, POST, 3..=3, post),
    global(TO_GVR, 2..=2, to_gvr),
];

const fn in_dialect(namespaced: bool, name: &'static str, arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { namespaced: Some(namespaced), ..global(name, arguments, body) }
}

fn takes_namespace(function: &Function) -> bool {
    function.namespaced == Some(false)
}

/// The counts of a Get or List for which `head` arguments name the resource: two strings, or one `ToGVR` result.
fn counts_with_head(function: &Function, head: usize) -> RangeInclusive<usize> {
    let (least, most) = (*function.arguments.start(), *function.arguments.end());
    least + head - 1..=most + head - 2
}

fn written_head(function: &Function, arguments: &[Node], variables: &Variables) -> Option<usize> {
    match variables.resolve(arguments.first().filter(|_| matches!(function.name, GET | LIST))?) {
        Node::Literal(_) => Some(2),
        Node::Call(inner, _) if inner.name == TO_GVR => Some(1),
        _ => None,
    }
}

/// How many arguments a function takes, as far as those that are written tell.
pub(in crate::expr::cel) fn argument_counts(
    function: &Function,
    arguments: &[Node],
    variables: &Variables,
) -> RangeInclusive<usize> {
    written_head(function, arguments, variables)
        .map_or_else(|| function.arguments.clone(), |head| counts_with_head(function, head))
}

/// Whether a call in a namespaced policy is written as it would be in a cluster-wide one.
pub(in crate::expr::cel) fn passes_namespace(function: &Function, arguments: &[Node], variables: &Variables) -> bool {
    let most = *argument_counts(function, arguments, variables).end();
    let looks_like_namespace = |node| match variables.resolve(node) {
        Node::Literal(literal) => literal.as_str().is_some(),
        Node::Select(selection) => selection.steps.last().is_some_and(|step| step.name() == "namespace"),
        _ => false,
    };
    let in_place_of_labels =
        function.name == LIST && arguments.len() == most && arguments.last().is_some_and(looks_like_namespace);
    function.namespaced == Some(true) && (arguments.len() == most + 1 || in_place_of_labels)
}

/// A Get or List as far as its arguments are literal, and whether they all are.
pub(in crate::expr::cel) fn written_lookup(
    function: &Function,
    arguments: &[Node],
    variables: &Variables,
) -> Option<(Lookup, bool)> {
    let (GET | LIST, [api_version, plural, rest @ ..]) = (function.name, arguments) else { return None };
    let text = |node| variables.literal_name(node).map(str::to_owned);
    let (api_version, plural) = (text(api_version)?, text(plural)?);
    let mut rest = rest.iter();
    let namespace = takes_namespace(function).then(|| rest.next().and_then(text));
    let name = (function.name == GET).then(|| rest.next().and_then(text));
    let labels = rest.next().map(|labels| written_labels(labels, variables));
    let fixed = namespace != Some(None) && name != Some(None) && labels != Some(None);
    let (namespace, name) = (namespace.map(Option::unwrap_or_default), name.map(Option::unwrap_or_default));
    Some((
        Lookup {
            api_version,
            plural,
            namespace,
            name,
            labels: labels.flatten().unwrap_or_default(),
            needs_namespace: false,
        },
        fixed,
    ))
}

fn written_labels(labels: &Node, variables: &Variables) -> Option<BTreeMap<String, String>> {
    let Node::Map(entries) = variables.resolve(labels) else { return None };
    let text = |node| variables.literal_name(node).map(str::to_owned);
    let entries = Some(entries).filter(|entries| entries.len() <= MAX_WRITTEN_LABELS)?;
    entries.iter().map(|(key, Item { node, .. })| Some((text(key)?, text(node)?))).collect()
}

/// The resource and namespace of a Get or List, and the position of the argument that follows them.
fn located(call: &Call<'_>) -> Result<(Lookup, usize), Error> {
    let (api_version, plural, head) = match call.opaque(0) {
        Some(Opaque::Resource { api_version, plural }) => (api_version.as_str(), plural.as_str(), 1),
        _ => (call.string(0)?, call.string(1)?, 2),
    };
    if !counts_with_head(call.function, head).contains(&call.arguments.len()) {
        return Err(call.refuse("the number of arguments does not fit the way that the resource is named"));
    }
    let namespace = takes_namespace(call.function).then(|| call.string(head)).transpose()?;
    Ok((lookup(call, api_version, plural, namespace)?, head + usize::from(namespace.is_some())))
}

fn lookup(call: &Call<'_>, api_version: &str, plural: &str, namespace: Option<&str>) -> Result<Lookup, Error> {
    call.budget.spend(STEPS_PER_REQUEST)?;
    call.budget
        .allocate(api_version.len() + plural.len() + call.arguments.iter().map(Val::scalar_bytes).sum::<usize>())?;
    let namespace = namespace.map(str::to_owned);
    Ok(Lookup { api_version: api_version.into(), plural: plural.into(), namespace, ..Lookup::default() })
}

fn get(call: &Call<'_>) -> Result<Val, Error> {
    let (lookup, next) = located(call)?;
    let name = call.parsed(next, "a name: it is empty", |name| (!name.is_empty()).then(|| name.to_owned()))?;
    let lookup = Lookup { name: Some(name), ..lookup };
    match call.host.find(&lookup)?.into_iter().next() {
        Some(object) => from_json(object, call.budget),
        None => Ok(Val::Absent(Arc::new(lookup))),
    }
}

/// The function that a call is to run. Only a namespace that is written as `''` lists all of them.
pub(in crate::expr::cel) fn as_written(
    function: &'static Function,
    arguments: &[Node],
    variables: &Variables,
) -> &'static Function {
    const LIST_IN_ONE_NAMESPACE: Function = in_dialect(false, LIST, 2..=4, |call| list_items(call, true));
    let is_empty_text =
        |node| matches!(variables.resolve(node), Node::Literal(literal) if literal.as_str() == Some(""));
    if function.name == LIST && takes_namespace(function) && !arguments.iter().any(is_empty_text) {
        &LIST_IN_ONE_NAMESPACE
    } else {
        function
    }
}

fn list(call: &Call<'_>) -> Result<Val, Error> {
    list_items(call, false)
}

fn list_items(call: &Call<'_>, needs_namespace: bool) -> Result<Val, Error> {
    let (lookup, next) = located(call)?;
    let lookup = Lookup { labels: call.given(next, Call::string_map)?.unwrap_or_default(), needs_namespace, ..lookup };
    let items = call.host.find(&lookup)?.into_iter().map(|item| from_json(item, call.budget));
    let fields = [
        ("apiVersion", lookup.api_version.into()),
        ("kind", call.text_result("List")?),
        ("metadata", Val::record([], call.budget)?),
        ("items", Val::try_list(items, call.budget)?),
    ];
    Val::record(fields, call.budget)
}

fn post(call: &Call<'_>) -> Result<Val, Error> {
    let body = call.arguments.len().saturating_sub(1);
    let namespace = if body == 3 { Some(call.string(2)?) } else { takes_namespace(call.function).then_some("") };
    let lookup = lookup(call, call.string(0)?, call.string(1)?, namespace)?;
    if !matches!(call.value(body), Val::Map(_)) {
        return Err(call.wrong_type(body, "a map"));
    }
    from_json(call.host.post(&lookup, &call.json(body)?)?, call.budget)
}

fn to_gvr(call: &Call<'_>) -> Result<Val, Error> {
    call.budget.spend(STEPS_PER_REQUEST)?;
    let api_version = call.string(0)?;
    let plural = call.host.plural_of(api_version, call.string(1)?)?;
    call.opaque_result(Opaque::Resource { api_version: api_version.into(), plural })
}

fn apply(call: &Call<'_>) -> Result<Val, Error> {
    let namespace = takes_namespace(call.function).then(|| call.string(0)).transpose()?;
    let position = usize::from(namespace.is_some());
    for item in call.list(position)? {
        // The host keeps these beside each object.
        call.budget.keep(SLOT_BYTES + namespace.map_or(0, str::len))?;
        match item {
            Val::Absent(lookup) => call.host.source_absent(lookup),
            Val::Map(_) => {
                let objects = expand_list(call.budget.keep_result(|| to_json(item, call.budget))?)?;
                objects.into_iter().try_for_each(|object| call.host.apply(namespace, object))?;
            }
            other => return other.present().and(Err(call.invalid(position, "a list of objects"))),
        }
    }
    Ok(true.into())
}
