//! What lies between a replica and the API server: delays, faults, and watches as streams.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http_body_util::{BodyExt, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::Frame;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tower::{BoxError, service_fn};

use super::{
    chance::millis_up_to,
    plane::{Actor, Plane},
    server::{Reply, Watch},
};
use crate::cluster::{Connection, PAGE_SIZE};

const LATENCY_MS: u64 = 4;
const SLOW_REPLY_MS: u64 = 6_000;
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(10);
/// The controller gives up on a call that gets no answer after this long.
const CLIENT_DEADLINE: Duration = Duration::from_secs(40);

/// Each strikes one of the controller's calls.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum CallFault {
    /// 429, with `Retry-After`.
    Throttle,
    ServerError,
    /// 409 for a write that the server never sees.
    Conflict,
    /// A write is carried out, and the connection breaks before the reply.
    LostReply,
    /// The reply to a read is held back, so it is stale when it arrives.
    SlowRead,
    CrashBefore,
    CrashAfter,
}

impl CallFault {
    fn can_strike(self, method: &str) -> bool {
        match self {
            Self::Conflict | Self::LostReply => method != "GET",
            Self::SlowRead => method == "GET",
            Self::Throttle | Self::ServerError | Self::CrashBefore | Self::CrashAfter => true,
        }
    }
}

/// Each strikes the open watches of one resource.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum WatchFault {
    /// Events are held back for so many seconds.
    Lag(u64),
    /// It stays open and silent until the client drops it.
    Stall,
    Break,
    /// Events are held back for so many seconds, and then it ends with 410.
    Expire(u64),
}

pub struct OpenWatch {
    pub replica: usize,
    watch: Watch,
    fault: Option<(WatchFault, Instant)>,
    wake: Arc<Notify>,
}

impl OpenWatch {
    pub fn resource(&self) -> &str {
        self.watch.request().resource()
    }

    pub fn is_faulty(&self) -> bool {
        self.fault.is_some()
    }

    pub fn wake(&self) {
        self.wake.notify_one();
    }

    pub fn strike(&mut self, fault: WatchFault) {
        self.fault = Some((fault, Instant::now()));
        self.wake();
    }
}

#[derive(Default)]
pub struct Network {
    /// Each with the number of calls that it lets pass first.
    pub faults: Vec<(CallFault, usize)>,
    pub watches: BTreeMap<u64, OpenWatch>,
    watches_opened: u64,
    /// The API server refuses connections.
    pub is_down: bool,
    /// By the replica's number. Each start is a replica of its own.
    pub replicas: Vec<Reach>,
    /// When the last call that is held back ends.
    pub last_slow_reply: Option<Instant>,
    /// An admission webhook never answers for the writes whose path holds this.
    pub hanging: Option<&'static str>,
    /// The conversion webhook is down for the kind whose paths hold this, so every call is told to come back later.
    pub broken: Option<&'static str>,
    /// Every call whose path holds one of these is forbidden.
    pub denied: &'static [&'static str],
}

#[derive(Default)]
pub struct Reach {
    pub has_crashed: bool,
    /// Its calls get no answer.
    pub is_cut_off: bool,
    pub crash: Arc<Notify>,
}

impl Network {
    fn note_slow_reply(&mut self, arrival: Instant) {
        self.last_slow_reply = self.last_slow_reply.max(Some(arrival));
    }

    fn take_fault(&mut self, method: &str) -> Option<CallFault> {
        let due = self.faults.iter().position(|(fault, spared)| *spared == 0 && fault.can_strike(method));
        self.faults.iter_mut().for_each(|(_, spared)| *spared = spared.saturating_sub(1));
        Some(self.faults.remove(due?).0)
    }
}

type Body = UnsyncBoxBody<Bytes, BoxError>;

/// One replica's way to the server.
#[derive(Clone)]
pub struct Wire {
    pub plane: Arc<Mutex<Plane>>,
    pub replica: usize,
}

