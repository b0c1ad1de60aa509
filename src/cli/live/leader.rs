//! Whether a controller is at work. Neither a dry run nor what it last published shows that.

use jiff::Timestamp;
use serde_json::Value;

use super::connection::Session;
use crate::{
    api::{resource::well_known::LEASE, selection::Selection},
    cli::output,
    cluster::kyverno_lease::is_kyverno,
};

/// For the difference between this machine's clock and the leader's.
const SLACK_SECONDS: i64 = 30;

/// Says nothing to a user who may not list Leases.
pub async fn warn_if_absent(session: &Session) {
    let namespace = &session.controller.namespace;
    let Ok(leases) = session.client.read(&Selection::all(&LEASE).within(namespace.as_str())).await else { return };
    let mut leases = leases.iter().filter_map(|raw| raw.parse(&LEASE).ok());
    if !leases.any(|lease| is_led_by_us(&lease["spec"], Timestamp::now())) {
        output::warning(format_args!(
            "no Offshoot controller holds a Lease in namespace {namespace}, so it writes nothing, as in a dry run: see \
             `kubectl get pods,leases -n {namespace}`, or pass --controller-namespace"
        ));
    }
}

pub fn is_led_by_us(spec: &Value, now: Timestamp) -> bool {
    let holder = spec["holderIdentity"].as_str().unwrap_or_default();
    let renewed = spec["renewTime"].as_str().and_then(|time| time.parse::<Timestamp>().ok());
    let lasts = spec["leaseDurationSeconds"].as_i64().unwrap_or_default().saturating_add(SLACK_SECONDS);
    !holder.is_empty()
        && !is_kyverno(holder)
        && renewed.is_some_and(|renewed| now.as_second() - renewed.as_second() <= lasts)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_our_own_recent_renewal_counts() {
        let cases = [
            ("pod_0a1b2c3d", "12:00:58", true),
            ("pod_0a1b2c3d", "12:00:15", true),
            ("pod_0a1b2c3d", "12:05:00", true),
            ("pod_0a1b2c3d", "12:00:14", false),
            ("kyverno-background-controller-5d9f", "12:00:58", false),
            ("", "12:00:58", false),
        ];
        for (holder, renewed, expected) in cases {
            let renewed = format!("2026-01-01T{renewed}.000000Z");
            let spec = json!({"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 15});
            assert_eq!(is_led_by_us(&spec, "2026-01-01T12:01:00Z".parse().unwrap()), expected, "{spec}");
        }
    }
}
