//! A rule's `generate`, as entries of a GeneratingPolicy: a YAML template for a body, and an expression for the rest.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::{
    cel::Cel,
    expression::{self, lookups, templates},
    foreach, layout, matching,
    term::Term,
    translator::{Outcome, Translator},
    types::Type,
};
use crate::{
    api::{
        built_in,
        object::{put, take},
        policy::{CloneList, Generate, ObjectName, Target},
        resource::Resource,
    },
    expr::{Piece, split_placeholders},
};

pub fn entries<'a>(translator: &mut Translator<'a>, generate: &'a Generate) -> Outcome<Vec<Value>> {
    let as_entry = |expression: Cel| json!({"expression": layout::expression(&expression)});
    let Some(loops) = generate.foreach.as_ref().filter(|loops| !loops.is_empty()) else {
        if !is_clone(&generate.target) {
            return Ok(vec![template(translator, &generate.target)?]);
        }
        return Ok(applications(translator, &generate.target)?.into_iter().map(as_entry).collect());
    };
    if loops.len() > 1 {
        translator.warn("an entry that fails now stops the entries after it, where the classic rule went on");
    }
    let mut entries = Vec::new();
    for (index, each) in loops.iter().enumerate() {
        // A template makes a fixed number of objects, so a loop needs an expression.
        entries.push(as_entry(translator.under(&format!("foreach[{index}]"), |translator| {
            let header = foreach::Header::of_generate(each);
            let (elements, applied) =
                header.translate(translator, |translator| applications(translator, &each.target))?;
            // Tested inside the loop, an element whose preconditions fail does not stop the others.
            let body = elements.passes.choose(&Cel::all(applied), &Cel::boolean(true));
            Outcome::Ok(elements.list.each("all", &elements.variable, &body))
        })?));
    }
    Ok(entries)
}

// Kyverno's own tools write `clone: {}` and `cloneList: {}` into rules that have neither.
fn source_of(target: &Target) -> Option<&ObjectName> {
    target.clone.as_ref().filter(|source| source.name.is_some())
}

fn sources_of(target: &Target) -> Option<&CloneList> {
    target.clone_list.as_ref().filter(|list| list.kinds.is_some())
}

pub fn is_clone(target: &Target) -> bool {
    source_of(target).is_some() || sources_of(target).is_some()
}

/// The whole object that `data` describes, with its placeholders.
fn written_object(translator: &mut Translator<'_>, target: &Target) -> Outcome<Value> {
    let mut object = target.data.as_ref().map_or(json!({}), |data| data.0.clone());
    if !object.is_object() || !matches!(object["metadata"], Value::Null | Value::Object(_)) {
        let message =
            "the body or its metadata is one placeholder, and CEL cannot add a name to a map: write out its keys";
        return Err(translator.under("data", |translator| translator.refusal(message)));
    }
    let Some(name) = target.name.as_deref().filter(|name| !name.is_empty()) else {
        let message = "a GeneratingPolicy needs a name: make one from the trigger's";
        return Err(translator.under("data.metadata.generateName", |translator| translator.refusal(message)));
    };
    // A GeneratingPolicy takes an object with a resourceVersion for a clone.
    for field in ["namespace", "resourceVersion"] {
        take(&mut object, &["metadata", field]);
    }
    put(&mut object, &["apiVersion"], json!(target.api_version));
    put(&mut object, &["kind"], json!(target.kind));
    put(&mut object, &["metadata", "name"], name.into());
    Ok(object)
}

/// `None` for a namespaced policy, which names no namespace.
fn destination(translator: &mut Translator<'_>, target: &Target) -> Outcome<Option<Cel>> {
    translator.under("namespace", |translator| {
        let namespace = templates::text(translator, target.namespace.as_deref().unwrap_or_default())?;
        lookups::namespace_argument(translator, &namespace)
    })
}

/// Where the classic rule turns a number or a boolean into text.
fn takes_only_text(path: &[&str]) -> bool {
    matches!(path, ["metadata", "name" | "namespace"] | ["metadata", "labels" | "annotations", _])
}

