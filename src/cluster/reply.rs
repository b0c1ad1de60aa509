//! Reads the body of the API server's reply, within a deadline and a size.

use bytes::Bytes;
use http_body_util::BodyExt;
use kube::client::Body;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{error::ApiError, transport::DEADLINE};
use crate::message::draft;

const MAX_BYTES: usize = 32 << 20;

pub fn check_size(bytes: usize) -> Result<(), ApiError> {
    if bytes <= MAX_BYTES {
        return Ok(());
    }
    Err(ApiError::Refused(draft!["the reply is larger than ", MAX_BYTES >> 20, " MiB: select fewer objects"]))
}

pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> Result<T, ApiError> {
    // The parser's message could quote the reply.
    serde_json::from_slice(reply).map_err(|_| ApiError::Transport("the reply is not readable JSON".into()))
}

/// `None` at the end.
pub async fn next_chunk(body: &mut Body, deadline: Instant) -> Result<Option<Bytes>, ApiError> {
    let frame = timeout_at(deadline, body.frame()).await.map_err(|elapsed| ApiError::transport(&elapsed))?;
    let frame = frame.transpose().map_err(|error| ApiError::transport(&error))?;
    Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
}

pub async fn collect(mut body: Body) -> Result<Bytes, ApiError> {
    let (mut bytes, deadline) = (Vec::new(), Instant::now() + DEADLINE);
    while let Some(chunk) = next_chunk(&mut body, deadline).await? {
        bytes.extend_from_slice(&chunk);
        check_size(bytes.len())?;
    }
    Ok(bytes.into())
}
