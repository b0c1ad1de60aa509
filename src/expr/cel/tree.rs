//! A compiled expression, with every name resolved.

use super::library::Function;
use super::operators::Operator;
use super::val::Val;

/// The names that the host supplies.
pub(super) const ROOTS: [&str; 5] = ["object", "oldObject", "request", "namespaceObject", "exceptions"];

#[derive(Debug)]
pub(super) enum Node {
    Literal(Val),
    /// An index into [`ROOTS`].
    Root(usize),
    /// An index into the policy's variables.
    Variable(usize),
    /// A name bound by a macro, counted from the outermost.
    Local(usize),
    Select(Box<Selection>),
    /// `operand[key]` with a key that is not a string literal.
    Index {
        operand: Box<Node>,
        key: Box<Node>,
        optional: bool,
        /// The policy's own words for the two, since a message may not quote the key's value.
        written: Box<[String; 2]>,
    },
    List(Vec<Item>),
    Map(Vec<(Node, Item)>),
    Not(Box<Node>),
    Negate(Box<Node>),
    Binary(Operator, Box<[Node; 2]>),
    /// `||` if `decisive` is true, `&&` if it is false.
    Logic {
        decisive: bool,
        terms: Vec<Node>,
    },
    Conditional(Box<[Node; 3]>),
    /// `orValue` if it unwraps, else `or`. The second operand is evaluated only if it is needed.
    Fallback {
        unwraps: bool,
        operands: Box<[Node; 2]>,
    },
    /// A method's receiver is its first argument.
    Call(&'static Function, Vec<Node>),
    Macro(Box<Macro>),
}

/// A run of `.key`, `.?key`, `['key']` and `[?'key']`.
#[derive(Debug)]
pub(super) struct Selection {
    pub operand: Node,
    pub steps: Vec<Step>,
    /// Whether it stands in `has()`.
    pub tests_presence: bool,
}

#[derive(Debug)]
pub(super) struct Step {
    /// Always a string.
    pub key: Val,
    pub optional: bool,
}

impl Step {
    pub fn name(&self) -> &str {
        self.key.as_str().unwrap_or_default()
    }
}

/// A member of a list or map literal.
#[derive(Debug)]
pub(super) struct Item {
    pub node: Node,
    /// Written with `?`: it is left out if it has no value.
    pub optional: bool,
}

/// A call that binds names for its last arguments.
#[derive(Debug)]
pub(super) struct Macro {
    pub name: &'static str,
    pub kind: MacroKind,
    pub subject: Node,
    /// Whether it binds the index or key as well as the item.
    pub binds_two: bool,
    pub filter: Option<Node>,
    pub body: Node,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum MacroKind {
    All,
    Exists,
    ExistsOne,
    Filter,
    ToList,
    ToMap,
    ToEntries,
    SortBy,
    Bind,
    OptionalMap,
    OptionalFlatMap,
}

impl Node {
    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Literal(_) | Self::Root(_) | Self::Variable(_) | Self::Local(_) => Vec::new(),
            Self::Select(selection) => vec![&selection.operand],
            Self::Index { operand, key, .. } => vec![operand, key],
            Self::List(items) => items.iter().map(|item| &item.node).collect(),
            Self::Map(entries) => entries.iter().flat_map(|(key, item)| [key, &item.node]).collect(),
            Self::Not(operand) | Self::Negate(operand) => vec![operand],
            Self::Binary(_, operands) | Self::Fallback { operands, .. } => operands.iter().collect(),
            Self::Conditional(parts) => parts.iter().collect(),
            Self::Logic { terms: nodes, .. } | Self::Call(_, nodes) => nodes.iter().collect(),
            Self::Macro(call) => [&call.subject, &call.body].into_iter().chain(&call.filter).collect(),
        }
    }
}
