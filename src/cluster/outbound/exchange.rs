//! One request and its answer, on a connection of their own.

use std::{error::Error, io, net::SocketAddr, time::Duration};

use http::{HeaderValue, Response, StatusCode, header::LOCATION};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::{
    body::{Body, Incoming},
    client::conn::http1,
};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpStream, lookup_host},
    time::timeout,
};
use tokio_rustls::TlsConnector;

use super::{Failure, Reply, message::Message, target::Origin};
use crate::cluster::task::Task;

pub const MAX_REPLY_BYTES: usize = 2_000_000;
/// How long a silent address may keep the host's next one from being tried.
const PATIENCE: Duration = Duration::from_secs(3);

pub enum Answer {
    Reply(Reply),
    Redirect { status: StatusCode, location: HeaderValue },
}

pub async fn resolve(Origin { host, port, .. }: &Origin) -> Result<Vec<SocketAddr>, Failure> {
    let found = lookup_host((host.as_str(), *port)).await;
    found.map(Iterator::collect).map_err(|error| failed("cannot resolve", host, &error))
}

/// Takes addresses, not a name, so that a second lookup cannot get past the guard.
pub async fn send(
    message: &Message<'_>,
    addresses: &[SocketAddr],
    tls: Option<&TlsConnector>,
) -> Result<Answer, Failure> {
    let host = &message.target.origin.host;
    let stream = connect(addresses).await.map_err(|error| failed("cannot connect to", host, &error))?;
    let Some(tls) = tls else { return converse(stream, message).await };
    let name = ServerName::try_from(host.clone());
    let name = name.map_err(|_| Failure::Refused(format!("{host} is not a name that a certificate can have")))?;
    let stream = tls.connect(name, stream).await.map_err(|error| {
        let cause = error.get_ref().and_then(|cause| cause.downcast_ref());
        let is_distrusted = matches!(cause, Some(rustls::Error::InvalidCertificate(_)));
        let remedy = if is_distrusted { "; check its certificate and the call's caBundle" } else { "" };
        Failure::Unreachable(format!("cannot set up TLS with {host}: {error}{remedy}"))
    })?;
    converse(stream, message).await
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let (last, others) = addresses.split_last().ok_or_else(|| io::Error::other("it has no address"))?;
    for address in others {
        if let Ok(Ok(stream)) = timeout(PATIENCE, TcpStream::connect(*address)).await {
            return Ok(stream);
        }
    }
    TcpStream::connect(*last).await
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    message: &Message<'_>,
) -> Result<Answer, Failure> {
    let host = &message.target.origin.host;
    let no_answer = |error: hyper::Error| failed("no answer from", host, &error);
    let (mut sender, connection) = http1::handshake(TokioIo::new(stream)).await.map_err(no_answer)?;
    // Its errors reach us through the response.
    let _connection = Task::spawn(async move { drop(connection.await) });
    let response = sender.send_request(message.to_http()?).await.map_err(no_answer)?;
    let status = response.status();
    match response.headers().get(LOCATION).cloned() {
        Some(location) if matches!(status.as_u16(), 301..=303 | 307 | 308) => Ok(Answer::Redirect { status, location }),
        _ => read(response, host).await.map(Answer::Reply),
    }
}

async fn read(response: Response<Incoming>, host: &str) -> Result<Reply, Failure> {
    let too_large =
        || Failure::Refused(format!("the reply of {host} is larger than {MAX_REPLY_BYTES} bytes: ask for less"));
    let (status, body) = (response.status().as_u16(), response.into_body());
    if body.size_hint().lower() > MAX_REPLY_BYTES as u64 {
        return Err(too_large());
    }
    // Copied as they come, because a list of tiny chunks would weigh far more than its bytes.
    let (mut body, mut bytes) = (Limited::new(body, MAX_REPLY_BYTES), Vec::new());
    while let Some(frame) = body.frame().await {
        match frame {
            Ok(frame) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
            Err(error) if error.is::<LengthLimitError>() => return Err(too_large()),
            Err(error) => return Err(failed("no whole answer from", host, &*error)),
        }
    }
    Ok(Reply { status, body: String::from_utf8_lossy(&bytes).into_owned() })
}

fn failed(what: &str, host: &str, error: &(dyn Error + 'static)) -> Failure {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
    Failure::Unreachable(format!("{what} {host}: {cause}"))
}
