//! A policy's `offshoot.dev/` annotations, which are the same for both languages.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::problem::Problem;
use crate::{
    api::{
        labels::{self, is_label_key, is_label_value},
        object::Object,
        pointer,
    },
    expr::{self, glob_match},
    message::Draft,
};

const PREFIX: &str = "offshoot.dev/";
const ADD_LABELS: &str = "offshoot.dev/add-labels";
const ADD_ANNOTATIONS: &str = "offshoot.dev/add-annotations";
const STRIP_LABELS: &str = "offshoot.dev/strip-labels";
const STRIP_ANNOTATIONS: &str = "offshoot.dev/strip-annotations";
const IGNORE_PATHS: &str = "offshoot.dev/ignore-paths";
/// These decide what a policy writes, as its spec does.
const SHAPING: [&str; 8] = [
    labels::ALLOW_UNKNOWN_FIELDS,
    ADD_LABELS,
    ADD_ANNOTATIONS,
    STRIP_LABELS,
    STRIP_ANNOTATIONS,
    IGNORE_PATHS,
    labels::TAKE_OVER,
    labels::KEEP_PATCHED,
];
const STEERING: [&str; 14] = [
    labels::SUSPEND,
    labels::RETRY,
    labels::DELETE_STATEFUL,
    labels::SERVICE_ACCOUNT,
    labels::DELETION_LIMIT,
    labels::DELETION_WAIT,
    labels::REQUIRE_APPROVAL,
    labels::KEEP_COPIES,
    labels::WAVES,
    labels::WAVE_CHECK,
    labels::WAVE_CHECK_DEADLINE,
    labels::UNDO_ON_HALT,
    labels::PROMOTE,
    labels::ABORT,
];
/// A policy has these when it is itself the downstream or the source of another.
const OF_ANY_OBJECT: [&str; 2] = [labels::STAMP, labels::ALLOW_CLONE_TO];
/// Each path is in the stamp of every downstream.
const MAX_PATHS: usize = 32;
const MAX_PATH_BYTES: usize = 512;
/// On a copy, these would have Argo CD, Flux or Helm prune it, or take it for part of a release.
const TRACKING_KEYS: [&str; 8] = [
    "app.kubernetes.io/instance",
    "argocd.argoproj.io/instance",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "kustomize.toolkit.fluxcd.io/*",
    "helm.toolkit.fluxcd.io/*",
    "helm.sh/*",
    "meta.helm.sh/*",
];

/// Whether Argo CD, Flux or Helm would claim an object that has this label or annotation.
pub fn is_of_gitops_tool(key: &str) -> bool {
    TRACKING_KEYS.iter().any(|glob| glob_match(glob, key))
}

/// What the annotations change about each downstream.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Shaping {
    pub labels: MapShaping,
    pub annotations: MapShaping,
    /// JSON pointers to what another writer may own.
    pub ignored_paths: Vec<String>,
    /// A field that the kind lacks is left for the server to drop, instead of failing the write.
    pub allows_unknown_fields: bool,
    /// A synchronized GeneratingPolicy overwrites someone else's object, as a classic rule does.
    pub takes_over: bool,
    /// A target that appears, comes to match or is changed back is patched.
    pub keeps_patched: bool,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct MapShaping {
    pub added: BTreeMap<String, String>,
    stripped: Vec<String>,
}

impl MapShaping {
    /// Whether a clone gets this key of its source.
    pub fn copies(&self, key: &str) -> bool {
        let globs = || self.stripped.iter().map(String::as_str);
        globs().filter_map(|glob| glob.strip_prefix('!')).any(|glob| glob_match(glob, key))
            || !globs().chain(TRACKING_KEYS).any(|glob| glob_match(glob, key))
    }
}

pub(in crate::policy) fn at(annotation: &str, message: impl Into<Draft>) -> Problem {
    Problem::at(format!("metadata.annotations.{annotation}"), message)
}

pub(in crate::policy) fn switch(policy: &Value, annotation: &str) -> Result<Option<bool>, Problem> {
    let parse = |value: &str| value.parse().map_err(|_| at(annotation, "use \"true\" or \"false\""));
    policy.annotation(annotation).map(parse).transpose()
}

/// The error is the remedy.
pub(in crate::policy) fn duration(text: &str) -> Result<Duration, &'static str> {
    let nanos = expr::Duration::parse(text.trim()).and_then(|duration| duration.nanos.try_into().ok());
    nanos.map(Duration::from_nanos).ok_or("use a duration such as 90s, 10m or 2h")
}

fn entries<'a>(policy: &'a Value, annotation: &str) -> impl Iterator<Item = &'a str> {
    let text = policy.annotation(annotation).unwrap_or_default();
    text.split([',', '\n']).map(str::trim).filter(|entry| !entry.is_empty())
}

fn is_ours(key: &str) -> bool {
    labels::is_ownership(key) || key == labels::STAMP
}

fn pairs(policy: &Value, annotation: &str) -> Result<BTreeMap<String, String>, Problem> {
    let pair = |entry: &str| entry.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into()));
    let pairs: Option<BTreeMap<String, String>> = match policy.annotation(annotation).map(str::trim) {
        Some(json) if json.starts_with('{') => serde_json::from_str(json).ok(),
        _ => entries(policy, annotation).map(pair).collect(),
    };
    let pairs = pairs.ok_or_else(|| at(annotation, "use key=value, separated by commas, or a JSON map of strings"))?;
    let is_valid = |key: &str, value: &str| is_label_key(key) && (annotation != ADD_LABELS || is_label_value(value));
    match pairs.iter().find(|(key, value)| is_ours(key) || !is_valid(key, value)) {
        Some((key, _)) if is_ours(key) => Err(at(annotation, format!("{key} is the controller's own: remove it"))),
        Some((key, _)) => Err(at(annotation, format!("{key:?} or its value is not valid for Kubernetes: correct it"))),
        None => Ok(pairs),
    }
}

