//! Finds, without evaluating it, which parts of the scope an expression can read.

use std::collections::BTreeSet;

use super::ast::{Node, Tree};
use super::splice::STAND_IN;

/// A longer path is cut short, which reads more but keeps the analysis linear in the size of the policy.
const MAX_PATH_BYTES: usize = 1024;

/// An over-approximation of what is read from the scope.
///
/// Evaluation gives the same result, or the same error, on variables pruned to these paths, provided that pruning
/// keeps every map along a path and any other value that it meets on the way.
#[derive(Default, Debug, Clone, PartialEq)]
pub struct Reads {
    /// Each is a chain of map keys and stands for the whole subtree there. The empty path stands for everything.
    pub paths: BTreeSet<Vec<String>>,
}

/// Where in the scope a value lies; `None` for one that was computed from parts already recorded.
type Origin<'t> = Option<Vec<&'t str>>;

#[derive(Default)]
pub(super) struct Analysis<'t> {
    /// Subtrees whose content matters.
    used: BTreeSet<Vec<&'t str>>,
    /// Places whose presence matters.
    visited: BTreeSet<Vec<&'t str>>,
    /// Whether the expression treats the scope itself as a value.
    pub needs_whole_scope: bool,
}

impl<'t> Analysis<'t> {
    pub fn of(tree: &'t Tree) -> Self {
        let mut analysis = Self::default();
        analysis.use_result(&tree.root, &Some(Vec::new()));
        analysis
    }

    pub fn add_to(&self, out: &mut Reads) {
        // A longer path keeps the places along it, so only the ends of visits need one of their own. In sorted order,
        // a path's extensions follow it directly.
        let following = self.visited.iter().skip(1).map(Some).chain([None]);
        let ends = self.visited.iter().zip(following).filter(|(path, next)| !next.is_some_and(|n| n.starts_with(path)));
        let paths: BTreeSet<_> = self.used.iter().chain(ends.map(|(path, _)| path)).collect();
        out.paths.extend(paths.into_iter().map(|path| path.iter().map(|key| (*key).to_owned()).collect()));
    }

    fn use_result(&mut self, node: &'t Node, current: &Origin<'t>) {
        let origin = self.follow(node, current);
        self.used.extend(origin);
    }

    fn use_results(&mut self, nodes: impl IntoIterator<Item = &'t Node>, current: &Origin<'t>) -> Origin<'t> {
        nodes.into_iter().for_each(|node| self.use_result(node, current));
        None
    }

    /// Records what the node uses, and leaves it to the caller to say how much of the result matters.
    fn follow(&mut self, node: &'t Node, current: &Origin<'t>) -> Origin<'t> {
        let mut path = current.clone()?;
        match node {
            Node::Literal(_) => None,
            Node::Current => {
                self.needs_whole_scope |= path.is_empty();
                Some(path)
            }
            Node::Index(_) => self.use_results([&Node::Current], current),
            Node::Field { name, .. } => {
                let bytes: usize = path.iter().map(|key| key.len() + size_of::<String>()).sum();
                if name.contains(STAND_IN) || bytes + name.len() > MAX_PATH_BYTES {
                    self.used.insert(path);
                    return None;
                }
                path.push(name);
                self.visited.insert(path.clone());
                Some(path)
            }
            Node::Select(left, right) | Node::Pipe(left, right) => {
                let left = self.follow(left, current);
                self.follow(right, &left)
            }
            Node::And(left, right) | Node::Or(left, right) => {
                // Pruning could empty a map and so make it false.
                self.use_result(left, current);
                self.follow(right, current)
            }
            Node::Project(projection) => self.use_results([&projection.source], current),
            Node::List(members) | Node::Call(_, members) => self.use_results(members, current),
            Node::Map(members) => self.use_results(members.iter().map(|(_, member)| member), current),
            Node::Not(operand) | Node::CallWithKey { list: operand, .. } => self.use_results([&**operand], current),
            Node::Compare(_, left, right) => self.use_results([&**left, &**right], current),
        }
    }
}
