//! The kinds that a cluster serves, and the ways that policies spell them.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    api::{
        cel_policy::ResourceRule,
        resource::{Resource, split_api_version},
    },
    expr::glob_match,
    message::Draft,
};

/// `Kind`, `version/Kind` or `group/version/Kind`, perhaps with a subresource. Every part is a glob.
#[derive(Debug, Clone, PartialEq)]
pub struct KindPattern {
    pub text: String,
    pub groups: Vec<String>,
    pub versions: Vec<String>,
    pub kind: String,
    /// A CEL policy names kinds by these two instead.
    pub(super) plural: Option<String>,
    pub(super) namespaced: Option<bool>,
    pub subresource: String,
}

impl KindPattern {
    pub fn parse(text: &str) -> Self {
        let parts: Vec<&str> = text.splitn(4, '/').collect();
        let starts_lower = |part: &str| part.starts_with(|c: char| c.is_ascii_lowercase());
        let (group, version, kind, subresource) = match *parts.as_slice() {
            ["*", "*"] => ("*", "*", "*", "*"),
            ["*", subresource] if starts_lower(subresource) => ("*", "*", "*", subresource),
            [version, kind] if is_version(version) => ("*", version, kind, ""),
            [kind, subresource] => ("*", "*", kind, subresource),
            [version, kind, subresource] if version != "*" && is_version(version) => ("*", version, kind, subresource),
            [group, version, kind] => (group, version, kind, ""),
            [group, version, kind, subresource] => (group, version, kind, subresource),
            _ => ("*", "*", text, ""),
        };
        let (kind, subresource) = kind.split_once('.').unwrap_or((kind, subresource));
        Self { text: text.into(), subresource: subresource.into(), ..Self::named(group, version, kind) }
    }

    fn named(group: &str, version: &str, kind: &str) -> Self {
        Self {
            text: kind.into(),
            groups: vec![group.into()],
            versions: vec![version.into()],
            kind: kind.into(),
            plural: None,
            namespaced: None,
            subresource: String::new(),
        }
    }

    /// One pattern for each of the resources in a CEL policy's rule.
    pub fn of_rule(rule: &ResourceRule) -> impl Iterator<Item = Self> {
        rule.resources.iter().map(|text| {
            let (plural, subresource) = text.split_once('/').unwrap_or((text, ""));
            Self {
                text: plural.into(),
                groups: rule.api_groups.clone(),
                versions: rule.api_versions.clone(),
                kind: "?*".into(),
                plural: Some(plural.into()),
                namespaced: rule.scope.as_deref().filter(|scope| *scope != "*").map(|scope| scope == "Namespaced"),
                subresource: subresource.into(),
            }
        })
    }

    /// A target's `apiVersion` and `kind`. A bare version is of any group.
    pub fn of(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("*", api_version));
        Self::named(group, if version.is_empty() { "*" } else { version }, kind)
    }

    /// `apps/Deployment` parses as a subresource too, but is a misspelt kind.
    pub fn has_subresource(&self) -> bool {
        self.subresource.starts_with(|c: char| !c.is_ascii_uppercase())
    }

    /// Whether it covers changes that a watch on the kind shows.
    pub fn is_watched(&self) -> bool {
        !self.has_subresource() || ["", "status"].iter().any(|part| glob_match(&self.subresource, part))
    }

    /// The same pattern for the objects themselves.
    pub fn parent(&self) -> Self {
        let subresource = if self.has_subresource() { String::new() } else { self.subresource.clone() };
        Self { subresource, ..self.clone() }
    }

    pub fn matches(&self, resource: &Resource) -> bool {
        self.matches_part(resource, "")
    }

    pub fn matches_part(&self, resource: &Resource, subresource: &str) -> bool {
        self.names_kind(resource)
            && self.versions.iter().any(|version| glob_match(version, &resource.version))
            && glob_match(&self.subresource, subresource)
    }

    /// Whether it matches all that the other does, as far as that shows without the cluster's kinds.
    pub fn includes(&self, other: &Self) -> bool {
        let all_fit = |globs: &[String], texts: &[String]| {
            texts.iter().all(|text| globs.iter().any(|glob| glob_match(glob, text)))
        };
        (self.kind == "*" || other.is_for(&self.kind))
            && all_fit(&self.groups, &other.groups)
            && all_fit(&self.versions, &other.versions)
            && glob_match(&self.subresource, &other.subresource)
    }

    /// Whether it spells out this kind, by name or by a regular plural.
    pub fn is_for(&self, kind: &str) -> bool {
        let Some(plural) = &self.plural else { return self.kind == kind };
        let singular = kind.to_lowercase();
        matches!(plural.strip_prefix(&singular), Some("" | "s" | "es"))
            || singular.strip_suffix('y').is_some_and(|stem| plural.strip_prefix(stem) == Some("ies"))
    }

    /// An object is the same object at every version that serves it.
    pub fn names_kind(&self, resource: &Resource) -> bool {
        glob_match(&self.kind, &resource.kind)
            && self.groups.iter().any(|group| glob_match(group, &resource.group))
            && self.plural.as_ref().is_none_or(|plural| glob_match(plural, &resource.plural))
            && self.namespaced.is_none_or(|namespaced| namespaced == resource.namespaced)
    }
}

