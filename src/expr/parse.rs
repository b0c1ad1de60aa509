//! Parses JMESPath with `jpx-core` and converts its tree to ours, resolving functions on the way.

use std::collections::HashMap;

use jpx_core::ErrorReason;
use jpx_core::ast::Ast;

use super::Error;
use super::ast::{Items, KeyFunction, Node, Projection, Tree};
use super::functions::Function;
use super::syntax;

/// Bounds every recursion over a tree. Each `.`, `|`, operator or bracket in a chain is one level.
const MAX_TREE_DEPTH: usize = 100;
/// Bounds the parser's recursion, which it does not check itself inside calls, filters and projections.
const MAX_NESTING: usize = 32;

pub(super) fn parse(text: &str) -> Result<Tree, Error> {
    check_nesting(text)?;
    let ast = jpx_core::parse(text).map_err(|error| match error.reason {
        ErrorReason::Parse(reason) if reason.contains("nesting exceeds") => too_deep(),
        ErrorReason::Parse(reason) => {
            Error::Syntax(format!("invalid JMESPath ({})", syntax::explain(text, error.offset, &reason)))
        }
        _ => Error::Syntax("invalid JMESPath".into()),
    })?;
    let mut converter = Converter { text, slots: HashMap::new(), depth: 0 };
    let root = converter.node(&ast)?;
    Ok(Tree { root, names: converter.slots.len() })
}

/// Counts open brackets, and the projections and negations in force: those last until an operator or a comma.
fn check_nesting(text: &str) -> Result<(), Error> {
    // The depth just inside each open bracket.
    let mut brackets = Vec::new();
    let mut depth = 0;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\'' | b'"' | b'`' => {
                while let Some(quoted) = bytes.next().filter(|quoted| *quoted != byte) {
                    if quoted == b'\\' {
                        bytes.next();
                    }
                }
            }
            b'(' | b'[' | b'{' => {
                depth += 1;
                brackets.push(depth);
            }
            // A square bracket may start a projection, which outlasts it.
            b']' => depth = brackets.pop().unwrap_or(depth),
            b')' | b'}' => depth = brackets.pop().map_or(depth, |inside| inside - 1),
            b'*' | b'!' => depth += 1,
            b',' | b'|' | b'&' | b'=' | b'<' | b'>' => depth = brackets.last().copied().unwrap_or(0),
            _ => {}
        }
        if depth > MAX_NESTING {
            return Err(Error::Limit(format!("an expression nests more than {MAX_NESTING} brackets or projections")));
        }
    }
    Ok(())
}

fn too_deep() -> Error {
    Error::Limit(format!("an expression is nested more than {MAX_TREE_DEPTH} levels deep"))
}

struct Converter<'a> {
    text: &'a str,
    slots: HashMap<&'a str, usize>,
    depth: usize,
}

impl<'a> Converter<'a> {
    fn node(&mut self, ast: &'a Ast) -> Result<Node, Error> {
        if self.depth == MAX_TREE_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let node = self.convert(ast);
        self.depth -= 1;
        node
    }

    fn boxed(&mut self, ast: &'a Ast) -> Result<Box<Node>, Error> {
        self.node(ast).map(Box::new)
    }

    fn nodes(&mut self, asts: &'a [Ast]) -> Result<Vec<Node>, Error> {
        asts.iter().map(|ast| self.node(ast)).collect()
    }

    fn convert(&mut self, ast: &'a Ast) -> Result<Node, Error> {
        Ok(match ast {
            Ast::Identity { .. } => Node::Current,
            Ast::Literal { value, .. } => Node::Literal(value.clone()),
            Ast::Field { name, .. } => {
                let next = self.slots.len();
                Node::Field { name: name.as_str().into(), slot: *self.slots.entry(name).or_insert(next) }
            }
            Ast::Index { idx, .. } => Node::Index(*idx),
            Ast::Subexpr { offset, lhs, rhs } => self.chain(*offset, lhs, rhs)?,
            Ast::Projection { lhs, rhs, .. } => self.projection(lhs, rhs)?,
            Ast::MultiList { elements, .. } => Node::List(self.nodes(elements)?),
            Ast::MultiHash { elements, .. } => Node::Map(
                elements
                    .iter()
                    .map(|pair| Ok((pair.key.clone(), self.node(&pair.value)?)))
                    .collect::<Result<_, Error>>()?,
            ),
            Ast::Not { node, .. } => Node::Not(self.boxed(node)?),
            Ast::And { lhs, rhs, .. } => Node::And(self.boxed(lhs)?, self.boxed(rhs)?),
            Ast::Or { lhs, rhs, .. } => Node::Or(self.boxed(lhs)?, self.boxed(rhs)?),
            Ast::Comparison { comparator, lhs, rhs, .. } => {
                Node::Compare(comparator.clone(), self.boxed(lhs)?, self.boxed(rhs)?)
            }
            Ast::Function { name, args, .. } => match KeyFunction::named(name) {
                Some(function) => self.call_with_key(function, args)?,
                None => Node::Call(Function::resolve(name, args.len())?, self.nodes(args)?),
            },
            // The other kinds occur only inside a projection, which leaves a stray `&`.
            _ => return Err(Error::Syntax("only map(), max_by(), min_by() and sort_by() take an &expression".into())),
        })
    }

    fn chain(&mut self, offset: usize, left: &'a Ast, right: &'a Ast) -> Result<Node, Error> {
        // The parser gives `.`, `[` and `|` one kind of node; the text tells them apart.
        let operator = self.text.as_bytes().get(offset);
        let is_slice = operator == Some(&b'[') && matches!(right, Ast::Projection { .. });
        if operator == Some(&b'|') || is_slice {
            Ok(Node::Pipe(self.boxed(left)?, self.boxed(right)?))
        } else if matches!(left, Ast::Identity { .. }) {
            // `@.request` must work on a scope, which is not a value.
            self.node(right)
        } else {
            Ok(Node::Select(self.boxed(left)?, self.boxed(right)?))
        }
    }

    fn projection(&mut self, source: &'a Ast, each: &'a Ast) -> Result<Node, Error> {
        let (source, items) = match source {
            Ast::Flatten { node, .. } => (self.node(node)?, Items::Flattened),
            Ast::ObjectValues { node, .. } => (self.node(node)?, Items::MapValues),
            Ast::Slice { step: 0, .. } => return Err(Error::Syntax("a slice's step cannot be 0".into())),
            &Ast::Slice { start, stop, step, .. } => (Node::Current, Items::Slice { start, stop, step }),
            list => (self.node(list)?, Items::All),
        };
        let (filter, each) = match each {
            Ast::Condition { predicate, then, .. } => (Some(self.node(predicate)?), self.node(then)?),
            each => (None, self.node(each)?),
        };
        Ok(Node::Project(Box::new(Projection { source, items, filter, each })))
    }

    fn call_with_key(&mut self, function: KeyFunction, arguments: &'a [Ast]) -> Result<Node, Error> {
        let key_first = function == KeyFunction::Map;
        match (key_first, arguments) {
            (true, [Ast::Expref { ast: key, .. }, list]) | (false, [list, Ast::Expref { ast: key, .. }]) => {
                Ok(Node::CallWithKey { function, list: self.boxed(list)?, key: self.boxed(key)? })
            }
            (true, _) => Err(Error::Syntax("map() takes an &expression and an array".into())),
            (false, _) => Err(Error::Syntax(format!("{}() takes an array and an &expression", function.name()))),
        }
    }
}
