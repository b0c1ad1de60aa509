//! Words for an explanation, which never quote what may come from a Secret.

use serde_json::Value;

const MAX_VALUE_CHARS: usize = 120;
const MAX_REASONS: usize = 4;

/// Shows values, unless they may come from a Secret.
pub struct Witness<'a> {
    is_secret: &'a dyn Fn() -> bool,
}

impl<'a> Witness<'a> {
    /// `is_secret` says whether a Secret has been read so far.
    pub fn new(is_secret: &'a dyn Fn() -> bool) -> Self {
        Self { is_secret }
    }

    pub fn show(&self, value: impl Into<Value>) -> String {
        if (self.is_secret)() {
            return crate::api::resource::HIDDEN.into();
        }
        let text = value.into().to_string();
        let shown: String = text.chars().take(MAX_VALUE_CHARS).collect();
        if shown.len() < text.len() { shown + "..." } else { shown }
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
