//! The one client. Every request passes its scope's check as it is about to be sent.

use std::sync::Arc;

use bytes::Bytes;
use futures::Stream;
use http::{Method, Request, header};
use kube::{
    client::Body,
    core::{ListMeta, Status, WatchEvent},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    advice::Caller,
    connection::Connection,
    error::ApiError,
    limiter::Limiter,
    list_reader::ListReader,
    outbound::{self, CallError, Outbound},
    overlay::Overlay,
    reply::{self, collect, parse},
    term::Term,
    transport::{self, DEADLINE, RateLimit, Verb},
};
use crate::{
    api::{
        object::items,
        raw::Raw,
        resource::{ObjectKey, url_escape},
        selection::Selection,
    },
    message::{Draft, draft},
    plan::{APPLY_MANAGER, MANAGER, PATCH_MANAGER},
    policy::{Access, Call, LookupMemory, Scope, Service, Unavailable},
    telemetry::Metrics,
};

/// Pages are read as a stream, so their size matters only to the server.
pub const PAGE_SIZE: usize = 500;
const DRY_RUN: &str = "dryRun=All";

const IMPERSONATE_USER: &str = "Impersonate-User";
const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Write {
    Create,
    /// A create that the server checks and does not store.
    TryCreate,
    Update,
    UpdateStatus,
    Apply,
    /// An update and an apply that the server carries out, and does not store.
    TryUpdate,
    TryApply,
}

/// How much of each object a list or a watch asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Whole,
    Metadata,
}

/// One page of a list.
#[derive(Clone, Copy)]
pub struct Page<'a> {
    /// Zero is no limit.
    pub limit: usize,
    /// Empty for the first page.
    pub token: &'a str,
    pub form: Form,
}

impl<'a> Page<'a> {
    pub fn whole(token: &'a str) -> Self {
        Self { limit: PAGE_SIZE, token, form: Form::Whole }
    }
}

/// Whose rights an access review asks about.
#[derive(Clone, Copy)]
pub enum Reviewed<'a> {
    /// The client's own identity, which is its scope's account if that has one.
    Ourselves,
    /// The `userInfo` of an admission request, or one like it.
    User(&'a Value),
}

#[derive(Clone)]
pub struct Client {
    pub(super) kube: kube::Client,
    pub(super) metrics: Arc<Metrics>,
    /// The server ends each watch after this long, and one that stays silent a little longer is dropped.
    pub(super) watch_seconds: u32,
    pub(super) caller: Caller,
    limiter: Arc<Limiter>,
    scope: Scope,
    term: Option<Term>,
    outbound: Outbound,
    overlay: Option<Arc<Overlay>>,
    read_only: bool,
    refuses_unknown_fields: bool,
}

impl Client {
    pub fn connect(
        connection: impl Connection,
        limit: RateLimit,
        watch_seconds: u32,
        metrics: Arc<Metrics>,
    ) -> kube::Result<Self> {
        let limiter = Arc::new(Limiter::new(limit.per_second, limit.burst));
        Ok(Self {
            kube: transport::wrap(connection.open()?, limiter.clone(), metrics.clone()),
            limiter,
            metrics,
            watch_seconds,
            caller: Caller::Controller,
            scope: Scope::CONTROLLER,
            term: None,
            outbound: Outbound::new(Vec::new()),
            overlay: None,
            read_only: false,
            refuses_unknown_fields: false,
        })
    }

    /// The same client under the same rate limit, with connections of its own on the caller's runtime.
    pub fn reconnect(&self, connection: impl Connection) -> kube::Result<Self> {
        let kube = transport::wrap(connection.open()?, self.limiter.clone(), self.metrics.clone());
        Ok(Self { kube, ..self.clone() })
    }

    /// The same client, whose denials are those of someone who runs a command.
    pub fn of_a_user(self) -> Self {
        Self { caller: Caller::User, ..self }
    }

    /// The same client, which reads the overlay's objects in the place of the server's.
    pub fn through(self, overlay: Arc<Overlay>) -> Self {
        Self { overlay: Some(overlay), ..self }
    }

    pub fn overlay(&self) -> Option<&Overlay> {
        self.overlay.as_deref()
    }

    pub fn calling_out_through(self, outbound: Outbound) -> Self {
        Self { outbound, ..self }
    }

    /// The same client, within a scope's reach and as its account.
    pub fn scoped(&self, scope: Scope) -> Self {
        Self { scope, ..self.clone() }
    }

    pub fn scope(&self) -> &Scope {
        &self.scope
    }

    /// The same client, whose writes wait unless we lead in this term.
    pub fn during(&self, term: Term) -> Self {
        Self { term: Some(term), ..self.clone() }
    }

    /// The same client, which refuses to send anything that the server would store.
    pub fn read_only(&self) -> Self {
        Self { read_only: true, ..self.clone() }
    }