/// A field of the body, as one expression.
fn field_value(translator: &mut Translator<'_>, value: &Value, path: &[&str]) -> Outcome<Term> {
    let Some(map) = value.as_object().filter(|_| takes_only_text(&[path, &[""]].concat())) else {
        return templates::document(translator, value);
    };
    let mut entries = Vec::new();
    for (key, value) in map {
        entries.push(templates::under_key(translator, key, |translator| {
            let value = templates::document(translator, value)?;
            let is_scalar = value.kind.is_number() || value.kind == Type::Bool;
            let value = if is_scalar { translator.as_text(value) } else { translator.nullable(value) };
            Outcome::Ok((templates::key(translator, key)?, value))
        })?);
    }
    Ok(translator.map(entries))
}

fn template(translator: &mut Translator<'_>, target: &Target) -> Outcome<Value> {
    let mut object = written_object(translator, target)?;
    if destination(translator, target)?.is_some()
        && let Some(namespace) = target.namespace.as_deref().filter(|namespace| !namespace.is_empty())
    {
        put(&mut object, &["metadata", "namespace"], namespace.into());
    }
    let trigger = trigger_for(translator, &object);
    let body = templates::with_here(translator, trigger, |translator| {
        translator.under("data", |translator| interpolated(translator, &object, &[]))
    })?;
    let reads_back = |text: &str| serde_saphyr::from_str::<Value>(text).is_ok_and(|read| read == body);
    Ok(json!({"template": {"interpolate": "cel", "value": layout::yaml(&body, reads_back)}}))
}

/// The value with `(( ))` in the place of `{{ }}`.
fn interpolated(translator: &mut Translator<'_>, value: &Value, path: &[&str]) -> Outcome<Value> {
    let has_plain_keys =
        |map: &Map<String, Value>| map.keys().all(|key| !["{{", "((", "$("].iter().any(|it| key.contains(it)));
    Ok(match value {
        Value::String(text) => interpolated_text(translator, text, path)?.into(),
        Value::Array(items) => {
            let path = [path, &["item"]].concat();
            let item = |(index, item)| {
                templates::under_index(translator, index, |translator| interpolated(translator, item, &path))
            };
            items.iter().enumerate().map(item).collect::<Outcome<_>>()?
        }
        Value::Object(map) if has_plain_keys(map) => {
            let entry = |(key, value): (&String, _)| {
                let path = [path, &[key]].concat();
                Ok((
                    key.clone(),
                    templates::under_key(translator, key, |translator| interpolated(translator, value, &path))?,
                ))
            };
            map.iter().map(entry).collect::<Outcome<Map<_, _>>>()?.into()
        }
        // A template's keys hold no placeholders, so such a map is one expression.
        Value::Object(_) => {
            let map = field_value(translator, value, path)?;
            placeholder(translator, path.last().unwrap_or(&"body"), map).into()
        }
        Value::Bool(_) | Value::Number(_) if takes_only_text(path) => value.to_string().into(),
        scalar => scalar.clone(),
    })
}

fn interpolated_text(translator: &mut Translator<'_>, text: &str, path: &[&str]) -> Outcome<String> {
    let mut parts = templates::parts(translator, text)?;
    let name = variable_name(if parts.len() > 1 { "" } else { text }, path);
    // Just before a placeholder, these would read as its start or as its escape.
    let confuses = |part: &Term| part.as_str().is_some_and(|text| text.ends_with(['(', '\\']));
    let escaped = |part: &Term| part.as_str().unwrap_or_default().replace("((", "\\((");
    let whole = match parts.as_slice() {
        [earlier @ .., _] if earlier.iter().any(confuses) => templates::joined(translator, parts),
        [only] if only.as_str().is_some() => return Ok(escaped(only)),
        [_] if matches!(path, ["metadata", "name" | "namespace"]) => templates::text(translator, text)?,
        [only] if takes_only_text(path) && (only.kind.is_number() || only.kind == Type::Bool) => {
            templates::joined(translator, parts)
        }
        [_] => translator.nullable(parts.swap_remove(0)),
        _ => {
            let piece = |part: Term| match translator.as_text(part) {
                part if part.literal.is_some() => escaped(&part),
                part => placeholder(translator, &name, part),
            };
            return Ok(parts.into_iter().map(piece).collect());
        }
    };
    Ok(placeholder(translator, &name, whole))
}

