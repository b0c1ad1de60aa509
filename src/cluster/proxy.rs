//! The way to the API server beneath TLS: directly, or through an HTTP, HTTPS or SOCKS5 proxy.

use std::sync::Arc;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{
    client::{
        legacy::connect::{
            HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
        proxy::matcher::Matcher,
    },
    rt::TokioIo,
};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, util::BoxCloneSyncService};

pub type Route = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// As kubectl does, it trusts an HTTPS proxy by the cluster's authority.
pub fn route(config: &kube::Config, tls: &Arc<ClientConfig>) -> kube::Result<Route> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    let Some(url) = &config.proxy_url else {
        return Ok(Route::new(tcp.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)));
    };
    // The URL may hold a password, so the message leaves it out.
    let unusable = || kube::Error::Service("the proxy's URL must start with http://, https:// or socks5://".into());
    let proxy = Matcher::builder().all(url.to_string()).build().intercept(&config.cluster_url).ok_or_else(unusable)?;
    let address = proxy.uri().clone();
    match address.scheme_str() {
        Some("http" | "https") => {
            let mut tunnel = Tunnel::new(address, HttpsConnector::from((tcp, tls.clone())));
            if let Some(credentials) = proxy.basic_auth() {
                tunnel = tunnel.with_auth(credentials.clone());
            }
            Ok(Route::new(tunnel.map_err(BoxError::from)))
        }
        Some("socks5" | "socks5h") => {
            let mut socks = SocksV5::new(address, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            Ok(Route::new(socks.map_response(MaybeHttpsStream::Http).map_err(BoxError::from)))
        }
        _ => Err(unusable()),
    }
}