impl Connection for Wire {
    fn open(self) -> kube::Result<kube::Client> {
        Ok(kube::Client::new(service_fn(move |request| self.clone().exchange(request)), "default"))
    }

    fn run_apart(&self, _: &str, task: BoxFuture<'static, ()>) -> std::io::Result<()> {
        tokio::spawn(task);
        Ok(())
    }
}

impl Wire {
    async fn exchange(self, request: http::Request<kube::client::Body>) -> Result<http::Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        // A server may send less than the limit, and this makes the few objects of a history span several pages.
        let (method, uri) =
            (head.method.as_str(), head.uri.to_string().replace(&format!("&limit={PAGE_SIZE}"), "&limit=8"));
        let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or(Value::Null);
        sleep(millis_up_to(LATENCY_MS)).await;
        if self.plane.lock().network.replicas[self.replica].is_cut_off {
            if !uri.contains("/leases") && !uri.contains("watch=true") {
                self.plane.lock().network.note_slow_reply(Instant::now() + CLIENT_DEADLINE);
            }
            std::future::pending::<()>().await;
        }
        if self.plane.lock().network.broken.is_some_and(|path| uri.contains(path)) {
            let mut response = respond(Reply::failure(429, "TooManyRequests", "conversion webhook failed"));
            // This tells it from flow control's answer, which is plain text.
            response.headers_mut().insert(http::header::CONTENT_TYPE, "application/json".parse()?);
            return Ok(response);
        }
        if self.plane.lock().network.denied.iter().any(|path| uri.contains(path)) {
            return Ok(respond(Reply::failure(403, "Forbidden", "it is forbidden")));
        }
        if uri.contains("watch=true") {
            return self.watch(&uri);
        }
        if method != "GET" && self.plane.lock().network.hanging.is_some_and(|path| uri.contains(path)) {
            sleep(WEBHOOK_TIMEOUT).await;
            return Ok(respond(Reply::failure(500, "InternalError", "failed calling webhook")));
        }
        let account = head.headers.get("Impersonate-User").map(|user| user.to_str()).transpose()?;
        let (reply, fault) =
            self.call(account.map_or(Actor::Replica(self.replica), Actor::Account), method, &uri, &body)?;
        let is_slow = fault == Some(CallFault::SlowRead);
        let arrival = Instant::now() + millis_up_to(if is_slow { SLOW_REPLY_MS } else { LATENCY_MS });
        if is_slow {
            self.plane.lock().network.note_slow_reply(arrival);
        }
        sleep_until(arrival).await;
        Ok(respond(reply))
    }

    fn check_connected(&self, plane: &Plane) -> Result<(), BoxError> {
        let is_broken = plane.network.is_down || plane.network.replicas[self.replica].has_crashed;
        if is_broken { Err("connection refused".into()) } else { Ok(()) }
    }

    fn call(
        &self,
        actor: Actor<'_>,
        method: &str,
        uri: &str,
        body: &Value,
    ) -> Result<(Reply, Option<CallFault>), BoxError> {
        let mut plane = self.plane.lock();
        self.check_connected(&plane)?;
        let fault = plane.network.take_fault(method);
        if let Some(fault) = fault {
            plane.note_fault(format_args!("{fault:?} for {method} {uri}"));
        }
        let reply = match fault {
            Some(CallFault::Throttle) => Reply::failure(429, "TooManyRequests", "try again later"),
            Some(CallFault::ServerError | CallFault::CrashBefore) => {
                Reply::failure(500, "InternalError", "etcd timed out")
            }
            Some(CallFault::Conflict) => Reply::failure(409, "Conflict", "the object has been modified"),
            _ => plane.call(actor, method, uri, body),
        };
        if matches!(fault, Some(CallFault::CrashBefore | CallFault::CrashAfter)) {
            plane.crash(self.replica);
        }
        if fault == Some(CallFault::LostReply) {
            plane.note_lost_reply();
            return Err("connection reset".into());
        }
        self.check_connected(&plane).map(|()| (reply, fault))
    }

    fn watch(self, uri: &str) -> Result<http::Response<Body>, BoxError> {
        let mut plane = self.plane.lock();
        self.check_connected(&plane)?;
        let watch = match plane.server.watch(uri) {
            Ok(watch) => watch,
            Err(refusal) => return Ok(respond(refusal)),
        };
        let end = Instant::now() + Duration::from_secs(watch.request().parameter("timeoutSeconds").parse()?);
        let (network, wake) = (&mut plane.network, Arc::new(Notify::new()));
        network.watches_opened += 1;
        let id = network.watches_opened;
        network.watches.insert(id, OpenWatch { replica: self.replica, watch, fault: None, wake: wake.clone() });
        drop(plane);
        let frames =
            futures::stream::unfold(Stream { wire: self, id, wake, end, has_ended: false }, async |mut stream| {
                let frame = stream.next_lines().await?.map(|lines| Frame::data(Bytes::from(lines)));
                Some((frame, stream))
            });
        Ok(http::Response::new(StreamBody::new(frames).boxed_unsync()))
    }
}

