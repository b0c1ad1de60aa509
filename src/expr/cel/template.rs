//! A generating policy's `template`: YAML documents whose scalars may hold `(( ))` placeholders.

use serde_json::Value;

use super::activation::reworded;
use super::json::{expand_list, to_json};
use super::library::scalar_text;
use super::placeholder::{self, Segment};
use super::uses::Analysis;
use super::val::Val;
use super::{Activation, Destination, Dialect, Program, Uses, Variables};
use crate::expr::budget::{ENTRY_BYTES, ITEM_BYTES, MAP_BYTES};
use crate::expr::error::excerpt;
use crate::expr::functions::yaml_options;
use crate::expr::value::{make_integers, type_name};
use crate::expr::{Error, FieldError};

/// The YAML is parsed before anything is inserted, so data cannot change its structure.
#[derive(Debug)]
pub struct YamlTemplate {
    documents: Vec<Piece>,
    interpolates: bool,
}

#[derive(Debug)]
enum Piece {
    Scalar(Value),
    /// A scalar that is one placeholder, and takes its type.
    Whole(Program),
    /// Strings and placeholders to join.
    Text(Vec<Piece>),
    List(Vec<Piece>),
    Map(Vec<(String, Piece)>),
}

impl YamlTemplate {
    pub fn compile(text: &str, interpolate: bool, variables: &Variables, dialect: Dialect) -> Result<Self, Error> {
        let mut options = yaml_options();
        // As in Kyverno, `on` and `no` are text here.
        options.strict_booleans = true;
        let parsed: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
            let at = error.location().map(|at| format!("{}:{}: ", at.line(), at.column())).unwrap_or_default();
            Error::Syntax(format!("{at}the template is not valid YAML: {}", excerpt(&error.to_string())))
        })?;
        let compiler = Compiler { interpolate, variables, dialect };
        let documents = parsed.into_iter().filter(|document| !is_empty(document)).enumerate();
        let compile = |(index, document)| compiler.document(document).map_err(|error| in_document(index, error));
        Ok(Self { documents: documents.map(compile).collect::<Result<_, _>>()?, interpolates: interpolate })
    }

    pub fn interpolates(&self) -> bool {
        self.interpolates
    }

    pub fn uses(&self, variables: &Variables, out: &mut Uses) {
        self.documents.iter().for_each(|document| document.add_kinds(out));
        Analysis::run(self.programs(), variables, out);
    }

    /// Those of its placeholders.
    pub fn programs(&self) -> Vec<&Program> {
        let mut programs = Vec::new();
        self.documents.iter().for_each(|document| document.add_programs(&mut programs));
        programs
    }

    /// Each document, with null for every scalar that holds a placeholder.
    pub fn sketches(&self) -> Vec<Value> {
        self.documents.iter().map(Piece::sketch).collect()
    }

    /// Where each document would go. Only its kind, namespace and name are rendered.
    pub fn destinations(&self, activation: &Activation<'_>) -> Vec<Destination> {
        let destination = |document: &Piece| {
            let text = |path: &[&str]| {
                let piece = path.iter().try_fold(document, |piece, key| piece.field(key))?;
                piece.render(activation).ok()?.as_str().map(str::to_owned)
            };
            Destination {
                kind: text(&["apiVersion"]).zip(text(&["kind"])),
                namespace: text(&["metadata", "namespace"]),
                name: text(&["metadata", "name"]),
            }
        };
        self.documents.iter().map(destination).collect()
    }

    pub(super) fn render(&self, activation: &Activation<'_>) -> Result<Vec<Value>, Error> {
        let mut objects = Vec::new();
        for (index, document) in self.documents.iter().enumerate() {
            let rendered = activation.budget().keep_result(|| document.render(activation));
            let members = match rendered.map_err(|error| in_document(index, error))? {
                Value::Array(members) => members,
                single => vec![single],
            };
            for member in members.into_iter().filter(|member| !is_empty(member)) {
                objects.extend(expand_list(member).map_err(|error| in_document(index, error.into()))?);
            }
        }
        Ok(objects)
    }
}

fn is_empty(document: &Value) -> bool {
    document.is_null() || document.as_object().is_some_and(serde_json::Map::is_empty)
}

fn in_document(index: usize, FieldError { field, error }: FieldError) -> Error {
    let separator = if field.is_empty() { "" } else { ", " };
    reworded(error, |cause| format!("document {}{separator}{field}: {cause}", index + 1))
}

struct Compiler<'c> {
    interpolate: bool,
    variables: &'c Variables,
    dialect: Dialect,
}

