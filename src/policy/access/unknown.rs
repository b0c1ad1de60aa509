//! Says that a kind is not served, with the likely fix in the form that the field at fault takes.

use std::sync::Arc;

use super::catalog::{Catalog, KindPattern};
use crate::{
    api::resource::{Resource, split_api_version},
    message::{Draft, draft, nearest},
};

const WAITING: &str = "waiting for its CRD to be installed";

impl Catalog {
    /// For a field that takes `group/version/Kind`.
    pub fn unknown(&self, spelling: &str) -> Draft {
        let (start, word) = spelling.rsplit_once('/').unwrap_or(("", spelling));
        let group = start.split('/').next().unwrap_or_default();
        let remedy = self.remedy(word, group, |r| format!("\"{}/{}\"", r.api_version(), r.kind));
        draft!["the cluster has no kind \"", spelling.escape_debug().to_string(), "\"; ", remedy]
    }

    /// For a pair of `apiVersion` and `kind`.
    pub fn unknown_target(&self, api_version: &str, kind: &str) -> Draft {
        let spelling = format!("{api_version}/{kind}").trim_start_matches('/').escape_debug().to_string();
        let (word, group) = (kind.split('/').find(|part| !part.is_empty()), split_api_version(api_version).0);
        let spell = |r: &Resource| format!("apiVersion: {}, kind: {}", r.api_version(), r.kind);
        draft!["the cluster has no kind \"", spelling, "\"; ", self.remedy(word.unwrap_or_default(), group, spell)]
    }

    /// For a lookup, which names a kind by its plural.
    pub fn unknown_resource(&self, group: &str, version: &str, plural: &str) -> Draft {
        let api_version = format!("{group}/{version}").trim_start_matches('/').escape_debug().to_string();
        let remedy = self.remedy(plural, group, |r| format!("\"{}\" in {}", r.plural, r.api_version()));
        draft!["the cluster has no resource \"", plural.escape_debug().to_string(), "\" in ", api_version, "; ", remedy]
    }

    /// For one of a rule's filters, in either language.
    pub fn unknown_pattern(&self, pattern: &KindPattern) -> Draft {
        let Some(plural) = &pattern.plural else { return self.unknown(&pattern.text) };
        let spell = |r: &Resource| {
            let scope = match pattern.namespaced {
                Some(namespaced) if namespaced != r.namespaced => ", and no scope",
                _ => "",
            };
            format!("apiGroups: [{:?}], apiVersions: [{}], resources: [{}]{scope}", r.group, r.version, r.plural)
        };
        let remedy = self.remedy(plural, pattern.groups.first().map_or("", String::as_str), spell);
        let place = format!("{plural:?} in apiGroups {:?} and apiVersions {:?}", pattern.groups, pattern.versions);
        draft!["the cluster has no resource ", Draft::words(place), "; ", remedy]
    }

    fn remedy(&self, word: &str, group: &str, spell: impl Fn(&Resource) -> String) -> Draft {
        let word = word.split('.').next().unwrap_or_default().trim();
        let named = |name: &str| -> Option<&Arc<Resource>> {
            let is_named =
                |r: &&Arc<Resource>| r.kind.eq_ignore_ascii_case(name) || r.plural.eq_ignore_ascii_case(name);
            self.resources().filter(is_named).min_by_key(|r| r.group != group)
        };
        if let Some(meant) = named(word) {
            return Draft::words(format!("did you mean {}?", spell(meant)));
        }
        // Without a cluster, a kind may be known by its plural alone, and then has no name to suggest.
        let names = self.resources().filter(|r| r.kind != r.plural).flat_map(|r| [r.kind.as_str(), r.plural.as_str()]);
        match nearest(word, names).and_then(named) {
            // A kind that is yet to be installed may well be a letter away from another.
            Some(near) => Draft::words(format!("did you mean {}? If not, {WAITING}", spell(near))),
            None => WAITING.into(),
        }
    }
}
