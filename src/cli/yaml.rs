//! Reads YAML as kubectl does, which is by YAML 1.1's rules, and keeps the line of every field.

use std::{collections::HashMap, sync::LazyLock};

use base64::{Engine, prelude::BASE64_STANDARD};
use regex::Regex;
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Tag};

const MAX_DEPTH: usize = 128;
/// What anchors and aliases may copy in one file, roughly in bytes of memory.
const MAX_COPIED: usize = 64 << 20;
const NODE_BYTES: usize = 128;

/// The line of a value, and those of its parts by key or by `[index]`.
#[derive(Debug, Clone, Default)]
pub struct Lines {
    pub line: usize,
    pub parts: Vec<(String, Lines)>,
}

impl Lines {
    /// The deepest part along a path such as `spec.rules[0].name`. Keys may hold dots themselves.
    pub fn nearest(&self, path: &str) -> &Self {
        let steps = self.parts.iter().filter_map(|(key, part)| Some((path.strip_prefix(key.as_str())?, part)));
        let whole = steps.filter(|(rest, _)| rest.is_empty() || rest.starts_with(['.', '[', ' ']));
        // Of two equal keys the last counts.
        match whole.rev().min_by_key(|(rest, _)| rest.len()) {
            Some((rest, part)) => part.nearest(rest.trim_start_matches('.')),
            None => self,
        }
    }
}

#[derive(Debug)]
pub struct Fault {
    pub line: usize,
    pub message: String,
}

#[derive(Clone)]
struct Node {
    value: Value,
    lines: Lines,
    bytes: usize,
    height: usize,
}

/// A list or map whose end is still to come.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<(String, usize)>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    copied: usize,
    documents: Vec<(Value, Lines)>,
}

/// Every document in the text, whose first line has the given number.
pub fn parse(text: &str, first_line: usize) -> Result<Vec<(Value, Lines)>, Fault> {
    let (mut builder, offset) = (Builder::default(), first_line.saturating_sub(1));
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| Fault {
            line: error.marker().line() + offset,
            message: format!("not valid YAML: {}", error.info()),
        })?;
        let line = span.start.line() + offset;
        builder.take(event, line).map_err(|message| Fault { line, message })?;
    }
    Ok(builder.documents)
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        let lines = Lines { line, parts: Vec::new() };
        let node = |value, bytes: usize| Node { value, lines, bytes: NODE_BYTES + bytes, height: 1 };
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                self.close(node(scalar(&text, style, tag.as_deref())?, text.len()), anchor)
            }
            Event::SequenceStart(_, anchor, _) => self.begin(node(Value::Array(Vec::new()), 0), anchor),
            Event::MappingStart(_, anchor, _) => self.begin(node(Value::Object(Map::new()), 0), anchor),
            Event::SequenceEnd | Event::MappingEnd => {
                self.open.pop().map_or(Ok(()), |open| self.close(open.node, open.anchor))
            }
            Event::Alias(anchor) => {
                let node = self.anchors.get(&anchor).ok_or("an alias refers to a value that contains it")?.clone();
                self.charge(&node)?;
                self.close(node, 0)
            }
            _ => Ok(()),
        }
    }

    fn charge(&mut self, copy: &Node) -> Result<(), String> {
        self.copied += copy.bytes;
        if self.copied > MAX_COPIED {
            return Err(format!("its aliases expand to more than {} MiB: use fewer", MAX_COPIED >> 20));
        }
        Ok(())
    }

    fn check_depth(&self, node: &Node) -> Result<(), String> {
        if self.open.len() + node.height > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        Ok(())
    }

    fn begin(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        self.check_depth(&node)?;
        self.open.push(Open { node, anchor, key: None });
        Ok(())
    }

    fn close(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        self.check_depth(&node)?;
        if anchor != 0 {
            self.charge(&node)?;
            self.anchors.insert(anchor, node.clone());
        }
        let Some(Open { node: parent, key, .. }) = self.open.last_mut() else {
            self.documents.push((node.value, node.lines));
            return Ok(());
        };
        parent.bytes += node.bytes;
        parent.height = parent.height.max(node.height + 1);
        let parts = &mut parent.lines.parts;
        match (&mut parent.value, key.take()) {
            (Value::Array(list), _) => {
                parts.push((format!("[{}]", list.len()), node.lines));
                list.push(node.value);
            }
            (Value::Object(map), Some((name, _))) if name == "<<" => merge(map, parts, node.value, node.lines)?,
            (Value::Object(map), Some((name, line))) => {
                parts.push((name.clone(), Lines { line, ..node.lines }));
                map.insert(name, node.value);
            }
            _ => *key = Some((key_text(node.value)?, node.lines.line)),
        }
        Ok(())
    }
}

