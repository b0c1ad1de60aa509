//! Serves admission reviews over TLS, within limits on time, connections and memory.

use std::{convert::Infallible, path::Path, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::BoxFuture;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::{
    RootCertStore, ServerConfig,
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Notify, Semaphore},
    time::{sleep, timeout},
};
use tokio_rustls::TlsAcceptor;

pub use super::review::ReviewResponse;
use super::{certificate::Certificates, material::parse_certificates, review};
use crate::cluster::tls_provider;

pub(super) const MAX_BODY_BYTES: usize = 8 << 20;
const MAX_HELD_BYTES: usize = 2 * MAX_BODY_BYTES;
const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_CONNECTIONS: usize = 256;
/// For each of the handshake, the first head, the wait for room, and a body.
const STEP_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than the API server keeps an idle connection: closing one that it is about to use would fail a request.
const IDLE_DEADLINE: Duration = Duration::from_secs(100);
/// The API server waits no longer.
const VERDICT_DEADLINE: Duration = Duration::from_secs(30);

/// Takes the URL's path and the review's `request`.
pub type Handler = Arc<dyn Fn(&str, Value) -> BoxFuture<'static, ReviewResponse> + Send + Sync>;

/// The authority that must have signed a caller's certificate.
pub struct ClientAuthority(Arc<dyn ClientCertVerifier>);

impl ClientAuthority {
    pub fn read(pem_file: &Path) -> anyhow::Result<Self> {
        const REMEDY: &str = "give the PEM of the CA that signed the API server's client certificate";
        let pem =
            std::fs::read(pem_file).with_context(|| format!("{} cannot be read: {REMEDY}", pem_file.display()))?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(parse_certificates(&pem).unwrap_or_default());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), tls_provider());
        let verifier = verifier.build().ok();
        verifier.map(Self).with_context(|| format!("{} is not a list of certificates: {REMEDY}", pem_file.display()))
    }
}

struct Server {
    tls: TlsAcceptor,
    handler: Handler,
    /// One permit for each byte of a body that is being read or judged.
    room: Semaphore,
}

type Rejection = (StatusCode, &'static str);

const TOO_LARGE: Rejection = (StatusCode::PAYLOAD_TOO_LARGE, "the body is larger than 8 MiB");
const BUSY: Rejection = (StatusCode::SERVICE_UNAVAILABLE, "the webhook is too busy to answer in time");

pub async fn serve(
    listener: TcpListener,
    certificates: Certificates,
    clients: Option<ClientAuthority>,
    handler: Handler,
) {
    let tls = match acceptor(&certificates, clients) {
        Ok(tls) => tls,
        Err(error) => return tracing::error!(%error, "cannot set up TLS for the webhook"),
    };
    let server = Arc::new(Server { tls, handler, room: Semaphore::new(MAX_HELD_BYTES) });
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let server = server.clone();
                tokio::spawn(async move {
                    // Anyone can cause these, so they must not be able to flood the log.
                    if let Err(error) = server.converse(stream).await {
                        tracing::debug!(%peer, "a connection to the webhook failed: {error:#}");
                    }
                    drop(permit);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection to the webhook");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

fn acceptor(certificates: &Certificates, clients: Option<ClientAuthority>) -> Result<TlsAcceptor, rustls::Error> {
    let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |authority| authority.0);
    let mut config = ServerConfig::builder_with_provider(tls_provider())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(certificates.resolver());
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}

impl Server {
    async fn converse(&self, stream: TcpStream) -> anyhow::Result<()> {
        stream.set_nodelay(true)?;
        let stream = timeout(STEP_DEADLINE, self.tls.accept(stream)).await.context("no TLS handshake")??;
        let asked = Notify::new();
        let service = service_fn(|request| {
            asked.notify_one();
            async { Ok::<_, Infallible>(self.respond(request).await) }
        });
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(IDLE_DEADLINE).max_buf_size(MAX_HEAD_BYTES);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        // hyper has no deadline for a client that never reads its answer.
        let mut patience = STEP_DEADLINE;
        loop {
            tokio::select! {
                ended = &mut connection => return Ok(ended?),
                next = timeout(patience, asked.notified()) => next.context("no request")?,
            }
            patience = 2 * STEP_DEADLINE + VERDICT_DEADLINE + IDLE_DEADLINE;
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<String> {
        let (status, content_type, body) = match self.review(request).await {
            Ok(answer) => (StatusCode::OK, "application/json", answer.to_string()),
            Err((status, why)) => (status, "text/plain", format!("{why}\n")),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
        if status == StatusCode::METHOD_NOT_ALLOWED {
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
        }
        response
    }

    async fn review(&self, request: Request<Incoming>) -> Result<Value, Rejection> {
        let (head, body) = request.into_parts();
        if head.method != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "POST an AdmissionReview"));
        }
        // Room for the whole body is taken at once: half-read bodies could wait on each other for ever.
        let size = body.size_hint().upper().unwrap_or(MAX_BODY_BYTES as u64);
        let size = u32::try_from(size).ok().filter(|size| *size as usize <= MAX_BODY_BYTES).ok_or(TOO_LARGE)?;
        let _room = timeout(STEP_DEADLINE, self.room.acquire_many(size)).await.ok().and_then(Result::ok).ok_or(BUSY)?;
        let bytes = timeout(STEP_DEADLINE, read(body)).await;
        let bytes = bytes.map_err(|_| (StatusCode::REQUEST_TIMEOUT, "the body did not arrive in time"))??;
        let question = review::parse(&bytes).map_err(|why| (StatusCode::BAD_REQUEST, why))?;
        drop(bytes);
        let verdict = timeout(VERDICT_DEADLINE, (self.handler)(head.uri.path(), question.request)).await;
        Ok(review::answer(&question.uid, verdict.map_err(|_| BUSY)?))
    }
}

async fn read(mut body: Incoming) -> Result<Vec<u8>, Rejection> {
    let mut bytes = Vec::with_capacity(body.size_hint().lower() as usize);
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|_| (StatusCode::BAD_REQUEST, "the body was cut short"))?;
        let data = frame.into_data().unwrap_or_default();
        if bytes.len() + data.len() > MAX_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        bytes.extend_from_slice(&data);
    }
    Ok(bytes)
}
