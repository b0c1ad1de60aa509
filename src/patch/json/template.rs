//! The text of a `patchesJson6902`, parsed once so that what a placeholder inserts stays inside its scalar.

use std::collections::{BTreeMap, btree_map::Entry};

use serde_json::{Map, Value};

use super::{
    not_a_list,
    operation::Operation,
    tokens::{Fragment, Tokens},
};
use crate::{
    api::pointer::escape_once,
    expr::{Reads, Scope, Template},
    message::Draft,
    patch::{
        Error,
        meter::{MAP_BYTES, Meter},
    },
};

#[derive(Debug, Clone)]
pub struct JsonPatchTemplate {
    root: Node,
    /// By token. One that stood in a comment is not here.
    placeholders: BTreeMap<usize, Template>,
}

#[derive(Debug, Clone)]
enum Node {
    Literal(Value),
    /// An unquoted placeholder in a value. A result that is JSON text becomes what it spells.
    Typed(usize),
    /// A placeholder for the list or for one operation. Text is never read as operations.
    Operations(usize),
    Text(Vec<Part>),
    List(Vec<Node>),
    Map(Vec<(Vec<Part>, Node)>),
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Placeholder(usize),
    /// A placeholder within one segment of a pointer.
    Segment(usize),
}

impl Node {
    /// The parts of an operation's member, if it has that one as text.
    fn text_of(&self, member: &str) -> &[Part] {
        let Self::Map(members) = self else { return &[] };
        match members.iter().find(|(key, _)| matches!(key.as_slice(), [Part::Text(name)] if name == member)) {
            Some((_, Self::Text(parts))) => parts,
            _ => &[],
        }
    }
}

impl JsonPatchTemplate {
    pub fn compile(text: &str) -> Result<Self, Error> {
        let (document, tokens) = Tokens::parse(text)?;
        let mut compiler = Compiler { tokens, placeholders: BTreeMap::new() };
        Ok(Self { root: compiler.operations(&document)?, placeholders: compiler.placeholders })
    }

    /// The list of operations.
    pub fn render(&self, scope: &dyn Scope) -> Result<Value, Error> {
        let operations =
            Renderer { placeholders: &self.placeholders, scope, meter: Meter::default() }.node(&self.root)?;
        if operations.is_array() { Ok(operations) } else { Err(not_a_list(&operations)) }
    }

    /// Whether it shortens a list at an index that one of these variables gives.
    pub fn removes_at(&self, variables: &[&str]) -> bool {
        let Node::List(operations) = &self.root else { return false };
        let is_index = |token: &usize| {
            // An expression that calculates with the index may well allow for the shift.
            self.placeholders.get(token).and_then(Template::expression).is_some_and(|text| variables.contains(&text))
        };
        let count = |op: &str| {
            let is_at_index = |operation: &&Node| {
                matches!(operation.text_of("op"), [Part::Text(written)] if written == op)
                    && matches!(operation.text_of("path"), [.., Part::Text(parent), Part::Segment(token)]
                        if parent.ends_with('/') && is_index(token))
            };
            operations.iter().filter(is_at_index).count()
        };
        count("remove") > count("add")
    }

    /// Adds what rendering may read from the scope.
    pub fn reads(&self, out: &mut Reads) {
        self.placeholders.values().for_each(|placeholder| placeholder.reads(out));
    }
}

struct Compiler<'t> {
    tokens: Tokens<'t>,
    placeholders: BTreeMap<usize, Template>,
}

