//! Calls to servers that each test starts on loopback.

use futures::future::join_all;
use parking_lot::Mutex;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;

use super::{exchange::MAX_REPLY_BYTES, *};
use crate::cluster::{task::Task, tls_provider};

/// Gives every request the same answer, and leaves it to the client to hang up.
struct Server {
    url: String,
    /// One entry for each connection, in lower case.
    requests: Arc<Mutex<Vec<String>>>,
    _task: Task,
}

impl Server {
    async fn plain(answer: &str) -> Self {
        Self::start("127.0.0.1", None, Duration::ZERO, answer).await
    }

    async fn secure(answer: &str) -> (Self, String) {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        let builder = ServerConfig::builder_with_provider(tls_provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = builder.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        (Self::start("127.0.0.1", Some(Arc::new(config).into()), Duration::ZERO, answer).await, made.cert.pem())
    }

    async fn start(address: &str, tls: Option<TlsAcceptor>, delay: Duration, answer: &str) -> Self {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (requests, answer) = (Arc::new(Mutex::new(Vec::new())), answer.to_owned());
        let seen = requests.clone();
        let task = Task::spawn(async move {
            for place in 0.. {
                let (stream, _) = listener.accept().await.unwrap();
                seen.lock().push(String::new());
                let (seen, tls, answer) = (seen.clone(), tls.clone(), answer.clone());
                tokio::spawn(async move {
                    let note = |request| seen.lock()[place] = request;
                    match tls {
                        Some(tls) => respond(tls.accept(stream).await?, note, delay, &answer).await,
                        None => respond(stream, note, delay, &answer).await,
                    }
                });
            }
        });
        Self { url, requests, _task: task }
    }

    fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

async fn respond(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    note: impl FnOnce(String),
    delay: Duration,
    answer: &str,
) -> std::io::Result<()> {
    let mut request = String::new();
    while !request.ends_with(if request.starts_with("POST") { "}" } else { "\r\n\r\n" }) {
        request.push(stream.read_u8().await?.into());
    }
    note(request.to_lowercase());
    sleep(delay).await;
    stream.write_all(answer.as_bytes()).await?;
    stream.flush().await?;
    stream.read_u8().await.map(drop)
}

const FINE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";

fn redirect(status: u16, location: &str) -> String {
    format!("HTTP/1.1 {status} Moved\r\nlocation: {location}\r\ncontent-length: 0\r\n\r\n")
}

fn outbound() -> Outbound {
    Outbound::new(vec!["127.0.0.1".parse().unwrap()])
}

fn get(url: &str) -> Request<'_> {
    Request { url, headers: &[], ca_bundle: None, body: None }
}

fn headers(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect()
}

/// Taking the call as `Send` proves that it is.
async fn outcome(call: impl Future<Output = Result<Reply, CallError>> + Send) -> String {
    match call.await {
        Ok(Reply { status, body }) => format!("{status} {body}"),
        Err(CallError::Refused(why)) => format!("refused: {why}"),
        Err(CallError::Unreachable(why)) => format!("unreachable: {why}"),
    }
}

#[track_caller]
fn assert_starts(text: &str, start: &str) {
    assert!(text.starts_with(start) && !text.contains("s3cret"), "{text}");
}

#[tokio::test]
async fn a_get_carries_no_credentials() {
    let server = Server::plain(FINE).await;
    assert_eq!(outcome(outbound().call(get(&format!("{}/a?b=c", server.url)))).await, "200 {}");
    let (host, version) = (server.url.trim_start_matches("http://"), env!("CARGO_PKG_VERSION"));
    let whole = format!(
        "get /a?b=c http/1.1\r\nhost: {host}\r\nconnection: close\r\nuser-agent: offshoot/{version}\r\naccept: */*\r\n\r\n"
    );
    assert_eq!(server.requests(), [whole]);
}

#[tokio::test]
async fn a_post_carries_json_and_the_policys_headers() {
    let server = Server::plain("HTTP/1.1 418 Teapot\r\ncontent-length: 2\r\n\r\nno").await;
    let headers = headers(&[("X-Team", "a"), ("X-Team", "b\n"), ("Content-Length", "1"), ("Host", "other")]);
    let url = server.url.replace("//", "//me:%40@");
    let request = Request { headers: &headers, body: Some(r#"{"a":1}"#), ..get(&url) };
    assert_eq!(outcome(outbound().call(request)).await, "418 no");
    let seen = &server.requests()[0];
    for part in ["post / ", "x-team: a\r\nx-team: b\r\n", "type: application/json", "length: 7", "basic bwu6qa=="] {
        assert!(seen.contains(part), "{part}: {seen}");
    }
    assert!(seen.ends_with(r#"{"a":1}"#) && !seen.contains("other"), "{seen}");
}

#[tokio::test]
async fn bad_input_is_refused_unquoted_and_unsent() {
    let server = Server::plain(FINE).await;
    let (bad_name, bad_value) = (headers(&[("s3cret name", "a")]), headers(&[("a", "s3cret\r\nb: c")]));
    let other_scheme = format!("{}/s3cret", server.url.replace("http", "ftp"));
    for request in [
        get(&other_scheme),
        get(&format!("{}/s3cret/../a", server.url)),
        get(&format!("{}/s3cret/%2E%2e", server.url)),
        Request { headers: &bad_name, ..get(&server.url) },
        Request { headers: &bad_value, ..get(&server.url) },
        Request { ca_bundle: Some("s3cret"), ..get(&server.url) },
    ] {
        assert_starts(&outcome(outbound().call(request)).await, "refused: ");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn only_the_right_bundle_is_trusted() {
    let ((server, right), (_, wrong)) = (Server::secure(FINE).await, Server::secure(FINE).await);
    let (outbound, url) = (outbound(), format!("{}/s3cret", server.url));
    let call = |ca_bundle| outcome(outbound.call(Request { ca_bundle, ..get(&url) }));
    assert_eq!(call(Some(&right)).await, "200 {}");
    let distrusted = call(Some(&wrong)).await;
    assert_starts(&distrusted, "unreachable: cannot set up TLS with 127.0.0.1");
    assert!(distrusted.contains("caBundle"), "{distrusted}");
    assert_starts(&call(None).await, "unreachable: ");
}

#[tokio::test]
async fn replies_are_capped() {
    let chunked = |size: usize| {
        format!("HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n{size:x}\r\n{}\r\n", "x".repeat(size))
    };
    let declared = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", MAX_REPLY_BYTES + 1);
    // Neither of these ever ends.
    for answer in [declared, chunked(MAX_REPLY_BYTES + 1)] {
        let server = Server::plain(&answer).await;
        assert_starts(&outcome(outbound().call(get(&server.url))).await, "refused: the reply of 127.0.0.1 is larger");
    }
    let server = Server::plain(&(chunked(MAX_REPLY_BYTES) + "0\r\n\r\n")).await;
    assert_eq!(outbound().call(get(&server.url)).await.unwrap().body.len(), MAX_REPLY_BYTES);
}

#[tokio::test]
async fn one_deadline_covers_head_body_and_redirects() {
    let outbound = Outbound { deadline: Duration::from_millis(250), ..outbound() };
    for answer in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\n{", &redirect(302, "/again")] {
        let server = Server::start("127.0.0.1", None, Duration::from_millis(100), answer).await;
        let late = outcome(outbound.call(get(&format!("{}/s3cret", server.url)))).await;
        assert_eq!(late, "unreachable: 127.0.0.1 did not answer within 250ms");
    }
}

#[tokio::test]
async fn waiting_for_a_slot_costs_no_time() {
    let server = Server::plain(FINE).await;
    let outbound = Outbound { deadline: Duration::from_secs(1), ..outbound() };
    let taken = join_all((0..slots::PER_HOST).map(|_| outbound.slots.take("127.0.0.1"))).await;
    let release = async {
        sleep(outbound.deadline + Duration::from_millis(100)).await;
        assert!(server.requests().is_empty());
        drop(taken);
    };
    assert_eq!(tokio::join!(outcome(outbound.call(get(&server.url))), release).0, "200 {}");
}

#[tokio::test]
async fn loopback_is_refused_by_default() {
    let server = Server::plain(FINE).await;
    let refusal = outcome(Outbound::new(Vec::new()).call(get(&format!("{}/s3cret", server.url)))).await;
    assert_starts(&refusal, "refused: 127.0.0.1 has a loopback address");
    assert!(refusal.contains("--allow-service-addresses"));
    sleep(Duration::from_millis(50)).await;
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn names_and_other_spellings_of_an_address_pass_the_guard() {
    let server = Server::plain(FINE).await;
    for host in ["localhost", "2130706433", "0x7f.1", "127.0.0.1.", "[::ffff:127.0.0.1]"] {
        let refusal = outcome(Outbound::new(Vec::new()).call(get(&server.url.replace("127.0.0.1", host)))).await;
        assert!(refusal.starts_with("refused: ") && refusal.contains("has a loopback address"), "{host}: {refusal}");
    }
    assert!(server.requests().is_empty());
}

#[tokio::test]
async fn a_name_leads_only_to_the_address_that_was_permitted() {
    let server = Server::plain(FINE).await;
    let address = server.url.trim_start_matches("http://").parse().unwrap();
    let named = server.url.replace("127.0.0.1", "service.invalid");
    let message = Message::new(&get(&named)).unwrap();
    let answer = exchange::send(&message, &message.target.url().unwrap(), &[address], &trust::nobody().unwrap()).await;
    assert!(matches!(answer, Ok(HopOutcome::Reply(Reply { status: 200, .. }))));
    assert!(server.requests()[0].contains("host: service.invalid:"));
}

#[tokio::test]
async fn a_redirect_passes_the_guard_again() {
    let guarded = Server::start("127.0.0.2", None, Duration::ZERO, FINE).await;
    let server = Server::plain(&redirect(302, &guarded.url)).await;
    assert_starts(&outcome(outbound().call(get(&server.url))).await, "refused: 127.0.0.2 has a loopback address");
    sleep(Duration::from_millis(50)).await;
    assert!(guarded.requests().is_empty());
}

#[tokio::test]
async fn another_origin_gets_none_of_the_policys_headers() {
    let headers = headers(&[("Authorization", "s3cret"), ("X-Key", "s3cret")]);
    for (status, start) in [(303, "get /next "), (307, "post /next ")] {
        let other = Server::plain(FINE).await;
        let server = Server::plain(&redirect(status, &format!("{}/next", other.url))).await;
        let request = Request { headers: &headers, body: Some("{}"), ..get(&server.url) };
        assert_eq!(outcome(outbound().call(request)).await, "200 {}");
        assert_starts(&other.requests()[0], start);
    }
}

#[tokio::test]
async fn five_redirects_are_followed_and_the_same_origin_keeps_the_headers() {
    let (server, headers) = (Server::plain(&redirect(302, "/again")).await, headers(&[("X-Key", "s3cret")]));
    let refusal = outcome(outbound().call(Request { headers: &headers, ..get(&server.url) })).await;
    assert_starts(&refusal, "refused: the service redirects more than 5 times");
    assert_eq!(server.requests().iter().filter(|request| request.contains("s3cret")).count(), 6);
}

#[tokio::test]
async fn https_never_redirects_to_http() {
    let plain = Server::plain(FINE).await;
    let (server, pem) = Server::secure(&redirect(302, &plain.url)).await;
    let refusal = outcome(outbound().call(Request { ca_bundle: Some(&pem), ..get(&server.url) })).await;
    assert_eq!(refusal, "refused: 127.0.0.1 redirects to a URL that drops https for http");
    assert!(plain.requests().is_empty());
}
