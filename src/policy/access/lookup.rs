//! What rules read from outside, and how a `urlPath` becomes such a read.

use std::{sync::Arc, time::Duration};

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{
    catalog::Catalog,
    scope::{Access, Scope},
};
use crate::{
    api::{
        object::Digest,
        raw::TooDeep,
        resource::{Resource, is_namespace_name, is_path_segment, url_escape},
        selection::Selection,
    },
    expr,
    message::{Draft, draft},
    patch::Schemas,
    policy::document::account::Account,
};

/// How often a GET that no watch can follow is made again.
const POLL: Duration = Duration::from_secs(300);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Read {
    /// Objects, which a watch can follow.
    Objects(Selection),
    Call(Arc<Call>),
}

/// Any other request: a path such as `/version` or a subresource, a POST, or one to a service.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Call {
    /// A path on the API server, unless there is a `service`.
    pub url: String,
    pub service: Option<Service>,
    /// With a body, it is a POST.
    pub body: Option<String>,
    pub refresh: Option<Duration>,
    /// Whom the API server is to take for the caller. The evaluation fills it in from its scope.
    pub account: Option<Account>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Service {
    pub headers: Vec<(String, String)>,
    pub ca_bundle: Option<String>,
}

impl Call {
    /// A POST may have an effect, so it is not repeated.
    pub fn new(url: String, service: Option<Service>, body: Option<String>) -> Self {
        Self { refresh: body.is_none().then_some(POLL), url, service, body, account: None }
    }

    /// For a path on the API server, whose segments are escaped in one way only.
    pub(super) fn yields_credentials(&self) -> bool {
        self.url.split(['/', '?']).any(|segment| matches!(segment, "secrets" | "token"))
    }

    /// Whether a service's reply is one to try again after.
    pub fn is_failure(&self, found: &[Value]) -> bool {
        self.service.is_some() && matches!(Service::reply_of(found).0, 429 | 500..)
    }
}

impl Service {
    /// A service's reply, as a lookup finds it.
    pub fn reply(status: u16, body: String) -> Vec<Value> {
        vec![json!({"status": status, "body": body})]
    }