    /// The same client. With `refuses`, a write fails on a field that the server would otherwise drop in silence.
    pub fn refusing_unknown_fields(self, refuses: bool) -> Self {
        Self { refuses_unknown_fields: refuses, ..self }
    }

    pub fn count_dropped(&self, reason: &str) {
        self.metrics.work_dropped.with_label_values(&[reason]).inc();
    }

    pub fn may_write(&self) -> bool {
        !self.read_only && self.term.as_ref().is_none_or(Term::may_write)
    }

    fn path_of(&self, key: &ObjectKey, access: Access) -> Result<String, ApiError> {
        self.scope.permit(access, &key.resource, &key.namespace).map_err(ApiError::Refused)?;
        Ok(key.path())
    }

    pub async fn get(&self, key: &ObjectKey) -> Result<Option<Raw>, ApiError> {
        if let Some(replacement) = self.overlay().and_then(|overlay| overlay.get(key)) {
            return self.path_of(key, Access::Read).map(|_| replacement);
        }
        match self.get_part(key, "").await {
            // A bare 404 means that the kind is not served, which says nothing about the object.
            Err(error) if error.is_absence_of(&key.resource.plural, &key.name) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Reads a subresource, or the object itself if that is empty.
    pub async fn get_part(&self, key: &ObjectKey, subresource: &str) -> Result<Raw, ApiError> {
        self.call("get", Method::GET, part_of(self.path_of(key, Access::Read)?, subresource), None).await
    }

    pub async fn update_part(&self, key: &ObjectKey, subresource: &str, body: &Value) -> Result<Raw, ApiError> {
        self.call("update", Method::PUT, self.path_to_update(key, subresource)?, Some(body)).await
    }

    /// Like [`Self::update_part`], but the server stores nothing.
    pub async fn try_update_part(&self, key: &ObjectKey, subresource: &str, body: &Value) -> Result<Raw, ApiError> {
        self.call("update", Method::PUT, format!("{}&{DRY_RUN}", self.path_to_update(key, subresource)?), Some(body))
            .await
    }

    fn path_to_update(&self, key: &ObjectKey, subresource: &str) -> Result<String, ApiError> {
        let path = part_of(self.path_of(key, Access::Write)?, subresource);
        // A misspelt field would otherwise be dropped, and the patch look as if it had worked.
        Ok(format!("{path}?fieldValidation=Strict&fieldManager={PATCH_MANAGER}"))
    }

    pub fn permit_reading(&self, selection: &Selection) -> Result<(), ApiError> {
        self.scope.permit(Access::Read, &selection.resource, &selection.namespace).map_err(ApiError::Refused)
    }

    /// Reads a selection live, by name where it names one object.
    pub async fn read(&self, selection: &Selection) -> Result<Vec<Raw>, ApiError> {
        match selection.key() {
            Some(key) => Ok(self.get(&key).await?.into_iter().collect()),
            None => self.list(selection, 0).await,
        }
    }

    /// The first objects of a selection. A limit of zero is no limit.
    pub async fn list(&self, selection: &Selection, limit: usize) -> Result<Vec<Raw>, ApiError> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let keep = |raw: Raw| {
            bytes += raw.json().len();
            found.push(raw);
            reply::check_size(bytes)
        };
        self.stream_page(selection, Page { limit, token: "", form: Form::Whole }, keep).await?;
        Ok(found)
    }

    /// Shows each object of a page as it arrives. Returns the token of the next page if there is one, and the list's version.
    pub async fn visit_page(
        &self,
        of: &Selection,
        page: Page<'_>,
        mut visit: impl FnMut(Raw),
    ) -> Result<(Option<String>, String), ApiError> {
        let visit = |raw| {
            visit(raw);
            Ok(())
        };
        let ListMeta { continue_, resource_version, .. } = self.stream_page(of, page, visit).await?;
        Ok((continue_.filter(|token| !token.is_empty()), resource_version.unwrap_or_default()))
    }

    async fn stream_page(
        &self,
        of: &Selection,
        Page { limit, token, form }: Page<'_>,
        mut visit: impl FnMut(Raw) -> Result<(), ApiError>,
    ) -> Result<ListMeta, ApiError> {
        self.permit_reading(of)?;
        let path = format!("{}&limit={limit}&continue={}", of.list_path(), url_escape(token));
        let accept = if form == Form::Metadata { METADATA_LIST } else { JSON };
        let mut body = self.exchange(self.request("list", Method::GET, path, accept, String::new())?).await?;
        // A page has longer than other replies, because it is worked on as it is read.
        let (mut reader, deadline) = (ListReader::default(), Instant::now() + 2 * DEADLINE);
        let mut unless_replaced =
            |raw| if self.overlay().is_some_and(|overlay| overlay.hides(of, &raw)) { Ok(()) } else { visit(raw) };
        while let Some(chunk) = reply::next_chunk(&mut body, deadline).await? {
            reader.read(&chunk, &mut unless_replaced)?;
        }
        self.overlay()
            .filter(|_| token.is_empty())
            .into_iter()
            .flat_map(|overlay| overlay.list(of))
            .try_for_each(visit)?;
        reader.finish()
    }

    /// The changes after a version, until the server ends the watch.
    pub(super) async fn watch(
        &self,
        of: &Selection,
        version: &str,
        form: Form,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Raw>>> + use<>, ApiError> {
        self.permit_reading(of)?;
        let (list, seconds, version) = (of.list_path(), self.watch_seconds, url_escape(version));
        let path =
            format!("{list}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={version}");
        let accept = if form == Form::Metadata { METADATA } else { JSON };
        let request = self.request("watch", Method::GET, path, accept, String::new())?;
        Ok(self.kube.request_events(request).await?)
    }

    /// Makes a policy's call. The reach of a path on the API server was checked when it was resolved.
    pub async fn answer(&self, call: &Call) -> Result<Vec<Value>, Unavailable> {
        let Some(Service { headers, ca_bundle }) = &call.service else {
            let (verb, method) = if call.body.is_some() { ("create", Method::POST) } else { ("get", Method::GET) };
            let url = if self.read_only && call.body.is_some() {
                format!("{}&{DRY_RUN}", call.url)
            } else {
                call.url.clone()
            };
            let caller = self.scoped(Scope::acting_as(call.account.clone()));
            return match caller.send(verb, method, url, call.body.clone().unwrap_or_default()).await {
                Err(error) if error.is_not_found() && call.body.is_none() => Ok(Vec::new()),
                reply => {
                    let reply = reply?;
                    LookupMemory::default().check_room_for(&String::from_utf8_lossy(&reply))?;
                    Ok(vec![parse(&reply)?])
                }
            };
        };
        self.scope.permit_service().map_err(Unavailable::Failed)?;
        if self.read_only && call.body.is_some() {
            return Err(Unavailable::Failed("a dry run sends no POST to a service".into()));
        }
        let (ca_bundle, body) = (ca_bundle.as_deref(), call.body.as_deref());
        match self.outbound.call(outbound::Request { url: &call.url, headers, ca_bundle, body }).await {
            Ok(reply) => Ok(Service::reply(reply.status, reply.body)),
            Err(CallError::Refused(why)) => Err(Unavailable::Failed(Draft::foreign(
                why,
                "the call to the service is refused: check its URL and headers",
            ))),
            Err(CallError::Unreachable(why)) => {
                Err(Unavailable::Unreachable(Draft::foreign(why, "the service did not answer")))
            }
        }
    }

    /// `action` is the `resourceAttributes` of an access review.
    pub async fn is_allowed(&self, who: Reviewed<'_>, action: Value) -> Result<bool, ApiError> {
        let (plural, spec) = match who {
            Reviewed::Ourselves => ("selfsubjectaccessreviews", json!({"resourceAttributes": action})),
            Reviewed::User(user) => (
                "subjectaccessreviews",
                json!({
                    "resourceAttributes": action,
                    "user": user["username"],
                    "groups": user["groups"],
                    "uid": user["uid"],
                    "extra": user["extra"],
                }),
            ),
        };
        let reply = self.review(format!("/apis/authorization.k8s.io/v1/{plural}"), &json!({"spec": spec})).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    pub async fn own_name(&self) -> Result<String, ApiError> {
        let reply = self.review("/apis/authentication.k8s.io/v1/selfsubjectreviews".into(), &json!({})).await?;
        Ok(reply["status"]["userInfo"]["username"].as_str().unwrap_or_default().into())
    }

    /// A POST that stores nothing.
    async fn review(&self, path: String, body: &Value) -> Result<Value, ApiError> {
        self.call("review", Method::POST, path, Some(body)).await
    }

    /// The server counts only a selection without labels.
    pub async fn count(&self, selection: &Selection) -> Result<usize, ApiError> {
        let list: Value = self.call("list", Method::GET, format!("{}&limit=1", selection.list_path()), None).await?;
        let rest = list["metadata"]["remainingItemCount"].as_u64().and_then(|count| usize::try_from(count).ok());
        Ok(items(&list["items"]).len() + rest.unwrap_or_default())
    }

    pub(super) async fn get_bytes(&self, path: String) -> Result<Bytes, ApiError> {
        self.send("get", Method::GET, path, String::new()).await
    }

    pub async fn write(&self, how: Write, key: &ObjectKey, body: &Value) -> Result<Raw, ApiError> {
        let (object_path, collection) = (self.path_of(key, Access::Write)?, || key.resource.path(&key.namespace));
        // The default is to warn, which costs the server time for a warning that nobody reads.
        let validation = if self.refuses_unknown_fields { "Strict" } else { "Ignore" };
        let query = format!("fieldValidation={validation}&fieldManager={MANAGER}");
        let (verb, method, path) = match how {
            Write::Create => ("create", Method::POST, format!("{}?{query}", collection())),
            Write::TryCreate => ("create", Method::POST, format!("{}?{query}&{DRY_RUN}", collection())),
            Write::Update => ("update", Method::PUT, format!("{object_path}?{query}")),
            Write::UpdateStatus => ("update", Method::PUT, format!("{object_path}/status?{query}")),
            Write::Apply => ("patch", Method::PATCH, format!("{object_path}?fieldManager={APPLY_MANAGER}&force=true")),
            Write::TryUpdate => ("update", Method::PUT, format!("{object_path}?{query}&{DRY_RUN}")),
            Write::TryApply => {
                ("patch", Method::PATCH, format!("{object_path}?fieldManager={APPLY_MANAGER}&force=true&{DRY_RUN}"))
            }
        };
        self.call(verb, method, path, Some(body)).await
    }

    /// Deletes the object only if it still has this UID and, if one is given, this version.
    pub async fn delete(&self, key: &ObjectKey, uid: &str, version: Option<String>) -> Result<(), ApiError> {
        let options = json!({
            "preconditions": {"uid": uid, "resourceVersion": version},
            "propagationPolicy": "Background",
        });
        match self.call("delete", Method::DELETE, self.path_of(key, Access::Write)?, Some(&options)).await {
            Err(error) if !error.is_absence_of(&key.resource.plural, &key.name) => Err(error),
            Ok(serde::de::IgnoredAny) | Err(_) => Ok(()),
        }
    }

    /// Asks whether the server would delete the object.
    pub async fn try_delete(&self, key: &ObjectKey, uid: &str) -> Result<(), ApiError> {
        // The server takes the options from the body if there is one, and then ignores the query.
        let options = json!({"preconditions": {"uid": uid}, "dryRun": ["All"]});
        let path = format!("{}?{DRY_RUN}", self.path_of(key, Access::Write)?);
        self.call("delete", Method::DELETE, path, Some(&options)).await.map(|serde::de::IgnoredAny| ())
    }

    async fn call<T: DeserializeOwned>(
        &self,
        verb: &'static str,
        method: Method,
        path: String,
        body: Option<&Value>,
    ) -> Result<T, ApiError> {
        // `Value::to_string` would pass every token through a formatter.
        let body = body.map(serde_json::to_string).transpose().map_err(cannot_build)?;
        parse(&self.send(verb, method, path, body.unwrap_or_default()).await?)
    }

    async fn send(&self, verb: &'static str, method: Method, path: String, body: String) -> Result<Bytes, ApiError> {
        collect(self.exchange(self.request(verb, method, path, JSON, body)?).await?).await
    }

    fn request(
        &self,
        verb: &'static str,
        method: Method,
        path: String,
        accept: &str,
        body: String,
    ) -> Result<Request<Vec<u8>>, ApiError> {
        let is_review = verb == "review";
        if self.read_only && method != Method::GET && !is_review && !path.ends_with(DRY_RUN) {
            return Err(ApiError::Refused("a dry run writes nothing".into()));
        }
        let content_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { JSON };
        let mut request = Request::builder();
        if let Some(account) = self.scope.account() {
            request = request.header(IMPERSONATE_USER, account.username());
        }
        request
            .method(method)
            .uri(path)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, content_type)
            .extension(Verb(if is_review { "create" } else { verb }))
            .extension(self.term.clone())
            .body(body.into_bytes())
            .map_err(cannot_build)
    }

    /// Returns the body of a successful reply, which has yet to be read.
    async fn exchange(&self, request: Request<Vec<u8>>) -> Result<Body, ApiError> {
        let response = self.kube.send(request.map(Body::from)).await?;
        let code = response.status();
        if code.is_success() {
            return Ok(response.into_body());
        }
        let bytes = collect(response.into_body()).await?;
        let status = serde_json::from_slice::<Status>(&bytes).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(&format!("the API server answered {code}"), ""));
        Err(ApiError::Server {
            status: status.with_code(code.as_u16()).boxed(),
            caller: self.caller,
            is_impersonated: self.scope.account().is_some(),
        })
    }
}

fn cannot_build(error: impl std::fmt::Display) -> ApiError {
    ApiError::Refused(draft!["cannot build the request: ", error.to_string()])
}

fn part_of(path: String, subresource: &str) -> String {
    if subresource.is_empty() { path } else { format!("{path}/{}", url_escape(subresource)) }
}
