//! Compares a value with an OpenAPI schema. No message quotes a value, since it may be a Secret's.

use serde_json::Value;

use crate::api::built_in::resolve;
use crate::{api::object::items, expr::Quantity, message::nearest, policy::Problem};

/// How controller-gen's pattern for a quantity starts.
const QUANTITY_PATTERN: &str = r"^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)";
const UNEXPLAINED: &str = "unknown field: remove it, or check its indentation";

pub struct Flaw {
    pub problem: Problem,
    /// The key, if the flaw is that the schema lacks it.
    pub unknown_key: Option<String>,
    /// The key is neither close to a known one nor known nearby, so the schema may just be too old for it.
    pub is_unexplained: bool,
}

pub struct Walk {
    /// A part of the value may be computed, or be left to a default, so nothing counts as missing.
    is_sketch: bool,
    flaws: Vec<Flaw>,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn fields(schema: &Value) -> impl Iterator<Item = &str> {
    resolve(schema)["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str())
}

pub fn unknown_field<'k>(key: &str, known: impl Iterator<Item = &'k str>) -> String {
    nearest(key, known).map_or(UNEXPLAINED.into(), |near| format!("unknown field: did you mean {near}?"))
}

impl Walk {
    pub fn of_policy() -> Self {
        Self { is_sketch: false, flaws: Vec::new() }
    }

    pub fn of_sketch() -> Self {
        Self { is_sketch: true, flaws: Vec::new() }
    }

    pub fn run(mut self, value: &Value, schema: &Value) -> Vec<Flaw> {
        self.value(value, schema, &Value::Null, "");
        self.flaws
    }

    fn say(&mut self, path: &str, message: impl Into<String>) {
        let problem = Problem::at(path, message.into());
        self.flaws.push(Flaw { problem, unknown_key: None, is_unexplained: false });
    }

    /// `outer` is the schema of the nearest map around the value.
    fn value(&mut self, value: &Value, schema: &Value, outer: &Value, path: &str) {
        let schema = resolve(schema);
        // The server drops a null.
        if value.is_null() {
            return;
        }
        if let Some(expected) = expected_form(value, schema) {
            return self.say(path, format!("it must be {expected}"));
        }
        let choices = items(&schema["enum"]);
        if !choices.is_empty() && !choices.contains(value) && !value.is_object() && !value.is_array() {
            let spelt = choices.iter().map(|choice| choice.as_str().map_or_else(|| choice.to_string(), str::to_owned));
            self.say(path, format!("use one of {}", spelt.collect::<Vec<_>>().join(", ")));
        }
        let size = value.as_str().map_or(items(value).len(), |string| string.chars().count()) as u64;
        if let Some(most) = schema["maxItems"].as_u64().or(schema["maxLength"].as_u64()).filter(|most| size > *most) {
            self.say(path, format!("its length is over {most}: shorten it"));
        }
        match schema["minLength"].as_u64().filter(|least| value.is_string() && size < *least) {
            Some(1) => self.say(path, "it may not be empty"),
            Some(least) => self.say(path, format!("its length is under {least}: lengthen it")),
            None => {}
        }
        for (index, item) in items(value).iter().enumerate() {
            self.value(item, &schema["items"], outer, &format!("{path}[{index}]"));
        }
        self.entries(value, schema, outer, path);
    }

    fn entries(&mut self, value: &Value, schema: &Value, outer: &Value, path: &str) {
        let Some(entries) = value.as_object() else { return };
        let field = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
        for key in items(&schema["required"]).iter().map(text) {
            if !self.is_sketch && value[key].is_null() {
                self.say(&field(key), "it is required");
            }
        }
        let is_open = schema.is_null() || schema["x-kubernetes-preserve-unknown-fields"] == true;
        let is_embedded = schema["x-kubernetes-embedded-resource"] == true;
        for (key, child) in entries {
            match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                _ if is_embedded && matches!(key.as_str(), "apiVersion" | "kind" | "metadata") => {}
                Some(Value::Bool(_)) => {}
                Some(child_schema) => self.value(child, child_schema, schema, &field(key)),
                None if is_open => {}
                None => {
                    let message = match unknown_field(key, fields(schema)) {
                        vague if vague == UNEXPLAINED => misplaced(key, child, schema, outer).unwrap_or(vague),
                        near => near,
                    };
                    let (is_unexplained, unknown_key) = (message == UNEXPLAINED, Some(key.clone()));
                    self.flaws.push(Flaw { problem: Problem::at(field(key), message), unknown_key, is_unexplained });
                }
            }
        }
    }
}

