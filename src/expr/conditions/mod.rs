//! Preconditions: comparisons between templates, combined with `any` and `all`.

mod compare;
mod membership;
mod operator;

use serde_json::Value;

use self::operator::Operator;
use super::error::excerpt;
use super::template::Compiler;
use super::value::{all, any};
use super::{Error, FieldError, Reads, Scope, Template};

const OPERATIONS: [&str; 4] = ["CREATE", "UPDATE", "DELETE", "CONNECT"];

/// `{any, all}`, or a bare list that means `all`. Null is always true.
#[derive(Debug, Clone)]
pub struct Conditions {
    /// All must hold.
    groups: Vec<Group>,
}

#[derive(Debug, Clone)]
struct Group {
    /// `any` or `all`; a bare list has none.
    name: Option<&'static str>,
    conditions: Vec<Condition>,
}

#[derive(Debug, Clone)]
struct Condition {
    key: Template,
    operator: Operator,
    operator_name: Box<str>,
    value: Template,
}

/// A condition that is false, with what it compared. The values may come from a Secret.
pub struct Unmet {
    /// Such as `.all[1]`.
    pub field: String,
    pub key: Value,
    pub operator: Box<str>,
    pub value: Value,
}

impl Conditions {
    pub fn compile(document: &Value) -> Result<Conditions, FieldError> {
        let mut compiler = Compiler::new(document);
        let groups = match document {
            Value::Null => Vec::new(),
            Value::Array(_) => vec![Group::compile(None, document, &mut compiler)?],
            Value::Object(map) => {
                if let Some(unknown) = map.keys().find(|key| !matches!(key.as_str(), "any" | "all")) {
                    return Err(invalid("unknown field; conditions go under any or all").under_key(unknown));
                }
                let present = |name| Some((name, map.get(name).filter(|list| !list.is_null())?));
                let compile =
                    |(name, list)| Group::compile(Some(name), list, &mut compiler).map_err(|e| e.under_key(name));
                ["any", "all"].into_iter().filter_map(present).map(compile).collect::<Result<_, _>>()?
            }
            _ => return Err(invalid("must be a list of conditions, or a map with any or all")),
        };
        Ok(Self { groups })
    }

    /// Stops at the first condition that decides, so later ones may rely on it.
    pub fn holds(&self, scope: &dyn Scope) -> Result<bool, FieldError> {
        all(&self.groups, |group| group.holds(scope))
    }

    /// The conditions that make [`Self::holds`] false: the first of an `all`, or each of an `any`.
    pub fn unmet(&self, scope: &dyn Scope) -> Vec<Unmet> {
        let Some(group) = self.groups.iter().find(|group| matches!(group.holds(scope), Ok(false))) else {
            return Vec::new();
        };
        let list = group.name.map(|name| format!(".{name}")).unwrap_or_default();
        let failing =
            group.conditions.iter().enumerate().filter(|(_, condition)| matches!(condition.holds(scope), Ok(false)));
        let describe = |(index, condition): (usize, &Condition)| Unmet {
            field: format!("{list}[{index}]"),
            key: condition.key.render(scope).unwrap_or_default(),
            operator: condition.operator_name.clone(),
            value: condition.value.render(scope).unwrap_or_default(),
        };
        failing.take(if group.name == Some("any") { usize::MAX } else { 1 }).map(describe).collect()
    }

    /// Adds what [`Self::holds`] may read from the scope.
    pub fn reads(&self, out: &mut Reads) {
        for condition in self.groups.iter().flat_map(|group| &group.conditions) {
            condition.key.reads(out);
            condition.value.reads(out);
        }
    }
}

impl Group {
    fn compile(name: Option<&'static str>, list: &Value, compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let items = list.as_array().ok_or_else(|| invalid("must be a list of conditions"))?;
        let compile = |(index, item): (usize, _)| {
            let position = index.to_string();
            let path: Vec<&str> = name.into_iter().chain([position.as_str()]).collect();
            Condition::compile(item, &path, compiler).map_err(|error| error.under_index(index))
        };
        Ok(Self { name, conditions: items.iter().enumerate().map(compile).collect::<Result<_, _>>()? })
    }

    fn holds(&self, scope: &dyn Scope) -> Result<bool, FieldError> {
        let conditions = self.conditions.iter().enumerate();
        let holds = |(index, condition): (usize, &Condition)| condition.holds(scope).map_err(|e| e.under_index(index));
        let verdict = if self.name == Some("any") { any(conditions, holds) } else { all(conditions, holds) };
        verdict.map_err(|error| self.name.into_iter().fold(error, FieldError::under_key))
    }
}

impl Condition {
    fn compile(item: &Value, path: &[&str], compiler: &mut Compiler<'_>) -> Result<Self, FieldError> {
        let fields = item.as_object().ok_or_else(|| invalid("must be a map with key, operator and value"))?;
        let required = |name| {
            fields.get(name).filter(|field| !field.is_null()).ok_or_else(|| invalid("is required").under_key(name))
        };
        let name = required("operator")?.as_str().unwrap_or_default();
        let operator = Operator::named(name).map_err(|error| FieldError::from(error).under_key("operator"))?;
        check_operations(required("key")?, required("value")?).map_err(|error| error.under_key("value"))?;
        let mut template = |name| compiler.template(&[path, &[name]].concat()).map_err(|error| error.under_key(name));
        Ok(Self { key: template("key")?, operator, operator_name: name.into(), value: template("value")? })
    }

    fn holds(&self, scope: &dyn Scope) -> Result<bool, FieldError> {
        let budget = scope.budget();
        let with_key = |key: &Value| {
            let verdict = self.value.inspect(scope, |value| self.operator.holds(key, value, budget));
            Ok(verdict.map_err(|error| error.under_key("value"))??)
        };
        budget.temporarily(|| self.key.inspect(scope, with_key).map_err(|error| error.under_key("key"))?)
    }
}

/// Catches a misspelt operation, which would otherwise make a rule silently never run.
fn check_operations(key: &Value, value: &Value) -> Result<(), FieldError> {
    if key.as_str().is_none_or(|key| key.replace(' ', "") != "{{request.operation}}") {
        return Ok(());
    }
    let values = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    let is_valid =
        |value: &&Value| value.as_str().is_some_and(|text| OPERATIONS.contains(&text) || text.contains("{{"));
    values.iter().find(|value| !is_valid(value)).map_or(Ok(()), |wrong| {
        Err(invalid(&format!("{} is not one of {}", excerpt(&wrong.to_string()), OPERATIONS.join(", "))))
    })
}

fn invalid(reason: &str) -> FieldError {
    Error::Syntax(reason.to_owned()).into()
}
