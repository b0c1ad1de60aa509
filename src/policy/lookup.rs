//! What rules read from the cluster, and how a `urlPath` becomes such a read.

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{
    catalog::Catalog,
    scope::{Access, Scope, is_namespace_name},
};
use crate::api::{
    resource::{is_path_segment, url_escape},
    selection::Selection,
};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    /// Objects, which a watch can follow.
    Objects(Selection),
    /// Any other path on the API server, such as `/version` or a subresource.
    Path(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Unavailable {
    /// The answer is on its way; evaluate again when it is there.
    Pending,
    Failed(String),
}

pub trait Lookups {
    /// What was found, in order of namespace and name. Nothing means that it is confirmed absent.
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable>;
}

/// Keeps inserted text within its path segment or query value. Only a `group/version` may bring a slash.
pub(super) fn escape_for_url(before: &str, inserted: &str) -> String {
    match inserted.split_once('/') {
        Some((group, version)) if before == "/apis/" => format!("{}/{}", url_escape(group), url_escape(version)),
        _ => url_escape(inserted),
    }
}

/// Resolves a `urlPath`, and refuses it if the scope does not reach that far.
pub(super) fn resolve_url(url: &str, catalog: &Catalog, scope: &Scope) -> Result<Read, String> {
    let (path, query) = url.split_once('?').unwrap_or((url, ""));
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let segments: Vec<String> = path.trim_start_matches('/').split('/').map(decode).collect();
    if !segments.iter().all(|segment| is_path_segment(segment)) && !is_trailing_slash(&segments) {
        return Err("a segment of the path is empty, \".\" or \"..\", or holds '/' or '%'".into());
    }
    let segments: Vec<&str> = segments.iter().map(String::as_str).filter(|segment| !segment.is_empty()).collect();
    let parameters: Vec<(String, String)> = (query.split('&').filter(|pair| !pair.is_empty()))
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")))
        .map(|(key, value)| (decode(key), decode(&value.replace('+', " "))))
        .collect();
    if parameters.iter().any(|(key, _)| key == "watch" || key == "follow") {
        return Err("a lookup cannot stream: remove watch or follow from the query".into());
    }
    let as_path = || {
        let path: Vec<String> = segments.iter().map(|segment| url_escape(segment)).collect();
        let query: Vec<String> =
            parameters.iter().map(|(k, v)| format!("{}={}", url_escape(k), url_escape(v))).collect();
        Read::Path(format!("/{}?{}", path.join("/"), query.join("&")))
    };

    let (group, version, rest) = match segments.as_slice() {
        ["api", version, rest @ ..] => ("", *version, rest),
        ["apis", group, version, rest @ ..] => (*group, *version, rest),
        _ => ("", "", [].as_slice()),
    };
    let (namespace, plural, rest) = match rest {
        ["namespaces", namespace, plural, rest @ ..] if *plural != "status" => (*namespace, *plural, rest),
        [plural, rest @ ..] => ("", *plural, rest),
        [] if scope.tenant().is_none() => return Ok(as_path()),
        [] => return Err("a namespaced Policy can look up only objects in its own namespace".into()),
    };
    let resource = catalog.by_plural(group, version, plural).ok_or_else(|| catalog.unknown(plural))?;
    scope.permit(Access::Read, resource, namespace)?;
    let placed = if namespace.is_empty() { !resource.namespaced || rest.is_empty() } else { resource.namespaced };
    if !placed || !(namespace.is_empty() || is_namespace_name(namespace)) {
        return Err(format!("the namespace in the path does not suit {}", resource.kind));
    }

    let mut selection = Selection::all(resource).within(namespace);
    match rest {
        [] => {}
        [name] => return Ok(Read::Objects(selection.named(*name))),
        [_, "status" | "scale"] => return Ok(as_path()),
        _ => return Err("of subresources, only status and scale can be looked up".into()),
    }
    for (key, value) in &parameters {
        match key.as_str() {
            "labelSelector" => selection.labels = value.as_str().into(),
            "fieldSelector" => selection.fields = value.as_str().into(),
            _ => return Ok(as_path()),
        }
    }
    Ok(Read::Objects(selection))
}

fn is_trailing_slash(segments: &[String]) -> bool {
    matches!(segments, [rest @ .., last] if last.is_empty() && rest.iter().all(|segment| is_path_segment(segment)))
}
