//! Compiled expressions and variables.

use std::collections::BTreeMap;

use super::Uses;
use super::lower::Lowering;
use super::tree::Node;
use super::uses::Analysis;
use crate::expr::Error;
use crate::expr::error::excerpt;

/// Evaluation recurses this deep, through the variables that an expression uses too.
pub(super) const MAX_DEPTH: usize = 100;
/// The longest label key or `apiVersion`.
const MAX_NAME_BYTES: usize = 317;

#[derive(Debug, Clone, Copy, Default)]
pub struct Dialect {
    /// Whether `resource.*` and `generator.Apply` lose their namespace argument.
    pub namespaced: bool,
    /// Whether `generator` exists.
    pub generates: bool,
}

/// A policy's `spec.variables`. Each may use earlier ones.
#[derive(Debug, Default)]
pub struct Variables {
    pub(super) entries: Vec<(String, Program)>,
    /// While compiling, this has the later ones too.
    pub(super) positions: BTreeMap<String, usize>,
}

impl Variables {
    /// Takes pairs of a name and an expression. An error comes with the index of its entry.
    pub fn compile(entries: &[(&str, &str)], dialect: Dialect) -> Result<Self, (usize, Error)> {
        let mut variables = Self::default();
        for (index, (name, _)) in entries.iter().enumerate() {
            if variables.positions.insert((*name).to_owned(), index).is_some() {
                return Err((index, Error::Syntax(format!("the variable {} is defined twice", excerpt(name)))));
            }
        }
        for (index, (name, text)) in entries.iter().enumerate() {
            let program = Program::compile(text, &variables, dialect).map_err(|error| (index, error))?;
            variables.entries.push(((*name).to_owned(), program));
        }
        Ok(variables)
    }

    /// In the order of `spec.variables`.
    pub fn programs(&self) -> impl Iterator<Item = &Program> {
        self.entries.iter().map(|(_, program)| program)
    }

    pub(super) fn program(&self, index: usize) -> Option<&Program> {
        self.entries.get(index).map(|(_, program)| program)
    }

    /// The node itself or, if it only names a variable, that variable's expression.
    pub(super) fn resolve<'n>(&'n self, node: &'n Node) -> &'n Node {
        match node {
            Node::Variable(index) => self.program(*index).map_or(node, |program| self.resolve(&program.root)),
            _ => node,
        }
    }

    /// Only if it is short enough to name something in Kubernetes, because callers copy it.
    pub(super) fn literal_name<'n>(&'n self, node: &'n Node) -> Option<&'n str> {
        let Node::Literal(literal) = self.resolve(node) else { return None };
        literal.as_str().filter(|text| text.len() <= MAX_NAME_BYTES)
    }

    fn depth_of(&self, node: &Node) -> usize {
        1 + match node {
            Node::Variable(index) => self.program(*index).map_or(0, |program| program.depth),
            _ => node.children().into_iter().map(|child| self.depth_of(child)).max().unwrap_or(0),
        }
    }
}

/// One expression. It must be evaluated with the variables that it was compiled with.
#[derive(Debug)]
pub struct Program {
    pub(super) root: Node,
    depth: usize,
}

impl Program {
    pub fn compile(text: &str, variables: &Variables, dialect: Dialect) -> Result<Self, Error> {
        let root = Lowering::run(text, variables, dialect)?;
        let depth = variables.depth_of(&root);
        if depth > MAX_DEPTH { Err(too_deep()) } else { Ok(Self { root, depth }) }
    }

    /// Adds what it may use, also through the variables that it names.
    pub fn uses(&self, variables: &Variables, out: &mut Uses) {
        Analysis::run([self], variables, out);
    }
}

pub(super) fn too_deep() -> Error {
    Error::Limit(format!("1:1: the expression, with the variables it uses, is more than {MAX_DEPTH} operations deep"))
}
