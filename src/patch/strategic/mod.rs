//! `patchStrategicMerge`: the patch is parsed, its conditions are tested, and then it is merged.

mod conditions;
mod lists;
mod merge;
mod pattern;
mod replaced;
mod scalar;
pub mod tree;

use serde_json::Value;

pub use self::replaced::replaced_lists;
use self::{
    conditions::ConditionOutcome,
    merge::Site,
    tree::{MapPatch, Stage},
};
use super::{
    Error, Shape,
    error::kind_of,
    meter::{MAX_DEPTH, Meter, check_depth},
};
use crate::{
    expr::{Piece, split_placeholders},
    message::draft,
};

/// Applies a rendered patch. If one of its conditions fails, the result is the target as it was.
pub fn strategic_merge(target: &Value, patch: &Value, shape: Shape<'_>) -> Result<Value, Error> {
    let patch = parse(patch, Stage::Rendered)?;
    check_depth(target)?;
    let meter = Meter::default();
    if conditions::test(&patch, Some(target), &meter)? != ConditionOutcome::Holds {
        return Ok(target.clone());
    }
    Ok(Site::root(shape, &meter).merge_map(Some(target.clone()), &patch, &[])?.unwrap_or_default())
}

/// Finds the mistakes that show before a patch is rendered.
pub fn check_strategic(patch: &Value) -> Result<(), Error> {
    match patch {
        Value::String(text) if matches!(split_placeholders(text).as_slice(), [Piece::Placeholder(_)]) => Ok(()),
        _ => parse(patch, Stage::Written).map(drop),
    }
}

/// The anchor's prefix or the directive that a key spells. `None` for a plain field.
pub fn syntax_of(key: &str) -> Option<&str> {
    tree::anchor(key).map(|(prefix, _)| prefix).or((key == tree::DIRECTIVE).then_some(key))
}

/// Without a list, a patch has the same result under every shape.
pub fn has_lists(patch: &Value) -> bool {
    fn search(value: &Value, depth: usize) -> bool {
        match value {
            Value::Object(map) => depth < MAX_DEPTH && map.values().any(|value| search(value, depth + 1)),
            other => other.is_array(),
        }
    }
    search(patch, 0)
}

fn parse(patch: &Value, stage: Stage) -> Result<MapPatch<'_>, Error> {
    check_depth(patch)?;
    let Value::Object(map) = patch else {
        return Err(Error::new(draft!["the patch is ", kind_of(patch), "; write a map shaped like the object"]));
    };
    let patch = MapPatch::parse(map, stage)?;
    if patch.directive == tree::Directive::Delete {
        return Err(Error::new("a patch cannot delete the whole object; move it to a field").under_key("$patch"));
    }
    Ok(patch)
}