/// Anything but a plain path gets a name in `variables`, so that the template still reads as the object.
fn placeholder(translator: &mut Translator<'_>, name: &str, term: Term) -> String {
    let name = if term.value.text().starts_with("random(") { "randomText" } else { name };
    let expression = if term.value.is_path() { term.value } else { translator.variable(name, term.value) };
    format!("(( {expression} ))")
}

/// The last key that the placeholder reads, or else the field that it fills.
fn variable_name(text: &str, path: &[&str]) -> String {
    let body = split_placeholders(text).into_iter().find_map(|piece| match piece {
        Piece::Placeholder(body) => body.split('|').next().filter(|start| !start.contains(['(', '[', '@'])),
        Piece::Text(_) => None,
    });
    let last_key = body.and_then(|start| start.trim().rsplit(['.', '/']).next());
    last_key.or(path.iter().rev().copied().find(|key| *key != "item")).unwrap_or("value").to_owned()
}

/// The calls of `generator.Apply` for one target.
fn applications(translator: &mut Translator<'_>, target: &Target) -> Outcome<Vec<Cel>> {
    let namespace = destination(translator, target)?;
    let apply = |objects: Cel| Cel::call("generator.Apply", namespace.iter().chain([&objects]));
    if let Some(sources) = sources_of(target) {
        let each =
            |kind: &String| translator.under("cloneList", |translator| selected(translator, sources, kind).map(apply));
        return sources.kinds.iter().flatten().map(each).collect();
    }
    let object = match source_of(target) {
        Some(source) => copy(translator, target, source)?,
        None => {
            let object = written_object(translator, target)?;
            let name = translator.under("name", |translator| {
                templates::text(translator, object["metadata"]["name"].as_str().unwrap_or_default())
            })?;
            let trigger = trigger_for(translator, &object);
            templates::with_here(translator, trigger, |translator| {
                translator.under("data", |translator| built(translator, &object, name))
            })?
        }
    };
    Ok(vec![apply(Cel::list([&object]))])
}

/// The object as a CEL map, with the fields in their usual order.
fn built(translator: &mut Translator<'_>, object: &Value, name: Term) -> Outcome<Cel> {
    let mut fields = |value: &Value, skipped: &str| -> Outcome<Vec<(Term, Term)>> {
        let mut entries: Vec<_> = value.as_object().into_iter().flatten().filter(|(key, _)| *key != skipped).collect();
        entries.sort_by_key(|(key, _)| !matches!(key.as_str(), "apiVersion" | "kind"));
        let entry = |(key, value): (&String, _)| {
            let path = if skipped == "name" { format!("metadata.{key}") } else { key.clone() };
            let here = translator
                .here
                .as_ref()
                .and_then(|here| path.split('.').try_fold(here.clone(), |at, key| at.field(key)));
            let term = templates::with_here(translator, here, |translator| {
                translator.under(&path, |translator| field_value(translator, value, &Vec::from_iter(path.split('.'))))
            })?;
            Ok((templates::key(translator, key)?, translator.nullable(term)))
        };
        entries.into_iter().map(entry).collect()
    };
    let (mut all, mut metadata) = (fields(object, "metadata")?, fields(&object["metadata"], "name")?);
    metadata.insert(0, (Term::text("name"), name));
    all.insert(all.len().min(2), (Term::text("metadata"), translator.map(metadata)));
    Ok(translator.map(all).value.dynamic())
}

fn kind_of(translator: &Translator<'_>, api_version: &str, kind: &str) -> Outcome<Arc<Resource>> {
    let remedy = "a lookup needs the kind's plural, which is not known: write the kind out, and pass its CRD with -f";
    translator.catalog.target(api_version, kind).map_err(|_| translator.refusal(remedy))
}

