//! The layer under every call, the watchers' too: rate limit, leadership, deadline, `Retry-After` and metrics.

use std::{sync::Arc, time::Duration};

use http::{
    Method, Request, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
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

pub fn wrap(direct: kube::Client, limiter: Arc<Limiter>, metrics: Arc<Metrics>) -> kube::Client {
    let namespace = direct.default_namespace().to_owned();
    let service = service_fn(move |request: Request<Body>| {
        let (direct, limiter, metrics) = (direct.clone(), limiter.clone(), metrics.clone());
        async move {
            let verb = verb(&request);
            let term = request.extensions().get::<Option<Term>>().cloned().flatten();
            let call = (request.method().clone(), request.uri().path().to_owned());
            limiter.wait_if_delayed(&call).await;
            wait_for_turn(&limiter, term.filter(|_| request.method() != Method::GET)).await;
            let (started, pulse) = (Instant::now(), (verb == "watch").then(|| metrics.new_watch()));
            let reply = timeout(DEADLINE, direct.send(request)).await;
            let reply = reply.map_err(|_| BoxError::from("the API server did not answer in time"));
            let response = reply.and_then(|response| Ok(response?));
            let code = response.as_ref().ok().map(Response::status);
            metrics.api_calls.with_label_values(&[verb, code.as_ref().map_or("0", StatusCode::as_str)]).inc();
            if let Some(code) = code.filter(|code| code.is_success() || *code == StatusCode::UNAUTHORIZED) {
                metrics.unauthorized.set((!code.is_success()).into());
            }
            metrics.api_call_seconds.observe(started.elapsed().as_secs_f64());
            match response
                .as_ref()
                .ok()
                .and_then(|response| Some((retry_after(response)?, is_from_flow_control(response))))
            {
                Some((pause, true)) => limiter.pause(pause),
                Some((pause, false)) => limiter.delay(call, pause),
                None => {}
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

/// Flow control answers in plain text. A `Status` comes from one kind's own handler, as while its storage is not ready.
fn is_from_flow_control(response: &Response<Body>) -> bool {
    let is_status =
        response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"));
    response.status() == StatusCode::TOO_MANY_REQUESTS && !is_status
}

fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    (!response.status().is_success()).then(|| Duration::from_secs(seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_flow_controls_retry_after_holds_up_other_calls() {
        for (code, content_type, wait_of_others) in
            [(429, "text/plain", 7), (429, "application/json", 0), (503, "text/plain", 0)]
        {
            let server = service_fn(move |request: Request<Body>| async move {
                let response = Response::builder().status(if request.uri() == "/broken" { code } else { 200 });
                response.header(RETRY_AFTER, "7").header(CONTENT_TYPE, content_type).body(Body::empty())
            });
            let limiter = Arc::new(Limiter::new(100, 100));
            let client = wrap(kube::Client::new(server, "default"), limiter, Arc::new(Metrics::new().unwrap()));
            let (began, mut seconds) = (Instant::now(), Vec::new());
            for path in ["/broken", "/other", "/broken"] {
                client.send(Request::get(path).body(Body::empty()).unwrap()).await.unwrap();
                seconds.push(began.elapsed().as_secs());
            }
            assert_eq!(seconds, [0, wait_of_others, 7], "{code} {content_type}");
        }
    }
}
