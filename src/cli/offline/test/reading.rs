//! Reads the documents of `cli.kyverno.io` as strictly, and as leniently, as Kyverno does.

use std::fmt;

use anyhow::{Result, anyhow, bail};
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::{Path, Segment};

use crate::{cli::input::Document, message::nearest, policy::Problem};

/// Each costs another reading of the document.
const MAX_RESPELLINGS: usize = 1000;

/// An error that names the file, the line and the field.
pub fn fault(document: &Document, field: &str, message: impl fmt::Display) -> anyhow::Error {
    let problem = Problem::at(field, message.to_string());
    anyhow!("{}: {problem}", document.locate(&problem))
}

/// Reads all of a document but its header and the fields in `except`.
pub fn read<T: DeserializeOwned>(document: &Document, except: &[&str]) -> Result<T> {
    let mut body = document.object.clone();
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|key, _| !["apiVersion", "kind", "metadata"].iter().chain(except).any(|left| left == key));
    }
    drop_blanks(&mut body);
    for _ in 0..MAX_RESPELLINGS {
        let error = match serde_path_to_error::deserialize(&body) {
            Ok(content) => return Ok(content),
            Err(error) => error,
        };
        let (field, message) = (error.path().to_string(), error.inner().to_string());
        let refusal = |message: &str| fault(document, field.trim_matches('.'), message);
        let Some((written, known)) = unknown_field(&message) else { bail!(refusal(&message.replace('`', ""))) };
        // Go takes a field's name in any case, so tests in use have such slips.
        let meant = known.iter().find(|name| name.eq_ignore_ascii_case(written));
        if meant.and_then(|name| rename(&mut body, error.path(), name)).is_none() {
            bail!(refusal(&match nearest(written, known.iter().copied()) {
                Some(near) => format!("unknown field: did you mean {near}?"),
                None => format!("unknown field: use one of {}", known.join(", ")),
            }));
        }
    }
    bail!(fault(document, "", "too many names of fields are in the wrong case: correct them"))
}

/// The name and the accepted ones, which serde gives only as text: each between backquotes.
fn unknown_field(message: &str) -> Option<(&str, Vec<&str>)> {
    let (written, known) = message.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
    Some((written, known.split('`').skip(1).step_by(2).collect()))
}

/// `None` if the name is taken, since one of the two would then be ignored.
fn rename(body: &mut Value, path: &Path, name: &str) -> Option<()> {
    let mut segments = path.iter();
    let Segment::Map { key } = segments.next_back()? else { return None };
    let parent = segments.try_fold(body, |value, segment| match segment {
        Segment::Map { key } => value.get_mut(key),
        Segment::Seq { index } => value.get_mut(index),
        _ => None,
    })?;
    let fields = parent.as_object_mut().filter(|fields| !fields.contains_key(name))?;
    let value = fields.remove(key)?;
    fields.insert(name.into(), value);
    Some(())
}

/// A field with nothing after its colon is as good as absent. In the user's own data, null is a value.
fn drop_blanks(value: &mut Value) {
    const DATA: [&str; 5] = ["globalValues", "foreachValues", "body", "data", "spec"];
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_blanks),
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            let is_named = fields.contains_key("name");
            let is_data = |key: &str| DATA.contains(&key) || (key == "values" && is_named);
            fields.iter_mut().filter(|(key, _)| !is_data(key)).for_each(|(_, value)| drop_blanks(value));
        }
        _ => {}
    }
}
