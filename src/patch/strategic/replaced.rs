//! Finds the lists that a patch replaces, which an author easily takes for lists that it adds to.

use serde_json::Value;

use super::{
    lists::overwrites,
    parse,
    tree::{Directive, Form, MapPatch, Reach, Stage},
};
use crate::patch::Shape;

/// Each of these is one command line, which nobody expects to be merged.
const WHOLE_VALUES: [&str; 2] = ["args", "command"];

/// The path of each such list in a patch as it is written, with its first element.
pub fn replaced_lists<'p>(patch: &'p Value, shape: Shape<'_>) -> Vec<(String, &'p Value)> {
    let mut found = Vec::new();
    if let Ok(patch) = parse(patch, Stage::Written) {
        search(&patch, shape, "", &mut found);
    }
    found
}

fn search<'p>(map: &MapPatch<'p>, shape: Shape<'_>, parent: &str, found: &mut Vec<(String, &'p Value)>) {
    // With a directive, the author has said that what is there goes.
    if map.directive != Directive::Merge {
        return;
    }
    for field in map.fields.iter().filter(|field| !field.only_if_absent && !WHOLE_VALUES.contains(&field.key)) {
        let (shape, path) = (shape.field(field.key), format!("{parent}{}", field.key));
        match &field.patch.form {
            Form::Scalar => {}
            Form::Map(inner) => search(inner, shape, &format!("{path}."), found),
            // `[]` has no first element, and can only be meant to empty the list.
            Form::List(items) if overwrites(items, &shape.merging()) => {
                found.extend(items.first().map(|first| (path, first.written)));
            }
            Form::List(items) => {
                for (index, item) in items.iter().enumerate() {
                    if let Some(inner) = item.as_map().filter(|inner| inner.reach != Reach::Global) {
                        search(inner, shape.item(), &format!("{path}[{index}]."), found);
                    }
                }
            }
        }
    }
}
