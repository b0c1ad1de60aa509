//! The function library, one family to a file.

mod call;
mod cluster;
mod conversions;
mod encoding;
mod format;
mod images;
mod lists;
mod math;
mod measures;
mod names;
mod network;
mod optionals;
mod patterns;
mod remote;
mod strings;
mod time;

use std::{fmt, ops::RangeInclusive};

use call::Call;
pub(super) use cluster::{APPLY, LIST, argument_counts, as_written, passes_namespace, written_lookup};
pub(super) use conversions::scalar_text;
pub(super) use lists::sort_by_keys;
pub(super) use time::timestamp;

use super::{Dialect, Host, val::Val};
use crate::expr::Error;

const FAMILIES: [&[Function]; 15] = [
    cluster::FUNCTIONS,
    conversions::FUNCTIONS,
    encoding::FUNCTIONS,
    format::FUNCTIONS,
    images::FUNCTIONS,
    lists::FUNCTIONS,
    math::FUNCTIONS,
    measures::FUNCTIONS,
    names::FUNCTIONS,
    network::FUNCTIONS,
    optionals::FUNCTIONS,
    patterns::FUNCTIONS,
    remote::FUNCTIONS,
    strings::FUNCTIONS,
    time::FUNCTIONS,
];

/// Covers a call's fixed work, and a result of fixed size such as a quantity.
const BYTES_PER_CALL: usize = 128;

type Body = fn(&Call<'_>) -> Result<Val, Error>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Style {
    Global,
    Method,
}

/// All overloads of one name and style.
pub(super) struct Function {
    /// With its library, as in `math.abs`.
    pub name: &'static str,
    pub style: Style,
    /// A method's receiver is not counted.
    arguments: RangeInclusive<usize>,
    /// Set if it exists only in namespaced policies, or only in the others.
    namespaced: Option<bool>,
    body: Body,
}

const fn global(name: &'static str, arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { name, style: Style::Global, arguments, namespaced: None, body }
}

const fn method(name: &'static str, arguments: RangeInclusive<usize>, body: Body) -> Function {
    Function { name, style: Style::Method, arguments, namespaced: None, body }
}

/// Whether this is the part before the dot in some function's name.
pub(super) fn exists(library: &str) -> bool {
    matches!(library, "cel" | "image")
        || Function::all().any(|function| function.name.rsplit_once('.').is_some_and(|(known, _)| known == library))
}

impl Function {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.into_iter().flatten()
    }

    pub fn find(name: &str, style: Style, dialect: Dialect) -> Option<&'static Self> {
        Self::all().find(|function| function.style == style && function.is_called(name) && function.exists_in(dialect))
    }

    /// A capitalised name also exists in lower camel case.
    fn is_called(&self, name: &str) -> bool {
        let initial = self.name.rfind('.').map_or(0, |dot| dot + 1);
        let mut pairs = self.name.bytes().zip(name.bytes()).enumerate();
        self.name.len() == name.len()
            && pairs
                .all(|(at, (known, given))| given == known || (at == initial && given == known.to_ascii_lowercase()))
    }

    fn exists_in(&self, dialect: Dialect) -> bool {
        self.namespaced.is_none_or(|namespaced| namespaced == dialect.namespaced)
            && (dialect.generates || self.name != cluster::APPLY)
    }

    pub fn call(&self, arguments: &[Val], host: &dyn Host) -> Result<Val, Error> {
        let budget = host.budget();
        budget.allocate(BYTES_PER_CALL)?;
        if self.name != cluster::APPLY {
            arguments.iter().try_for_each(|argument| argument.present().map(drop))?;
        }
        (self.body)(&Call { function: self, arguments, host, budget })
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
