//! Words for an explanation, which never quote what may come from a Secret.

use std::cell::Cell;

use serde_json::Value;

use crate::policy::access::lookup::{Lookups, Read, Unavailable};

const MAX_VALUE_CHARS: usize = 120;
const MAX_REASONS: usize = 4;

/// Shows values, unless they may come from a Secret.
pub struct Witness<'a> {
    lookups: &'a dyn Lookups,
    saw_secret: Cell<bool>,
}

impl<'a> Witness<'a> {
    pub fn new(lookups: &'a dyn Lookups, trigger_is_secret: bool) -> Self {
        Self { lookups, saw_secret: trigger_is_secret.into() }
    }

    pub fn show(&self, value: impl Into<Value>) -> String {
        if self.saw_secret.get() {
            return "(hidden)".into();
        }
        let text = value.into().to_string();
        let shown: String = text.chars().take(MAX_VALUE_CHARS).collect();
        if shown.len() < text.len() { shown + "..." } else { shown }
    }

    fn note(&self, read: &Read) {
        let is_secret = match read {
            Read::Objects(selection) => selection.resource.is_secret(),
            Read::Call(call) => call.url.contains("/secrets") || call.url.contains("/token"),
        };
        self.saw_secret.set(self.saw_secret.get() || is_secret);
    }
}

impl Lookups for Witness<'_> {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.note(read);
        self.lookups.read(read)
    }

    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.note(read);
        self.lookups.cached(read)
    }
}

/// Joins the first few.
pub fn list(reasons: impl Iterator<Item = String>) -> String {
    let mut reasons: Vec<String> = reasons.take(MAX_REASONS + 1).collect();
    if let Some(surplus) = reasons.get_mut(MAX_REASONS) {
        *surplus = "and more".into();
    }
    reasons.join("; ")
}
