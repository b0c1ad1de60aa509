//! The key that seals stamps and seeds `random()`, kept in a Secret of the controller's own.

use anyhow::{Context, anyhow};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::json;

use crate::{
    api::resource::{ObjectKey, well_known},
    cluster::{Client, Write, backoff},
    plan::Seal,
};

const NAME: &str = "offshoot-key";
/// The key's name in the Secret is its format.
const FIELD: &str = "v1";

/// Waits for as long as it takes: nothing can be done without it.
pub async fn load(client: &Client, namespace: &str) -> Seal {
    let mut failures = 0;
    loop {
        match try_load(client, namespace).await {
            Ok(seal) => return seal,
            Err(error) => tracing::error!("{error:#}"),
        }
        tokio::time::sleep(backoff::PLUMBING.delay(failures)).await;
        failures += 1;
    }
}

async fn try_load(client: &Client, namespace: &str) -> anyhow::Result<Seal> {
    let system = client.get(&ObjectKey::new(&well_known::NAMESPACE, "", "kube-system")).await;
    let system = system.context("cannot identify the cluster")?.context("namespace kube-system is not there yet")?;
    let key = ObjectKey::new(&well_known::SECRET, namespace, NAME);
    let secret = match client.get(&key).await.with_context(|| format!("cannot read {key}"))? {
        Some(secret) => secret,
        None => {
            let data = json!({FIELD: BASE64_STANDARD.encode(rand::random::<[u8; 32]>())});
            let body = json!({"metadata": {"name": NAME}, "immutable": true, "data": data});
            client.write(Write::Create, &key, &body).await.with_context(|| format!("cannot create {key}"))?
        }
    };
    let secret = secret.parse(&key.resource)?;
    let bytes = secret["data"][FIELD].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
    let bytes = bytes.filter(|bytes| bytes.len() >= 16);
    let bytes =
        bytes.ok_or_else(|| anyhow!("{key} has no key in data.{FIELD}: restore it, or delete it to get a new one"))?;
    Ok(Seal::new(&bytes, system.uid())?)
}
