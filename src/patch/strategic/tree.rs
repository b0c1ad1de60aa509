//! A strategic patch with its anchors and directives told from its data.

use serde_json::{Map, Value};

use crate::patch::Error;

pub const DIRECTIVE: &str = "$patch";

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// Strings may still hold placeholders.
    Written,
    Rendered,
}

pub struct Patch<'p> {
    pub written: &'p Value,
    pub form: Form<'p>,
}

pub enum Form<'p> {
    Scalar,
    Map(MapPatch<'p>),
    List(Vec<Patch<'p>>),
}

#[derive(Default)]
pub struct MapPatch<'p> {
    pub directive: Directive,
    /// Global ones come first, because their failure reaches further.
    pub conditions: Vec<Condition<'p>>,
    pub fields: Vec<Field<'p>>,
    pub reach: Reach,
}

pub struct Condition<'p> {
    pub key: &'p str,
    pub is_global: bool,
    /// With none, the key only has to exist.
    pub pattern: Option<&'p Value>,
}

pub struct Field<'p> {
    pub key: &'p str,
    pub only_if_absent: bool,
    pub patch: Patch<'p>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Directive {
    #[default]
    Merge,
    Replace,
    Delete,
}

/// The strongest anchor at any depth, which decides what an element of a list is for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The element is data.
    #[default]
    Plain,
    /// It is a template, for each element of the target that passes its conditions.
    Local,
    /// It is only a test, on which the whole patch depends.
    Global,
}

/// Splits a key such as `+(name)` into its prefix and its field.
pub fn anchor(key: &str) -> Option<(&str, &str)> {
    let (prefix, field) = key.trim().strip_suffix(')')?.split_once('(')?;
    (matches!(prefix, "" | "+" | "<" | "=" | "^" | "X") && !field.is_empty()).then_some((prefix, field))
}

impl<'p> Patch<'p> {
    fn parse(written: &'p Value, stage: Stage) -> Result<Self, Error> {
        let item = |(index, item)| Self::parse(item, stage).map_err(|error| error.under_index(index));
        let form = match written {
            Value::Object(map) => Form::Map(MapPatch::parse(map, stage)?),
            Value::Array(items) => Form::List(items.iter().enumerate().map(item).collect::<Result<_, _>>()?),
            _ => Form::Scalar,
        };
        Ok(Self { written, form })
    }

    pub fn reach(&self) -> Reach {
        match &self.form {
            Form::Scalar => Reach::Plain,
            Form::Map(map) => map.reach,
            Form::List(items) => items.iter().filter_map(Self::as_map).map(|map| map.reach).max().unwrap_or_default(),
        }
    }

    pub fn as_map(&self) -> Option<&MapPatch<'p>> {
        match &self.form {
            Form::Map(map) => Some(map),
            _ => None,
        }
    }

    /// An element that is nothing but a directive speaks for its list.
    pub fn list_directive(&self) -> Option<Directive> {
        let is_alone = self.written.as_object().is_some_and(|map| map.len() == 1 && map.contains_key(DIRECTIVE));
        self.as_map().filter(|_| is_alone).map(|map| map.directive)
    }
}

impl<'p> MapPatch<'p> {
    pub fn parse(map: &'p Map<String, Value>, stage: Stage) -> Result<Self, Error> {
        let mut patch = Self::default();
        for (key, value) in map {
            patch.add(key, value, stage).map_err(|error| error.under_key(key))?;
        }
        patch.conditions.sort_by_key(|condition| !condition.is_global);
        Ok(patch)
    }

    fn add(&mut self, key: &'p str, value: &'p Value, stage: Stage) -> Result<(), Error> {
        match anchor(key) {
            Some(("+", key)) => self.add_field(key, true, Patch::parse(value, stage)?),
            Some((prefix @ ("" | "<"), key)) => self.add_condition(key, prefix == "<", value, stage)?,
            _ if key == DIRECTIVE => self.directive = Directive::parse(value, stage)?,
            _ => self.add_field(key, false, Patch::parse(value, stage)?),
        }
        Ok(())
    }

    fn add_field(&mut self, key: &'p str, only_if_absent: bool, patch: Patch<'p>) {
        self.reach = self.reach.max(patch.reach()).max(if only_if_absent { Reach::Local } else { Reach::Plain });
        self.fields.push(Field { key, only_if_absent, patch });
    }

    fn add_condition(&mut self, key: &'p str, is_global: bool, value: &'p Value, stage: Stage) -> Result<(), Error> {
        // Of all that stands under a condition, only `+()` fields are ever written.
        let mut additions = Self::default();
        for (key, value) in value.as_object().into_iter().flatten() {
            if matches!(anchor(key), Some(("+", _))) {
                additions.add(key, value, stage).map_err(|error| error.under_key(key))?;
            }
        }
        self.reach = self.reach.max(if is_global { Reach::Global } else { Reach::Local });
        self.conditions.push(Condition { key, is_global, pattern: additions.fields.is_empty().then_some(value) });
        if !additions.fields.is_empty() {
            self.add_field(key, false, Patch { written: value, form: Form::Map(additions) });
        }
        Ok(())
    }

    /// Whether the map was written as `{}`, as opposed to having nothing left to write.
    pub fn is_literally_empty(&self) -> bool {
        self.fields.is_empty() && self.conditions.is_empty()
    }
}

impl Directive {
    fn parse(value: &Value, stage: Stage) -> Result<Self, Error> {
        match value.as_str() {
            Some("merge") => Ok(Self::Merge),
            Some("replace") => Ok(Self::Replace),
            Some("delete") => Ok(Self::Delete),
            Some(text) if stage == Stage::Written && (text.contains("{{") || text.contains("$(")) => Ok(Self::Merge),
            _ => Err(Error::new("unknown directive; write delete, replace or merge")),
        }
    }
}