impl Compiler<'_> {
    fn document(&self, mut document: Value) -> Result<Piece, FieldError> {
        let found = type_name(&document);
        make_integers(&mut document);
        match self.piece(document)? {
            Piece::Scalar(_) | Piece::Text(_) => {
                Err(Error::Syntax(format!("a document must be an object, not {found}")).into())
            }
            piece => Ok(piece),
        }
    }

    fn piece(&self, value: Value) -> Result<Piece, FieldError> {
        match value {
            Value::String(text) if self.interpolate => Ok(self.text(&text)?),
            Value::Array(items) => {
                let compile = |(index, item)| self.piece(item).map_err(|error| error.under_index(index));
                items.into_iter().enumerate().map(compile).collect::<Result<_, _>>().map(Piece::List)
            }
            Value::Object(map) => {
                let compile = |(key, item): (String, _)| self.entry(&key, item).map_err(|error| error.under_key(&key));
                map.into_iter().map(compile).collect::<Result<_, _>>().map(Piece::Map)
            }
            scalar => Ok(Piece::Scalar(scalar)),
        }
    }

    fn entry(&self, key: &str, item: Value) -> Result<(String, Piece), FieldError> {
        let key = if self.interpolate { without_placeholders(&placeholder::split(key)?) } else { Some(key.to_owned()) };
        let remedy = "a key cannot hold a placeholder: make the whole map one placeholder";
        Ok((key.ok_or_else(|| Error::Syntax(remedy.into()))?, self.piece(item)?))
    }

    fn text(&self, text: &str) -> Result<Piece, Error> {
        let segments = placeholder::split(text)?;
        if let Some(plain) = without_placeholders(&segments) {
            return Ok(Piece::Scalar(plain.into()));
        }
        let compile = |segment: &Segment<'_>| match *segment {
            Segment::Text(text) => Ok(Piece::Scalar(text.into())),
            Segment::Expression(text) => Program::compile(text, self.variables, self.dialect).map(Piece::Whole),
        };
        match segments.as_slice() {
            [only] => compile(only),
            _ => segments.iter().map(compile).collect::<Result<_, _>>().map(Piece::Text),
        }
    }
}

fn without_placeholders(segments: &[Segment<'_>]) -> Option<String> {
    segments.iter().map(|segment| if let Segment::Text(text) = segment { Some(*text) } else { None }).collect()
}

impl Piece {
    fn render(&self, activation: &Activation<'_>) -> Result<Value, FieldError> {
        let budget = activation.budget();
        budget.allocate(ITEM_BYTES)?;
        match self {
            Self::Scalar(scalar) => Ok(budget.copy(scalar)?),
            Self::Whole(program) => Ok(to_json(&activation.run(program)?, budget)?),
            Self::Text(parts) => {
                let mut text = String::new();
                parts.iter().try_for_each(|part| part.append_to(&mut text, activation))?;
                Ok(text.into())
            }
            Self::List(items) => {
                let items = items.iter().enumerate();
                items.map(|(index, item)| item.render(activation).map_err(|error| error.under_index(index))).collect()
            }
            Self::Map(entries) => {
                budget.allocate(MAP_BYTES)?;
                let mut map = serde_json::Map::new();
                for (key, item) in entries {
                    budget.allocate(ENTRY_BYTES + key.len())?;
                    map.insert(key.clone(), item.render(activation).map_err(|error| error.under_key(key))?);
                }
                Ok(map.into())
            }
        }
    }

    fn append_to(&self, text: &mut String, activation: &Activation<'_>) -> Result<(), Error> {
        let budget = activation.budget();
        let Self::Whole(program) = self else { return budget.append(text, self.as_str().unwrap_or_default()) };
        match activation.run(program)?.present()? {
            Val::String(more) => budget.append(text, more),
            Val::Double(double) if double.is_finite() => budget.append(text, &double.to_string()),
            val @ (Val::Bool(_) | Val::Int(_) | Val::Uint(_)) => {
                budget.append(text, &scalar_text(val).unwrap_or_default())
            }
            other => Err(Error::Type(format!(
                "a placeholder within text must give a string, a finite number or a bool, not {}",
                other.type_name()
            ))),
        }
    }

    fn sketch(&self) -> Value {
        match self {
            Self::Scalar(scalar) => scalar.clone(),
            Self::Whole(_) | Self::Text(_) => Value::Null,
            Self::List(items) => items.iter().map(Self::sketch).collect(),
            Self::Map(entries) => entries.iter().map(|(key, item)| (key.as_str(), item.sketch())).collect(),
        }
    }

    fn as_str(&self) -> Option<&str> {
        if let Self::Scalar(scalar) = self { scalar.as_str() } else { None }
    }

    fn field(&self, name: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(key, _)| key == name).map(|(_, item)| item)
    }

    fn add_kinds(&self, out: &mut Uses) {
        let text = |name| self.field(name).and_then(Self::as_str);
        match (self, text("apiVersion"), text("kind"), self.field("items")) {
            (Self::List(members), ..) => members.iter().for_each(|member| member.add_kinds(out)),
            (_, _, Some(kind), Some(items)) if kind.ends_with("List") => items.add_kinds(out),
            (_, Some(api_version), Some(kind), _) if self.field("metadata").is_some() => {
                out.kinds.insert((api_version.to_owned(), kind.to_owned()));
            }
            _ => {}
        }
    }

    fn add_programs<'t>(&'t self, programs: &mut Vec<&'t Program>) {
        match self {
            Self::Scalar(_) => {}
            Self::Whole(program) => programs.push(program),
            Self::Text(pieces) | Self::List(pieces) => pieces.iter().for_each(|piece| piece.add_programs(programs)),
            Self::Map(entries) => entries.iter().for_each(|(_, piece)| piece.add_programs(programs)),
        }
    }
}
