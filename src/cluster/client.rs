//! The one client. Every request passes its scope's check as it is about to be sent.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::core::Status;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    connection::Connection,
    error::ApiError,
    outbound::{self, CallError, Outbound},
    term::Term,
    transport::{self, DEADLINE, RateLimit, Verb},
};
use crate::{
    api::{
        identity::Version,
        object::items,
        raw::Raw,
        resource::{ObjectKey, url_escape},
        selection::Selection,
    },
    message::{Draft, draft},
    plan::{APPLY_MANAGER, MANAGER, PATCH_MANAGER},
    policy::{Access, Call, Scope, Service, Unavailable},
    telemetry::Metrics,
};

const MAX_REPLY_BYTES: usize = 32 << 20;
const DRY_RUN: &str = "dryRun=All";
const PAGE_SIZE: usize = 100;
const IMPERSONATE_USER: &str = "Impersonate-User";
const JSON: &str = "application/json";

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
    scope: Scope,
    term: Option<Term>,
    outbound: Outbound,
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
        let kube = transport::wrap(connection.open()?, limit, metrics.clone());
        Ok(Self {
            kube,
            metrics,
            watch_seconds,
            scope: Scope::CONTROLLER,
            term: None,
            outbound: Outbound::new(Vec::new()),
            read_only: false,
            refuses_unknown_fields: false,
        })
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
        let path = part_of(self.path_of(key, Access::Write)?, subresource);
        // A misspelt field would otherwise be dropped, and the patch look as if it had worked.
        self.call(
            "update",
            Method::PUT,
            format!("{path}?fieldValidation=Strict&fieldManager={PATCH_MANAGER}"),
            Some(body),
        )
        .await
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
        Ok(self.list_from(selection, limit, "").await?.0)
    }

    /// One page of a selection, from the start if `token` is empty, and the token of the next.
    pub async fn page(&self, selection: &Selection, token: &str) -> Result<(Vec<Raw>, Option<String>), ApiError> {
        match selection.key() {
            Some(key) => Ok((self.get(&key).await?.into_iter().collect(), None)),
            None => self.list_from(selection, PAGE_SIZE, token).await,
        }
    }

    async fn list_from(
        &self,
        of: &Selection,
        limit: usize,
        token: &str,
    ) -> Result<(Vec<Raw>, Option<String>), ApiError> {
        #[derive(Deserialize)]
        struct List {
            #[serde(default)]
            metadata: kube::core::ListMeta,
            items: Option<Vec<Raw>>,
        }
        self.permit_reading(of)?;
        let path = format!("{}&limit={limit}&continue={}", of.list_path(), url_escape(token));
        let list: List = self.call("list", Method::GET, path, None).await?;
        Ok((list.items.unwrap_or_default(), list.metadata.continue_.filter(|next| !next.is_empty())))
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
                reply => Ok(vec![parse(&reply?)?]),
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
    pub async fn delete(&self, key: &ObjectKey, uid: &str, version: Option<Version>) -> Result<(), ApiError> {
        let options = json!({
            "preconditions": {"uid": uid, "resourceVersion": version.map(|version| version.to_string())},
            "propagationPolicy": "Background",
        });
        match self.call("delete", Method::DELETE, self.path_of(key, Access::Write)?, Some(&options)).await {
            Err(error) if !error.is_absence_of(&key.resource.plural, &key.name) => Err(error),
            Ok(serde::de::IgnoredAny) | Err(_) => Ok(()),
        }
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
        let is_review = verb == "review";
        if self.read_only && method != Method::GET && !is_review && !path.ends_with(DRY_RUN) {
            return Err(ApiError::Refused("a dry run writes nothing".into()));
        }
        let content_type = if method == Method::PATCH { "application/apply-patch+yaml" } else { JSON };
        let mut request = Request::builder();
        if let Some(account) = self.scope.account() {
            request = request.header(IMPERSONATE_USER, account.username());
        }
        let request = request
            .method(method)
            .uri(path)
            .header(header::ACCEPT, JSON)
            .header(header::CONTENT_TYPE, content_type)
            .extension(Verb(if is_review { "create" } else { verb }))
            .extension(self.term.clone())
            .body(body.into_bytes().into())
            .map_err(cannot_build)?;
        let response = self.kube.send(request).await?;
        let code = response.status();
        let bytes = collect(response.into_body()).await?;
        if code.is_success() {
            return Ok(bytes);
        }
        let status = serde_json::from_slice::<Status>(&bytes).ok().filter(|status| !status.message.is_empty());
        let status = status.unwrap_or_else(|| Status::failure(&format!("the API server answered {code}"), ""));
        Err(ApiError::Server {
            status: status.with_code(code.as_u16()).boxed(),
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

fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ApiError> {
    // The parser's message could quote the reply.
    serde_json::from_slice(reply).map_err(|_| ApiError::Transport("the reply is not readable JSON".into()))
}

async fn collect(body: kube::client::Body) -> Result<Bytes, ApiError> {
    match tokio::time::timeout(DEADLINE, Limited::new(body, MAX_REPLY_BYTES).collect()).await {
        Ok(Ok(collected)) => Ok(collected.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(ApiError::Refused(draft![
            "the reply is larger than ",
            MAX_REPLY_BYTES >> 20,
            " MiB: select fewer objects"
        ])),
        Ok(Err(error)) => Err(ApiError::transport(&*error)),
        Err(elapsed) => Err(ApiError::transport(&elapsed)),
    }
}
