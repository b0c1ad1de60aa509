//! Evaluates a syntax tree, borrowing from the data wherever a result is a part of it.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::ast::{Comparator, Items, KeyFunction, Node, Projection, Tree};
use super::budget::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES, footprint};
use super::functions::{Function, apply_keys};
use super::value::{compare_numbers, equal, is_truthy, type_name};
use super::{Budget, Error, Scope};

const NULL: Cow<'static, Value> = Cow::Owned(Value::Null);

/// What `@` stands for.
#[derive(Clone, Copy)]
pub(super) enum Current<'v> {
    /// The scope, whose variables are loaded one by one and so never form a value.
    Scope,
    Value(&'v Value),
}

/// Why evaluation stopped. The variants differ in what may catch them.
pub(super) enum Stop {
    /// Most operators turn this into null.
    UnknownKey(Arc<str>),
    /// A function refused its arguments.
    Refused(String),
    WholeScope,
    Fatal(Error),
}

impl Stop {
    fn from_function(error: Error) -> Self {
        match error {
            Error::Type(reason) => Self::Refused(reason),
            other => Self::Fatal(other),
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

type Outcome<'v> = Result<Cow<'v, Value>, Stop>;

pub(super) struct Evaluator<'s> {
    scope: &'s dyn Scope,
    budget: &'s Budget,
    /// Keeps loaded variables alive, by slot, so that results can borrow from them.
    variables: Vec<OnceCell<Option<Arc<Value>>>>,
}

impl<'s> Evaluator<'s> {
    pub fn new(tree: &Tree, scope: &'s dyn Scope) -> Self {
        Self { scope, budget: scope.budget(), variables: vec![OnceCell::new(); tree.names] }
    }

    pub fn eval<'v>(&'v self, node: &'v Node, current: Current<'v>) -> Outcome<'v> {
        self.budget.spend(1)?;
        match node {
            Node::Current => current.value().map(Cow::Borrowed),
            Node::Literal(value) => Ok(Cow::Borrowed(value)),
            Node::Field { name, slot } => self.field(name, *slot, current),
            Node::Index(index) => Ok(item_at(current.value()?, *index).map_or(NULL, Cow::Borrowed)),
            Node::Select(left, right) => self.chain(self.eval(left, current)?, right),
            Node::Pipe(left, right) => or_null(self.chain(self.lenient(left, current)?, right)),
            Node::Project(projection) => self.project(projection, current),
            Node::List(_) | Node::Map(_) if matches!(current, Current::Value(Value::Null)) => Ok(NULL),
            Node::List(members) => self.list(members, current),
            Node::Map(members) => self.map(members, current),
            Node::Not(operand) => Ok(Cow::Owned(Value::Bool(!self.holds(operand, current)?))),
            Node::And(left, right) => match self.lenient(left, current)? {
                left if is_truthy(&left) => self.eval(right, current),
                left => Ok(left),
            },
            Node::Or(left, right) => match self.lenient(left, current)? {
                left if is_truthy(&left) => Ok(left),
                _ if matches!(current, Current::Scope) && right.is_bare_literal() => Ok(NULL),
                _ => self.lenient(right, current),
            },
            Node::Compare(comparator, left, right) => self.compare(comparator, left, right, current),
            Node::Call(function, arguments) => self.call(function, arguments, current),
            Node::CallWithKey { function, list, key } => self.call_with_key(*function, list, key, current),
        }
    }

