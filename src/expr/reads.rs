//! Finds, without evaluating it, which parts of the scope an expression can read.

use std::collections::BTreeSet;

use super::{
    ast::{Items, Node, Projection, Tree},
    splice::STAND_IN,
};

/// A longer path is cut short, which reads more but keeps the analysis linear in the size of the policy.
const MAX_PATH_BYTES: usize = 1024;

/// The paths of a Kubernetes list's objects, and of any one of them.
const ITEMS: [&str; 1] = ["items"];
const ITEM: [&str; 2] = ["items", "[]"];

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
    /// The root is a Kubernetes list, so every one of its `items` is a map.
    is_of_list: bool,
}

impl<'t> Analysis<'t> {
    pub fn of(tree: &'t Tree) -> Self {
        let mut analysis = Self::default();
        analysis.use_result(&tree.root, &Some(Vec::new()));
        analysis
    }

    pub fn of_items(tree: &'t Tree) -> Option<Vec<Vec<String>>> {
        let (mut analysis, mut reads) = (Self { is_of_list: true, ..Self::default() }, Reads::default());
        analysis.use_result(&tree.root, &Some(Vec::new()));
        analysis.add_to(&mut reads);
        let is_along_items = |path: &&Vec<String>| path.iter().zip(ITEM).all(|(key, expected)| key == expected);
        let within_item =
            |path: &Vec<String>| path.get(ITEM.len()..).filter(|rest| !rest.is_empty()).map(<[_]>::to_vec);
        reads.paths.iter().filter(is_along_items).map(within_item).collect()
    }

    /// The origin of one object, if the value is the list's `items` or some of them.
    fn item_of(&mut self, origin: &Origin<'t>) -> Origin<'t> {
        origin.as_ref().filter(|path| self.is_of_list && **path == ITEMS)?;
        // A visit that ended at `items` would stand for all of them.
        self.visited.insert([&ITEM[..], &["metadata", "name"]].concat());
        Some(ITEM.into())
    }

    fn follow_projection(&mut self, projection: &'t Projection, current: &Origin<'t>) -> Origin<'t> {
        let source = self.follow(&projection.source, current);
        let item = if matches!(projection.items, Items::MapValues) { None } else { self.item_of(&source) };
        if item.is_none() {
            self.used.extend(source);
            return None;
        }
        self.use_results(&projection.filter, &item);
        if matches!(projection.each, Node::Current) { source } else { self.use_results([&projection.each], &item) }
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
            Node::Index(_) => self.item_of(current).or_else(|| self.use_results([&Node::Current], current)),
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
            Node::Or(left, right) if path.is_empty() && !self.is_of_list && right.is_bare_literal() => {
                self.use_results([&**left], current)
            }
            Node::And(left, right) | Node::Or(left, right) => {
                // Pruning could empty a map and so make it false.
                self.use_result(left, current);
                self.follow(right, current)
            }
            Node::Project(projection) => self.follow_projection(projection, current),
            Node::Call(function, arguments) if function.name == "length" => {
                for argument in arguments {
                    let origin = self.follow(argument, current);
                    if self.item_of(&origin).is_none() {
                        self.used.extend(origin);
                    }
                }
                None
            }
            Node::List(members) | Node::Call(_, members) => self.use_results(members, current),
            Node::Map(members) => self.use_results(members.iter().map(|(_, member)| member), current),
            Node::Not(operand) | Node::CallWithKey { list: operand, .. } => self.use_results([&**operand], current),
            Node::Compare(_, left, right) => self.use_results([&**left, &**right], current),
        }
    }
}