impl Compiler<'_> {
    fn operations(&mut self, document: &Value) -> Result<Node, Error> {
        match (self.tokens.whole(document), document) {
            (Some(token), _) => self.placeholder(token).map(Node::Operations),
            (None, Value::Array(items)) => self.list(items, Self::operation),
            (None, other) => Err(not_a_list(other)),
        }
    }

    fn operation(&mut self, operation: &Value) -> Result<Node, Error> {
        if let Some(token) = self.tokens.whole(operation) {
            return self.placeholder(token).map(Node::Operations);
        }
        let mut members = Vec::new();
        // The operation with something valid in the place of whatever is not known yet.
        let mut sample = operation.clone();
        for (name, value) in sample.as_object_mut().into_iter().flatten() {
            if self.has_placeholder(name) {
                return Err(Error::new(
                    "a placeholder cannot name a field of an operation; write op, path, from or value",
                ));
            }
            let node = self.member(name, value).map_err(|error| error.under_key(name))?;
            members.push((vec![Part::Text(name.clone())], node));
        }
        if let Some(op) = sample.get_mut("op").filter(|op| self.has_placeholder(&op.to_string())) {
            *op = "remove".into();
        }
        Operation::parse(&sample)?;
        Ok(Node::Map(members))
    }

    fn member(&mut self, name: &str, sample: &mut Value) -> Result<Node, Error> {
        let text = match (name, &*sample) {
            ("path" | "from", Value::String(text)) => text.clone(),
            ("path" | "from", token) if self.tokens.whole(token).is_some() => token.to_string(),
            _ => return self.value(sample),
        };
        let mut parts = self.parts(&text)?;
        for part in parts.iter_mut().skip(1) {
            if let Part::Placeholder(token) = part {
                *part = Part::Segment(*token);
            }
        }
        if let Some(Part::Placeholder(_)) = parts.first() {
            *sample = "/".into();
        }
        Ok(Node::Text(parts))
    }

    fn value(&mut self, value: &Value) -> Result<Node, Error> {
        match (self.tokens.whole(value), value) {
            (Some(token), _) => self.placeholder(token).map(Node::Typed),
            (None, Value::String(text)) => self.parts(text).map(Node::Text),
            (None, Value::Array(items)) => self.list(items, Self::value),
            (None, Value::Object(map)) => {
                let entry = |(key, value): (&String, _)| Ok((self.parts(key)?, self.value(value)?));
                map.iter().map(entry).collect::<Result<_, _>>().map(Node::Map)
            }
            (None, scalar) => Ok(Node::Literal(scalar.clone())),
        }
    }

    fn list(&mut self, items: &[Value], compile: fn(&mut Self, &Value) -> Result<Node, Error>) -> Result<Node, Error> {
        let item = |(index, item)| compile(self, item).map_err(|error| error.under_index(index));
        items.iter().enumerate().map(item).collect::<Result<_, _>>().map(Node::List)
    }

    fn parts(&mut self, text: &str) -> Result<Vec<Part>, Error> {
        let fragments = self.tokens.fragments(text);
        let part = |fragment| match fragment {
            Fragment::Text(text) => Ok(Part::Text(text.to_owned())),
            Fragment::Placeholder(token) => self.placeholder(token).map(Part::Placeholder),
        };
        fragments.into_iter().map(part).collect()
    }

    fn has_placeholder(&self, text: &str) -> bool {
        self.tokens.fragments(text).iter().any(|fragment| matches!(fragment, Fragment::Placeholder(_)))
    }

    fn placeholder(&mut self, token: usize) -> Result<usize, Error> {
        if let Entry::Vacant(entry) = self.placeholders.entry(token) {
            let body = self.tokens.bodies.get(token).copied().unwrap_or_default();
            entry.insert(Template::compile_placeholder(body).map_err(failed)?);
        }
        Ok(token)
    }
}

struct Renderer<'r> {
    placeholders: &'r BTreeMap<usize, Template>,
    scope: &'r dyn Scope,
    meter: Meter,
}

impl Renderer<'_> {
    fn node(&self, node: &Node) -> Result<Value, Error> {
        match node {
            Node::Literal(value) => Ok(value.clone()),
            Node::Typed(token) => self.decode(self.placeholder(*token)?.render(self.scope).map_err(failed)?),
            Node::Operations(token) => self.placeholder(*token)?.render(self.scope).map_err(failed),
            Node::Text(parts) => self.text(parts).map(Value::String),
            Node::List(items) => items
                .iter()
                .enumerate()
                .map(|(index, item)| self.node(item).map_err(|e| e.under_index(index)))
                .collect(),
            Node::Map(entries) => {
                let entry = |(key, value): &(Vec<Part>, Node)| {
                    // A computed key is data, which no message may quote.
                    let label = if let [Part::Text(key)] = key.as_slice() { key } else { "{{...}}" };
                    Ok((self.text(key)?, self.node(value).map_err(|error| error.under_key(label))?))
                };
                entries.iter().map(entry).collect::<Result<Map<_, _>, _>>().map(Value::Object)
            }
        }
    }

    fn text(&self, parts: &[Part]) -> Result<String, Error> {
        let insert = |token, escape: fn(&str) -> String| {
            self.placeholder(token)?.render_text(self.scope, &|_, inserted| escape(inserted)).map_err(failed)
        };
        let part = |part: &Part| match part {
            Part::Text(text) => Ok(text.clone()),
            Part::Placeholder(token) => insert(*token, str::to_owned),
            Part::Segment(token) => insert(*token, escape_once),
        };
        parts.iter().map(part).collect()
    }

    fn decode(&self, result: Value) -> Result<Value, Error> {
        let Value::String(text) = &result else { return Ok(result) };
        if text.trim_start().starts_with(['{', '[']) {
            // Parsed, dense JSON is many times the size of its text.
            let cost = |byte| match byte {
                b'{' => MAP_BYTES,
                b'[' | b',' | b':' => MAP_BYTES / 8,
                _ => 1,
            };
            self.meter.allocate(text.bytes().map(cost).sum())?;
        }
        Ok(serde_json::from_str(text).unwrap_or(result))
    }

    fn placeholder(&self, token: usize) -> Result<&Template, Error> {
        self.placeholders.get(&token).ok_or_else(|| Error::new("a placeholder was not compiled; report this as a bug"))
    }
}

fn failed(error: impl Into<Draft>) -> Error {
    Error::new(error)
}
