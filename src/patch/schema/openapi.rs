//! Reduces an OpenAPI v3 document to [`Schemas`].
//!
//! Schemas are parsed one level at a time from borrowed text. No tree of the document is ever held, and a deep custom
//! resource does not meet the parser's recursion limit.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{List, Node, Schemas};
use crate::patch::Error;
use crate::patch::keys::text_of;
use crate::patch::meter::MAX_DEPTH;

#[derive(Deserialize)]
struct Document<'d> {
    #[serde(borrow)]
    components: Components<'d>,
}

#[derive(Deserialize)]
struct Components<'d> {
    #[serde(borrow, default)]
    schemas: BTreeMap<String, &'d RawValue>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Schema<'d> {
    #[serde(rename = "$ref")]
    reference: Option<String>,
    all_of: Vec<Reference>,
    #[serde(borrow)]
    properties: BTreeMap<String, &'d RawValue>,
    #[serde(borrow)]
    additional_properties: Option<&'d RawValue>,
    #[serde(borrow)]
    items: Option<&'d RawValue>,
    #[serde(borrow)]
    default: Option<&'d RawValue>,
    required: Vec<String>,
    #[serde(rename = "x-kubernetes-group-version-kind")]
    kinds: Vec<Kind>,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: Option<String>,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_map_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: Option<String>,
    #[serde(rename = "x-kubernetes-patch-merge-key")]
    patch_merge_key: Option<String>,
    #[serde(rename = "x-kubernetes-patch-strategy")]
    patch_strategy: String,
    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
}

/// Any other member of `allOf` only validates: a structural schema declares its fields outside.
#[derive(Deserialize)]
struct Reference {
    #[serde(rename = "$ref")]
    target: Option<String>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Kind {
    group: String,
    version: String,
    kind: String,
}

pub(super) fn read(json: &[u8]) -> Result<Schemas, Error> {
    let document: Document<'_> = serde_json::from_slice(json).map_err(unreadable)?;
    let named = document.components.schemas;
    let mut reader = Reader {
        positions: named.keys().map(String::as_str).zip(0..).collect(),
        nodes: named.keys().map(|_| Node::default()).collect(),
    };
    let mut kinds = BTreeMap::new();
    for (position, (name, text)) in named.iter().enumerate() {
        let mut schema = parse(text).map_err(|error| error.under_key(name))?;
        kinds.extend(schema.kinds.drain(..).map(|kind| ((kind.group, kind.version, kind.kind), position)));
        let node = reader.node(schema, false, 0).map_err(|error| error.under_key(name))?;
        if let Some(reserved) = reader.nodes.get_mut(position) {
            *reserved = node;
        }
    }
    reader.nodes.shrink_to_fit();
    Ok(Schemas { nodes: reader.nodes, kinds, uses_built_in_table: false })
}

/// Where a schema may stand, `true` and the like say nothing about merging.
fn parse(text: &RawValue) -> Result<Schema<'_>, Error> {
    if text.get().starts_with('{') {
        serde_json::from_str(text.get()).map_err(unreadable)
    } else {
        Ok(Schema::default())
    }
}

fn unreadable(error: serde_json::Error) -> Error {
    let (line, column) = (error.line(), error.column());
    Error::new(format!("not an OpenAPI v3 schema (line {line}, column {column}); check the server that publishes it"))
}

struct Reader<'n> {
    /// Named schemas have the first nodes, so that a reference can be resolved before its target is read.
    positions: BTreeMap<&'n str, usize>,
    nodes: Vec<Node>,
}

impl Reader<'_> {
    fn node(&mut self, schema: Schema<'_>, is_required: bool, depth: usize) -> Result<Node, Error> {
        let reference = schema.reference.as_ref().or_else(|| schema.all_of.iter().find_map(|one| one.target.as_ref()));
        let name = reference.and_then(|reference| reference.strip_prefix("#/components/schemas/"));
        let mut fields = Vec::with_capacity(schema.properties.len());
        for (name, text) in &schema.properties {
            fields.push((name.as_str().into(), self.child(Some(text), schema.required.contains(name), depth)?));
        }
        let takes_other_fields = schema.additional_properties.is_some_and(|text| text.get() != "false");
        Ok(Node {
            base: name.and_then(|name| self.positions.get(name).copied()),
            is_closed: !fields.is_empty() && !takes_other_fields && !schema.preserves_unknown_fields,
            fields: fields.into(),
            other_fields: self.child(schema.additional_properties, false, depth)?,
            is_atomic_map: schema.map_type.as_deref() == Some("atomic"),
            default: schema.default.and_then(|text| scalar_default(text.get(), is_required)),
            list: self.list(schema, depth)?,
        })
    }

    fn list(&mut self, schema: Schema<'_>, depth: usize) -> Result<Option<Box<List>>, Error> {
        if schema.items.is_none() {
            return Ok(None);
        }
        let list_type = schema.list_type.as_deref();
        let keys = match list_type {
            Some("map") if !schema.list_map_keys.is_empty() => schema.list_map_keys,
            _ => schema.patch_merge_key.iter().cloned().collect(),
        };
        let is_set = list_type == Some("set") || schema.patch_strategy.contains("merge");
        Ok(Some(Box::new(List {
            items: self.child(schema.items, false, depth)?,
            is_atomic: list_type == Some("atomic") || (keys.is_empty() && !is_set),
            keys,
            patch_merge_key: schema.patch_merge_key,
            is_set,
        })))
    }

    fn child(&mut self, text: Option<&RawValue>, is_required: bool, depth: usize) -> Result<Option<usize>, Error> {
        // No patch reaches deeper.
        let Some(text) = text.filter(|_| depth < MAX_DEPTH) else { return Ok(None) };
        let node = self.node(parse(text)?, is_required, depth + 1)?;
        if node == (Node { base: node.base, ..Node::default() }) {
            return Ok(node.base);
        }
        self.nodes.push(node);
        Ok(Some(self.nodes.len() - 1))
    }
}

fn scalar_default(json: &str, is_required: bool) -> Option<Box<str>> {
    // Built-in kinds publish Go's zero value as the default of every required field.
    if json.starts_with(['{', '[']) || (is_required && matches!(json, "\"\"" | "0")) {
        return None;
    }
    text_of(&serde_json::from_str(json).ok()?).map(Into::into)
}
