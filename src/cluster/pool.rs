//! Connections to the API server: HTTP/2 where it is offered, so that thousands of watches need only a few.

use std::{sync::Arc, time::Duration};

use http::{Request, Version};
use http_body_util::BodyExt;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy,
    rt::{TokioExecutor, TokioTimer},
};
use kube::client::{Body, ConfigExt};
use parking_lot::Mutex;
use rustls::{ClientConfig, pki_types::ServerName};
use tower::{BoxError, ServiceBuilder, service_fn};

use super::{
    api_server::ApiServer,
    proxy::{self, Route},
};

/// An API server allows 100 streams on a connection, and hyper would have the next one wait for a watch to end.
const MAX_CALLS_PER_CONNECTION: usize = 90;
/// A connection that has been silent this long is pinged, and is dropped unless the answer comes in as long again.
const PING_AFTER: Duration = Duration::from_secs(15);
/// How much the server may send ahead of what we have read.
const STREAM_WINDOW_BYTES: u32 = 512 << 10;
const CONNECTION_WINDOW_BYTES: u32 = 2 << 20;

/// With HTTP/2 it is one connection. With HTTP/1.1 it opens one for each call in flight.
type Channel = legacy::Client<HttpsConnector<Route>, Body>;

/// Unlike kube's own client, it does not retry, which would pass beneath the rate limit and the count.
pub fn client(server: &ApiServer) -> kube::Result<kube::Client> {
    let config = &server.config;
    let pool = Arc::new(Mutex::new(Pool { connector: connector(server)?, channels: Vec::new(), has_http2: false }));
    let send = service_fn(move |request: Request<Body>| {
        let pool = pool.clone();
        async move {
            let channel = pool.lock().take();
            let response = channel.request(request).await?;
            pool.lock().note_version(response.version());
            let hold_channel = move |frame| {
                let _in_use_until_the_body_ends = &channel;
                frame
            };
            Ok::<_, BoxError>(response.map(|body| body.map_frame(hold_channel)))
        }
    });
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(server.credentials.as_deref())
        .layer(config.extra_headers_layer()?)
        .service(send);
    Ok(kube::Client::new(service, config.default_namespace.clone()))
}

fn connector(ApiServer { config, tls, .. }: &ApiServer) -> kube::Result<HttpsConnector<Route>> {
    let route = proxy::route(config, tls)?;
    let mut tls = HttpsConnectorBuilder::new().with_tls_config(ClientConfig::clone(tls)).https_or_http();
    if let Some(name) = &config.tls_server_name {
        let name = ServerName::try_from(name.clone()).map_err(|error| kube::Error::Service(error.into()))?;
        tls = tls.with_server_name_resolver(FixedServerNameResolver::new(name));
    }
    Ok(tls.enable_all_versions().wrap_connector(route))
}

struct Pool {
    connector: HttpsConnector<Route>,
    /// Each call in flight holds a reference to its channel.
    channels: Vec<Arc<Channel>>,
    has_http2: bool,
}

impl Pool {
    fn take(&mut self) -> Arc<Channel> {
        let has_room =
            |channel: &&Arc<Channel>| !self.has_http2 || Arc::strong_count(channel) <= MAX_CALLS_PER_CONNECTION;
        if let Some(channel) = self.channels.iter().find(has_room) {
            return channel.clone();
        }
        let channel = legacy::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .pool_timer(TokioTimer::new())
            // Otherwise each of the calls that come together would open a connection, to find out.
            .http2_only(self.has_http2)
            .http2_keep_alive_interval(PING_AFTER)
            .http2_keep_alive_timeout(PING_AFTER)
            .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
            .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .build(self.connector.clone());
        let channel = Arc::new(channel);
        self.channels.push(channel.clone());
        channel
    }

    /// The first channel speaks either version, so its replies show if the server stops offering HTTP/2.
    fn note_version(&mut self, version: Version) {
        self.has_http2 = version == Version::HTTP_2;
    }
}