fn is_version(text: &str) -> bool {
    let Some(rest) = text.strip_prefix('v') else { return text == "*" };
    let digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    match rest.split_once("alpha").or_else(|| rest.split_once("beta")) {
        Some((major, minor)) => digits(major) && digits(minor),
        None => digits(rest),
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Catalog {
    /// Each list is in the server's order of preference.
    by_kind: BTreeMap<String, Vec<Arc<Resource>>>,
}

impl FromIterator<Arc<Resource>> for Catalog {
    fn from_iter<I: IntoIterator<Item = Arc<Resource>>>(resources: I) -> Self {
        let mut by_kind = BTreeMap::<String, Vec<_>>::new();
        for resource in resources {
            by_kind.entry(resource.kind.clone()).or_default().push(resource);
        }
        Self { by_kind }
    }
}

impl Catalog {
    pub fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        self.by_kind.values().flatten()
    }

    pub fn of_kind(&self, kind: &str) -> impl Iterator<Item = &Arc<Resource>> + use<'_> {
        self.by_kind.get(kind).into_iter().flatten()
    }

    /// A target's kind. Without an `apiVersion`, the one that the server prefers.
    pub fn target(&self, api_version: &str, kind: &str) -> Result<Arc<Resource>, Draft> {
        let (group, version) = split_api_version(api_version);
        let found = self.of_kind(kind).find(|r| api_version.is_empty() || (r.group == group && r.version == version));
        found.cloned().ok_or_else(|| self.unknown_target(api_version, kind))
    }

    /// The same kind as it is served now, which may be at another version.
    pub fn current(&self, resource: &Resource) -> Option<&Arc<Resource>> {
        let same_kind = || self.of_kind(&resource.kind).filter(|r| r.group == resource.group);
        same_kind().find(|r| r.version == resource.version).or_else(|| same_kind().next())
    }

    pub fn by_plural(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Resource>> {
        self.resources().find(|r| r.plural == plural && r.group == group && r.version == version)
    }

    /// Every kind that a pattern covers, each at one version.
    pub fn matching(&self, pattern: &KindPattern) -> Vec<Arc<Resource>> {
        let mut found: Vec<Arc<Resource>> = Vec::new();
        for resource in self.resources().filter(|resource| pattern.matches(resource)) {
            if !found.iter().any(|known| same_objects(known, resource)) {
                found.push(resource.clone());
            }
        }
        found
    }
}

/// Events are served by two groups.
pub fn same_objects(a: &Resource, b: &Resource) -> bool {
    let is_event = |r: &Resource| r.is("", "Event") || r.is("events.k8s.io", "Event");
    a.is(&b.group, &b.kind) || (is_event(a) && is_event(b))
}
