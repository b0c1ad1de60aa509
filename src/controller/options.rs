//! What the flags of `offshoot run` set.

use std::time::Duration;

use crate::{
    cluster::{RateLimit, outbound::AddressRange},
    plan::BrakeOptions,
    policy::Tenancy,
    telemetry::listen::ListenAddress,
    webhook,
};

pub struct Options {
    pub namespace: String,
    pub listen: ListenAddress,
    pub config_map: Option<String>,
    pub exception_namespace: Option<String>,
    pub tenancy: Tenancy,
    pub allowed_service_addresses: Vec<AddressRange>,
    pub rate_limit: RateLimit,
    pub workers: usize,
    /// For the sources and lookups that watches follow, and as much again for large triggers and other lookups.
    pub cache_bytes: usize,
    pub lease_name: String,
    pub kyverno_namespace: String,
    pub dry_run: bool,
    pub brake: BrakeOptions,
    pub webhook: Option<webhook::Options>,
    pub lease_duration: Duration,
    pub watch_seconds: u32,
}

#[cfg(test)]
impl Options {
    pub fn for_tests() -> Self {
        Self {
            namespace: "offshoot".into(),
            listen: ListenAddress::default(),
            config_map: None,
            exception_namespace: None,
            tenancy: Tenancy { denied_kinds: Default::default(), default_account: None },
            allowed_service_addresses: Vec::new(),
            rate_limit: RateLimit { per_second: 50, burst: 10 },
            lease_name: "offshoot".into(),
            kyverno_namespace: "kyverno".into(),
            dry_run: false,
            brake: BrakeOptions { limit: 100, wait: None },
            webhook: None,
            workers: 1,
            cache_bytes: 1 << 20,
            lease_duration: Duration::from_secs(15),
            watch_seconds: 60,
        }
    }
}