    fn lenient<'v>(&'v self, node: &'v Node, current: Current<'v>) -> Outcome<'v> {
        or_null(self.eval(node, current))
    }

    fn holds(&self, node: &Node, current: Current<'_>) -> Result<bool, Stop> {
        self.budget.temporarily(|| Ok(is_truthy(self.lenient(node, current)?.as_ref())))
    }

    /// Evaluates a node into a member of a new list or map.
    fn member(&self, node: &Node, current: Current<'_>) -> Result<Value, Stop> {
        self.budget.allocate(ITEM_BYTES)?;
        Ok(self.budget.make_owned(self.lenient(node, current)?)?)
    }

    fn field<'v>(&'v self, name: &Arc<str>, slot: usize, current: Current<'v>) -> Outcome<'v> {
        let found = match current {
            Current::Scope => self.variable(name, slot)?,
            Current::Value(Value::Object(map)) => map.get(name.as_ref()),
            Current::Value(_) => return Ok(NULL),
        };
        found.map(Cow::Borrowed).ok_or_else(|| Stop::UnknownKey(Arc::clone(name)))
    }

    fn variable(&self, name: &str, slot: usize) -> Result<Option<&Value>, Error> {
        let Some(cell) = self.variables.get(slot) else { return Ok(None) };
        if let Some(loaded) = cell.get() {
            return Ok(loaded.as_deref());
        }
        let loaded = self.scope.variable(name)?;
        Ok(cell.get_or_init(|| loaded).as_deref())
    }

    fn chain<'v>(&'v self, left: Cow<'v, Value>, right: &'v Node) -> Outcome<'v> {
        match left {
            Cow::Borrowed(left) => self.eval(right, Current::Value(left)),
            Cow::Owned(left) => {
                let result = self.budget.make_owned(self.eval(right, Current::Value(&left))?)?;
                self.budget.free(footprint(&left)?);
                Ok(Cow::Owned(result))
            }
        }
    }

    fn list<'v>(&self, members: &[Node], current: Current<'_>) -> Outcome<'v> {
        members.iter().map(|member| self.member(member, current)).collect::<Result<_, _>>().map(Cow::Owned)
    }

    fn map<'v>(&self, members: &[(String, Node)], current: Current<'_>) -> Outcome<'v> {
        self.budget.allocate(MAP_BYTES)?;
        let mut map = Map::new();
        for (key, member) in members {
            self.budget.allocate(ENTRY_BYTES + key.len())?;
            map.insert(key.clone(), self.member(member, current)?);
        }
        Ok(Cow::Owned(Value::Object(map)))
    }

    fn compare<'v>(&self, comparator: &Comparator, left: &Node, right: &Node, current: Current<'_>) -> Outcome<'v> {
        let (left, right) = (self.lenient(left, current)?, self.lenient(right, current)?);
        let order = left.as_number().zip(right.as_number()).map(|(left, right)| compare_numbers(left, right));
        let verdict = match comparator {
            Comparator::Equal => Some(equal(&left, &right, self.budget)?),
            Comparator::NotEqual => Some(!equal(&left, &right, self.budget)?),
            Comparator::LessThan => order.map(|order| order.is_lt()),
            Comparator::LessThanEqual => order.map(|order| order.is_le()),
            Comparator::GreaterThan => order.map(|order| order.is_gt()),
            Comparator::GreaterThanEqual => order.map(|order| order.is_ge()),
        };
        Ok(Cow::Owned(verdict.into()))
    }

    fn project<'v>(&self, projection: &Projection, current: Current<'_>) -> Outcome<'v> {
        // Policies rely on `keys(absent)[?...]` being null, as it is in Kyverno for these three forms.
        let forgiving = projection.filter.is_some() || matches!(projection.items, Items::Flattened | Items::MapValues);
        let source = match self.lenient(&projection.source, current) {
            Err(Stop::Refused(_)) if forgiving => return Ok(NULL),
            source => source?,
        };
        let Some(items) = projection.items.of(&source) else { return Ok(NULL) };
        if let (Items::Flattened, Value::Array(lists)) = (projection.items, source.as_ref()) {
            // Empty lists yield no item to charge for.
            self.budget.spend(lists.len())?;
        }
        let mut results = Vec::new();
        for item in items.map(Current::Value) {
            if projection.filter.as_ref().map_or(Ok(true), |filter| self.holds(filter, item))? {
                results.extend(Some(self.member(&projection.each, item)?).filter(|result| !result.is_null()));
            }
        }
        if let Cow::Owned(source) = &source {
            self.budget.free(footprint(source)?);
        }
        Ok(Cow::Owned(Value::Array(results)))
    }

    fn call<'v>(&self, function: &Function, arguments: &[Node], current: Current<'_>) -> Outcome<'v> {
        let arguments: Vec<_> = arguments.iter().map(|node| self.lenient(node, current)).collect::<Result<_, _>>()?;
        function.call(&arguments, self.scope).map(Cow::Owned).map_err(Stop::from_function)
    }

    fn call_with_key<'v>(&self, function: KeyFunction, list: &Node, key: &Node, current: Current<'_>) -> Outcome<'v> {
        let list = self.lenient(list, current)?;
        let Value::Array(items) = list.as_ref() else {
            return Err(Stop::Refused(format!("{}() needs an array, not {}", function.name(), type_name(&list))));
        };
        let keys = items.iter().map(|item| self.member(key, Current::Value(item))).collect::<Result<_, _>>()?;
        apply_keys(function, items, keys, self.budget).map(Cow::Owned).map_err(Stop::from_function)
    }
}

impl<'v> Current<'v> {
    fn value(self) -> Result<&'v Value, Stop> {
        match self {
            Self::Scope => Err(Stop::WholeScope),
            Self::Value(value) => Ok(value),
        }
    }
}

impl Items {
    /// `None` when the source has the wrong type.
    fn of<'v>(self, source: &'v Value) -> Option<Box<dyn Iterator<Item = &'v Value> + 'v>> {
        Some(match self {
            Self::All => Box::new(source.as_array()?.iter()),
            Self::MapValues => Box::new(source.as_object()?.values()),
            Self::Flattened => Box::new(source.as_array()?.iter().flat_map(|item| match item {
                Value::Array(inner) => inner.as_slice(),
                other => std::slice::from_ref(other),
            })),
            Self::Slice { start, stop, step } => {
                let items = source.as_array()?;
                let stride = (step.unsigned_abs() as usize).max(1);
                // Going backwards, `start` is the last index taken and `stop` the one before the first.
                let bound = |index: i32, shift: i64| {
                    let from_start = i64::from(index) + if index < 0 { items.len() as i64 } else { 0 };
                    usize::try_from(from_start + shift).unwrap_or(0).min(items.len())
                };
                let between = |low: Option<i32>, high: Option<i32>, shift| {
                    let range =
                        low.map_or(0, |low| bound(low, shift))..high.map_or(items.len(), |high| bound(high, shift));
                    items.get(range).unwrap_or_default().iter()
                };
                if step > 0 {
                    Box::new(between(start, stop, 0).step_by(stride))
                } else {
                    Box::new(between(stop, start, 1).rev().step_by(stride))
                }
            }
        })
    }
}

fn or_null(outcome: Outcome<'_>) -> Outcome<'_> {
    match outcome {
        Err(Stop::UnknownKey(_)) => Ok(NULL),
        other => other,
    }
}

fn item_at(list: &Value, index: i32) -> Option<&Value> {
    let items = list.as_array()?;
    let distance = index.unsigned_abs() as usize;
    items.get(if index < 0 { items.len().checked_sub(distance)? } else { distance })
}
