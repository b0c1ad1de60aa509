//! What an expression shows without being evaluated: the objects that it builds, and some ways to get them wrong.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    Program, Variables,
    library::{APPLY, LIST},
    operators::Operator,
    tree::{MacroKind, Node},
    val::Val,
};

/// Variables that use each other twice would double a sketch at every step.
const MAX_NODES: usize = 100_000;
/// Text counts as one more node for each so many bytes.
const BYTES_PER_NODE: usize = 64;

impl Program {
    /// Whether it, or a variable that it uses, calls `generator.Apply`.
    pub fn applies(&self, variables: &Variables) -> bool {
        !applied_lists(&self.root, variables).is_empty()
    }

    /// The map literals that it passes to `generator.Apply`. Null stands for each computed value, and computed keys are
    /// left out.
    pub fn sketches(&self, variables: &Variables) -> Vec<Value> {
        let (mut sketcher, mut objects) = (Sketcher { variables, nodes_left: MAX_NODES }, Vec::new());
        applied_lists(&self.root, variables).into_iter().for_each(|list| sketcher.objects(list, &mut objects));
        objects
    }

    /// Whether it takes the result of `resource.List`, which is a map, for the list of objects. The variables that it
    /// uses are programs of their own, and are not searched.
    pub fn forgets_items(&self, variables: &Variables) -> bool {
        let is_lookup = |node| matches!(variables.resolve(node), Node::Call(function, _) if function.name == LIST);
        let mut nodes = vec![&self.root];
        while let Some(node) = nodes.pop() {
            let is_slip = match node {
                Node::Macro(call) => call.kind != MacroKind::Bind && is_lookup(&call.subject),
                Node::Index { operand, key, .. } => matches!(**key, Node::Literal(_)) && is_lookup(operand),
                Node::Call(function, arguments) if matches!(function.name, "size" | APPLY) => {
                    arguments.last().is_some_and(is_lookup)
                }
                _ => false,
            };
            if is_slip {
                return true;
            }
            nodes.extend(node.children());
        }
        false
    }
}

/// The last argument of each call of `generator.Apply`.
fn applied_lists<'n>(root: &'n Node, variables: &'n Variables) -> Vec<&'n Node> {
    let (mut lists, mut followed_variables, mut nodes) = (Vec::new(), BTreeSet::new(), vec![root]);
    while let Some(node) = nodes.pop() {
        match node {
            Node::Variable(index) if followed_variables.insert(*index) => {
                nodes.extend(variables.program(*index).map(|program| &program.root));
            }
            Node::Call(function, arguments) if function.name == APPLY => lists.extend(arguments.last()),
            _ => nodes.extend(node.children()),
        }
    }
    lists
}

struct Sketcher<'v> {
    variables: &'v Variables,
    nodes_left: usize,
}

impl Sketcher<'_> {
    fn affords(&mut self, nodes: usize) -> bool {
        self.nodes_left = self.nodes_left.saturating_sub(nodes);
        self.nodes_left > 0
    }

    /// Follows the ways in which a map reaches the list unchanged.
    fn objects(&mut self, node: &Node, out: &mut Vec<Value>) {
        if !self.affords(1) {
            return;
        }
        match self.variables.resolve(node) {
            map @ Node::Map(_) => out.push(self.value(map)),
            Node::List(items) => items.iter().for_each(|item| self.objects(&item.node, out)),
            Node::Binary(Operator::Add, lists) => lists.iter().for_each(|list| self.objects(list, out)),
            Node::Conditional(parts) => parts.iter().skip(1).for_each(|branch| self.objects(branch, out)),
            Node::Macro(call) if matches!(call.kind, MacroKind::ToList | MacroKind::Bind) => {
                self.objects(&call.body, out);
            }
            Node::Macro(call) if call.kind == MacroKind::Filter => self.objects(&call.subject, out),
            _ => {}
        }
    }

    fn value(&mut self, node: &Node) -> Value {
        let variables = self.variables;
        match variables.resolve(node) {
            _ if !self.affords(1) => Value::Null,
            Node::Literal(Val::String(text)) if self.affords(text.len() / BYTES_PER_NODE) => text.as_str().into(),
            Node::Literal(Val::Bool(flag)) => (*flag).into(),
            Node::Literal(Val::Int(int)) => (*int).into(),
            Node::Literal(Val::Uint(uint)) => (*uint).into(),
            Node::Literal(Val::Double(double)) => (*double).into(),
            Node::List(items) => items.iter().map(|item| self.value(&item.node)).collect(),
            Node::Map(entries) => (entries.iter())
                .filter_map(|(key, item)| Some((variables.literal_name(key)?, self.value(&item.node))))
                .collect(),
            _ => Value::Null,
        }
    }
}
