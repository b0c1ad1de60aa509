//! Our own certificates, against a stand-in for an API server that holds one Secret.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, channel::mpsc};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{body::Frame, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    net::TcpListener,
    time::{sleep, timeout},
};

use crate::{
    cluster::{Client, RateLimit, Task},
    telemetry::Metrics,
    webhook::certificate::Certificates,
};

#[derive(Default)]
struct Store {
    secret: Option<Value>,
    version: u64,
    calls: usize,
    refusals_left: usize,
    watchers: Vec<mpsc::UnboundedSender<String>>,
}

impl Store {
    fn answer(&mut self, method: &str, query: &str, body: &[u8]) -> (u16, Value) {
        let failure = |code: u16| {
            let details = json!({"kind": "secrets", "name": "offshoot-webhook-tls"});
            (code, json!({"status": "Failure", "message": "no", "details": details}))
        };
        let sent: Value = serde_json::from_slice(body).unwrap_or_default();
        let version = |secret: &Value| secret["metadata"]["resourceVersion"].clone();
        self.calls += 1;
        match (method, self.secret.clone()) {
            _ if self.refusals_left > 0 => {
                self.refusals_left -= 1;
                failure(403)
            }
            ("GET", secret) if query.contains("fieldSelector") => {
                (200, json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": secret.as_slice()}))
            }
            ("GET", Some(secret)) => (200, secret),
            ("POST", None) => (201, self.store(sent)),
            ("PUT", Some(secret)) if version(&secret) == version(&sent) => (200, self.store(sent)),
            (_, Some(_)) => failure(409),
            (_, None) => failure(404),
        }
    }

    fn store(&mut self, mut secret: Value) -> Value {
        self.version += 1;
        secret["metadata"]["resourceVersion"] = self.version.to_string().into();
        if self.secret.is_none() {
            secret["metadata"]["uid"] = self.version.to_string().into();
        }
        self.announce("MODIFIED", &secret);
        self.secret.insert(secret).clone()
    }

    fn announce(&self, change: &str, secret: &Value) {
        for watcher in &self.watchers {
            // The type comes first, as from a real server: an object is only kept as text in that order.
            let _ = watcher.unbounded_send(format!("{{\"type\":\"{change}\",\"object\":{secret}}}\n"));
        }
    }
}

async fn api_server() -> (Client, Arc<Mutex<Store>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let store = Arc::new(Mutex::new(Store::default()));
    let shared = store.clone();
    let service = service_fn(move |request: Request<hyper::body::Incoming>| {
        let store = shared.clone();
        async move {
            let ((head, body), (sender, lines)) = (request.into_parts(), mpsc::unbounded());
            let (query, body) = (head.uri.query().unwrap_or_default(), body.collect().await.unwrap().to_bytes());
            let mut response = Response::builder();
            if query.contains("watch=true") {
                store.lock().watchers.push(sender);
            } else {
                let (status, answer) = store.lock().answer(head.method.as_str(), query, &body);
                sender.unbounded_send(answer.to_string()).unwrap();
                response = response.status(status);
            }
            response.body(StreamBody::new(lines.map(|line| Ok::<_, Infallible>(Frame::data(Bytes::from(line))))))
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    let limit = RateLimit { per_second: 1000, burst: 1000 };
    (
        Client::connect(crate::cluster::ApiServer::new(config).unwrap(), limit, 290, Arc::new(Metrics::new().unwrap()))
            .unwrap(),
        store,
    )
}

async fn own(client: &Client) -> Certificates {
    timeout(Duration::from_secs(20), Certificates::own(client, "offshoot", "offshoot.offshoot.svc")).await.unwrap()
}

fn bundle(certificates: &Certificates) -> String {
    certificates.authority().borrow().clone().unwrap()
}

async fn until(holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            sleep(Duration::from_millis(10)).await;
        }
    };
    timeout(Duration::from_secs(20), wait).await.unwrap();
}

#[tokio::test]
async fn replicas_share_one_secret_and_replace_it_when_it_is_deleted() {
    let (client, store) = api_server().await;
    store.lock().refusals_left = 2;
    let (one, other) = tokio::join!(own(&client), own(&client));
    let first = bundle(&one);
    assert_eq!((bundle(&other), store.lock().version), (first.clone(), 1));

    let calls = store.lock().calls;
    let _tasks = [&one, &other].map(|replica| Task::spawn(replica.clone().keep_current()));
    until(|| store.lock().watchers.len() == 2).await;
    sleep(Duration::from_millis(200)).await;
    assert_eq!(store.lock().calls, calls + 2, "one list each");

    let deleted = store.lock().secret.take().unwrap();
    store.lock().announce("DELETED", &deleted);
    until(|| bundle(&one) != first && bundle(&one) == bundle(&other)).await;
    let remade = store.lock().secret.clone().unwrap();
    assert!(bundle(&one).contains(&first));
    assert_eq!(remade["data"]["tls.crt"], deleted["data"]["tls.crt"]);
    assert_eq!(remade["metadata"]["labels"]["offshoot.dev/format"], "v1");
    assert_eq!(store.lock().version, 2);

    let mut damaged = remade.clone();
    damaged["data"]["tls.key"] = "AAAA".into();
    store.lock().store(damaged);
    until(|| store.lock().secret.as_ref().unwrap()["data"] == remade["data"]).await;
}

#[tokio::test]
async fn a_later_format_is_used_and_left_alone() {
    let (client, store) = api_server().await;
    let first = bundle(&own(&client).await);
    let mut later = store.lock().secret.clone().unwrap();
    later["metadata"]["labels"]["offshoot.dev/format"] = "v2".into();
    later["data"]["ca.key"].take();
    store.lock().store(later);
    assert_eq!((bundle(&own(&client).await), store.lock().version), (first, 2));
}
