//! When our own certificates are replaced, and by what. No I/O; times are seconds since the epoch.
//!
//! The API server learns of an authority some time after the Secret holds it. So an authority is replaced in three
//! steps: the new one joins the bundle; later it signs the serving certificate; later still the old one leaves.

use std::time::Duration;

use anyhow::Context;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};

use super::material::{Certificate, Material, Serving, validity};

pub const DAY: i64 = 24 * 60 * 60;
pub const YEAR: i64 = 365 * DAY;
const AUTHORITY_LIFE: i64 = 10 * YEAR;
/// Enough to outlive the last certificate that it signs.
const AUTHORITY_RESERVE: i64 = 2 * YEAR;
/// How long a new authority is given to reach the API server.
pub const INTRODUCTION: i64 = 10 * 60;
/// How long replicas are given to stop presenting what an old authority signed.
const OLD_AUTHORITY_KEPT_FOR: i64 = DAY;
/// Certificates are valid from this much earlier, for clocks that are behind ours.
const BACKDATING: i64 = 60 * 60;
const MAX_AUTHORITIES: usize = 4;
const MAX_HOSTS: usize = 8;

/// What the Secret should hold.
pub struct Plan {
    /// None asks for a new one.
    pub signer: Option<Certificate>,
    pub other_authorities: Vec<Certificate>,
    pub serving: Step,
}

pub enum Step {
    Keep(Serving),
    Issue { hosts: Vec<String> },
}

/// `held` is what this replica presents. It is all that is left of a Secret that was deleted.
pub fn decide(stored: &Material, held: &Material, host: &str, now: i64) -> Plan {
    let age = |validity: std::ops::Range<i64>| now - validity.start - BACKDATING;
    let signer = stored.signer().filter(|signer| {
        let validity = validity(signer);
        validity.contains(&now) && validity.end - now > AUTHORITY_RESERVE
    });
    let is_introduced = signer.is_some_and(|signer| age(validity(signer)) >= INTRODUCTION);
    let (stored_voucher, held_voucher) = (stored.voucher(host, now), held.voucher(host, now));
    let (stored_hosts, held_hosts) = (stored.serving.hosts(), held.serving.hosts());
    let life = stored.serving.validity();
    let is_due = life.end - now <= (life.end - life.start) / 3;
    let is_by_signer = signer.is_some() && stored_voucher == signer;
    // Were a host dropped, its replica would put it back, and the two would take turns for ever.
    let held_can_stand_in = stored_hosts.iter().all(|host| held_hosts.contains(host))
        && held_voucher.is_some_and(|voucher| stored_voucher.is_none() || !stored.authorities.contains(voucher));

    let serving = if !is_introduced && held_can_stand_in {
        Step::Keep(held.serving.clone())
    } else if stored_voucher.is_some() && (!is_introduced || is_by_signer && !is_due) {
        Step::Keep(stored.serving.clone())
    } else {
        // Replicas with the earlier host may still be running. Routine renewal forgets them.
        let others = stored_hosts.into_iter().filter(|other| other != host && !is_by_signer);
        Step::Issue { hosts: std::iter::once(host.to_owned()).chain(others).take(MAX_HOSTS).collect() }
    };

    let is_kept = stored_voucher.is_some() && matches!(&serving, Step::Keep(kept) if *kept == stored.serving);
    let mut other_authorities = Vec::new();
    if !(is_kept && is_by_signer && age(life) >= OLD_AUTHORITY_KEPT_FOR) {
        let in_use = [held_voucher.filter(|_| !is_kept), stored_voucher];
        for authority in in_use.into_iter().flatten().chain(&stored.authorities) {
            if Some(authority) != signer && validity(authority).end > now && !other_authorities.contains(authority) {
                other_authorities.push(authority.clone());
            }
        }
        other_authorities.truncate(MAX_AUTHORITIES - 1);
    }
    Plan { signer: signer.cloned(), other_authorities, serving }
}

impl Plan {
    /// Equal to `stored` when nothing is due.
    pub fn carry_out(self, stored: &Material, now: i64) -> anyhow::Result<Material> {
        let (signer, authority_key) = match self.signer {
            Some(signer) => (signer, stored.authority_key.clone()),
            None => new_authority(now).context("cannot make a certificate authority")?,
        };
        let serving = match self.serving {
            Step::Keep(serving) => serving,
            Step::Issue { hosts } => issue(hosts, &signer, &authority_key, now).context("cannot make a certificate")?,
        };
        let mut authorities: Vec<_> = std::iter::once(signer).chain(self.other_authorities).collect();
        // A fixed order, so that the same set never causes a write.
        authorities.sort_by(|one, other| one[..].cmp(other));
        Ok(Material { authorities, authority_key, serving })
    }
}

fn new_authority(now: i64) -> anyhow::Result<(Certificate, String)> {
    // Clients look an issuer up by name, and a bundle may hold several of ours.
    let name = format!("Offshoot webhook CA {:08x}", rand::random::<u32>());
    let mut params = parameters(&name, Vec::new(), now, AUTHORITY_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let key = KeyPair::generate()?;
    Ok((params.self_signed(&key)?.der().clone(), key.serialize_pem()))
}

fn issue(hosts: Vec<String>, signer: &Certificate, signer_key: &str, now: i64) -> anyhow::Result<Serving> {
    let mut params = parameters("Offshoot webhook", hosts, now, YEAR)?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    params.use_authority_key_identifier_extension = true;
    let (key, issuer) = (KeyPair::generate()?, Issuer::from_ca_cert_der(signer, KeyPair::from_pem(signer_key)?)?);
    Ok(Serving { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}

fn parameters(name: &str, hosts: Vec<String>, now: i64, life: i64) -> anyhow::Result<CertificateParams> {
    let moment = |seconds: i64| anyhow::Ok(rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds.try_into()?));
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = moment(now - BACKDATING)?;
    params.not_after = moment(now + life)?;
    Ok(params)
}
