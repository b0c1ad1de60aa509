//! One request and its answer, on a connection of their own.
//!
//! reqwest is never left to choose where to connect. It gets one address that has passed the guard, uses no proxy
//! and follows no redirect.

use std::{error::Error, io, net::SocketAddr, sync::Arc, time::Duration};

use http::{HeaderValue, StatusCode, header::LOCATION};
use reqwest::{
    Client, Response, Url,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect, retry,
};
use rustls::{ClientConfig, pki_types::ServerName};
use tokio::net::lookup_host;

use super::{CallError, Reply, message::Message, target::Origin};

pub const MAX_REPLY_BYTES: usize = 2_000_000;
/// How long a silent address may keep the host's next one from being tried.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum HopOutcome {
    Reply(Reply),
    Redirect { status: StatusCode, location: HeaderValue },
}

/// Answers every name with one address, so that a second lookup cannot get past the guard.
struct FixedAddress(SocketAddr);

impl Resolve for FixedAddress {
    fn resolve(&self, _: Name) -> Resolving {
        let addresses: Addrs = Box::new(std::iter::once(self.0));
        Box::pin(std::future::ready(Ok(addresses)))
    }
}

/// Takes the host from `url`, because reqwest connects to an IP literal, however it is spelt, without a resolver.
pub async fn resolve(url: &Url, Origin { host, port, .. }: &Origin) -> Result<Vec<SocketAddr>, CallError> {
    let found = lookup_host((url.host_str().unwrap_or_default().trim_matches(['[', ']']), *port)).await;
    found.map(Iterator::collect).map_err(|error| failed("cannot resolve", host, &error))
}

/// `addresses` are those that [`resolve`] found for `url`. They are tried in order until one takes the connection.
pub async fn send(
    message: &Message<'_>,
    url: &Url,
    addresses: &[SocketAddr],
    tls: &ClientConfig,
) -> Result<HopOutcome, CallError> {
    let Origin { host, is_https, .. } = &message.target.origin;
    if *is_https && ServerName::try_from(host.as_str()).is_err() {
        return Err(CallError::Refused(format!("{host} is not a name that a certificate can have")));
    }
    for (index, address) in addresses.iter().enumerate() {
        let is_last = index + 1 == addresses.len();
        let client = client_for(*address, tls, is_last).map_err(|error| failed("cannot connect to", host, &error))?;
        match client.execute(message.to_request(url)).await.map_err(reqwest::Error::without_url) {
            Ok(response) => return answer_of(response, host).await,
            Err(error) if error.is_connect() && handshake_error(&error).is_none() && !is_last => {}
            Err(error) => return Err(describe(&error, host)),
        }
    }
    Err(CallError::Unreachable(format!("cannot connect to {host}: it has no address")))
}

fn client_for(address: SocketAddr, tls: &ClientConfig, is_last: bool) -> reqwest::Result<Client> {
    let builder = Client::builder()
        .dns_resolver(Arc::new(FixedAddress(address)))
        .no_proxy()
        .redirect(redirect::Policy::none())
        .retry(retry::never())
        .pool_max_idle_per_host(0)
        .tls_backend_preconfigured(tls.clone());
    if is_last { builder.build() } else { builder.connect_timeout(PATIENCE).build() }
}

async fn answer_of(response: Response, host: &str) -> Result<HopOutcome, CallError> {
    let status = response.status();
    match response.headers().get(LOCATION).cloned() {
        Some(location) if matches!(status.as_u16(), 301..=303 | 307 | 308) => {
            Ok(HopOutcome::Redirect { status, location })
        }
        _ => read(response, host).await.map(HopOutcome::Reply),
    }
}

async fn read(mut response: Response, host: &str) -> Result<Reply, CallError> {
    let too_large =
        || CallError::Refused(format!("the reply of {host} is larger than {MAX_REPLY_BYTES} bytes: ask for less"));
    if response.content_length().is_some_and(|length| length > MAX_REPLY_BYTES as u64) {
        return Err(too_large());
    }
    let cut_off = |error: reqwest::Error| failed("no whole answer from", host, &error.without_url());
    // Copied as they come, because a list of tiny chunks would weigh far more than its bytes.
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(cut_off)? {
        if bytes.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(too_large());
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(Reply { status: response.status().as_u16(), body: String::from_utf8_lossy(&bytes).into_owned() })
}

fn describe(error: &reqwest::Error, host: &str) -> CallError {
    match handshake_error(error) {
        Some(handshake) => {
            let cause = handshake.get_ref().and_then(|cause| cause.downcast_ref());
            let is_distrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
            let remedy = if is_distrusted { "; check its certificate and the call's caBundle" } else { "" };
            CallError::Unreachable(format!("cannot set up TLS with {host}: {handshake}{remedy}"))
        }
        None if error.is_connect() => failed("cannot connect to", host, error),
        None => failed("no answer from", host, error),
    }
}

/// The connector wraps the I/O error of a TLS handshake in a second one, which it does for no other step.
fn handshake_error(error: &reqwest::Error) -> Option<&io::Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref()?.downcast_ref())
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

fn failed(what: &str, host: &str, error: &(dyn Error + 'static)) -> CallError {
    CallError::Unreachable(format!("{what} {host}: {}", causes(error).last().unwrap_or(error)))
}
