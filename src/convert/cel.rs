//! Builds the text of CEL expressions, with parentheses only where they are needed.

use std::fmt;

const RESERVED: [&str; 20] = [
    "as", "break", "const", "continue", "else", "false", "for", "function", "if", "import", "in", "let", "loop",
    "null", "package", "return", "true", "var", "void", "while",
];

/// From the operator that binds least to the one that binds most.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd)]
enum Precedence {
    Conditional,
    Or,
    And,
    Relation,
    Sum,
    Product,
    Unary,
    Member,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Cel {
    text: String,
    precedence: Precedence,
    /// Its opposite, where that reads better than a `!` before it.
    opposite: Option<(String, Precedence)>,
}

pub fn is_identifier(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !text.contains("__")
        && !RESERVED.contains(&text)
}

fn joined<'c>(items: impl IntoIterator<Item = &'c Cel>) -> String {
    items.into_iter().map(|item| item.text.as_str()).collect::<Vec<_>>().join(", ")
}

impl Cel {
    /// A name, a literal, or anything else that needs no parentheses.
    pub fn atom(text: impl Into<String>) -> Self {
        Self::of(text.into(), Precedence::Member)
    }

    fn of(text: String, precedence: Precedence) -> Self {
        Self { text, precedence, opposite: None }
    }

    pub fn boolean(value: bool) -> Self {
        Self::atom(value.to_string())
    }

    pub fn number(value: impl fmt::Display) -> Self {
        let text = value.to_string();
        let precedence = if text.starts_with('-') { Precedence::Unary } else { Precedence::Member };
        Self::of(text, precedence)
    }

