//! Serves `/metrics`, `/healthz` and `/readyz`.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{net::TcpListener, sync::Semaphore};

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);

pub trait Health: Send + Sync + 'static {
    fn is_stuck(&self) -> bool;
    fn is_ready(&self) -> bool;

    fn is_unauthorized(&self) -> bool;
    fn metrics(&self) -> prometheus::Result<String>;
}

pub async fn serve(listener: TcpListener, health: Arc<dyn Health>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let stream = match listener.accept().await {
            Ok((stream, _)) => stream,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        let health = health.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &*health))));
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            let _ = tokio::time::timeout(CONNECTION_DEADLINE, connection).await;
            drop(permit);
        });
    }
}

fn respond<B>(request: &Request<B>, health: &dyn Health) -> Response<String> {
    let (status, body) = match request.uri().path() {
        "/healthz" if health.is_stuck() => (StatusCode::SERVICE_UNAVAILABLE, "the work has stopped moving\n".into()),
        "/healthz" => (StatusCode::OK, "ok\n".into()),
        "/readyz" if health.is_unauthorized() => {
            (StatusCode::SERVICE_UNAVAILABLE, "the API server refuses our credentials: restart the Pod\n".into())
        }
        "/readyz" if health.is_ready() => (StatusCode::OK, "ok\n".into()),
        "/readyz" => (StatusCode::SERVICE_UNAVAILABLE, "caches are not synced yet\n".into()),
        "/metrics" => match health.metrics() {
            Ok(text) => (StatusCode::OK, text),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")),
        },
        _ => (StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz\n".into()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, http::HeaderValue::from_static(prometheus::TEXT_FORMAT));
    response
}
