//! JSON documents with placeholders in their strings and keys.

use std::{borrow::Cow, cell::Cell};

use serde_json::{Map, Value};

use super::{
    Error, FieldError, Query, Reads, Scope,
    budget::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES, footprint},
    placeholder::{self, Piece},
    reference,
    value::{to_text, type_name},
};

/// How much text `$( )` and `{{@}}` may add to one document.
const MAX_EXPANSION_BYTES: usize = 4 << 20;

/// A document parsed once, to be rendered for many triggers. What a placeholder inserts is never scanned again.
#[derive(Debug, Clone)]
pub struct Template(Node);

#[derive(Debug, Clone)]
enum Node {
    /// A subtree without placeholders.
    Literal(Value),
    /// A string that is one placeholder, and so takes the type of its result.
    Typed(Box<Query>),
    Text(Vec<Part>),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

#[derive(Debug, Clone)]
enum Part {
    Text(String),
    Placeholder(Box<Query>),
}

#[derive(Debug, Clone)]
struct Entry {
    written_key: String,
    key: Node,
    value: Node,
}

/// What a placeholder is about to put into a document.
#[derive(Clone, Copy)]
pub enum Insertion<'a> {
    /// Into a longer string.
    Text(&'a str),
    /// In the place of a whole string.
    Value(&'a Value),
    /// A key that has a placeholder. `written` has `*` for each.
    Key { written: &'a str, rendered: &'a str },
}

type Guard<'a> = &'a dyn Fn(Insertion<'_>) -> Result<(), Error>;

impl Template {
    /// `$( )` resolves against the document itself.
    pub fn compile(document: &Value) -> Result<Template, FieldError> {
        Self::compile_within(document, &[])
    }

    /// Compiles the part of `root` at `path`, which is null if absent. `$( )` resolves against `root`, and `{{@}}` is
    /// `request.object` at the leaf's path below `path`.
    pub fn compile_within(root: &Value, path: &[&str]) -> Result<Template, FieldError> {
        Compiler::new(root).template(path)
    }

    /// Like [`Self::compile_within`], but `{{@}}` is the value at the leaf's path in `target`.
    pub fn compile_patch(root: &Value, path: &[&str]) -> Result<Template, FieldError> {
        Compiler { subject: "target", ..Compiler::new(root) }.template(path)
    }

    /// Compiles what stands between the braces of one placeholder.
    pub fn compile_placeholder(body: &str) -> Result<Template, Error> {
        Query::compile_placeholder(body, None, 0).map(|query| Template(Node::Typed(query.into())))
    }

    pub fn render(&self, scope: &dyn Scope) -> Result<Value, FieldError> {
        self.render_guarded(scope, &|_| Ok(()))
    }

    /// For a document in which some text has a meaning of its own. `guard` can refuse what would be read as that.
    pub fn render_guarded(&self, scope: &dyn Scope, guard: Guard<'_>) -> Result<Value, FieldError> {
        scope.budget().keep_result(|| self.0.render(scope, guard))
    }

    /// Renders a string template, passing each inserted value through `escape(text_so_far, inserted)`.
    pub fn render_text(&self, scope: &dyn Scope, escape: &dyn Fn(&str, &str) -> String) -> Result<String, FieldError> {
        let budget = scope.budget();
        let mut text = String::new();
        let insert = |text: &mut String, inserted: &str| {
            budget.allocate(inserted.len())?;
            let escaped = escape(text, inserted);
            budget.append(text, &escaped)
        };
        budget.temporarily(|| match &self.0 {
            Node::Literal(Value::String(literal)) => budget.append(&mut text, literal),
            Node::Typed(query) => query.inspect(scope, |found| insert(&mut text, &to_text(&found, budget)?)),
            Node::Text(parts) => render_parts(parts, &mut text, scope, &insert),
            Node::Literal(_) | Node::List(_) | Node::Map(_) => Err(Error::Type("must be a string".into())),
        })?;
        budget.keep(text.len())?;
        Ok(text)
    }

    /// The document, with escapes resolved, if it has no placeholder.
    pub fn literal(&self) -> Option<&Value> {
        self.0.literal()
    }

    /// The start of the expression, if the document is one placeholder.
    pub fn expression(&self) -> Option<&str> {
        if let Node::Typed(query) = &self.0 { Some(query.label()) } else { None }
    }

    /// What is known before rendering: null stands for each computed value, and computed keys are left out.
    pub fn sketch(&self) -> Value {
        self.0.sketch()
    }

    /// A string template's text, with `*` for each placeholder.
    pub fn outline(&self) -> String {
        self.0.outline()
    }

    /// Adds what rendering may read from the scope.
    pub fn reads(&self, out: &mut Reads) {
        self.0.reads(out);
    }

    /// Lends the rendered document, which spares a copy when it is a literal or a part of a variable.
    pub(super) fn inspect<T>(&self, scope: &dyn Scope, take: impl FnOnce(&Value) -> T) -> Result<T, FieldError> {
        match &self.0 {
            Node::Literal(value) => Ok(take(value)),
            Node::Typed(query) => Ok(query.inspect(scope, |found| Ok(take(&found)))?),
            node => Ok(take(&node.render(scope, &|_| Ok(()))?)),
        }
    }
}

impl Node {
    fn literal(&self) -> Option<&Value> {
        match self {
            Self::Literal(value) => Some(value),
            _ => None,
        }
    }

    fn into_literal(self) -> Value {
        match self {
            Self::Literal(value) => value,
            _ => Value::Null,
        }
    }

    fn sketch(&self) -> Value {
        match self {
            Self::Literal(value) => value.clone(),
            Self::Typed(_) | Self::Text(_) => Value::Null,
            Self::List(items) => items.iter().map(Self::sketch).collect(),
            Self::Map(entries) => entries
                .iter()
                .filter_map(|entry| Some((entry.key.literal()?.as_str()?, entry.value.sketch())))
                .collect(),
        }
    }

    fn outline(&self) -> String {
        match self {
            Self::Literal(Value::String(text)) => text.clone(),
            Self::Text(parts) => {
                parts.iter().map(|part| if let Part::Text(text) = part { text } else { "*" }).collect()
            }
            _ => "*".into(),
        }
    }

    fn render(&self, scope: &dyn Scope, guard: Guard<'_>) -> Result<Value, FieldError> {
        let budget = scope.budget();
        Ok(match self {
            Self::Literal(value) => budget.copy(value)?,
            Self::Typed(query) => {
                let value = budget.temporarily(|| query.value(scope))?;
                budget.allocate(footprint(&value)?)?;
                guard(Insertion::Value(&value))?;
                value
            }
            Self::Text(parts) => {
                let mut text = String::new();
                render_parts(parts, &mut text, scope, &|text, inserted| {
                    guard(Insertion::Text(inserted))?;
                    budget.append(text, inserted)
                })?;
                Value::String(text)
            }
            Self::List(items) => {
                budget.allocate(items.len() * ITEM_BYTES)?;
                let render =
                    |(index, item): (usize, &Node)| item.render(scope, guard).map_err(|e| e.under_index(index));
                items.iter().enumerate().map(render).collect::<Result<_, _>>()?
            }
            Self::Map(entries) => {
                budget.allocate(MAP_BYTES + entries.len() * ENTRY_BYTES)?;
                let render = |entry: &Entry| entry.render(scope, guard).map_err(|e| e.under_key(&entry.written_key));
                Value::Object(entries.iter().map(render).collect::<Result<_, _>>()?)
            }
        })
    }

    fn reads(&self, out: &mut Reads) {
        match self {
            Self::Literal(_) => {}
            Self::Typed(query) => query.reads(out),
            Self::Text(parts) => {
                for part in parts {
                    if let Part::Placeholder(query) = part {
                        query.reads(out);
                    }
                }
            }
            Self::List(items) => items.iter().for_each(|item| item.reads(out)),
            Self::Map(entries) => entries.iter().flat_map(|e| [&e.key, &e.value]).for_each(|node| node.reads(out)),
        }
    }
}

impl Entry {
    fn render(&self, scope: &dyn Scope, guard: Guard<'_>) -> Result<(String, Value), FieldError> {
        let key = match self.key.render(scope, guard)? {
            Value::String(key) => key,
            Value::Null => self.written_key.clone(),
            other => return Err(Error::Type(format!("a key must be a string, not {}", type_name(&other))).into()),
        };
        if self.key.literal().is_none() {
            guard(Insertion::Key { written: &self.key.outline(), rendered: &key })?;
        }
        Ok((key, self.value.render(scope, guard)?))
    }
}

fn render_parts(
    parts: &[Part],
    text: &mut String,
    scope: &dyn Scope,
    insert: &dyn Fn(&mut String, &str) -> Result<(), Error>,
) -> Result<(), Error> {
    let budget = scope.budget();
    parts.iter().try_for_each(|part| match part {
        Part::Text(plain) => budget.append(text, plain),
        Part::Placeholder(query) => {
            let before = text.len();
            budget.temporarily(|| query.inspect(scope, |found| insert(text, &to_text(&found, budget)?)))?;
            budget.allocate(text.len() - before)
        }
    })
}

/// Compiles parts of one document, which share its allowance for expansion.
pub(super) struct Compiler<'d> {
    root: &'d Value,
    /// The object that `{{@}}` reads.
    subject: &'static str,
    /// The path from the root to the node being compiled.
    position: Vec<Cow<'d, str>>,
    /// How much of `position` leads to the template itself.
    base: usize,
    expansion_bytes: Cell<usize>,
}

impl<'d> Compiler<'d> {
    pub fn new(root: &'d Value) -> Self {
        Self { root, subject: "request.object", position: Vec::new(), base: 0, expansion_bytes: Cell::new(0) }
    }

    pub fn template(&mut self, path: &[&str]) -> Result<Template, FieldError> {
        let part = path.iter().try_fold(self.root, |parent, key| reference::child(parent, key));
        let part = part.unwrap_or(&Value::Null);
        // Compiling and rendering recurse, so the depth is checked first.
        footprint(part)?;
        self.position = path.iter().map(|key| Cow::Owned((*key).to_owned())).collect();
        self.base = path.len();
        self.node(part).map(Template)
    }

    fn node(&mut self, value: &'d Value) -> Result<Node, FieldError> {
        match value {
            Value::String(text) => Ok(self.string(text)?),
            Value::Array(items) => self.list(items),
            Value::Object(map) => self.map(map),
            scalar => Ok(Node::Literal(scalar.clone())),
        }
    }

    fn list(&mut self, items: &'d [Value]) -> Result<Node, FieldError> {
        let mut nodes = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            self.position.push(index.to_string().into());
            nodes.push(self.node(item).map_err(|error| error.under_index(index))?);
            self.position.pop();
        }
        if nodes.iter().all(|node| node.literal().is_some()) {
            return Ok(Node::Literal(nodes.into_iter().map(Node::into_literal).collect()));
        }
        Ok(Node::List(nodes))
    }

    fn map(&mut self, map: &'d Map<String, Value>) -> Result<Node, FieldError> {
        let mut entries = Vec::with_capacity(map.len());
        for (written_key, value) in map {
            // A key stands at its map's position, not at its value's.
            let key = self.string(written_key).map_err(|error| FieldError::from(error).under_key(written_key))?;
            self.position.push(written_key.into());
            let value = self.node(value).map_err(|error| error.under_key(written_key))?;
            self.position.pop();
            entries.push(Entry { written_key: written_key.clone(), key, value });
        }
        if entries.iter().all(|entry| entry.key.literal().is_some() && entry.value.literal().is_some()) {
            let literal = |entry: Entry| Some((entry.key.literal()?.as_str()?.to_owned(), entry.value.into_literal()));
            return Ok(Node::Literal(Value::Object(entries.into_iter().filter_map(literal).collect())));
        }
        // When two keys render alike the later wins, and a computed key is meant to override a fixed one.
        entries.sort_by_key(|entry| entry.key.literal().is_none());
        Ok(Node::Map(entries))
    }

    fn string(&self, text: &str) -> Result<Node, Error> {
        let text = reference::resolve(text, self.root, &self.position, &|bytes| self.expand(bytes))?;
        let compile = |piece| match piece {
            Piece::Text(text) => Ok(Part::Text(text)),
            Piece::Placeholder(body) => {
                Query::compile_placeholder(body, Some(&|| self.here()), 0).map(|query| Part::Placeholder(query.into()))
            }
        };
        let parts = placeholder::split(&text).into_iter().map(compile).collect::<Result<Vec<_>, _>>()?;
        Ok(match <[Part; 1]>::try_from(parts) {
            Ok([Part::Text(text)]) => Node::Literal(Value::String(text)),
            Ok([Part::Placeholder(query)]) => Node::Typed(query),
            Err(parts) => Node::Text(parts),
        })
    }

    /// The expression for the subject's value at the current position.
    fn here(&self) -> Result<String, Error> {
        let mut expression = self.subject.to_owned();
        let mut parent = Some(self.root);
        for (depth, key) in self.position.iter().enumerate() {
            if depth >= self.base {
                let step = match parent {
                    Some(Value::Array(_)) => format!("[{key}]"),
                    _ => format!(".{}", Value::from(reference::without_anchor(key))),
                };
                self.expand(step.len() + size_of::<super::ast::Node>())?;
                expression.push_str(&step);
            }
            parent = parent.and_then(|parent| reference::child(parent, key));
        }
        Ok(expression)
    }

    fn expand(&self, bytes: usize) -> Result<(), Error> {
        self.expansion_bytes.set(self.expansion_bytes.get().saturating_add(bytes));
        if self.expansion_bytes.get() > MAX_EXPANSION_BYTES {
            let limit = MAX_EXPANSION_BYTES >> 20;
            return Err(Error::Limit(format!("$( ) and {{{{@}}}} expand to more than {limit} MiB")));
        }
        Ok(())
    }
}
