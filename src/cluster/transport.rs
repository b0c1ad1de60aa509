//! The layer under every call, the watchers' too: rate limit, leadership, deadline, `Retry-After` and metrics.

use std::{sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use http_body_util::BodyExt;
use kube::client::Body;
use tokio::time::{Instant, timeout};
use tower::{BoxError, service_fn};

use super::{limiter::Limiter, term::Term};
use crate::telemetry::Metrics;

/// Longer than the 30 seconds that the server gives an admission webhook, so that its own error reaches us.
pub const DEADLINE: Duration = Duration::from_secs(40);

#[derive(Debug, Clone, Copy)]
pub struct RateLimit {
    pub per_second: u32,
    pub burst: u32,
}

/// The verb to count a call under, where the method does not tell.
#[derive(Clone, Copy)]
pub struct Verb(pub &'static str);

pub fn wrap(direct: kube::Client, limit: RateLimit, metrics: Arc<Metrics>) -> kube::Client {
    let namespace = direct.default_namespace().to_owned();
    let limiter = Arc::new(Limiter::new(limit.per_second, limit.burst));
    let service = service_fn(move |request: Request<Body>| {
        let (direct, limiter, metrics) = (direct.clone(), limiter.clone(), metrics.clone());
        async move {
            let verb = verb(&request);
            let term = request.extensions().get::<Option<Term>>().cloned().flatten();
            wait_for_turn(&limiter, term.filter(|_| request.method() != Method::GET)).await;
            let (started, pulse) = (Instant::now(), (verb == "watch").then(|| metrics.new_watch()));
            let reply = timeout(DEADLINE, direct.send(request)).await;
            let reply = reply.map_err(|_| BoxError::from("the API server did not answer in time"));
            let response = reply.and_then(|response| Ok(response?));
            let code = response.as_ref().ok().map(Response::status);
            metrics.api_calls.with_label_values(&[verb, code.as_ref().map_or("0", StatusCode::as_str)]).inc();
            metrics.api_call_seconds.observe(started.elapsed().as_secs_f64());
            if let Some(pause) = response.as_ref().ok().and_then(retry_after) {
                limiter.pause(pause);
            }
            let note_sign_of_life = move |frame| {
                pulse.iter().for_each(|pulse| pulse.beat());
                frame
            };
            response.map(|response| response.map(|body| body.map_frame(note_sign_of_life)))
        }
    });
    kube::Client::new(service, namespace)
}

/// Leadership is tested last, because it can lapse while a write waits for the limit.
async fn wait_for_turn(limiter: &Limiter, term: Option<Term>) {
    limiter.acquire().await;
    while let Some(term) = term.as_ref().filter(|term| !term.may_write()) {
        term.writable().await;
        limiter.acquire().await;
    }
}

fn verb(request: &Request<Body>) -> &'static str {
    match request.extensions().get::<Verb>() {
        Some(verb) => verb.0,
        None if request.uri().query().is_some_and(|query| query.contains("watch=true")) => "watch",
        None if request.uri().query().is_some() => "list",
        None => "get",
    }
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    (!response.status().is_success()).then(|| Duration::from_secs(seconds))
}
