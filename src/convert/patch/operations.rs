//! JSON patch operations in CEL, and the places that they name.
//!
//! Every test reads the target as it was before the first operation. So the operations are sorted into phases, in an order
//! in which none moves or overwrites what a later one relies on.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::Value;

use crate::{
    api::pointer,
    convert::{
        cel::Cel,
        expression::templates,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    patch::Shape,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// Makes the maps and lists that are absent.
    Parents,
    Edits,
    /// Adds to a list or removes from it, which shifts the other elements. Deeper lists go first.
    Shifts(Reverse<usize>),
}

enum Piece {
    One(Cel),
    List(Cel),
}

#[derive(Default)]
pub struct Operations(BTreeMap<Phase, Vec<Piece>>);

/// A place in the target.
#[derive(Clone)]
pub struct Place<'s> {
    /// What is there.
    pub term: Term,
    pub shape: Shape<'s>,
    /// The JSON pointer: computed parts, and then text.
    pointer: (Vec<Cel>, String),
    pub depth: usize,
}

impl<'s> Place<'s> {
    pub fn root(term: Term, shape: Shape<'s>) -> Self {
        Self { term, shape, pointer: Default::default(), depth: 0 }
    }

    pub fn field(&self, translator: &Translator<'_>, key: &Term) -> Outcome<Self> {
        let term =
            self.term.entry(key).ok_or_else(|| translator.refusal("the target has no map here: correct the patch"))?;
        let shape = self.shape.field(key.as_str().unwrap_or_default());
        Ok(match key.as_str() {
            Some(key) => self.below(term, shape, &pointer::escape(key), None),
            None => self.below(term, shape, "", Some(Cel::call("jsonpatch.escapeKey", [&key.value]))),
        })
    }

    /// The element at an index, which the caller can read as `term`.
    pub fn element(&self, index: &Term, term: Term) -> Self {
        match &index.literal {
            Some(Value::String(text)) => self.below(term, self.shape.item(), text, None),
            Some(number) => self.below(term, self.shape.item(), &number.to_string(), None),
            None => self.below(term, self.shape.item(), "", Some(Cel::call("string", [&index.value]))),
        }
    }

    fn below(&self, term: Term, shape: Shape<'s>, text: &str, computed: Option<Cel>) -> Self {
        let (mut parts, mut tail) = self.pointer.clone();
        tail = format!("{tail}/{text}");
        if let Some(computed) = computed {
            parts.extend([Cel::string(&std::mem::take(&mut tail)), computed]);
        }
        Self { term, shape, pointer: (parts, tail), depth: self.depth + 1 }
    }

    pub fn pointer(&self) -> Cel {
        let (parts, tail) = &self.pointer;
        let tail = (!tail.is_empty()).then(|| Cel::string(tail));
        Cel::concatenation(parts.iter().cloned().chain(tail)).unwrap_or(Cel::string(""))
    }

    /// A value to write here. A number or a boolean becomes text where the field is text.
    pub fn value(&self, translator: &mut Translator<'_>, written: &Value) -> Outcome<Term> {
        value_for(translator, &self.term, written)
    }

    pub fn operation(&self, op: &str, argument: Option<(&str, Cel)>) -> Cel {
        Cel::braces("JSONPatch", [("op", Cel::string(op)), ("path", self.pointer())].into_iter().chain(argument))
    }

    pub fn add(&self, value: Cel) -> Cel {
        self.operation("add", Some(("value", value)))
    }

    /// Makes it, as `{}` or `[]`, unless it is there.
    pub fn ensure(&self, empty: &str) -> Operations {
        Operations::one(Phase::Parents, self.add(Cel::atom(empty))).only_if(&self.term.is_present().negated())
    }

    /// Removes it if it is there.
    pub fn remove(&self) -> Operations {
        Operations::one(Phase::Edits, self.operation("remove", None)).only_if(&self.term.is_present())
    }
}

/// See [`Place::value`].
pub fn value_for(translator: &mut Translator<'_>, old: &Term, written: &Value) -> Outcome<Term> {
    let value =
        templates::with_here(translator, Some(old.clone()), |translator| templates::document(translator, written))?;
    let value = translator.required(value);
    let is_scalar = value.kind.is_number() || value.kind.is_unknown() || value.kind == Type::Bool;
    Ok(match value.kind {
        Type::Any if old.kind.is_text() => Term::new(Cel::call("string", [&value.value]), Type::Text),
        _ if is_scalar && old.kind.is_text() => translator.as_text(value),
        _ => value,
    })
}

fn list_of(pieces: Vec<Piece>) -> Cel {
    let (mut lists, mut run) = (Vec::new(), Vec::new());
    for piece in pieces {
        match piece {
            Piece::One(operation) => run.push(operation),
            Piece::List(list) => {
                lists.extend((!run.is_empty()).then(|| Cel::list(&std::mem::take(&mut run))));
                lists.push(list);
            }
        }
    }
    lists.extend((!run.is_empty()).then(|| Cel::list(&run)));
    Cel::concatenation(lists).unwrap_or(Cel::atom("[]"))
}

impl Operations {
    pub fn one(phase: Phase, operation: Cel) -> Self {
        Self([(phase, vec![Piece::One(operation)])].into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn append(&mut self, other: Self) {
        other.0.into_iter().for_each(|(phase, pieces)| self.0.entry(phase).or_default().extend(pieces));
    }

    /// Puts them all in one phase, in their present order. That is shorter, where nothing else touches the same place.
    pub fn in_phase(self, phase: Phase) -> Self {
        let pieces: Vec<_> = self.0.into_values().flatten().collect();
        Self((!pieces.is_empty()).then_some((phase, pieces)).into_iter().collect())
    }

    pub fn only_if(self, test: &Cel) -> Self {
        if test.is(true) || test.is(false) {
            return if test.is(true) { self } else { Self::default() };
        }
        self.wrap(|pieces| test.choose(&list_of(pieces), &Cel::atom("[]")))
    }

    pub fn for_each(self, list: &Cel, variable: &Cel) -> Self {
        self.wrap(|pieces| match pieces.as_slice() {
            [Piece::One(operation)] => list.method("map", [variable, operation]),
            _ => list.method("map", [variable, &list_of(pieces)]).method("flatten", []),
        })
    }

    fn wrap(self, wrapped: impl Fn(Vec<Piece>) -> Cel) -> Self {
        Self(self.0.into_iter().map(|(phase, pieces)| (phase, vec![Piece::List(wrapped(pieces))])).collect())
    }

    pub fn into_list(self) -> Cel {
        list_of(self.0.into_values().flatten().collect())
    }
}

impl FromIterator<Self> for Operations {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        parts.into_iter().for_each(|part| all.append(part));
        all
    }
}
