//! The schemas of Kubernetes' own kinds, from a table that has only the names and types of their fields.
//!
//! A line of the table is a type's name and then its `field:type` pairs. A kind's name is `apiVersion/Kind`. A type is
//! the name of another line, one of the words in [`schema_of`], or a type after `[` for a list or `{` for a map.

#[cfg(test)]
mod table;

use std::{collections::BTreeMap, sync::LazyLock};

use serde_json::{Value, json};

/// The release of Kubernetes that the table describes.
pub const RELEASE: &str = "1.33";
pub const TABLE: &str = include_str!("built_in.txt");

static TYPES: LazyLock<BTreeMap<&str, Value>> = LazyLock::new(|| {
    let of_line = |line: &'static str| {
        let (name, fields) = line.split_once(' ').unwrap_or((line, ""));
        let fields = fields.split(' ').filter_map(|field| field.split_once(':'));
        let properties: Value = fields.map(|(field, written)| (field, schema_of(written))).collect();
        (name, json!({"type": "object", "properties": properties}))
    };
    TABLE.lines().filter(|line| !line.starts_with('#')).map(of_line).collect()
});

fn schema_of(written: &str) -> Value {
    match (written.split_at_checked(1), written) {
        (Some(("[", item)), _) => json!({"type": "array", "items": schema_of(item)}),
        (Some(("{", entry)), _) => json!({"type": "object", "additionalProperties": schema_of(entry)}),
        (_, "any") => Value::Null,
        (_, "string" | "boolean" | "integer" | "number") => json!({"type": written}),
        (_, "byte") => json!({"type": "string", "format": "byte"}),
        (_, "quantity") => json!({"format": "quantity"}),
        (_, "intOrString") => json!({"x-kubernetes-int-or-string": true}),
        _ => json!({"$ref": written}),
    }
}

pub fn of_kind(api_version: &str, kind: &str) -> Option<&'static Value> {
    TYPES.get(format!("{api_version}/{kind}").as_str())
}

pub fn metadata() -> &'static Value {
    static METADATA: LazyLock<Value> = LazyLock::new(|| schema_of("meta.v1.ObjectMeta"));
    &METADATA
}

/// The schema itself, or the type of the table that it refers to.
pub fn resolve(schema: &Value) -> &Value {
    schema["$ref"].as_str().and_then(|name| TYPES.get(name)).unwrap_or(schema)
}