fn respond(reply: Reply) -> http::Response<Body> {
    let mut response = http::Response::builder().status(reply.code);
    if reply.code == 429 {
        response = response.header(http::header::RETRY_AFTER, "1");
    }
    let body = http_body_util::Full::new(Bytes::from(reply.body));
    response.body(body.map_err(|never| match never {}).boxed_unsync()).unwrap()
}

struct Stream {
    wire: Wire,
    id: u64,
    wake: Arc<Notify>,
    end: Instant,
    has_ended: bool,
}

enum Next {
    Send(Result<String, BoxError>),
    Wait(Option<Instant>),
}

impl Stream {
    async fn next_lines(&mut self) -> Option<Result<String, BoxError>> {
        while !self.has_ended {
            match self.poll() {
                Next::Send(lines) => return Some(lines),
                Next::Wait(until) => tokio::select! {
                    biased;
                    () = self.wake.notified() => sleep(millis_up_to(LATENCY_MS)).await,
                    () = sleep_until(until.unwrap_or(self.end)), if until.is_some() => {}
                },
            }
        }
        None
    }

    fn poll(&mut self) -> Next {
        let mut guard = self.wire.plane.lock();
        let connected = self.wire.check_connected(&guard);
        let Plane { network, server, .. } = &mut *guard;
        let open = network.watches.get_mut(&self.id).unwrap();
        match open.fault {
            _ if connected.is_err() || matches!(open.fault, Some((WatchFault::Break, _))) => {
                self.has_ended = true;
                return Next::Send(Err("connection reset".into()));
            }
            Some((WatchFault::Lag(seconds) | WatchFault::Expire(seconds), since)) => {
                let until = since + Duration::from_secs(seconds);
                if until > Instant::now() {
                    return Next::Wait(Some(until));
                }
                if matches!(open.fault.take(), Some((WatchFault::Expire(_), _))) {
                    open.watch.expire();
                }
            }
            Some(_) => return Next::Wait(None),
            None => {}
        }
        let lines = open.watch.take_events(&server.store);
        self.has_ended = open.watch.is_expired() || !server.serves(&open.watch);
        if !lines.is_empty() || self.has_ended {
            return Next::Send(Ok(lines));
        }
        self.has_ended = self.end <= Instant::now();
        if self.has_ended { Next::Send(Ok(open.watch.bookmark())) } else { Next::Wait(Some(self.end)) }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let network = &mut self.wire.plane.lock().network;
        // What it held back arrives on the watch that replaces it.
        if network.watches.remove(&self.id).is_some_and(|watch| watch.is_faulty()) {
            network.note_slow_reply(Instant::now());
        }
    }
}
