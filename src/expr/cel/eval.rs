//! Evaluates a compiled expression.

use super::Activation;
use super::library::Function;
use super::operators::{Operator, negate};
use super::tree::{Item, Node};
use super::val::{List, Val};
use crate::expr::{Budget, Error};

/// Covers the message of an error that is then dropped.
const STEPS_PER_ERROR: usize = 16;

pub(super) struct Evaluator<'e> {
    pub activation: &'e Activation<'e>,
    pub budget: &'e Budget,
    pub locals: Vec<Val>,
}

pub(super) fn is_fatal(error: &Error) -> bool {
    matches!(error, Error::Scope(_) | Error::Limit(_))
}

/// Combines conditions as `||` and `&&` do: a decisive one outweighs the errors of the others.
pub(super) struct LogicalFold {
    decisive: bool,
    so_far: Result<bool, Error>,
}

impl LogicalFold {
    pub fn new(decisive: bool) -> Self {
        Self { decisive, so_far: Ok(!decisive) }
    }

    /// Returns whether the matter is settled.
    pub fn add(&mut self, outcome: Result<bool, Error>, budget: &Budget) -> Result<bool, Error> {
        match outcome {
            Ok(flag) if flag == self.decisive => {
                self.so_far = Ok(flag);
                return Ok(true);
            }
            Ok(_) => {}
            Err(error) if is_fatal(&error) => return Err(error),
            Err(error) => {
                budget.spend(STEPS_PER_ERROR)?;
                if self.so_far.is_ok() {
                    self.so_far = Err(error);
                }
            }
        }
        Ok(false)
    }

    pub fn result(self) -> Result<Val, Error> {
        self.so_far.map(Val::Bool)
    }
}

impl<'e> Evaluator<'e> {
    pub fn new(activation: &'e Activation<'e>) -> Self {
        Self { activation, budget: activation.budget(), locals: Vec::new() }
    }

    /// A value that is going to be used, and so must not be absent.
    pub fn value(&mut self, node: &Node) -> Result<Val, Error> {
        let val = self.pass(node)?;
        val.present()?;
        Ok(val)
    }

    pub fn condition(&mut self, node: &Node) -> Result<bool, Error> {
        let budget = self.budget;
        match budget.temporarily(|| self.value(node))? {
            Val::Bool(flag) => Ok(flag),
            other => Err(Error::Type(format!("a condition must be a bool, not {}", other.type_name()))),
        }
    }

    /// A value that is only passed on, and so may be absent.
    pub fn pass(&mut self, node: &Node) -> Result<Val, Error> {
        self.budget.spend(1)?;
        match node {
            Node::Literal(literal) => Ok(literal.clone()),
            Node::Root(index) => self.activation.root(*index).and_then(|root| self.activation.convert(root)),
            Node::Variable(index) => self.activation.variable(*index),
            Node::Local(index) => Ok(self.locals.get(*index).cloned().unwrap_or(Val::Null)),
            Node::Select(selection) => self.select(selection),
            Node::Index { operand, key, optional, written } => self.index(operand, key, *optional, written),
            Node::List(items) => self.list(items),
            Node::Map(entries) => self.map(entries),
            Node::Not(operand) => self.condition(operand).map(|flag| Val::Bool(!flag)),
            Node::Negate(operand) => self.value(operand).and_then(|operand| negate(&operand)),
            Node::Binary(operator, operands) => self.binary(*operator, operands),
            Node::Logic { decisive, terms } => self.logic(*decisive, terms),
            Node::Conditional(parts) => self.conditional(parts),
            Node::Fallback { unwraps, operands } => self.fallback(*unwraps, operands),
            Node::Call(function, arguments) => self.call(function, arguments),
            Node::Macro(call) => self.run_macro(call),
        }
    }

    fn item(&mut self, item: &Item) -> Result<Option<Val>, Error> {
        match self.pass(&item.node)? {
            val if !item.optional => Ok(Some(val)),
            Val::Optional(content) => Ok(content.as_deref().cloned()),
            other => Err(Error::Type(format!("? needs an optional, not {}", other.present()?.type_name()))),
        }
    }

    fn list(&mut self, items: &[Item]) -> Result<Val, Error> {
        let mut list = List::default();
        for item in items {
            if let Some(val) = self.item(item)? {
                list.push(val, self.budget)?;
            }
        }
        Ok(list.into())
    }

    fn map(&mut self, entries: &[(Node, Item)]) -> Result<Val, Error> {
        let mut evaluated = Vec::with_capacity(entries.len());
        for (key, item) in entries {
            let key = self.value(key)?;
            evaluated.extend(self.item(item)?.map(|val| (key, val)));
        }
        Val::map(evaluated, self.budget)
    }

    fn binary(&mut self, operator: Operator, [left, right]: &[Node; 2]) -> Result<Val, Error> {
        operator.apply(&self.pass(left)?, &self.pass(right)?, self.budget)
    }

    fn logic(&mut self, decisive: bool, terms: &[Node]) -> Result<Val, Error> {
        let mut verdict = LogicalFold::new(decisive);
        for term in terms {
            if verdict.add(self.condition(term), self.budget)? {
                break;
            }
        }
        verdict.result()
    }

    fn conditional(&mut self, [condition, then, otherwise]: &[Node; 3]) -> Result<Val, Error> {
        let branch = if self.condition(condition)? { then } else { otherwise };
        self.pass(branch)
    }

    fn fallback(&mut self, unwraps: bool, [first, second]: &[Node; 2]) -> Result<Val, Error> {
        match self.value(first)? {
            Val::Optional(None) => self.value(second),
            Val::Optional(Some(content)) if unwraps => Ok(Val::clone(&content)),
            val if unwraps || matches!(val, Val::Optional(_)) => Ok(val),
            other => Err(Error::Type(format!("or() needs an optional, not {}", other.type_name()))),
        }
    }

    fn call(&mut self, function: &Function, arguments: &[Node]) -> Result<Val, Error> {
        let mut evaluated = Vec::with_capacity(arguments.len());
        for argument in arguments {
            evaluated.push(self.pass(argument)?);
        }
        function.call(&evaluated, self.activation.host)
    }
}
