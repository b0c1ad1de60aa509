//! The authorities that vouch for a service: a call's own, or else the system's.

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio::sync::OnceCell;

use super::CallError;
use crate::cluster::tls_provider;

/// Read at first use: most controllers never need them.
#[derive(Default)]
pub struct SystemRoots(OnceCell<ClientConfig>);

impl SystemRoots {
    pub async fn config(&self) -> Result<&ClientConfig, CallError> {
        let load = || async {
            let found = tokio::task::spawn_blocking(|| rustls_native_certs::load_native_certs().certs).await;
            trusting(found.unwrap_or_default()).ok_or_else(|| {
                CallError::Unreachable("the controller has no root certificates: give the call a caBundle".into())
            })
        };
        self.0.get_or_try_init(load).await
    }
}

pub fn bundle(pem: &str) -> Result<ClientConfig, CallError> {
    let certificates: Result<_, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    certificates.ok().and_then(trusting).ok_or_else(|| {
        CallError::Refused("the call's caBundle is not a list of PEM certificates (-----BEGIN CERTIFICATE-----)".into())
    })
}

fn trusting(certificates: Vec<CertificateDer<'static>>) -> Option<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return None;
    }
    config_with(roots).ok()
}

/// For plain HTTP. Without a configuration of ours, reqwest would read the system's certificates for each call.
pub fn nobody() -> Result<ClientConfig, CallError> {
    config_with(RootCertStore::empty()).map_err(|error| CallError::Unreachable(format!("cannot set up TLS: {error}")))
}

fn config_with(roots: RootCertStore) -> Result<ClientConfig, rustls::Error> {
    let builder = ClientConfig::builder_with_provider(tls_provider()).with_safe_default_protocol_versions()?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
