//! Keeps our own certificates in the Secret that replicas share. Any replica may write it; its version decides.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::pki_types::ServerName;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{
    material::{Identity, Material, Serving, parse_certificates, to_pem},
    rotation::decide,
};
use crate::{
    api::{
        object::put,
        raw::Raw,
        resource::{ObjectKey, well_known},
        selection::Selection,
    },
    cluster::{
        ApiError, Client, Form, Write, backoff,
        watch::{Update, follow},
    },
    message::Secrecy,
};

const NAME: &str = "offshoot-webhook-tls";
const FORMAT_LABEL: &str = "offshoot.dev/format";
const FORMAT: &str = "v1";
/// A look costs no API call, and unlike one long sleep it notices a clock that jumped.
const LOOK_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Keeper {
    client: Client,
    key: ObjectKey,
    host: String,
    /// The Secret as we last saw it.
    stored: Option<Raw>,
    /// What this replica presents.
    held: Material,
    /// Since the last success. After one, `stored` is in doubt.
    failures: u32,
}

impl Keeper {
    pub fn new(client: &Client, namespace: &str, host: &str) -> Self {
        let key = ObjectKey::new(&well_known::SECRET, namespace, NAME);
        // Spelt as it will be read back from a certificate.
        let host = host.trim_matches(['[', ']']);
        let host = host.parse::<IpAddr>().map_or_else(|_| host.to_ascii_lowercase(), |address| address.to_string());
        Self { client: client.clone(), key, host, stored: None, held: Material::default(), failures: 0 }
    }

    pub async fn load(&mut self) -> Identity {
        loop {
            self.attempt(true).await;
            if let Some(identity) = self.held.identity() {
                return identity;
            }
        }
    }

    pub async fn follow(mut self, present: impl Fn(Identity)) {
        let (latest, mut news) = watch::channel(None);
        let mut is_present = false;
        let _watch =
            follow(&self.client, Selection::one(&self.key), Form::Whole, Secrecy::NONE, move |update| match update {
                Update::Listing => is_present = false,
                Update::Seen(secret) => {
                    is_present = true;
                    latest.send_replace(Some(secret));
                }
                Update::Listed if is_present => {}
                Update::Listed | Update::Gone(_) => drop(latest.send_replace(None)),
                Update::Health(_) => {}
            });
        loop {
            let mut must_read = self.failures > 0;
            if !must_read && matches!(timeout(LOOK_EVERY, news.changed()).await, Ok(Ok(()))) {
                must_read = !self.learn(news.borrow_and_update().clone());
            }
            self.attempt(must_read).await;
            self.held.identity().into_iter().for_each(&present);
        }
    }

    /// The watch may lag behind our own writes. False if its news cannot be placed in time.
    fn learn(&mut self, seen: Option<Raw>) -> bool {
        match (&self.stored, seen) {
            (Some(known), Some(seen)) if known.uid() == seen.uid() => {
                if seen.version() >= known.version() {
                    self.stored = Some(seen);
                }
                true
            }
            _ => false,
        }
    }

    async fn attempt(&mut self, must_read: bool) {
        let Err(error) = self.synchronize(must_read).await else {
            self.failures = 0;
            return;
        };
        if error.downcast_ref().is_some_and(ApiError::is_conflict) {
            tracing::debug!("another replica wrote {} first", self.key);
        } else {
            tracing::error!("the webhook's certificate: {error:#}");
        }
        sleep(backoff::PLUMBING.delay(self.failures)).await;
        self.failures = self.failures.saturating_add(1);
    }

    async fn synchronize(&mut self, must_read: bool) -> anyhow::Result<()> {
        let (key, host) = (&self.key, self.host.as_str());
        ensure!(ServerName::try_from(host).is_ok(), "{host:?} is no DNS name or IP address: correct the webhook's URL");
        if must_read {
            self.stored = self.client.get(key).await.with_context(|| format!("cannot read {key}"))?;
        }
        let now = jiff::Timestamp::now().as_second();
        let secret = self.stored.as_ref().map(|secret| secret.parse(&key.resource)).transpose()?;
        let stored = secret.as_ref().map(decode).unwrap_or_default();
        let is_usable = stored.voucher(host, now).is_some();
        let format = self.stored.as_ref().and_then(|secret| secret.label(FORMAT_LABEL));
        let is_foreign = format.is_some_and(|format| format != FORMAT);
        // A renewal that we may not write is no reason to serve nothing.
        if is_usable && (is_foreign || self.held.voucher(host, now).is_none()) {
            self.held = stored.clone();
        }
        match (is_foreign, is_usable) {
            (true, true) => return Ok(()),
            (true, false) => bail!("{key} is in the format of another release: run that one, or delete the Secret"),
            (false, _) => {}
        }
        let wanted = decide(&stored, &self.held, host, now).carry_out(&stored, now)?;
        if wanted != stored || format.is_none() {
            ensure!(wanted.voucher(host, now).is_some(), "the CA in {key} cannot vouch for {host}: delete the Secret");
            let how = if secret.is_some() { Write::Update } else { Write::Create };
            let written = self.client.write(how, key, &encode(&wanted, secret)).await;
            self.stored = Some(written.with_context(|| format!("cannot write {key}"))?);
            tracing::info!("stored the webhook's certificates in {key}");
        }
        self.held = wanted;
        Ok(())
    }
}

fn decode(secret: &Value) -> Material {
    let field = |name: &str| {
        let bytes = secret["data"][name].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        bytes.and_then(|bytes| String::from_utf8(bytes).ok()).unwrap_or_default()
    };
    Material {
        authorities: parse_certificates(field("ca.crt").as_bytes()).unwrap_or_default(),
        authority_key: field("ca.key"),
        serving: Serving { certificate: field("tls.crt"), key: field("tls.key") },
    }
}

/// Keeps the rest of an existing Secret, and so its resourceVersion.
fn encode(material: &Material, existing: Option<Value>) -> Value {
    let mut secret = existing.unwrap_or_else(|| json!({"metadata": {"name": NAME}, "type": "kubernetes.io/tls"}));
    put(&mut secret, &["metadata", "labels", FORMAT_LABEL], FORMAT.into());
    for (name, pem) in [
        ("ca.crt", &to_pem(&material.authorities)),
        ("ca.key", &material.authority_key),
        ("tls.crt", &material.serving.certificate),
        ("tls.key", &material.serving.key),
    ] {
        put(&mut secret, &["data", name], BASE64_STANDARD.encode(pem).into());
    }
    secret
}
