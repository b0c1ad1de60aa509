//! Works out where `generator.Apply` would put objects, without evaluating the rest of an expression.

use std::collections::BTreeSet;

use super::Activation;
use super::eval::Evaluator;
use super::library::APPLY;
use super::tree::Node;

/// A part that is `None` could not be worked out.
#[derive(Debug, Default, PartialEq)]
pub struct Destination {
    /// The `apiVersion` and `kind`.
    pub kind: Option<(String, String)>,
    pub namespace: Option<String>,
    pub name: Option<String>,
}

pub(super) fn of_calls(activation: &Activation<'_>, root: &Node) -> Vec<Destination> {
    let (mut destinations, mut followed_variables, mut nodes) = (Vec::new(), BTreeSet::new(), vec![root]);
    while let Some(node) = nodes.pop() {
        match node {
            Node::Variable(index) if followed_variables.insert(*index) => {
                nodes.extend(activation.variables.program(*index).map(|program| &program.root));
            }
            Node::Call(function, arguments) if function.name == APPLY => {
                destinations.extend(of_call(activation, arguments));
            }
            _ => nodes.extend(node.children()),
        }
    }
    destinations
}

fn of_call(activation: &Activation<'_>, arguments: &[Node]) -> Vec<Destination> {
    let (namespace, objects) = match arguments {
        [namespace, objects] => (text(activation, namespace), objects),
        [objects] => (None, objects),
        _ => return Vec::new(),
    };
    let Node::List(objects) = activation.variables.resolve(objects) else {
        return vec![Destination { namespace, ..Destination::default() }];
    };
    let destination = |object: &Node| {
        let text_at =
            |path: &[&str]| text(activation, path.iter().try_fold(object, |node, key| field(activation, node, key))?);
        Destination {
            kind: text_at(&["apiVersion"]).zip(text_at(&["kind"])),
            namespace: namespace.clone(),
            name: text_at(&["metadata", "name"]),
        }
    };
    objects.iter().map(|item| destination(&item.node)).collect()
}

fn field<'n>(activation: &Activation<'n>, map: &'n Node, key: &str) -> Option<&'n Node> {
    let Node::Map(entries) = activation.variables.resolve(map) else { return None };
    entries.iter().rfind(|(name, _)| activation.variables.literal_name(name) == Some(key)).map(|(_, item)| &item.node)
}

fn text(activation: &Activation<'_>, node: &Node) -> Option<String> {
    fn reads_a_loop_variable(node: &Node) -> bool {
        matches!(node, Node::Local(_)) || node.children().into_iter().any(reads_a_loop_variable)
    }
    if reads_a_loop_variable(node) {
        return None;
    }
    Evaluator::new(activation).pass(node).ok()?.as_str().map(str::to_owned)
}
