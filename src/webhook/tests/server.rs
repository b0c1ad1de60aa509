//! The server and a mounted folder, through a TLS client on loopback.

use std::{fs, io, net::SocketAddr, path::Path, sync::Arc, time::Duration};

use futures::FutureExt;
use rcgen::{CertifiedKey, KeyPair};
use rustls::{ClientConfig, RootCertStore, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::fresh;
use crate::{
    cluster::tls_provider,
    webhook::{
        certificate::Certificates,
        material::{Material, to_pem},
        server::{ClientAuthority, Handler, MAX_BODY_BYTES, ReviewResponse, serve},
    },
};

type Caller = CertifiedKey<KeyPair>;

struct Webhook {
    address: SocketAddr,
    trusted: Material,
    certificates: Certificates,
    folder: TempDir,
}

fn mount(folder: &Path) -> Material {
    let material = fresh("127.0.0.1", jiff::Timestamp::now().as_second());
    fs::write(folder.join("ca.crt"), to_pem(&material.authorities)).unwrap();
    fs::write(folder.join("tls.crt"), &material.serving.certificate).unwrap();
    fs::write(folder.join("tls.key"), &material.serving.key).unwrap();
    material
}

impl Webhook {
    async fn start(only: Option<&Caller>) -> Self {
        let folder = TempDir::new().unwrap();
        let trusted = mount(folder.path());
        let certificates = Certificates::mounted(folder.path()).unwrap();
        let clients = only.map(|caller| {
            fs::write(folder.path().join("clients"), caller.cert.pem()).unwrap();
            ClientAuthority::read(&folder.path().join("clients")).unwrap()
        });
        let handler: Handler = Arc::new(|path, request| {
            let refusal = request["refuse"].as_str().map(Into::into);
            std::future::ready(ReviewResponse { refusal, warnings: vec![format!("asked at\r\n  {path}\n")] }).boxed()
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(serve(listener, certificates.clone(), clients, handler));
        Self { address, trusted, certificates, folder }
    }

    async fn send(&self, caller: Option<&Caller>, text: &str) -> io::Result<TlsStream<TcpStream>> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(self.trusted.authorities.clone());
        let builder = ClientConfig::builder_with_provider(tls_provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let config = match caller {
            None => builder.with_no_client_auth(),
            Some(Caller { cert, signing_key }) => {
                let key = PrivateKeyDer::Pkcs8(signing_key.serialize_der().into());
                builder.with_client_auth_cert(vec![cert.der().clone()], key).unwrap()
            }
        };
        let stream = TcpStream::connect(self.address).await?;
        let mut stream = TlsConnector::from(Arc::new(config)).connect(self.address.ip().into(), stream).await?;
        stream.write_all(text.as_bytes()).await?;
        stream.flush().await?;
        Ok(stream)
    }

    async fn ask(&self, caller: Option<&Caller>, text: &str) -> String {
        match self.send(caller, text).await {
            Ok(stream) => rest_of(stream).await,
            Err(_) => String::new(),
        }
    }
}

/// Empty if the server hangs up without an answer.
async fn rest_of(mut stream: impl AsyncReadExt + Unpin) -> String {
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8(answer).unwrap()
}

fn head(framing: &str) -> String {
    format!("POST /policies?timeout=10s HTTP/1.1\r\nhost: webhook\r\nconnection: close\r\n{framing}\r\n\r\n")
}

fn post(body: &str) -> String {
    head(&format!("content-length: {}", body.len())) + body
}

fn review(request: Value) -> String {
    post(&json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request}).to_string())
}

fn status(answer: &str) -> &str {
    answer.split(' ').nth(1).unwrap_or("none")
}

#[tokio::test]
async fn verdicts_carry_the_uid_and_warnings() {
    let webhook = Webhook::start(None).await;
    let (warnings, refusal) = (["asked at /policies"], json!({"status": "Failure", "code": 400, "message": "no"}));
    for (request, response) in [
        (json!({"uid": "a"}), json!({"uid": "a", "allowed": true, "warnings": warnings})),
        (
            json!({"uid": "b", "refuse": "no"}),
            json!({"uid": "b", "allowed": false, "warnings": warnings, "status": refusal}),
        ),
    ] {
        let answer = webhook.ask(None, &review(request)).await;
        let body: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
        assert_eq!(body, json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}));
    }
}

#[tokio::test]
async fn a_connection_serves_many_reviews() {
    let (webhook, last) = (Webhook::start(None).await, review(json!({"uid": "a"})));
    let answers = webhook.ask(None, &(last.replace("connection: close\r\n", "") + &last)).await;
    assert_eq!(answers.matches("200 OK").count(), 2);
}