/// As in kubectl, a merge overrides the keys above it, and the first of several maps wins.
fn merge(map: &mut Map<String, Value>, parts: &mut Vec<(String, Lines)>, from: Value, at: Lines) -> Result<(), String> {
    match from {
        Value::Object(entries) => {
            map.extend(entries);
            parts.extend(at.parts);
            Ok(())
        }
        Value::Array(maps) => {
            maps.into_iter().zip(at.parts).rev().try_for_each(|(from, (_, at))| merge(map, parts, from, at))
        }
        _ => Err("<< takes a map or a list of maps".into()),
    }
}

fn key_text(key: Value) -> Result<String, String> {
    match key {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(key.to_string()),
        Value::Null => Err("a key is null: quote it".into()),
        _ => Err("a key is a map or a list; if the value starts with {{, put it in quotes".into()),
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    match tag.map(Tag::suffix) {
        Some("binary") => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
            Ok(String::from_utf8_lossy(&bytes.map_err(|_| "a !!binary value is not base64")?).into())
        }
        Some("bool" | "int" | "float" | "null") => plain(text),
        None if style == ScalarStyle::Plain => plain(text),
        _ => Ok(text.into()),
    }
}

fn plain(text: &str) -> Result<Value, String> {
    Ok(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        _ if matches!(text.trim_start_matches(['+', '-']), ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN") => {
            return Err(format!("{text} is a number that JSON cannot hold: quote it"));
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => {
            number(&text.replace('_', "")).unwrap_or_else(|| text.into())
        }
        _ => text.into(),
    })
}

fn number(text: &str) -> Option<Value> {
    static FLOAT: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r"^[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?$").ok());
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text).to_ascii_lowercase();
    let mut prefixes = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)].into_iter();
    let (digits, radix) = prefixes.find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    let whole = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    match whole {
        Some(whole) if !text.starts_with('-') => return Some(whole.into()),
        Some(whole) if whole <= i64::MIN.unsigned_abs() => return Some(0_i64.wrapping_sub_unsigned(whole).into()),
        _ => {}
    }
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    // kubectl sends 1.0 as 1.
    let value = if float.fract() == 0.0 && float.abs() < 9e18 { (float as i64).into() } else { float.into() };
    FLOAT.as_ref()?.is_match(text).then_some(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_what_kubectl_sends() {
        let cases = [
            ("[yes, Off, n, 'yes', yEs, ~, !!str 1]", json!([true, false, false, "yes", "yEs", null, "1"])),
            ("[0755, 0o17, 0x1F, 1_000, 089, 0, -0b11]", json!([493, 15, 31, 1000, 89, 0, -3])),
            ("[1.0, 1e3, .5, 1.2.3, 1:30, 2024-01-02]", json!([1, 1000, 0.5, "1.2.3", "1:30", "2024-01-02"])),
            ("{on: 1, 80: 2, a: 1, a: 2}", json!({"true": 1, "80": 2, "a": 2})),
            ("[&a {k: 1}, &b {k: 2, l: 2}, {<<: [*a, *b], l: 3}]", json!([{"k":1}, {"k":2,"l":2}, {"k":1,"l":3}])),
        ];
        for (text, expected) in cases {
            assert_eq!(parse(text, 1).unwrap()[0].0, expected, "{text}");
        }
    }

    #[test]
    fn what_cannot_be_read_names_its_cause() {
        let level = |n| format!("k{n}: &k{n} [{}]\n", format!("*k{}, ", n - 1).repeat(9));
        let cases = [
            (format!("k0: &k0 x\n{}", (1..12).map(level).collect::<String>()), "aliases expand"),
            ("[".repeat(200) + &"]".repeat(200), "nested"),
            ("a: {{ b }}".into(), "put it in quotes"),
            ("a: .inf".into(), "quote it"),
            ("a: &a [*a]".into(), "contains it"),
        ];
        for (text, cause) in cases {
            let message = parse(&text, 1).unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }

    #[test]
    fn a_path_leads_to_the_nearest_line() {
        let lines = &parse("a:\n  b.c:\n  - x\n  - d: 1\n    e: 2\n  b: 1\n", 1).unwrap()[0].1;
        for (path, line) in [("a.b.c[1].e", 5), ("a.b", 6), ("a.b.c[7]", 2), ("z", 1)] {
            assert_eq!(lines.nearest(path).line, line, "{path}");
        }
    }
}
