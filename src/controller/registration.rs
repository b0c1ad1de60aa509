//! Our webhook configuration: it covers policies, and just the requests that some rule has to see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    options::Options,
    policies::BoundRule,
    queue::{Alarm, Throttle},
};
use crate::{
    api::{
        object::{items, put},
        policy::Operation,
        raw::Raw,
        resource::{ObjectKey, Resource, well_known},
    },
    cluster::{ApiError, Write},
    policy::Family,
    webhook::{Endpoint, Route},
};

const NAME: &str = "offshoot";
/// The API server learns of a configuration through a watch of its own.
const IN_FORCE_AFTER: Duration = Duration::from_millis(300);
/// An uninstall may delete the configuration before our rights, and one made then would be left behind.
const RECREATE_AFTER: Duration = Duration::from_secs(10);
/// This slows a fight with whatever alters the configuration as it is written.
const WRITE_EVERY: Duration = Duration::from_millis(250);
/// AKS adds expressions to the `namespaceSelector` of every webhook whose configuration lacks this.
const AKS_OPT_OUT: &str = "admissions.enforcer/disabled";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const POLICY_TIMEOUT_SECONDS: u32 = 10;
const REQUEST_TIMEOUT_SECONDS: u32 = 2;

pub struct Registration {
    options: Arc<Options>,
    /// The PEM that the API server is to trust. Without it, whatever another controller injects stays.
    authority: Option<String>,
    stored: Stored,
    error: Option<String>,
    throttle: Throttle,
}

enum Stored {
    Never,
    /// `since` says how long its webhooks have been as they are.
    Present {
        object: Value,
        since: Instant,
    },
    Deleted(Instant),
}

/// The operations to be told of, by kind and subresource.
type Requests<'a> = BTreeMap<(&'a Arc<Resource>, &'a str), BTreeSet<Operation>>;

impl Registration {
    pub fn new(options: Arc<Options>) -> Self {
        Self { options, authority: None, stored: Stored::Never, error: None, throttle: Throttle::default() }
    }

    pub fn key() -> ObjectKey {
        ObjectKey::new(&well_known::WEBHOOK_CONFIGURATION, "", NAME)
    }

    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub fn set_authority(&mut self, authority: Option<String>) {
        self.authority = authority;
    }

    pub fn note_seen(&mut self, raw: Option<&Raw>) {
        self.error = None;
        let seen = raw.and_then(|raw| raw.parse(&well_known::WEBHOOK_CONFIGURATION).ok());
        self.stored = match (seen, std::mem::replace(&mut self.stored, Stored::Never)) {
            (Some(object), Stored::Present { object: old, since }) if old["webhooks"] == object["webhooks"] => {
                Stored::Present { object, since }
            }
            (Some(object), _) => Stored::Present { object, since: Instant::now() },
            (None, Stored::Present { .. }) => Stored::Deleted(Instant::now()),
            (None, absent) => absent,
        };
    }

