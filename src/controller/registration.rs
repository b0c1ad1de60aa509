//! Keeps the webhook configuration: policies, and just the requests that some rule has to see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{
    foundation::Base,
    pace::{Pace, TICK},
    state::{Role, Shared, State},
};
use crate::{
    api::{
        object::put,
        policy::Operation,
        raw::Raw,
        resource::{ObjectKey, Resource, well_known},
        selection::Selection,
    },
    cluster::Write,
    policy::Family,
    webhook::{Endpoint, Route},
};

const NAME: &str = "offshoot";
/// The API server learns of a configuration through a watch of its own.
const IN_FORCE_AFTER: Duration = Duration::from_millis(300);
/// An uninstall may delete the configuration before our rights, and one made then would be left behind.
const RECREATE_AFTER: Duration = Duration::from_secs(10);
const POLICY_TIMEOUT_SECONDS: u32 = 10;
const REQUEST_TIMEOUT_SECONDS: u32 = 2;

#[derive(Default)]
pub struct Registration {
    /// The PEM that the API server is to trust. Without it, whatever another controller injects stays.
    pub authority: Option<String>,
    /// The configuration, and since when its webhooks have been as they are.
    stored: Option<(Value, Instant)>,
    deleted: Option<Instant>,
    pub error: Option<String>,
    pace: Pace,
}

type Requests<'a> = BTreeMap<(&'a Arc<Resource>, &'a str), BTreeSet<Operation>>;

fn key() -> ObjectKey {
    ObjectKey::new(&well_known::WEBHOOK_CONFIGURATION, "", NAME)
}

fn rules_of(requests: Requests<'_>) -> Value {
    let rule = |((kind, part), operations): ((&Arc<Resource>, &str), _)| {
        let resource = format!("{}/{part}", kind.plural);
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

fn namespaces(operator: &str, names: BTreeSet<&str>) -> Value {
    json!({"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": operator, "values": names}]})
}

pub async fn keep(shared: Arc<Shared>) {
    loop {
        let change = shared.state.lock().registration_to_write();
        if let Some((how, body)) = change {
            let reply = shared.client.write(how, &key(), &body).await;
            let mut state = shared.state.lock();
            state.registration.pace.note(reply.is_ok());
            match reply {
                Ok(raw) => state.on_configuration(&key(), Some(&raw)),
                Err(error) if error.is_conflict() => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot register the webhook");
                    state.registration.error = Some(format!("cannot register the webhook: {error}"));
                }
            }
        }
        let _ = timeout(TICK, shared.signals.registration.notified()).await;
    }
}

impl State {
    pub fn follow_registration(&mut self) {
        self.follow(Base::Registration, Selection::one(&key()), Self::on_configuration);
    }

    fn on_configuration(&mut self, key: &ObjectKey, raw: Option<&Raw>) {
        let (new, old) = (raw.and_then(|raw| raw.parse(&key.resource).ok()), self.registration.stored.take());
        self.registration.error = None;
        if new.is_none() && old.is_some() {
            self.registration.deleted = Some(Instant::now());
        }
        self.registration.stored = new.map(|new| {
            let unchanged = old.filter(|(old, _)| old["webhooks"] == new["webhooks"]);
            (new, unchanged.map_or_else(Instant::now, |(_, since)| since))
        });
    }

    /// True as well where there is no webhook to register.
    pub fn is_registered(&self) -> bool {
        let Some(webhook) = &self.options.webhook else { return true };
        self.registration.stored.as_ref().is_some_and(|(stored, since)| {
            since.elapsed() >= IN_FORCE_AFTER && stored["webhooks"] == self.wanted_webhooks(&webhook.endpoint)
        })
    }

    fn registration_to_write(&mut self) -> Option<(Write, Value)> {
        self.catch_up();
        let ready = self.role == Role::Leader && self.is_synced(Base::Registration);
        let webhook =
            self.options.webhook.as_ref().filter(|_| ready && self.registration.pace.allows(Duration::ZERO))?;
        let (how, mut body) = match &self.registration.stored {
            Some((stored, _)) => (Write::Update, stored.clone()),
            None if self.registration.deleted.is_some_and(|at| at.elapsed() < RECREATE_AFTER) => return None,
            None => (Write::Create, json!({"metadata": {"name": NAME}})),
        };
        let wanted = self.wanted_webhooks(&webhook.endpoint);
        (body["webhooks"] != wanted).then(|| {
            put(&mut body, &["webhooks"], wanted);
            (how, body)
        })
    }

    /// With every field that the server would default, so that what is stored compares equal.
    fn wanted_webhooks(&self, endpoint: &Endpoint) -> Value {
        let injected =
            || self.registration.stored.as_ref().map(|(own, _)| own["webhooks"][0]["clientConfig"]["caBundle"].clone());
        let bundle =
            self.registration.authority.as_ref().map(|pem| BASE64_STANDARD.encode(pem).into()).or_else(injected);
        let webhook = |route: Route, requests: Requests<'_>, selector: Value| {
            let mut client = endpoint.client_config(&self.options.namespace, route);
            bundle.iter().filter(|own| !own.is_null()).for_each(|own| put(&mut client, &["caBundle"], own.clone()));
            let is_of_policies = route == Route::Policies;
            (!requests.is_empty()).then(|| {
                json!({
                    "name": format!("{}.offshoot.dev", route.name()),
                    "admissionReviewVersions": ["v1"],
                    "clientConfig": client,
                    "failurePolicy": "Ignore",
                    "matchPolicy": "Equivalent",
                    "namespaceSelector": selector,
                    "objectSelector": {},
                    "rules": rules_of(requests),
                    "sideEffects": if is_of_policies { "None" } else { "NoneOnDryRun" },
                    "timeoutSeconds": if is_of_policies { POLICY_TIMEOUT_SECONDS } else { REQUEST_TIMEOUT_SECONDS },
                })
            })
        };
        let kinds = Family::ALL.into_iter().flat_map(|family| [family.resource(false), family.resource(true)]);
        let kinds = kinds.chain([&*well_known::EXCEPTION, &*well_known::CEL_EXCEPTION]);
        let policies = kinds.map(|kind| ((kind, ""), [Operation::Create, Operation::Update].into())).collect();

        let (mut of_cluster, mut of_tenants, mut tenants) = (Requests::new(), Requests::new(), BTreeSet::new());
        // Kyverno's own UpdateRequests would tell of the same requests.
        for state in self.rules().filter(|state| !state.binding.admitted.is_empty() && !self.kyverno.is_installed) {
            tenants.extend(state.scope.tenant());
            let requests = if state.scope.tenant().is_some() { &mut of_tenants } else { &mut of_cluster };
            for admitted in &state.binding.admitted {
                requests.entry((&admitted.resource, &admitted.subresource)).or_default().extend(&admitted.operations);
            }
        }
        let webhooks = [
            webhook(Route::Policies, policies, json!({})),
            webhook(Route::Requests, of_cluster, namespaces("NotIn", [self.options.namespace.as_str()].into())),
            webhook(Route::TenantRequests, of_tenants, namespaces("In", tenants)),
        ];
        webhooks.into_iter().flatten().collect()
    }
}
