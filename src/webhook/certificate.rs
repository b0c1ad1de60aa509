//! What the webhook presents, from a mounted folder or a Secret of our own, swapped without a restart.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail};
use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio::sync::watch;

use super::{
    material::{Identity, parse_certificates, parse_key, to_pem},
    secret::Keeper,
};
use crate::cluster::Client;

const REREAD_EVERY: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Certificates {
    source: Source,
    current: Arc<Current>,
}

#[derive(Clone)]
enum Source {
    Folder(PathBuf),
    Secret(Box<Keeper>),
}

#[derive(Debug)]
struct Current {
    serving: RwLock<Arc<CertifiedKey>>,
    authority: watch::Sender<Option<String>>,
}

impl Certificates {
    /// Uses tls.crt, tls.key and, if present, ca.crt of a mounted folder.
    pub fn mounted(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self::new(Source::Folder(folder.into()), read_folder(folder)?))
    }

    /// Loads or makes a CA and a certificate for `host`, in a Secret that replicas share. Waits until it can.
    pub async fn own(client: &Client, namespace: &str, host: &str) -> Self {
        let mut keeper = Keeper::new(client, namespace, host);
        let identity = keeper.load().await;
        Self::new(Source::Secret(Box::new(keeper)), identity)
    }

    fn new(source: Source, Identity { serving, authority }: Identity) -> Self {
        let current = Current { serving: RwLock::new(serving), authority: watch::Sender::new(authority) };
        Self { source, current: Arc::new(current) }
    }

    /// The PEM for the webhook configuration's caBundle; none if a mounted folder has no ca.crt.
    pub fn authority(&self) -> watch::Receiver<Option<String>> {
        self.current.authority.subscribe()
    }

    /// Runs for ever, on every replica.
    pub async fn keep_current(self) {
        match self.source {
            Source::Folder(folder) => follow_folder(&folder, &self.current).await,
            Source::Secret(keeper) => keeper.follow(|identity| self.current.replace(identity)).await,
        }
    }

    pub(super) fn resolver(&self) -> Arc<dyn ResolvesServerCert> {
        self.current.clone()
    }
}

impl Current {
    fn replace(&self, Identity { serving, authority }: Identity) {
        self.authority.send_if_modified(|published| std::mem::replace(published, authority) != *published);
        let before = std::mem::replace(&mut *self.serving.write(), serving.clone());
        if before.cert != serving.cert {
            tracing::info!("the webhook presents a new certificate");
        }
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.serving.read().clone())
    }
}

async fn follow_folder(folder: &Path, current: &Current) {
    let mut last_complaint = String::new();
    loop {
        match read_folder(folder).map_err(|error| format!("{error:#}")) {
            Ok(identity) => {
                current.replace(identity);
                last_complaint.clear();
            }
            Err(complaint) if complaint != last_complaint => {
                tracing::warn!("the webhook keeps its last certificate: {complaint}");
                last_complaint = complaint;
            }
            Err(_) => {}
        }
        tokio::time::sleep(REREAD_EVERY).await;
    }
}

fn read_folder(folder: &Path) -> anyhow::Result<Identity> {
    const REMEDY: &str = "mount a Secret of type kubernetes.io/tls in that folder";
    let problem = |name: &str, what: &str| format!("{} {what}: {REMEDY}", folder.join(name).display());
    let read = |name| fs::read(folder.join(name)).with_context(|| problem(name, "cannot be read"));
    let chain = parse_certificates(&read("tls.crt")?);
    let chain = chain.with_context(|| problem("tls.crt", "is not a list of PEM certificates"))?;
    let key = parse_key(&read("tls.key")?);
    let key = key.with_context(|| problem("tls.key", "is not an unencrypted PEM key (RSA, ECDSA or Ed25519)"))?;
    let serving = CertifiedKey::new(chain, key);
    serving.keys_match().with_context(|| problem("tls.key", "is not the key of tls.crt"))?;
    let authority = match fs::read(folder.join("ca.crt")) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => bail!(problem("ca.crt", &format!("cannot be read ({error})"))),
        // Some issuers write the file and leave it empty.
        Ok(pem) if pem.trim_ascii().is_empty() => None,
        Ok(pem) => {
            let authorities = parse_certificates(&pem);
            Some(to_pem(&authorities.with_context(|| problem("ca.crt", "is not a list of PEM certificates"))?))
        }
    };
    Ok(Identity { serving: Arc::new(serving), authority })
}