    pub fn string(text: &str) -> Self {
        let escape = |c: char| match c {
            '\\' | '\'' => format!("\\{c}"),
            '\n' => "\\n".into(),
            _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}') => {
                format!("\\u{:04x}", u32::from(c))
            }
            _ => c.into(),
        };
        Self::atom(format!("'{}'", text.chars().map(escape).collect::<String>()))
    }

    pub fn list<'c>(items: impl IntoIterator<Item = &'c Self>) -> Self {
        Self::atom(format!("[{}]", joined(items)))
    }

    pub fn strings<'t>(texts: impl IntoIterator<Item = &'t str>) -> Self {
        Self::list(&texts.into_iter().map(Self::string).collect::<Vec<_>>())
    }

    /// A map, or with a type's name an object. Keys are written as they are given.
    pub fn braces<K: fmt::Display>(type_name: &str, entries: impl IntoIterator<Item = (K, Self)>) -> Self {
        let entries: Vec<_> = entries.into_iter().map(|(key, value)| format!("{key}: {value}")).collect();
        Self::atom(format!("{type_name}{{{}}}", entries.join(", ")))
    }

    pub fn call<'c>(function: &str, arguments: impl IntoIterator<Item = &'c Self>) -> Self {
        Self::atom(format!("{function}({})", joined(arguments)))
    }

    pub fn method<'c>(&self, name: &str, arguments: impl IntoIterator<Item = &'c Self>) -> Self {
        Self::call(&format!("{}.{name}", self.within(Precedence::Member)), arguments)
    }

    /// A macro such as `filter`, with its variable.
    pub fn each(&self, name: &str, variable: &Self, body: &Self) -> Self {
        match name {
            "filter" if body.is(true) => self.clone(),
            "map" if body == variable => self.clone(),
            _ => self.method(name, [variable, body]),
        }
    }

    pub fn field(&self, key: &str) -> Self {
        if is_identifier(key) {
            Self::atom(format!("{}.{key}", self.within(Precedence::Member)))
        } else {
            self.index(&Self::string(key))
        }
    }

    pub fn optional_field(&self, key: &str) -> Self {
        if is_identifier(key) {
            Self::atom(format!("{}.?{key}", self.within(Precedence::Member)))
        } else {
            self.optional_index(&Self::string(key))
        }
    }

    pub fn has(&self, key: &str) -> Self {
        if is_identifier(key) { Self::call("has", [&self.field(key)]) } else { Self::string(key).relation("in", self) }
    }

    pub fn index(&self, key: &Self) -> Self {
        Self::atom(format!("{}[{key}]", self.within(Precedence::Member)))
    }

    pub fn optional_index(&self, key: &Self) -> Self {
        Self::atom(format!("{}[?{key}]", self.within(Precedence::Member)))
    }

    /// Hides its type from Kyverno's type checker.
    pub fn dynamic(&self) -> Self {
        Self::call("dyn", [self])
    }

    /// Without `dyn`, Kyverno's type checker may take the comparison to show that the value is always null.
    pub fn is_not_null(&self) -> Self {
        self.dynamic().relation("!=", &Self::atom("null"))
    }

    pub fn size(&self) -> Self {
        Self::call("size", [self])
    }

    pub fn relation(&self, operator: &str, right: &Self) -> Self {
        let text = |operator| format!("{} {operator} {}", self.within(Precedence::Sum), right.within(Precedence::Sum));
        let opposite = match operator {
            "==" => Some("!="),
            "!=" => Some("=="),
            _ => None,
        };
        let opposite = opposite.map(|operator| (text(operator), Precedence::Relation));
        Self { text: text(operator), precedence: Precedence::Relation, opposite }
    }

    pub fn equals(&self, right: &Self) -> Self {
        self.relation("==", right)
    }

    /// `+`, `-` or `*`.
    pub fn arithmetic(&self, operator: &str, right: &Self) -> Self {
        let (own, tighter) = if operator == "*" {
            (Precedence::Product, Precedence::Unary)
        } else {
            (Precedence::Sum, Precedence::Product)
        };
        Self::of(format!("{} {operator} {}", self.within(own), right.within(tighter)), own)
    }

    /// Strings or lists, one after the other. `None` if there are none.
    pub fn concatenation(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        parts.into_iter().reduce(|left, right| left.arithmetic("+", &right))
    }

    pub fn negated(&self) -> Self {
        let opposite = Some((self.text.clone(), self.precedence));
        match &self.opposite {
            _ if self.is(true) || self.is(false) => Self::boolean(self.is(false)),
            Some((text, precedence)) => Self { text: text.clone(), precedence: *precedence, opposite },
            None => {
                Self { text: format!("!{}", self.within(Precedence::Member)), precedence: Precedence::Unary, opposite }
            }
        }
    }

    pub fn all(tests: impl IntoIterator<Item = Self>) -> Self {
        Self::chain(tests, true, " && ", Precedence::And)
    }

    pub fn any(tests: impl IntoIterator<Item = Self>) -> Self {
        Self::chain(tests, false, " || ", Precedence::Or)
    }

    fn chain(tests: impl IntoIterator<Item = Self>, neutral: bool, operator: &str, precedence: Precedence) -> Self {
        let mut tests: Vec<Self> = tests.into_iter().filter(|test| !test.is(neutral)).collect();
        if tests.iter().any(|test| test.is(!neutral)) {
            return Self::boolean(!neutral);
        }
        if tests.len() < 2 {
            return tests.pop().unwrap_or(Self::boolean(neutral));
        }
        // An `&&` inside an `||` gets parentheses for the reader.
        let part =
            |test: &Self| test.within(if test.precedence == precedence { precedence } else { Precedence::Relation });
        Self::of(tests.iter().map(part).collect::<Vec<_>>().join(operator), precedence)
    }

    pub fn choose(&self, then: &Self, otherwise: &Self) -> Self {
        if self.is(true) || self.is(false) {
            return if self.is(true) { then.clone() } else { otherwise.clone() };
        }
        let text = format!("{} ? {} : {otherwise}", self.within(Precedence::Or), then.within(Precedence::Or));
        Self::of(text, Precedence::Conditional)
    }

    pub fn is(&self, constant: bool) -> bool {
        self.text == if constant { "true" } else { "false" }
    }

    /// Whether it only selects fields, and so is short enough to stand in a template.
    pub fn is_path(&self) -> bool {
        self.precedence == Precedence::Member && !self.text.contains(['(', '{', ' ']) && !self.text.starts_with('[')
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    fn within(&self, precedence: Precedence) -> String {
        if self.precedence < precedence { format!("({})", self.text) } else { self.text.clone() }
    }
}

impl fmt::Display for Cel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
