//! A set of objects that can be listed or watched.

use std::{fmt, sync::Arc};

use super::resource::{ObjectKey, Resource, Text, url_escape};

/// An empty field selects everything.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selection {
    pub resource: Arc<Resource>,
    pub namespace: Text,
    pub name: Text,
    /// A label selector, as in a URL.
    pub labels: Text,
    /// A field selector, as in a URL.
    pub fields: Text,
    /// The paths within each object that its reader needs. A cache may leave the rest out.
    pub parts: Arc<[Vec<String>]>,
}

impl Selection {
    pub fn all(resource: &Arc<Resource>) -> Self {
        let any = Text::default;
        Self {
            resource: resource.clone(),
            namespace: any(),
            name: any(),
            labels: any(),
            fields: any(),
            parts: Arc::default(),
        }
    }

    pub fn one(key: &ObjectKey) -> Self {
        Self::all(&key.resource).within(key.namespace.clone()).named(key.name.clone())
    }

    pub fn within(self, namespace: impl Into<Text>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    pub fn named(self, name: impl Into<Text>) -> Self {
        Self { name: name.into(), ..self }
    }

    pub fn labelled(self, labels: impl Into<Text>) -> Self {
        Self { labels: labels.into(), ..self }
    }

    /// The object, if the selection names exactly one.
    pub fn key(&self) -> Option<ObjectKey> {
        let placed = !self.resource.namespaced || !self.namespace.is_empty();
        (placed && !self.name.is_empty())
            .then(|| ObjectKey::new(&self.resource, self.namespace.clone(), self.name.clone()))
    }

    /// Whether it could hold the object, whatever that has for labels and fields.
    pub fn has_place_for(&self, key: &ObjectKey) -> bool {
        self.resource.is(&key.resource.group, &key.resource.kind)
            && (self.namespace.is_empty() || self.namespace == key.namespace)
            && (self.name.is_empty() || self.name == key.name)
    }

    /// The field selector, with the name added to it.
    pub fn field_selector(&self) -> String {
        if self.name.is_empty() {
            return self.fields.to_string();
        }
        let name = self.name.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        let separator = if self.fields.is_empty() { "" } else { "," };
        format!("metadata.name={name}{separator}{}", self.fields)
    }

    pub fn list_path(&self) -> String {
        let (labels, fields) = (url_escape(&self.labels), url_escape(&self.field_selector()));
        format!("{}?labelSelector={labels}&fieldSelector={fields}", self.resource.path(&self.namespace))
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.qualified_plural())?;
        for (word, part) in [("named", &self.name), ("in", &self.namespace), ("labelled", &self.labels)] {
            if !part.is_empty() {
                write!(f, " {word} {part}")?;
            }
        }
        Ok(())
    }
}

/// Splits a label or field selector at the commas that are neither escaped nor in a set.
pub fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let (mut in_set, mut escaped) = (false, false);
    let is_separator = move |c: char| {
        let was_escaped = std::mem::replace(&mut escaped, false);
        escaped = c == '\\' && !was_escaped;
        in_set = (in_set || c == '(') && c != ')';
        c == ',' && !in_set && !was_escaped
    };
    selector.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

/// Of a selector's term: the key, whether it must be equal, and the value.
pub fn equality(term: &str) -> Option<(&str, bool, &str)> {
    let (key, value) = term.split_once('=')?;
    let value = value.strip_prefix('=').unwrap_or(value).trim();
    Some((key.trim_end_matches('!').trim(), !key.ends_with('!'), value))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::resource::well_known;

    #[test]
    fn a_name_cannot_add_a_term_to_the_field_selector() {
        let selection = Selection::all(&well_known::SECRET).named("a,type=b");
        assert_eq!(selection.field_selector(), r"metadata.name=a\,type\=b");
    }
}
