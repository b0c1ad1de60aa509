//! Certificates and keys, and what can be told of them. Times are seconds since the epoch.

use std::{net::IpAddr, sync::Arc, time::Duration};

use rcgen::{KeyPair, PublicKeyData};
use rustls::{
    RootCertStore,
    client::{verify_server_cert_signed_by_trust_anchor, verify_server_name},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SigningKey},
};
use x509_parser::{extensions::GeneralName, parse_x509_certificate};

use crate::cluster::tls_provider;

pub type Certificate = CertificateDer<'static>;

/// What a server presents, and the PEM by which its clients trust that.
pub struct Identity {
    pub serving: Arc<CertifiedKey>,
    pub authority: Option<String>,
}

/// The content of our Secret, any part of which may be missing or damaged. Not `Debug`: it holds keys.
#[derive(Clone, Default, PartialEq)]
pub struct Material {
    pub authorities: Vec<Certificate>,
    pub authority_key: String,
    pub serving: Serving,
}

/// A serving certificate and its key, in PEM.
#[derive(Clone, Default, PartialEq)]
pub struct Serving {
    pub certificate: String,
    pub key: String,
}

impl Material {
    /// The authority whose key we have.
    pub fn signer(&self) -> Option<&Certificate> {
        let public_key = KeyPair::from_pem(&self.authority_key).ok()?.subject_public_key_info();
        self.authorities.iter().find(|authority| {
            parse_x509_certificate(authority).is_ok_and(|(_, parsed)| parsed.public_key().raw == public_key)
        })
    }

    /// The authority by which a client would accept the serving certificate for `host`.
    pub fn voucher(&self, host: &str, now: i64) -> Option<&Certificate> {
        let (serving, name) = (self.serving.load()?, ServerName::try_from(host).ok()?);
        let presented = ParsedCertificate::try_from(serving.cert.first()?).ok()?;
        verify_server_name(&presented, &name).ok()?;
        let time = UnixTime::since_unix_epoch(Duration::from_secs(now.try_into().ok()?));
        let algorithms = tls_provider().signature_verification_algorithms.all;
        self.authorities.iter().filter(|authority| validity(authority).contains(&now)).find(|authority| {
            let mut roots = RootCertStore::empty();
            roots.add((*authority).clone()).is_ok()
                && verify_server_cert_signed_by_trust_anchor(&presented, &roots, &[], time, algorithms).is_ok()
        })
    }

    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { serving: Arc::new(self.serving.load()?), authority: Some(to_pem(&self.authorities)) })
    }
}

impl Serving {
    fn load(&self) -> Option<CertifiedKey> {
        let pair = CertifiedKey::new(parse_certificates(self.certificate.as_bytes())?, parse_key(self.key.as_bytes())?);
        pair.keys_match().is_ok().then_some(pair)
    }

    fn der(&self) -> Certificate {
        Certificate::from_pem_slice(self.certificate.as_bytes()).unwrap_or_else(|_| Vec::new().into())
    }

    pub fn validity(&self) -> std::ops::Range<i64> {
        validity(&self.der())
    }

    pub fn hosts(&self) -> Vec<String> {
        let der = self.der();
        let Ok((_, parsed)) = parse_x509_certificate(&der) else { return Vec::new() };
        let Ok(Some(names)) = parsed.subject_alternative_name() else { return Vec::new() };
        let host = |name: &GeneralName| match *name {
            GeneralName::DNSName(name) => ServerName::try_from(name).is_ok().then(|| name.to_owned()),
            GeneralName::IPAddress(bytes) => {
                let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
                v4.or(<[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(|address| address.to_string())
            }
            _ => None,
        };
        names.value.general_names.iter().filter_map(host).collect()
    }
}

/// Empty for a damaged certificate.
pub fn validity(certificate: &Certificate) -> std::ops::Range<i64> {
    parse_x509_certificate(certificate)
        .map_or(0..0, |(_, parsed)| parsed.validity.not_before.timestamp()..parsed.validity.not_after.timestamp())
}

/// None unless there is one at least, and all can be read.
pub fn parse_certificates(pem: &[u8]) -> Option<Vec<Certificate>> {
    let all: Vec<Certificate> = Certificate::pem_slice_iter(pem).collect::<Result<_, _>>().ok()?;
    (!all.is_empty() && all.iter().all(|one| parse_x509_certificate(one).is_ok())).then_some(all)
}

/// Gives no reason, because the parser's could quote the key.
pub fn parse_key(pem: &[u8]) -> Option<Arc<dyn SigningKey>> {
    tls_provider().key_provider.load_private_key(PrivateKeyDer::from_pem_slice(pem).ok()?).ok()
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    certificates.iter().map(|der| pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config)).collect()
}