    pub fn note_written(&mut self, reply: Result<Raw, ApiError>) {
        self.throttle.note(reply.is_ok());
        match reply {
            Ok(raw) => self.note_seen(Some(&raw)),
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                tracing::warn!(%error, "cannot register the webhook");
                self.error = Some(format!("cannot register the webhook: {error}"));
            }
        }
    }

    /// True as well where there is no webhook to register.
    pub fn is_in_force<'a>(&self, rules: impl Iterator<Item = &'a BoundRule>, alarm: &mut Alarm) -> bool {
        let Some(webhook) = &self.options.webhook else { return true };
        let Stored::Present { object, since } = &self.stored else { return false };
        alarm.has_come(*since + IN_FORCE_AFTER) && object["webhooks"] == self.webhooks(&webhook.endpoint, rules)
    }

    pub fn write_due<'a>(
        &self,
        rules: impl Iterator<Item = &'a BoundRule>,
        alarm: &mut Alarm,
    ) -> Option<(Write, Value)> {
        let webhook = self.options.webhook.as_ref()?;
        let (how, mut body) = match &self.stored {
            _ if !self.throttle.allows(WRITE_EVERY, alarm) => return None,
            Stored::Present { object, .. } => (Write::Update, object.clone()),
            Stored::Deleted(at) if !alarm.has_come(*at + RECREATE_AFTER) => return None,
            Stored::Deleted(_) | Stored::Never => (Write::Create, json!({"metadata": {"name": NAME}})),
        };
        let wanted = self.webhooks(&webhook.endpoint, rules);
        if body["webhooks"] == wanted {
            return None;
        }
        put(&mut body, &["webhooks"], wanted);
        put(&mut body, &["metadata", "annotations", AKS_OPT_OUT], "true".into());
        Some((how, body))
    }

    fn webhooks<'a>(&self, endpoint: &Endpoint, rules: impl Iterator<Item = &'a BoundRule>) -> Value {
        let kinds = Family::ALL.into_iter().flat_map(|family| [family.resource(false), family.resource(true)]);
        let kinds = kinds.chain([&*well_known::EXCEPTION, &*well_known::CEL_EXCEPTION]);
        let of_policies = kinds.map(|kind| ((kind, ""), [Operation::Create, Operation::Update].into())).collect();
        let (mut of_cluster, mut of_tenants, mut tenants) = (Requests::new(), Requests::new(), BTreeSet::new());
        for bound in rules {
            tenants.extend(bound.scope.tenant());
            let requests = if bound.scope.tenant().is_some() { &mut of_tenants } else { &mut of_cluster };
            for admitted in &bound.binding.admitted {
                requests.entry((&admitted.resource, &admitted.subresource)).or_default().extend(&admitted.operations);
            }
        }
        let webhooks = [
            (Route::Policies, of_policies, json!({})),
            (Route::Requests, of_cluster, namespace_selector("NotIn", [self.options.namespace.as_str()].into())),
            (Route::TenantRequests, of_tenants, namespace_selector("In", tenants)),
        ];
        let needed = webhooks.into_iter().filter(|(_, requests, _)| !requests.is_empty());
        needed.map(|(route, requests, selector)| self.webhook(endpoint, route, requests, selector)).collect()
    }

    /// It has every field that the server would default, so that what is stored compares equal.
    fn webhook(&self, endpoint: &Endpoint, route: Route, requests: Requests<'_>, namespace_selector: Value) -> Value {
        let bundle = match (&self.authority, &self.stored) {
            (Some(pem), _) => BASE64_STANDARD.encode(pem).into(),
            (None, Stored::Present { object, .. }) => object["webhooks"][0]["clientConfig"]["caBundle"].clone(),
            (None, _) => Value::Null,
        };
        let mut client = endpoint.client_config(&self.options.namespace, route);
        if !bundle.is_null() {
            put(&mut client, &["caBundle"], bundle);
        }
        let is_of_policies = route == Route::Policies;
        let fails_closed = self.options.webhook.as_ref().is_some_and(|webhook| webhook.fails_closed);
        let name = format!("{}.offshoot.dev", route.name());
        let namespace_selector = self.with_added_expressions(&name, namespace_selector);
        json!({
            "name": name,
            "admissionReviewVersions": ["v1"],
            "clientConfig": client,
            "failurePolicy": if is_of_policies && fails_closed { "Fail" } else { "Ignore" },
            "matchPolicy": "Equivalent",
            "namespaceSelector": namespace_selector,
            "objectSelector": {},
            "rules": rules_of(requests),
            "sideEffects": if is_of_policies { "None" } else { "NoneOnDryRun" },
            "timeoutSeconds": if is_of_policies { POLICY_TIMEOUT_SECONDS } else { REQUEST_TIMEOUT_SECONDS },
        })
    }

    /// A platform that keeps its own namespaces from every webhook would put back whatever we took out.
    fn with_added_expressions(&self, name: &str, mut selector: Value) -> Value {
        let Stored::Present { object, .. } = &self.stored else { return selector };
        let stored = items(&object["webhooks"]).iter().filter(|webhook| webhook["name"] == name);
        let expressions = stored.flat_map(|webhook| items(&webhook["namespaceSelector"]["matchExpressions"]));
        // Ours come first.
        let ours = items(&selector["matchExpressions"]).len();
        let added = expressions.enumerate().filter(|(at, expression)| *at >= ours || expression["key"] != NAME_LABEL);
        let added = added.map(|(_, expression)| expression);
        let all: Vec<Value> = items(&selector["matchExpressions"]).iter().chain(added).cloned().collect();
        if !all.is_empty() {
            put(&mut selector, &["matchExpressions"], all.into());
        }
        selector
    }
}

fn rules_of(requests: Requests<'_>) -> Value {
    let rule = |((kind, subresource), operations): ((&Arc<Resource>, &str), _)| {
        let resource = format!("{}/{subresource}", kind.plural);
        json!({
            "apiGroups": [kind.group],
            "apiVersions": [kind.version],
            "resources": [resource.trim_end_matches('/')],
            "operations": operations,
            "scope": "*",
        })
    };
    requests.into_iter().map(rule).collect()
}

fn namespace_selector(operator: &str, names: BTreeSet<&str>) -> Value {
    json!({"matchExpressions": [{"key": NAME_LABEL, "operator": operator, "values": names}]})
}
