//! Serves one connection: passes each request on, or spoils it.

use std::io::{BufReader, ErrorKind};
use std::net::TcpStream;
use std::thread::sleep;

use anyhow::{Result, anyhow, bail};
use ureq::Body;
use ureq::http::{self, Response};

use super::fault::Fault;
use super::state::Treatment;
use super::wire::{self, Answer, Request, Verb};
use super::{Shared, kill, watch};

/// Ends with an error when the connection has to close.
pub fn serve(shared: &Shared, client: &TcpStream) -> Result<()> {
    client.set_nodelay(true)?;
    let mut reader = BufReader::new(client);
    loop {
        let request = Request::read(&mut reader)?;
        let mut state = shared.state.lock();
        // A killed process leaves requests in its sockets, and a busy machine reads them after the tripwire is gone.
        let is_dead = state.has_killed && has_hung_up(client)?;
        let treatment = (!is_dead).then(|| state.admit(&request));
        drop(state);
        let outcome = match treatment {
            None => Err(anyhow!("the client is dead")),
            Some(Treatment::Relay(fault)) => relay(shared, client, &request, fault),
            Some(Treatment::RelayAndKill) => relay_and_kill(shared, &request),
            Some(Treatment::Swallow) => {
                wire::await_hang_up(client);
                Ok(())
            }
        };
        outcome.inspect_err(|_| shared.state.lock().note_failure(&request))?;
    }
}

fn has_hung_up(client: &TcpStream) -> Result<bool> {
    client.set_nonblocking(true)?;
    let next = client.peek(&mut [0]);
    client.set_nonblocking(false)?;
    Ok(next.map_or_else(|error| error.kind() != ErrorKind::WouldBlock, |bytes| bytes == 0))
}

fn relay(shared: &Shared, client: &TcpStream, request: &Request, fault: Option<Fault>) -> Result<()> {
    if let Some(fault) = fault.filter(|fault| !fault.is_of_watches()) {
        shared.state.lock().note_fired(fault, request);
    }
    match fault {
        Some(Fault::Throttle) => return Ok(Answer::failure(429, "TooManyRequests").send(client)?),
        Some(Fault::ServerError(code)) => return Ok(Answer::failure(code, "InternalError").send(client)?),
        Some(Fault::Conflict) => return Ok(Answer::failure(409, "Conflict").send(client)?),
        _ => {}
    }
    let mut response = forward(shared, request)?;
    let code = response.status().as_u16();
    if request.verb == Verb::Watch && code == 200 {
        return watch::stream(shared, client, request, response.into_body(), fault);
    }
    let retry_after = response.headers().get("Retry-After").and_then(|value| value.to_str().ok()).map(str::to_owned);
    let body = response.body_mut().with_config().limit(u64::MAX).read_to_vec()?;
    // What an API server says while it starts.
    if matches!(code, 401 | 403 | 410 | 429 | 500..) {
        shared.state.lock().note_failure(request);
    }
    match fault {
        Some(Fault::LostReply) => bail!("the reply is lost"),
        Some(Fault::SlowList(delay)) => sleep(delay),
        _ => {}
    }
    Ok(Answer { code, retry_after, body }.send(client)?)
}

fn relay_and_kill(shared: &Shared, request: &Request) -> Result<()> {
    forward(shared, request).ok();
    // Under the lock, so that the process cannot be spared and reaped, and its id reused, in between.
    let mut state = shared.state.lock();
    if let Some(tripwire) = state.tripwire.as_ref().filter(|tripwire| tripwire.writes_left == 0) {
        kill(tripwire.process_id)?;
        state.has_killed = true;
    }
    bail!("the client is dead")
}

fn forward(shared: &Shared, request: &Request) -> Result<Response<Body>> {
    let mut outgoing = http::Request::builder()
        .method(request.method.as_str())
        .uri(format!("{}{}", shared.server, request.uri))
        .header("Authorization", format!("Bearer {}", shared.token));
    for (name, value) in &request.headers {
        outgoing = outgoing.header(name, value);
    }
    Ok(if request.body.is_empty() {
        shared.agent.run(outgoing.body(())?)?
    } else {
        shared.agent.run(outgoing.body(request.body.as_slice())?)?
    })
}
