//! JSON patch (RFC 6902), and the templates that render one.

mod document;
mod operation;
mod template;
mod tokens;

use crate::message::draft;
use serde_json::Value;

use self::document::Document;
use self::operation::{Operation, OperationKind};
pub use self::{template::JsonPatchTemplate, tokens::written_operations};
use super::Error;
use super::error::kind_of;
use super::meter::{Meter, check_depth};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Strictness {
    /// `patchesJson6902`: `add` makes parents, `remove` ignores what is missing, and indices may be negative.
    Lenient,
    /// A CEL `JSONPatch` list: none of that, and a failed `test` discards the patch without an error.
    Strict,
}

/// Applies all of the operations, or none.
pub fn json_patch(target: &Value, operations: &Value, strictness: Strictness) -> Result<Value, Error> {
    let parse = |(index, operation)| Operation::parse(operation).map_err(|error| error.under_index(index));
    let operations = operations.as_array().ok_or_else(|| not_a_list(operations))?;
    let operations = operations.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>()?;
    check_depth(target)?;
    let meter = Meter::default();
    let mut document = Document { root: target.clone(), strictness, meter: &meter };
    for (index, operation) in operations.iter().enumerate() {
        let passed = perform(&mut document, operation).map_err(|error| error.under_index(index))?;
        match strictness {
            _ if passed => {}
            Strictness::Strict => return Ok(target.clone()),
            Strictness::Lenient => {
                let message =
                    draft!["the test of ", &operation.path, " failed; to skip such objects, use a precondition"];
                return Err(Error::new(message).under_index(index));
            }
        }
    }
    if target.is_object() && !document.root.is_object() {
        return Err(Error::new(draft![
            "the patch turns the object into ",
            kind_of(&document.root),
            "; give it a path"
        ]));
    }
    Ok(document.root)
}

/// Returns false for a failed `test`.
fn perform(document: &mut Document<'_>, Operation { action, path }: &Operation<'_>) -> Result<bool, Error> {
    match action {
        OperationKind::Add(value) => document.add(path, value)?,
        OperationKind::Remove => document.remove(path)?,
        OperationKind::Replace(value) => document.replace(path, value)?,
        OperationKind::Move(from) => document.relocate(from, path)?,
        OperationKind::Copy(from) => document.copy(from, path)?,
        OperationKind::Test(value) => return Ok(document.test(path, value)),
    }
    Ok(true)
}

fn not_a_list(found: &Value) -> Error {
    let hint = if found.is_string() { ", or pass text through parse_yaml()" } else { "" };
    Error::new(draft!["the patch is ", kind_of(found), "; write a list of operations", hint])
}