#[tokio::test]
async fn bad_requests_are_rejected_unquoted() {
    let (webhook, excess) = (Webhook::start(None).await, MAX_BODY_BYTES + 1);
    for (request, expected) in [
        (post("").replace("POST", "GET"), "405"),
        (post("s3cret"), "400"),
        (post(r#"["s3cret"]"#), "400"),
        (post(&"[".repeat(100_000)), "400"),
        (review(json!("s3cret")), "400"),
        (review(json!({"uid": 1})), "400"),
        (review(json!({"uid": "a"})).replace("/v1", "/v2"), "400"),
        (head(&format!("content-length: {excess}")), "413"),
        (head("transfer-encoding: chunked") + &format!("{excess:x}\r\n{}", " ".repeat(excess)), "413"),
    ] {
        let answer = webhook.ask(None, &request).await;
        assert!(status(&answer) == expected && !answer.contains("s3cret"), "{request:.200}: {answer}");
    }
}

#[tokio::test]
async fn stalled_clients_are_cut_off() {
    let webhook = Webhook::start(None).await;
    let no_handshake = TcpStream::connect(webhook.address).await.unwrap();
    let no_head = webhook.send(None, "POST /").await.unwrap();
    let no_body = webhook.send(None, &head("content-length: 9")).await.unwrap();
    sleep(Duration::from_millis(100)).await;
    skip(Duration::from_secs(10)).await;
    let all = async { tokio::join!(rest_of(no_handshake), rest_of(no_head), rest_of(no_body)) };
    let answers = timeout(Duration::from_secs(5), all).await.unwrap();
    assert_eq!([status(&answers.0), status(&answers.1), status(&answers.2)], ["none", "none", "408"]);
}

#[tokio::test]
async fn a_body_waits_for_room() {
    let webhook = Webhook::start(None).await;
    let largest = head(&format!("content-length: {MAX_BODY_BYTES}"));
    let held = (webhook.send(None, &largest).await, webhook.send(None, &largest).await);
    sleep(Duration::from_millis(100)).await;
    let (started, pause, request) = (Instant::now(), Duration::from_millis(300), review(json!({"uid": "a"})));
    let ask = async { (webhook.ask(None, &request).await, started.elapsed()) };
    let ((answer, waited), ()) = tokio::join!(ask, sleep(pause).map(|()| drop(held)));
    assert!(status(&answer) == "200" && waited >= pause, "{waited:?}: {answer}");
}

#[tokio::test]
async fn only_the_client_authoritys_callers_are_served() {
    let [known, unknown] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["caller".to_owned()]).unwrap());
    let webhook = Webhook::start(Some(&known)).await;
    for (caller, expected) in [(Some(&known), "200"), (Some(&unknown), "none"), (None, "none")] {
        assert_eq!(status(&webhook.ask(caller, &review(json!({"uid": "a"}))).await), expected);
    }
    let error = ClientAuthority::read(&webhook.folder.path().join("tls.key")).err().unwrap();
    assert!(error.to_string().contains("tls.key is not a list of certificates"), "{error}");
}

#[tokio::test]
async fn a_mounted_certificate_is_swapped_once_it_is_whole() {
    let (mut webhook, request) = (Webhook::start(None).await, review(json!({"uid": "a"})));
    let mut authority = webhook.certificates.authority();
    tokio::spawn(webhook.certificates.clone().keep_current());
    fs::write(webhook.folder.path().join("tls.key"), "half written").unwrap();
    skip(Duration::from_secs(6)).await;
    assert_eq!(status(&webhook.ask(None, &request).await), "200");
    assert!(!authority.has_changed().unwrap());

    let next = mount(webhook.folder.path());
    skip(Duration::from_secs(6)).await;
    authority.changed().await.unwrap();
    assert_eq!(*authority.borrow(), Some(to_pem(&next.authorities)));
    assert_eq!(status(&webhook.ask(None, &request).await), "none");
    webhook.trusted = next;
    assert_eq!(status(&webhook.ask(None, &request).await), "200");
    skip(Duration::from_secs(6)).await;
    assert!(!authority.has_changed().unwrap());
}

#[test]
fn a_bad_folder_is_reported_by_file() {
    let folder = TempDir::new().unwrap();
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (file, content, expected) in [
        ("tls.crt", None, "tls.crt cannot be read"),
        ("tls.crt", Some("text"), "tls.crt is not a list of PEM certificates"),
        ("tls.key", Some("text"), "tls.key is not an unencrypted PEM key"),
        ("tls.key", Some(&other_key), "tls.key is not the key of tls.crt"),
        ("ca.crt", Some("text"), "ca.crt is not a list of PEM certificates"),
        ("ca.crt", Some(""), "authority None"),
        ("ca.crt", None, "authority None"),
    ] {
        mount(folder.path());
        let path = folder.path().join(file);
        content.map_or_else(|| fs::remove_file(&path), |content| fs::write(&path, content)).unwrap();
        let outcome = match Certificates::mounted(folder.path()) {
            Ok(certificates) => format!("authority {:?}", *certificates.authority().borrow()),
            Err(error) => error.to_string(),
        };
        assert!(outcome.contains(expected), "{outcome}");
    }
}

/// The clock runs again afterwards: a paused one would leap over every wait for the network.
async fn skip(time: Duration) {
    tokio::time::pause();
    sleep(time).await;
    tokio::time::resume();
}
