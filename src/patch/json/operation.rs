//! One operation of a JSON patch, and the pointers in it.

use serde_json::Value;

use crate::{
    api::pointer,
    message::{Draft, draft},
    patch::{
        Error,
        error::{excerpt, kind_of},
        meter::{MAX_DEPTH, check_depth},
    },
};

pub(super) struct Operation<'o> {
    pub action: OperationKind<'o>,
    pub path: Pointer<'o>,
}

pub(super) enum OperationKind<'o> {
    Add(&'o Value),
    Remove,
    Replace(&'o Value),
    Move(Pointer<'o>),
    Copy(Pointer<'o>),
    Test(&'o Value),
}

impl<'o> Operation<'o> {
    pub fn parse(operation: &'o Value) -> Result<Self, Error> {
        if !operation.is_object() {
            return Err(Error::new(draft!["the operation is ", kind_of(operation), "; write a map with op and path"]));
        }
        let member = |name: &str| {
            operation.get(name).ok_or_else(|| Error::new("the operation needs this field; add it").under_key(name))
        };
        let pointer = |name| Pointer::parse(member(name)?).map_err(|error| error.under_key(name));
        let value = || member("value").and_then(|value| check_depth(value).map(|()| value));
        let action = match member("op")?.as_str() {
            Some("add") => OperationKind::Add(value()?),
            Some("remove") => OperationKind::Remove,
            Some("replace") => OperationKind::Replace(value()?),
            Some("move") => OperationKind::Move(pointer("from")?),
            Some("copy") => OperationKind::Copy(pointer("from")?),
            Some("test") => OperationKind::Test(value()?),
            _ => {
                let message = "unknown operation; write add, remove, replace, move, copy or test";
                return Err(Error::new(message).under_key("op"));
            }
        };
        Ok(Self { action, path: pointer("path")? })
    }
}

pub(super) struct Pointer<'o> {
    written: &'o str,
    pub segments: Vec<String>,
}

impl<'o> Pointer<'o> {
    fn parse(value: &'o Value) -> Result<Self, Error> {
        let written = value.as_str().filter(|text| text.is_empty() || text.starts_with('/'));
        let written = written.ok_or_else(|| Error::new("not a JSON pointer; write a path that starts with /"))?;
        let segments: Vec<_> = pointer::keys(written).take(MAX_DEPTH + 1).collect();
        if segments.len() > MAX_DEPTH {
            return Err(Error::new(draft!["the path is more than ", MAX_DEPTH, " levels deep; shorten it"]));
        }
        Ok(Self { written, segments })
    }
}

impl From<&Pointer<'_>> for Draft {
    fn from(pointer: &Pointer<'_>) -> Self {
        draft!["`", Self::path(excerpt(pointer.written)), "`"]
    }
}
