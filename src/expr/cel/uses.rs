//! Finds, without evaluating it, what an expression can read, look up and produce.

use std::collections::{BTreeMap, BTreeSet};

use super::library::{self, Function};
use super::operators::Operator;
use super::tree::{Item, Node, ROOTS};
use super::val::Val;
use super::{Lookup, Program, Variables};
use crate::expr::Reads;

/// A longer path is cut short, which reads more but keeps the analysis linear in the size of the policy.
const MAX_PATH_BYTES: usize = 1024;
const MAX_LOOKUPS: usize = 256;

#[derive(Debug, Default)]
pub struct Uses {
    /// Field paths under `object`, `oldObject`, `request`, `namespaceObject` and `exceptions`.
    pub reads: Reads,
    /// The literal `apiVersion` and `kind` of each map literal or template document that also has `metadata`.
    pub kinds: BTreeSet<(String, String)>,
    /// Each Get or List with a literal `apiVersion` and plural, and whether all its arguments are literal. A namespace
    /// or name that is computed is given as empty, and labels that are computed are left out.
    /// Only the first 256 that differ are noted.
    pub lookups: Vec<(Lookup, bool)>,
    /// The kind and name in each `roleRef` that it builds; nothing where they are not literal.
    pub roles: BTreeSet<Option<(String, String)>>,
    pub calls_http: bool,
    pub reads_global_context: bool,
}

type Path<'t> = Vec<&'t str>;
/// Where under the roots a value lies; `None` for one that was computed from parts already recorded.
type Origin<'t> = Option<Path<'t>>;

pub(super) struct Analysis<'t> {
    variables: &'t Variables,
    out: &'t mut Uses,
    /// Subtrees whose content matters.
    used: BTreeSet<Path<'t>>,
    /// Places whose presence matters.
    visited: BTreeSet<Path<'t>>,
    followed_variables: BTreeMap<usize, Origin<'t>>,
}

impl<'t> Analysis<'t> {
    pub fn run(programs: impl IntoIterator<Item = &'t Program>, variables: &'t Variables, out: &'t mut Uses) {
        let mut analysis = Self {
            variables,
            out,
            used: BTreeSet::new(),
            visited: BTreeSet::new(),
            followed_variables: BTreeMap::new(),
        };
        programs.into_iter().for_each(|program| analysis.use_result(&program.root));
        // A longer path keeps the places along it, and in sorted order it follows them directly.
        let following = analysis.visited.iter().skip(1).map(Some).chain([None]);
        let pairs = analysis.visited.iter().zip(following);
        let ends = pairs.filter(|(path, next)| !next.is_some_and(|next| next.starts_with(path))).map(|(path, _)| path);
        let paths = analysis.used.iter().chain(ends);
        analysis.out.reads.paths.extend(paths.map(|path| path.iter().map(|key| (*key).to_owned()).collect()));
    }

    fn use_result(&mut self, node: &'t Node) {
        let origin = self.follow(node);
        self.used.extend(origin);
    }

    /// Records what the node uses, and leaves it to the caller to say how much of the result matters.
    fn follow(&mut self, node: &'t Node) -> Origin<'t> {
        match node {
            Node::Root(index) => return self.descend(Vec::new(), [*ROOTS.get(*index)?]),
            Node::Variable(index) => return self.follow_variable(*index),
            Node::Select(selection) => {
                let operand = self.follow(&selection.operand)?;
                let selected = self.descend(operand, selection.steps.iter().map(|step| step.name()));
                return selected.filter(|_| !selection.tests_presence);
            }
            Node::Binary(operator, operands) => match (operator, &**operands) {
                (
                    Operator::Equal | Operator::NotEqual,
                    [Node::Literal(Val::Null), other] | [other, Node::Literal(Val::Null)],
                ) => {
                    self.follow(other);
                    return None;
                }
                (Operator::In, [Node::Literal(Val::String(key)), container]) => {
                    let container = self.follow(container)?;
                    self.descend(container, [key.as_str()]);
                    return None;
                }
                _ => {}
            },
            Node::Map(entries) => self.note_kind(entries),
            Node::Call(function, arguments) => self.note_call(function, arguments),
            _ => {}
        }
        node.children().into_iter().for_each(|child| self.use_result(child));
        None
    }

    fn follow_variable(&mut self, index: usize) -> Origin<'t> {
        if let Some(origin) = self.followed_variables.get(&index) {
            return origin.clone();
        }
        let origin = self.follow(&self.variables.program(index)?.root);
        self.followed_variables.insert(index, origin.clone());
        origin
    }

    fn descend(&mut self, mut path: Path<'t>, keys: impl IntoIterator<Item = &'t str>) -> Origin<'t> {
        for key in keys {
            let bytes: usize = path.iter().map(|key| key.len() + size_of::<String>()).sum();
            if bytes + key.len() > MAX_PATH_BYTES {
                self.used.insert(path);
                return None;
            }
            path.push(key);
        }
        self.visited.insert(path.clone());
        Some(path)
    }

    fn note_kind(&mut self, entries: &[(Node, Item)]) {
        let text = |node| self.variables.literal_name(node);
        let field = |name| entries.iter().rfind(|(key, _)| text(key) == Some(name)).map(|(_, item)| &item.node);
        if field("apiGroup").is_some() && field("kind").and_then(text).is_some_and(|kind| kind.ends_with("Role")) {
            let [kind, name] = ["kind", "name"].map(|key| field(key).and_then(text).map(str::to_owned));
            self.out.roles.insert(kind.zip(name));
        }
        if let (Some(api_version), Some(kind)) = (field("apiVersion").and_then(text), field("kind").and_then(text))
            && field("metadata").is_some()
            && !(kind.ends_with("List") && field("items").is_some())
        {
            self.out.kinds.insert((api_version.to_owned(), kind.to_owned()));
        }
    }

    fn note_call(&mut self, function: &Function, arguments: &[Node]) {
        self.out.calls_http |= function.name.starts_with("http.");
        self.out.reads_global_context |= function.name.starts_with("globalContext.");
        if self.out.lookups.len() < MAX_LOOKUPS
            && let Some(lookup) = library::written_lookup(function, arguments, self.variables)
            && !self.out.lookups.contains(&lookup)
        {
            self.out.lookups.push(lookup);
        }
    }
}
