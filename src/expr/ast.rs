//! The syntax tree of a JMESPath expression.

use std::sync::Arc;

pub use jpx_core::ast::Comparator;
use serde_json::Value;

use super::functions::Function;

#[derive(Debug, Clone)]
pub(super) struct Tree {
    pub root: Node,
    /// How many distinct names the tree selects.
    pub names: usize,
}

#[derive(Debug, Clone)]
pub enum Node {
    /// `@`
    Current,
    Literal(Value),
    /// `slot` numbers the name within its tree: when it names a variable, that is where the variable is held.
    Field {
        name: Arc<str>,
        slot: usize,
    },
    Index(i32),
    /// `left.right` and `left[0]`, where an unknown key on either side is an error.
    Select(Box<Node>, Box<Node>),
    /// `left | right`, where an unknown key on either side is null.
    Pipe(Box<Node>, Box<Node>),
    Project(Box<Projection>),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    Not(Box<Node>),
    And(Box<Node>, Box<Node>),
    Or(Box<Node>, Box<Node>),
    Compare(Comparator, Box<Node>, Box<Node>),
    Call(&'static Function, Vec<Node>),
    /// A function that takes an `&expression` and applies it to each item of a list.
    CallWithKey {
        function: KeyFunction,
        list: Box<Node>,
        key: Box<Node>,
    },
}

#[derive(Debug, Clone)]
pub struct Projection {
    pub source: Node,
    pub items: Items,
    pub filter: Option<Node>,
    pub each: Node,
}

/// Which items of its source a projection visits.
#[derive(Debug, Clone, Copy)]
pub enum Items {
    /// `[*]` and `[?filter]`
    All,
    /// `[]`
    Flattened,
    /// `*`
    MapValues,
    Slice {
        start: Option<i32>,
        stop: Option<i32>,
        step: i32,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum KeyFunction {
    Map,
    MaxBy,
    MinBy,
    SortBy,
}

impl KeyFunction {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Map, Self::MaxBy, Self::MinBy, Self::SortBy].into_iter().find(|function| function.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::MaxBy => "max_by",
            Self::MinBy => "min_by",
            Self::SortBy => "sort_by",
        }
    }
}

impl Node {
    /// Whether it is a value that was meant as a literal and lacks its backticks, as in `a || false`. At the top of a
    /// scope it selects nothing, so it gives null.
    pub fn is_bare_literal(&self) -> bool {
        match self {
            Self::Field { name, .. } => matches!(&**name, "" | "true" | "false" | "null"),
            Self::Project(projection) => {
                matches!(
                    (&projection.source, &projection.items, &projection.each),
                    (Self::Current, Items::Flattened, Self::Current)
                )
            }
            _ => false,
        }
    }
}
