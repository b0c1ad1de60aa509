//! The labels and annotations that we read or write.

pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
pub const MANAGED_BY_KYVERNO: &str = "kyverno";

pub const GENERATE_PREFIX: &str = "generate.kyverno.io/";
pub const CLONE_SOURCE: &str = "generate.kyverno.io/clone-source";
pub const POLICY_NAME: &str = "generate.kyverno.io/policy-name";
pub const POLICY_NAMESPACE: &str = "generate.kyverno.io/policy-namespace";
pub const RULE_NAME: &str = "generate.kyverno.io/rule-name";
pub const SOURCE_UID: &str = "generate.kyverno.io/source-uid";
pub const TRIGGER_GROUP: &str = "generate.kyverno.io/trigger-group";
pub const TRIGGER_KIND: &str = "generate.kyverno.io/trigger-kind";
pub const TRIGGER_NAME: &str = "generate.kyverno.io/trigger-name";
pub const TRIGGER_NAMESPACE: &str = "generate.kyverno.io/trigger-namespace";
pub const TRIGGER_UID: &str = "generate.kyverno.io/trigger-uid";
pub const TRIGGER_VERSION: &str = "generate.kyverno.io/trigger-version";

/// Selects every downstream, whichever policy made it.
pub const DOWNSTREAM_SELECTOR: &str = "app.kubernetes.io/managed-by=kyverno,generate.kyverno.io/policy-name";
/// Put on a ClusterRole, adds its rules to the controller's.
pub const AGGREGATE_ROLE: &str = "rbac.kyverno.io/aggregate-to-background-controller";

pub const STAMP: &str = "offshoot.dev/stamp";
pub const ALLOW_CLONE_TO: &str = "offshoot.dev/allow-clone-to";
pub const ALLOW_UNKNOWN_FIELDS: &str = "offshoot.dev/allow-unknown-fields";
pub const DELETE_STATEFUL: &str = "offshoot.dev/delete-stateful";
pub const SERVICE_ACCOUNT: &str = "offshoot.dev/service-account";
/// Lets a synchronized GeneratingPolicy overwrite someone else's object.
pub const TAKE_OVER: &str = "offshoot.dev/take-over";
pub const SUSPEND: &str = "offshoot.dev/suspend";
/// Any new value retries a policy's failures at once.
pub const RETRY: &str = "offshoot.dev/retry";
pub const KEEP_PATCHED: &str = "offshoot.dev/keep-patched";
/// These four set the brake on mass deletion for one policy.
pub const DELETION_LIMIT: &str = "offshoot.dev/mass-deletion-limit";
pub const DELETION_WAIT: &str = "offshoot.dev/mass-deletion-wait";
pub const REQUIRE_APPROVAL: &str = "offshoot.dev/require-approval";
pub const KEEP_COPIES: &str = "offshoot.dev/keep-copies";
pub const WAVES: &str = "offshoot.dev/waves";
pub const WAVE_CHECK: &str = "offshoot.dev/wave-check";
pub const WAVE_CHECK_DEADLINE: &str = "offshoot.dev/wave-check-deadline";
pub const UNDO_ON_HALT: &str = "offshoot.dev/undo-on-halt";
/// Any new value of these two is an order for the policy's roll-out in waves.
pub const PROMOTE: &str = "offshoot.dev/promote";
pub const ABORT: &str = "offshoot.dev/abort";
/// On the ConfigMap or Secret that holds a policy's previous revision. Its value is the format.
pub const REVISION: &str = "offshoot.dev/revision";
/// These two go on the UpdateRequest of a mass deletion.
pub const APPROVE: &str = "offshoot.dev/approve";
pub const HOLD: &str = "offshoot.dev/hold";
/// On Kyverno's Lease, once we hold it: when Kyverno last renewed it, in seconds since the epoch.
pub const KYVERNO_UNTIL: &str = "offshoot.dev/kyverno-until";
/// On a CRD that we install because Kyverno no longer does. Kyverno then does nothing for its objects.
pub const SUPPLIED: &str = "offshoot.dev/supplied";
pub const LEDGER: &str = "offshoot.dev/ledger";
/// Is on each UpdateRequest that our webhook makes. Its value is the format.
pub const ADMISSION: &str = "offshoot.dev/admission";
pub const ADMISSION_FORMAT: &str = "v1";
pub const EFFECT: &str = "offshoot.dev/effect";
/// On the record of a policy whose status cannot hold its health.
pub const HEALTH: &str = "offshoot.dev/health";
pub const RECORD: &str = "offshoot.dev/record";
/// Its values: for a roll-out, a policy's health, one failing trigger, those past the cap, and a mass deletion.
pub const ROLLOUT_RECORD: &str = "rollout";
pub const POLICY_RECORD: &str = "policy";
pub const FAILURE_RECORD: &str = "failure";
pub const SUMMARY_RECORD: &str = "summary";
pub const BRAKE_RECORD: &str = "deletion";

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Whether a label says who generated an object, rather than being part of its content.
pub fn is_ownership(label: &str) -> bool {
    label == MANAGED_BY || label.starts_with(GENERATE_PREFIX)
}

/// Cuts text down to a valid label value. An API group can be 253 characters long.
pub fn fit(text: &str) -> &str {
    let end = text.bytes().take(63).take_while(|b| b.is_ascii_alphanumeric() || b"-_.".contains(b)).count();
    text.get(..end).unwrap_or_default().trim_matches(['-', '_', '.'])
}

pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
    let part = |text: &str| !text.is_empty() && is_label_value(text);
    prefix.len() <= 253 && prefix.split('.').all(part) && part(name)
}

pub fn is_label_value(value: &str) -> bool {
    let inner = |c: char| matches!(c, '-' | '_' | '.');
    value.len() <= 63
        && value.chars().all(|c| c.is_ascii_alphanumeric() || inner(c))
        && !value.starts_with(inner)
        && !value.ends_with(inner)
}
