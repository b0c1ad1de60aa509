//! A translated expression, with what is known of its value.
//!
//! The languages differ most where a key is absent. JMESPath then fails or gives null, depending on what stands around
//! the key, and CEL fails unless it is asked for an optional. So a term is kept in both forms, and whoever uses it picks one.

use serde_json::Value;

use super::{
    cel::Cel,
    types::{Presence, Type},
};

#[derive(Debug, Clone)]
pub struct Term {
    /// It fails where there is no value.
    pub value: Cel,
    pub kind: Type,
    /// `None` if there always is a value.
    pub absence: Option<Absence>,
    /// The value, if the policy spells it out.
    pub literal: Option<Value>,
    /// `||` never replaces it.
    pub is_never_empty: bool,
}

#[derive(Debug, Clone)]
pub struct Absence {
    /// The value as an optional.
    pub optional: Cel,
    /// Whether there is a value.
    pub test: Cel,
    /// For a list: a shorter way than `orValue` to have it empty where it is absent.
    pub or_empty: Option<Cel>,
    pub outcome: WhenAbsent,
}

/// What the classic expression does where there is no value.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum WhenAbsent {
    Fails,
    IsNull,
    /// It depends on which step finds nothing.
    FailsOrIsNull,
}

impl WhenAbsent {
    fn then(self, next: Self) -> Self {
        if self == next { self } else { Self::FailsOrIsNull }
    }
}

impl Absence {
    pub fn of(optional: Cel, outcome: WhenAbsent) -> Self {
        Self { test: optional.method("hasValue", []), optional, or_empty: None, outcome }
    }
}

impl Term {
    pub fn new(value: Cel, kind: Type) -> Self {
        Self { value, kind, absence: None, literal: None, is_never_empty: false }
    }

    pub fn never_empty(value: Cel, kind: Type) -> Self {
        Self { is_never_empty: true, ..Self::new(value, kind) }
    }

    pub fn text(text: &str) -> Self {
        let kind = if text.is_ascii() && !text.contains(['*', '?']) { Type::Name } else { Type::Text };
        Self { literal: Some(text.into()), is_never_empty: !text.is_empty(), ..Self::new(Cel::string(text), kind) }
    }

    pub fn null() -> Self {
        let none = Term::of_optional(Cel::atom("optional.none()"), Type::Any);
        let absence = none.absence.clone().map(|absence| Absence { test: Cel::boolean(false), ..absence });
        Self { literal: Some(Value::Null), absence, ..none }
    }

    /// From an optional whose absence stands for null.
    pub fn of_optional(optional: Cel, kind: Type) -> Self {
        let value = optional.method("value", []);
        Self { absence: Some(Absence::of(optional, WhenAbsent::IsNull)), ..Self::new(value, kind) }
    }

    pub fn as_str(&self) -> Option<&str> {
        self.literal.as_ref()?.as_str()
    }

    /// Where it is known to be present, or is to fail if it is not.
    pub fn present(self) -> Self {
        Self { absence: None, ..self }
    }

    /// As an operand of one of the operators that turn an absent key into null.
    pub fn lenient(self) -> Self {
        Self { absence: self.absence.map(|absence| Absence { outcome: WhenAbsent::IsNull, ..absence }), ..self }
    }

    /// Null unless the test holds.
    pub fn only_if(self, test: Cel) -> Self {
        if test.is(true) {
            return self;
        }
        let optional = test.choose(&self.optional(), &Self::null().optional());
        let test = Cel::all([test, self.is_present()]);
        Self { absence: Some(Absence { test, ..Absence::of(optional, WhenAbsent::IsNull) }), ..self }
    }

    pub fn outcome(&self) -> Option<WhenAbsent> {
        self.absence.as_ref().map(|absence| absence.outcome)
    }

    pub fn is_present(&self) -> Cel {
        self.absence.as_ref().map_or(Cel::boolean(true), |absence| absence.test.clone())
    }

    pub fn optional(&self) -> Cel {
        self.absence
            .as_ref()
            .map_or_else(|| Cel::call("optional.of", [&self.value]), |absence| absence.optional.clone())
    }

    pub fn or_value(&self, default: &Cel) -> Cel {
        match &self.absence {
            None => self.value.clone(),
            Some(absence) if absence.test.is(false) => default.clone(),
            Some(Absence { or_empty: Some(list), .. }) if default.text() == "[]" => list.clone(),
            Some(absence) => absence.optional.method("orValue", [default]),
        }
    }

    pub fn or_null(&self) -> Cel {
        self.or_value(&Cel::atom("null"))
    }

    pub fn or_empty_list(&self) -> Cel {
        self.or_value(&Cel::atom("[]"))
    }

    /// `None` if it has no keys.
    pub fn field(&self, key: &str) -> Option<Self> {
        let (kind, presence) = self.kind.field(key)?;
        let value = Self { is_never_empty: presence == Presence::NeverEmpty, ..Self::new(self.value.field(key), kind) };
        let absence = match (&self.absence, presence) {
            (None, Presence::Optional) => {
                Absence { test: self.value.has(key), ..Absence::of(self.value.optional_field(key), WhenAbsent::Fails) }
            }
            (None, _) => return Some(value),
            (Some(outer), Presence::Optional) => {
                Absence::of(outer.optional.optional_field(key), outer.outcome.then(WhenAbsent::Fails))
            }
            (Some(outer), _) => {
                Absence { test: outer.test.clone(), ..Absence::of(outer.optional.optional_field(key), outer.outcome) }
            }
        };
        Some(Self { absence: Some(absence), ..value })
    }

    /// `None` if it has no keys.
    pub fn entry(&self, key: &Self) -> Option<Self> {
        match key.as_str() {
            Some(key) => self.field(key),
            None => Some(self.indexed(&key.value, self.kind.any_field()?, WhenAbsent::Fails)),
        }
    }

    /// `None` if it is not a list.
    pub fn item(&self, index: &Cel) -> Option<Self> {
        Some(self.indexed(index, self.kind.item()?, WhenAbsent::IsNull))
    }

    fn indexed(&self, key: &Cel, kind: Type, outcome: WhenAbsent) -> Self {
        let absence = match &self.absence {
            None => Absence::of(self.value.optional_index(key), outcome),
            Some(outer) => {
                let container = outer.or_empty.as_ref().unwrap_or(&outer.optional);
                Absence::of(container.optional_index(key), outer.outcome.then(outcome))
            }
        };
        Self { absence: Some(absence), ..Self::new(self.value.index(key), kind) }
    }
}