fn check_path(path: &str) -> Result<String, Problem> {
    let segments: Vec<&str> = path.split('/').collect();
    let is_allowed = match *segments.as_slice() {
        ["", "metadata", "labels" | "annotations", key] => !is_ours(&pointer::unescape(key)),
        ["", "metadata" | "apiVersion" | "kind" | "", ..] => false,
        ["", _, ..] => path.len() <= MAX_PATH_BYTES,
        _ => false,
    };
    let message = "use a JSON pointer such as /spec/replicas; of metadata, only one label or annotation of your own";
    if is_allowed { Ok(path.into()) } else { Err(at(IGNORE_PATHS, message)) }
}

impl Shaping {
    /// Checks the other annotations too.
    pub(in crate::policy) fn read(policy: &Value, notices: &mut Vec<Problem>) -> Result<Self, Problem> {
        switch(policy, labels::SUSPEND)?;
        let is_on = |annotation| switch(policy, annotation).map(|value| value == Some(true));
        let known = || SHAPING.into_iter().chain(STEERING);
        let is_unknown = |key: &str| key.starts_with(PREFIX) && known().chain(OF_ANY_OBJECT).all(|known| known != key);
        let unknown = policy.entries("annotations").filter(|(key, _)| is_unknown(key));
        let names = || Vec::from_iter(known().map(|key| key.trim_start_matches(PREFIX))).join(", ");
        notices.extend(unknown.map(|(key, _)| at(key, format!("it has no effect: use one of {}", names()))));
        let map = |add, strip| {
            let stripped = entries(policy, strip).map(str::to_owned).collect();
            pairs(policy, add).map(|added| MapShaping { added, stripped })
        };
        let ignored_paths: Vec<String> = entries(policy, IGNORE_PATHS).map(check_path).collect::<Result<_, _>>()?;
        if ignored_paths.len() > MAX_PATHS {
            return Err(at(IGNORE_PATHS, format!("it has more than {MAX_PATHS} paths: name their parents")));
        }
        Ok(Self {
            labels: map(ADD_LABELS, STRIP_LABELS)?,
            annotations: map(ADD_ANNOTATIONS, STRIP_ANNOTATIONS)?,
            ignored_paths,
            allows_unknown_fields: is_on(labels::ALLOW_UNKNOWN_FIELDS)?,
            takes_over: is_on(labels::TAKE_OVER)?,
            keeps_patched: is_on(labels::KEEP_PATCHED)?,
        })
    }
}

pub(in crate::policy) fn shaping_annotations(policy: &Value) -> BTreeMap<&str, &str> {
    policy.entries("annotations").filter(|(key, _)| SHAPING.contains(key)).collect()
}

/// The annotations whose change calls for compiling a policy again.
pub fn compiled_annotations(policy: &Value) -> Vec<(&str, &str)> {
    let is_compiled = |(key, value): &(&str, &str)| match *key {
        labels::SUSPEND => !matches!(*value, "true" | "false"),
        labels::RETRY | labels::DELETE_STATEFUL | labels::PROMOTE | labels::ABORT => false,
        _ => key.starts_with(PREFIX),
    };
    policy.entries("annotations").filter(is_compiled).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(name: &str, value: &str) -> Result<(Shaping, Vec<Problem>), String> {
        let (policy, mut notices) =
            (json!({"metadata": {"annotations": {format!("{PREFIX}{name}"): value}}}), Vec::new());
        Shaping::read(&policy, &mut notices).map(|shaping| (shaping, notices)).map_err(|problem| problem.to_string())
    }

    #[test]
    fn tracking_keys_are_not_copied_unless_they_are_asked_for() {
        let (shaping, _) = read("strip-labels", "team.example.com/*, !helm.sh/chart").unwrap();
        let cases = [
            ("app", true),
            ("team.example.com/a", false),
            ("helm.sh/chart", true),
            ("meta.helm.sh/release-name", false),
        ];
        cases.into_iter().for_each(|(key, copied)| assert_eq!(shaping.labels.copies(key), copied, "{key}"));
    }

    #[test]
    fn both_spellings_of_a_map_are_read() {
        for text in ["a=1,\n b = x=y", r#"{"a": "1", "b": "x=y"}"#] {
            assert_eq!(
                json!(read("add-annotations", text).unwrap().0.annotations.added),
                json!({"a": "1", "b": "x=y"})
            );
        }
    }

    #[test]
    fn a_generated_or_cloned_policy_gets_no_notice_for_that() {
        for name in ["stamp", "allow-clone-to"] {
            assert_eq!(read(name, "x").unwrap().1, [], "{name}");
        }
    }

    #[test]
    fn a_mistake_names_its_annotation() {
        let cases = [
            ("suspend", "yes"),
            ("allow-unknown-fields", "yes"),
            ("add-labels", "team"),
            ("add-labels", "team=a b"),
            ("add-labels", "app.kubernetes.io/managed-by=me"),
            ("ignore-paths", "spec.replicas"),
            ("ignore-paths", "/metadata/labels"),
            ("ignore-paths", "/metadata/annotations/offshoot.dev~1stamp"),
        ];
        for (name, value) in cases {
            assert!(
                read(name, value).unwrap_err().starts_with(&format!("metadata.annotations.{PREFIX}{name}: ")),
                "{value}"
            );
        }
        assert!(read("suspended", "true").unwrap().1[0].message.in_full().contains("no effect"));
    }
}
