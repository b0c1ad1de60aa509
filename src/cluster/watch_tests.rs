//! Following the kinds of an aggregated API that does less than the API server does.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use http::{Request, Response};
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::json;

use super::{
    Client, Connection, Form, RateLimit,
    watch::{Health, Update, follow},
};
use crate::{
    api::{resource::Resource, selection::Selection},
    message::Secrecy,
    telemetry::Metrics,
};

/// Its lists have this version, and it calls every watch too old.
#[derive(Clone)]
struct Aggregated(&'static str);

impl Connection for Aggregated {
    fn open(self) -> kube::Result<kube::Client> {
        let answer = move |request: Request<Body>| async move {
            let (code, body) = if request.uri().to_string().contains("watch=true") {
                (
                    410,
                    json!({"kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "too old"}),
                )
            } else {
                (200, json!({"metadata": {"resourceVersion": self.0}, "items": [{"metadata": {"name": "one"}}]}))
            };
            Ok::<_, Infallible>(
                Response::builder().status(code).body(Body::from(body.to_string().into_bytes())).unwrap(),
            )
        };
        Ok(kube::Client::new(tower::service_fn(answer), "default"))
    }

    fn run_apart(&self, _: &str, _: BoxFuture<'static, ()>) -> std::io::Result<()> {
        Err(std::io::ErrorKind::Unsupported.into())
    }
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_cannot_be_watched_is_polled_and_says_so() {
    for (version, words) in [("", "no resourceVersion"), ("7", "too old")] {
        let (limit, metrics) = (RateLimit { per_second: 100, burst: 100 }, Arc::new(Metrics::new().unwrap()));
        let client = Client::connect(Aggregated(version), limit, 60, metrics).unwrap();
        let seen = Arc::new(Mutex::new((0, Health::Starting)));
        let (sink, widgets) =
            (seen.clone(), Selection::all(&Resource::new("example.com/v1", "Widget", "widgets", true)));
        let _watch = follow(&client, widgets, Form::Whole, Secrecy::NONE, move |update| match update {
            Update::Listed => sink.lock().0 += 1,
            Update::Health(health) => sink.lock().1 = health,
            _ => {}
        });

        tokio::time::sleep(Duration::from_secs(300)).await;

        let (lists, health) = seen.lock().clone();
        assert!((10..30).contains(&lists), "{lists} lists");
        assert!(matches!(&health, Health::Polling(why) if why.in_full().contains(words)), "{health:?}");
    }
}
