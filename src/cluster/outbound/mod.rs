//! The HTTP client for the services that policies call.
//!
//! A URL may come from a trigger and a reply may end up in a downstream, so each hop passes the address guard.
//! Paths, queries, headers and bodies may hold Secret data: a message names the host at most.

mod exchange;
mod guard;
mod message;
mod slots;
mod target;
#[cfg(test)]
mod tests;
mod trust;

use std::{sync::Arc, time::Duration};

use rustls::ClientConfig;
use tokio::time::{Instant, timeout};

use exchange::HopOutcome;
pub use guard::AddressRange;
use guard::Guard;
use message::Message;
use slots::CallLimits;
use trust::SystemRoots;

const DEADLINE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 5;

pub struct Request<'a> {
    pub url: &'a str,
    pub headers: &'a [(String, String)],
    /// PEM certificates, trusted in place of the system's.
    pub ca_bundle: Option<&'a str>,
    /// JSON to POST. Without it the call is a GET.
    pub body: Option<&'a str>,
}

/// Of any status, but for a redirect that was followed.
pub struct Reply {
    pub status: u16,
    pub body: String,
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum CallError {
    /// The request or its reply breaks one of our rules.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}

#[derive(Clone)]
pub struct Outbound {
    guard: Arc<Guard>,
    slots: Arc<CallLimits>,
    system_roots: Arc<SystemRoots>,
    deadline: Duration,
}

impl Outbound {
    pub fn new(allowed: Vec<AddressRange>) -> Self {
        let guard = Arc::new(Guard::new(allowed));
        Self { guard, slots: Arc::default(), system_roots: Arc::default(), deadline: DEADLINE }
    }

    pub async fn call(&self, request: Request<'_>) -> Result<Reply, CallError> {
        let mut message = Message::new(&request)?;
        let bundle = request.ca_bundle.filter(|pem| !pem.trim().is_empty()).map(trust::bundle).transpose()?;
        let mut time_left = self.deadline;
        for _ in 0..=MAX_REDIRECTS {
            // Taken anew for each hop, because a redirect may lead to another host.
            let _slot = self.slots.take(&message.target.origin.host).await?;
            let started = Instant::now();
            let Ok(answer) = timeout(time_left, self.hop(&message, bundle.as_ref())).await else {
                let (host, deadline) = (&message.target.origin.host, self.deadline);
                return Err(CallError::Unreachable(format!("{host} did not answer within {deadline:?}")));
            };
            time_left = time_left.saturating_sub(started.elapsed());
            match answer? {
                HopOutcome::Reply(reply) => return Ok(reply),
                HopOutcome::Redirect { status, location } => message.redirect(status, &location)?,
            }
        }
        Err(CallError::Refused(format!("the service redirects more than {MAX_REDIRECTS} times: use its final URL")))
    }

    async fn hop(&self, message: &Message<'_>, bundle: Option<&ClientConfig>) -> Result<HopOutcome, CallError> {
        let origin = &message.target.origin;
        let url = message.target.url().map_err(|why| CallError::Refused(format!("the service's URL {why}")))?;
        let addresses = exchange::resolve(&url, origin).await?;
        self.guard.permit(&origin.host, &addresses)?;
        let tls = match bundle {
            Some(bundle) => bundle,
            None if origin.is_https => self.system_roots.config().await?,
            None => &trust::nobody()?,
        };
        exchange::send(message, &url, &addresses, tls).await
    }
}