/// Says where a field belongs, if that is one level away.
fn misplaced(key: &str, value: &Value, schema: &Value, outer: &Value) -> Option<String> {
    let has = |schema: &Value, key: &str| fields(schema).any(|name| name == key);
    let mut parents: Vec<_> = fields(schema).filter(|name| has(&schema["properties"][*name], key)).collect();
    parents.retain(|name| *name != "status");
    let holds_ours = value.as_object().is_some_and(|map| !map.is_empty() && map.keys().all(|key| has(schema, key)));
    if !parents.is_empty() {
        Some(format!("unknown field here: move it under {}", parents.join(" or ")))
    } else if has(outer, key) {
        Some("unknown field here: move it one level up".into())
    } else {
        holds_ours.then(|| "unknown field: remove it, and move its fields one level up".into())
    }
}

/// What the value would have to be, if it is not that.
fn expected_form(value: &Value, schema: &Value) -> Option<String> {
    if schema["format"] == "quantity" || text(&schema["pattern"]).starts_with(QUANTITY_PATTERN) {
        let is_valid = value.is_number() || value.as_str().is_some_and(|text| Quantity::parse(text.trim()).is_some());
        return (!is_valid).then(|| format!("a quantity, such as 500m, 2 or 4Gi{}", better_suffix(text(value))));
    }
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let is_quoted_number = text(value).parse::<f64>().is_ok();
    let expected = match text(&schema["type"]) {
        "" if schema["x-kubernetes-int-or-string"] == true && !is_whole && !value.is_string() => {
            "a whole number or text"
        }
        "object" if !value.is_object() => return Some(format!("a map{}", map_example(value, schema))),
        "array" if !value.is_array() => "a list: put it in [ ], or start it with a dash",
        "string" if value.is_number() || value.is_boolean() => "text: quote it",
        "string" if !value.is_string() => "text",
        "string" if schema["format"] == "byte" && !is_base64(text(value)) => {
            "base64: encode it, or in a Secret move it to stringData"
        }
        "boolean" if !value.is_boolean() => "true or false, without quotes",
        "integer" if !is_whole && is_quoted_number => "a whole number, without quotes",
        "integer" if !is_whole => "a whole number",
        "number" if !value.is_number() => "a number, without quotes",
        _ => return None,
    };
    Some(expected.into())
}

fn is_base64(text: &str) -> bool {
    // The server skips line breaks, and does not mind spare bits in the last character.
    let bare = text.replace(['\n', '\r'], "");
    let digits = bare.strip_suffix("==").or(bare.strip_suffix('=')).unwrap_or(&bare);
    bare.len().is_multiple_of(4) && digits.chars().all(|c| c.is_ascii_alphanumeric() || c == '+' || c == '/')
}

/// For a unit of bytes as people write it, such as `GB`, `gi` or `GiB`.
fn better_suffix(quantity: &str) -> String {
    let unit = quantity.trim_start_matches(|c: char| c.is_ascii_digit() || ". ".contains(c)).to_uppercase();
    let letter = unit.trim_end_matches('B').trim_end_matches('I');
    match letter {
        "K" => ": write the unit as Ki or k, with no space".into(),
        "M" | "G" | "T" | "P" | "E" => format!(": write the unit as {letter}i or {letter}, with no space"),
        _ => String::new(),
    }
}

fn map_example(value: &Value, schema: &Value) -> String {
    match (fields(schema).collect::<Vec<_>>().as_slice(), value) {
        ([only], Value::Bool(flag)) => format!(": write {{{only}: {flag}}}"),
        (_, Value::Array(_)) => ", not a list: remove the dash or the [ ]".into(),
        (few @ ([_] | [_, _] | [_, _, _]), _) => format!(", with {}", few.join(" or ")),
        _ => String::new(),
    }
}