    pub fn reply_of(found: &[Value]) -> (u16, &str) {
        let reply = found.first().unwrap_or(&Value::Null);
        let status = reply["status"].as_u64().and_then(|status| status.try_into().ok());
        (status.unwrap_or_default(), reply["body"].as_str().unwrap_or_default())
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Unavailable {
    /// The answer is on its way; evaluate again when it is there.
    Pending,
    Failed(Draft),
    /// A service did not answer.
    Unreachable(Draft),
}

impl From<Unavailable> for Draft {
    fn from(unavailable: Unavailable) -> Self {
        match unavailable {
            Unavailable::Pending => "waiting for a lookup".into(),
            Unavailable::Failed(why) | Unavailable::Unreachable(why) => why,
        }
    }
}

/// The memory that the objects which one evaluation has looked up take once they are parsed. That is up to twenty times
/// the size of their JSON.
#[derive(Clone, Copy, Default)]
pub struct LookupMemory(usize);

impl LookupMemory {
    const MAX_BYTES: usize = 48 << 20;
    const LONGEST_OBJECT: usize = 3 << 19;

    pub fn parse(&mut self, json: &str) -> Result<Value, Unavailable> {
        self.check_room_for(json)?;
        let object = parse_found(json)?;
        self.0 = self.0.saturating_add(expr::footprint(&object).unwrap_or_default());
        self.check_room_for("").map(|()| object)
    }

    /// Only a text that is longer than any stored object is judged before it is parsed, since the estimate errs high.
    pub fn check_room_for(self, json: &str) -> Result<(), Unavailable> {
        let needed = if json.len() > Self::LONGEST_OBJECT { expr::parsed_footprint(json) } else { 0 };
        if self.0.saturating_add(needed) <= Self::MAX_BYTES {
            return Ok(());
        }
        Err(Unavailable::Failed(draft![
            "what one trigger looks up takes more than ",
            Self::MAX_BYTES >> 20,
            " MiB of memory: select fewer objects, or name the fields that are needed in jmesPath"
        ]))
    }

    pub fn is_crowded(self) -> bool {
        self.0 > Self::MAX_BYTES / 4
    }

    /// What parsing or copying the objects costs.
    pub fn steps(self) -> usize {
        self.0 / expr::BYTES_PER_STEP
    }
}

/// For JSON that we wrote ourselves, of which only the depth can be wrong.
pub(super) fn parse_found(json: &str) -> Result<Value, Unavailable> {
    serde_json::from_str(json).map_err(|_| Unavailable::Failed(draft!["cannot read a lookup's result: ", TooDeep]))
}

pub trait Lookups {
    /// Called at the end of each evaluation, with the steps that its expressions took.
    fn note_evaluation(&self, _steps: usize) {}
    /// What was found, in order of namespace and name. Nothing means that it is confirmed absent.
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable>;

    /// Likewise, for data that the policy wants cached even where lookups are live.
    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.read(read)
    }

    /// What a query has made of this read's present answer, in any evaluation. Finding one counts as making the read.
    fn shared_result(&self, _: &Read, _query: Digest) -> Option<Arc<Value>> {
        None
    }

    /// Offers what a query has just made of a read, for [`Self::shared_result`].
    fn share_result(&self, _: &Read, _query: Digest, _: &Value) {}

    /// What a test gives for a variable that would otherwise be looked up or derived from the request.
    fn given_variable(&self, _name: &str) -> Option<Value> {
        None
    }

    /// What a test gives as the data of a `GlobalContextEntry`, with each projection under its name.
    fn given_global(&self, _name: &str) -> Option<Value> {
        None
    }

    /// The schemas of the kind's group and version.
    fn schemas(&self, _: &Arc<Resource>) -> Result<Arc<Schemas>, Unavailable> {
        Ok(Arc::new(Schemas::built_in()))
    }
}

/// Resolves a `urlPath`, and refuses it if the scope does not reach that far.
pub fn resolve_url(url: &str, catalog: &Catalog, scope: &Scope) -> Result<Read, Draft> {
    resolve(url, Access::Read, catalog, scope)
}

/// Likewise for a POST, which can create an object and so counts as a write.
pub fn resolve_post(url: &str, catalog: &Catalog, scope: &Scope) -> Result<String, Draft> {
    match resolve(url, Access::Write, catalog, scope)? {
        Read::Call(call) => Ok(call.url.clone()),
        Read::Objects(_) => Err("this path takes no POST".into()),
    }
}

fn resolve(url: &str, access: Access, catalog: &Catalog, scope: &Scope) -> Result<Read, Draft> {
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
        Read::Call(Arc::new(Call::new(format!("/{}?{}", path.join("/"), query.join("&")), None, None)))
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
    let resource =
        catalog.by_plural(group, version, plural).ok_or_else(|| catalog.unknown_resource(group, version, plural))?;
    scope.permit(access, resource, namespace)?;
    let placed = if namespace.is_empty() { !resource.namespaced || rest.is_empty() } else { resource.namespaced };
    if !placed || !(namespace.is_empty() || is_namespace_name(namespace)) {
        return Err(draft!["the namespace in the path does not suit ", &**resource]);
    }

    let mut selection = Selection::all(resource).within(namespace);
    match rest {
        [] if access == Access::Write => return Ok(as_path()),
        // A tenant could otherwise get itself a token for any of its ServiceAccounts, with our rights.
        [_, "token" | "eviction"] if access == Access::Write && scope.tenant().is_none() => return Ok(as_path()),
        _ if access == Access::Write => {
            return Err("a POST goes to a collection, or in a ClusterPolicy to token or eviction".into());
        }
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
