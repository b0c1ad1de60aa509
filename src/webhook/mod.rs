//! The optional admission webhook: it checks policies, and passes on the requests that rules have to see.

mod certificate;
pub mod escalation;
mod material;
mod relay;
mod review;
pub mod rights;
mod rotation;
mod secret;
mod server;
#[cfg(test)]
mod tests;
mod validation;
mod warnings;

use std::{path::PathBuf, sync::Arc};

use anyhow::Context;
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Handle, sync::watch};

use self::{
    certificate::Certificates,
    relay::Relay,
    server::{ClientAuthority, Handler, ReviewResponse},
    validation::Validator,
};
use crate::{
    cluster::{Client, Connection, Task, start_apart},
    policy::{Catalog, Tenancy},
    telemetry::listen::ListenAddress,
};

pub struct Options {
    pub listen: ListenAddress,
    pub endpoint: Endpoint,
    pub certificate_folder: Option<PathBuf>,
    pub client_authority: Option<PathBuf>,
    /// While no replica answers, the API server refuses policies and exceptions instead of admitting them unchecked.
    pub fails_closed: bool,
}

/// How the API server reaches us.
pub enum Endpoint {
    Url(http::Uri),
    /// Port 443 of this Service, in our namespace.
    Service(String),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Route {
    Policies,
    Requests,
    /// Registered apart, so that a tenant's rule makes us see only its own namespace.
    TenantRequests,
}

/// What the controller knows, on a standby too.
pub trait Knowledge: Send + Sync {
    fn catalog(&self) -> Option<Arc<Catalog>>;

    fn rediscover(&self);

    /// One for each policy that has to see an admission request.
    fn update_requests(&self, request: &Value, of_tenants: bool) -> Vec<Value>;
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Policies => "policies",
            Self::Requests => "requests",
            Self::TenantRequests => "tenant-requests",
        }
    }
}

impl Endpoint {
    fn host(&self, namespace: &str) -> String {
        match self {
            Self::Url(url) => url.host().unwrap_or_default().trim_matches(['[', ']']).into(),
            Self::Service(name) => format!("{name}.{namespace}.svc"),
        }
    }

    pub fn client_config(&self, namespace: &str, route: Route) -> Value {
        let route = route.name();
        match self {
            Self::Url(url) => json!({"url": format!("{}/{route}", url.to_string().trim_end_matches('/'))}),
            Self::Service(name) => {
                json!({"service": {"namespace": namespace, "name": name, "path": format!("/{route}"), "port": 443}})
            }
        }
    }
}

pub struct Webhook {
    /// The PEM that the API server has to trust.
    pub authority: watch::Receiver<Option<String>>,
    _tasks: [Task; 2],
}

/// `client` must not be tied to a term, since every replica serves.
pub async fn start(
    options: &Options,
    namespace: &str,
    tenancy: &Tenancy,
    client: &Client,
    connection: impl Connection,
    knowledge: Arc<dyn Knowledge>,
) -> anyhow::Result<Webhook> {
    let listener = options.listen.bind().await;
    let listener =
        listener.with_context(|| format!("cannot listen on {}: choose another --webhook-listen", options.listen))?;
    let clients = options.client_authority.as_deref().map(ClientAuthority::read).transpose()?;
    let certificates = match &options.certificate_folder {
        Some(folder) => Certificates::mounted(folder)?,
        None => Certificates::own(client, namespace, &options.endpoint.host(namespace)).await,
    };
    let relay = Arc::new(Relay::new(client, namespace, knowledge.clone()).await);

    let (listener, client, tenancy) = (listener.into_std()?, client.clone(), tenancy.clone());
    let (served, controllers_runtime) = (certificates.clone(), Handle::current());
    let serving = start_apart(connection, "webhook", move |connection| {
        let validator = Arc::new(Validator { client: client.reconnect(connection)?, knowledge, tenancy });
        let handler = handler(validator, relay, controllers_runtime);
        Ok(server::serve(TcpListener::from_std(listener)?, served, clients, handler))
    });
    let authority = certificates.authority();
    Ok(Webhook { authority, _tasks: [serving.await?, Task::spawn(certificates.keep_current())] })
}

fn handler(validator: Arc<Validator>, relay: Arc<Relay>, controllers_runtime: Handle) -> Handler {
    Arc::new(move |path, request| {
        let routes = [Route::Policies, Route::Requests, Route::TenantRequests];
        let Some(route) = routes.into_iter().find(|route| path.rsplit('/').next() == Some(route.name())) else {
            return std::future::ready(ReviewResponse::default()).boxed();
        };
        if route == Route::Policies {
            let validator = validator.clone();
            return async move { validator.judge(&request).await }.boxed();
        }
        // The relay reads the controller's state, and waiting for its lock here would hold up the checks of policies.
        let relay = relay.clone();
        let passing_on = async move { relay.pass_on(&request, route == Route::TenantRequests).await };
        controllers_runtime.spawn(passing_on).map(|_| ReviewResponse::default()).boxed()
    })
}
