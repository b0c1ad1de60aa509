//! The key that signs stamps and seeds `random()`, kept in a Secret of the controller's own.

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    ambient,
    api::{
        raw::Raw,
        resource::{ObjectKey, well_known},
    },
    cluster::{ApiError, Client, Write, backoff},
    plan::SigningKey,
};

const NAME: &str = "offshoot-key";
/// The key's name in the Secret is its format.
const FIELD: &str = "v1";

#[derive(Clone)]
pub struct KeySecret {
    bytes: Vec<u8>,
    pub signing_key: SigningKey,
    /// Otherwise it is a new one, which has signed nothing.
    pub is_stored: bool,
}

impl KeySecret {
    /// The stored key, or else a new one.
    pub async fn read(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        Self::load(client, namespace, ambient::random::<[u8; 32]>().into()).await
    }

    /// For a command. Someone who may not read the key gets a stand-in.
    pub async fn read_if_allowed(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        match Self::read(client, namespace).await {
            Err(error) if error.downcast_ref().is_some_and(ApiError::is_denied) => {
                let signing_key = SigningKey::stand_in(system_namespace(client).await?.uid())?;
                Ok(Self { signing_key, bytes: Vec::new(), is_stored: false })
            }
            read => read,
        }
    }

    async fn load(client: &Client, namespace: &str, otherwise: Vec<u8>) -> anyhow::Result<Self> {
        let system = system_namespace(client).await?;
        let key = ObjectKey::new(&well_known::SECRET, namespace, NAME);
        let Some(secret) = client.get(&key).await.with_context(|| format!("cannot read {key}"))? else {
            return Ok(Self {
                signing_key: SigningKey::new(&otherwise, system.uid())?,
                bytes: otherwise,
                is_stored: false,
            });
        };
        let secret = secret.parse(&key.resource)?;
        let bytes = secret["data"][FIELD].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let bytes = bytes.filter(|bytes| bytes.len() >= 16);
        let bytes = bytes
            .ok_or_else(|| anyhow!("{key} has no key in data.{FIELD}: restore it, or delete it to get a new one"))?;
        Ok(Self { signing_key: SigningKey::new(&bytes, system.uid())?, bytes, is_stored: true })
    }

    /// Stores this key, unless another replica's is there. Returns the one that is.
    pub async fn store(&self, client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let found = Self::load(client, namespace, self.bytes.clone()).await?;
        if !found.is_stored {
            let key = ObjectKey::new(&well_known::SECRET, namespace, NAME);
            let data = json!({FIELD: BASE64_STANDARD.encode(&self.bytes)});
            let body = json!({"metadata": {"name": NAME}, "immutable": true, "data": data});
            client.write(Write::Create, &key, &body).await.with_context(|| format!("cannot create {key}"))?;
        }
        Ok(Self { is_stored: true, ..found })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

/// Its UID tells one cluster from another.
async fn system_namespace(client: &Client) -> anyhow::Result<Raw> {
    let system = client.get(&ObjectKey::new(&well_known::NAMESPACE, "", "kube-system")).await;
    system.context("cannot identify the cluster")?.context("namespace kube-system is not there yet")
}

/// Tries for as long as it takes, for something without which nothing can be done.
pub async fn retry_for_ever<T, F: Future<Output = anyhow::Result<T>>>(attempt: impl Fn() -> F) -> T {
    let mut failures = 0;
    loop {
        match attempt().await {
            Ok(found) => return found,
            Err(error) => tracing::error!("{error:#}"),
        }
        tokio::time::sleep(backoff::PLUMBING.delay(failures)).await;
        failures += 1;
    }
}