fn copy(translator: &mut Translator<'_>, target: &Target, source: &ObjectName) -> Outcome<Cel> {
    let written = |text: &Option<String>| text.clone().unwrap_or_default();
    let resource = translator
        .under("kind", |translator| kind_of(translator, &written(&target.api_version), &written(&target.kind)))?;
    let name = translator.under("name", |translator| templates::text(translator, &written(&target.name)))?;
    let (source_name, found) = translator.under("clone", |translator| {
        let namespace = templates::text(translator, &written(&source.namespace))?;
        let name = templates::text(translator, &written(&source.name))?;
        Outcome::Ok((name.value.clone(), lookups::get(translator, &resource, &namespace, &name)?.value))
    })?;
    let found = if translator.is_in_loop() { found } else { translator.variable("source", found) };
    if source_name == name.value {
        return Ok(found);
    }
    translator.under("name", |translator| renamed(translator, &resource, &found, &name))
}

/// CEL cannot change one key of a map, so the copy is built field by field.
fn renamed(translator: &mut Translator<'_>, resource: &Resource, source: &Cel, name: &Term) -> Outcome<Cel> {
    let Some(schema) = built_in::of_kind(&resource.api_version(), &resource.kind) else {
        return Err(translator
            .refusal("only a built-in kind can be copied under another name: give the copy its source's name"));
    };
    translator.warn(
        "a copy under another name is built from its source's fields, so where the source is absent the new policy fails \
         and keeps its copies, which the classic rule deleted",
    );
    let kept = |of: &Cel, key: &str| (format!("?{}", Cel::string(key)), of.optional_field(key));
    let given = |key: &str, value: Cel| (Cel::string(key).to_string(), value);
    // The last three tell the controller that this is a clone, and of what.
    let of_source = ["labels", "annotations", "namespace", "uid", "resourceVersion"]
        .map(|key| kept(&source.field("metadata"), key));
    let metadata = Cel::braces("", [given("name", name.value.clone())].into_iter().chain(of_source));
    let header = [
        given("apiVersion", Cel::string(&resource.api_version())),
        given("kind", Cel::string(&resource.kind)),
        given("metadata", metadata),
    ];
    let fields = schema["properties"].as_object().into_iter().flat_map(Map::keys);
    let content =
        fields.filter(|key| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status" | "stringData"));
    Ok(Cel::braces("", header.into_iter().chain(content.map(|key| kept(source, key)))).dynamic())
}

/// The sources of one of a `cloneList`'s kinds.
fn selected(translator: &mut Translator<'_>, sources: &CloneList, spelling: &str) -> Outcome<Cel> {
    let (api_version, kind) = spelling.rsplit_once('/').unwrap_or(("", spelling));
    let resource = translator.under("kinds", |translator| kind_of(translator, api_version, kind))?;
    let namespace = templates::text(translator, sources.namespace.as_deref().unwrap_or_default())?;
    let mut selector = json!(sources.selector);
    let mut labels = Vec::new();
    for (key, value) in selector["matchLabels"].as_object().into_iter().flatten() {
        labels.push((
            templates::text(translator, key)?,
            templates::text(translator, value.as_str().unwrap_or_default())?,
        ));
    }
    take(&mut selector, &["matchLabels"]);
    let all = lookups::readable(lookups::list(translator, &resource, &namespace, &labels)?).value.field("items");
    let chosen = translator.in_loop("source", |translator, source| {
        matching::selects(translator, &selector, &source.field("metadata"))
            .map(|test| all.each("filter", source, &test))
    })?;
    Ok(if translator.is_in_loop() { chosen } else { translator.variable(&resource.plural, chosen) })
}

/// What `{{ @ }}` starts from in a body that has it.
fn trigger_for(translator: &mut Translator<'_>, body: &Value) -> Option<Term> {
    body.to_string().contains('@').then(|| expression::trigger(translator))
}
