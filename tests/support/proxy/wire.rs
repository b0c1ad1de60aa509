//! As much of HTTP/1.1 and of Kubernetes' paths as the proxy needs.

use std::fmt;
use std::io::{self, BufRead, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Write,
    Delete,
}

impl Verb {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::Delete)
    }
}

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub uri: String,
    /// Only those to pass on.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
    pub verb: Verb,
    /// Empty for discovery.
    pub resource: String,
    /// The same for a request and its retry, which may use another verb or resourceVersion.
    pub subject: String,
}

impl Request {
    pub fn read(client: &mut impl BufRead) -> Result<Self> {
        let mut lines = client.lines();
        let first = lines.next().context("the client has gone")??;
        let mut words = first.split(' ').map(str::to_owned);
        let (method, uri) = words.next().zip(words.next()).context("no request line")?;
        ensure!(uri.starts_with('/'), "only paths are served");
        let (mut headers, mut length) = (Vec::new(), 0);
        while let Some((name, value)) = lines.next().context("the client has gone")??.split_once(':') {
            match name.to_ascii_lowercase().as_str() {
                "content-length" => length = value.trim().parse()?,
                "transfer-encoding" => panic!("the proxy cannot read the chunked body of {first}"),
                "accept" | "content-type" | "user-agent" => headers.push((name.to_owned(), value.trim().to_owned())),
                _ => {}
            }
        }
        let mut body = vec![0; length];
        client.read_exact(&mut body)?;
        let (verb, resource, subject) = classify(&method, &uri);
        Ok(Self { method, uri, headers, body, verb, resource, subject })
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.uri)
    }
}

fn classify(method: &str, uri: &str) -> (Verb, String, String) {
    let (path, query) = uri.split_once('?').unwrap_or((uri, ""));
    let segments: Vec<_> = path.split('/').skip(if path.starts_with("/api/") { 3 } else { 4 }).collect();
    let (namespace, resource, is_named) = match segments[..] {
        ["namespaces", namespace, resource, ref rest @ ..] => (namespace, resource, !rest.is_empty()),
        [resource, ref rest @ ..] => ("", resource, !rest.is_empty()),
        [] => ("", "", true),
    };
    let verb = match method {
        "GET" if query.contains("watch=true") => Verb::Watch,
        "GET" if is_named => Verb::Get,
        "GET" => Verb::List,
        "DELETE" => Verb::Delete,
        _ => Verb::Write,
    };
    let selectors: String = query.split('&').filter(|parameter| parameter.contains("Selector=")).collect();
    let is_collection = matches!(verb, Verb::List | Verb::Watch);
    (verb, resource.to_owned(), format!("{resource} {namespace} {is_collection} {selectors}"))
}

pub struct Answer {
    pub code: u16,
    pub retry_after: Option<String>,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn failure(code: u16, reason: &str) -> Self {
        let retry_after = (code == 429).then(|| "1".to_owned());
        Self { code, retry_after, body: status(code, reason).to_string().into_bytes() }
    }

    pub fn send(&self, mut client: &TcpStream) -> io::Result<()> {
        let retry_after = self.retry_after.as_ref().map(|seconds| format!("Retry-After: {seconds}\r\n"));
        let head = head(self.code, &format!("{}Content-Length: {}", retry_after.unwrap_or_default(), self.body.len()));
        client.write_all(&[head.as_bytes(), &self.body].concat())
    }
}

pub fn status(code: u16, reason: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": reason,
        "message": format!("{reason}, injected by the proxy"),
    })
}

fn head(code: u16, headers: &str) -> String {
    format!("HTTP/1.1 {code} \r\nContent-Type: application/json\r\n{headers}\r\n\r\n")
}

pub fn start_stream(mut client: &TcpStream) -> io::Result<()> {
    client.write_all(head(200, "Transfer-Encoding: chunked").as_bytes())
}

/// An empty chunk ends the stream.
pub fn send_chunk(mut client: &TcpStream, text: &str) -> io::Result<()> {
    client.write_all(format!("{:x}\r\n{text}\r\n", text.len()).as_bytes())
}

/// Says nothing until the client gives up.
pub fn await_hang_up(mut client: &TcpStream) {
    io::copy(&mut client, &mut io::sink()).ok();
}
