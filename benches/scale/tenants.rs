//! The namespaces that the scenarios serve, and what each of them should hold.

use std::collections::HashSet;
use std::ops::Range;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::clients::{Clients, visit_downstreams};
use crate::fixtures::*;
use crate::support::api::Api;
use crate::writes::time_until_written;

/// The label by which a namespace opts in.
pub const TENANT: &str = "tenant";
/// How soon a new trigger must be served, whatever else is going on.
pub const PROMPTLY: Duration = Duration::from_secs(2);

pub fn names(prefix: &str, numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}-{number}")).collect()
}

pub fn add_tenant(api: &Api, name: &str) {
    api.create(&NAMESPACE.named(name), json!({"metadata": {"labels": {TENANT: "true"}}}));
}

pub fn add_tenants(clients: &Clients, names: &[String]) {
    clients.each(names, |api, name| add_tenant(api, name));
}

/// An object that every tenant should have.
#[derive(Clone)]
pub struct Downstream {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Downstream {
    pub fn new(kind: Kind, name: &str, body: Value) -> Self {
        Self { kind, name: name.into(), body }
    }

    pub fn config_map(name: &str) -> Self {
        Self::new(CONFIG_MAP, name, json!({"data": {"value": name}}))
    }

    /// Each revision has other content.
    pub fn secret(name: &str, bytes: usize, revision: u8) -> Self {
        Self::new(SECRET, name, json!({"data": {"token": BASE64_STANDARD.encode(vec![revision; bytes])}}))
    }

    pub fn at(&self, namespace: &str) -> Address {
        self.kind.at(namespace, &self.name)
    }

    pub fn data_rule(&self) -> Rule {
        self.rule().data(self.kind, &self.name, self.body.clone())
    }

    /// JSON is a CEL literal too.
    pub fn as_cel(&self) -> String {
        let mut object = self.body.clone();
        (object["apiVersion"], object["kind"]) = (self.kind.api_version.into(), self.kind.name.into());
        object["metadata"] = json!({"name": self.name});
        object.to_string()
    }

    pub fn clone_rule(&self, source: &Address) -> Rule {
        self.rule().clone_of(source).generate("name", self.name.as_str())
    }

    fn rule(&self) -> Rule {
        Rule::for_namespaces(&format!("{}-{}", self.name, self.kind.plural), TENANT).generate_existing()
    }

    fn describes(&self, object: &Value) -> bool {
        let mut fields = self.body.as_object().into_iter().flatten();
        fields.all(|(field, content)| object[field] == *content)
    }
}

pub fn addresses(downstreams: &[Downstream], tenants: &[String]) -> Vec<Address> {
    tenants.iter().flat_map(|tenant| downstreams.iter().map(|downstream| downstream.at(tenant))).collect()
}

/// From the creation of a new tenant until it has these downstreams.
pub fn time_to_serve(cluster: &Cluster, wanted: &[Downstream], tenant: &str) -> Duration {
    time_until_written(cluster, &addresses(wanted, &[tenant.into()]), || add_tenant(&cluster.api, tenant))
}

/// Reads the cluster, and counts the downstreams that are missing, differ or should not be there.
pub fn count_wrong(api: &Api, downstreams: &[Downstream], tenants: &[String]) -> usize {
    let tenants: HashSet<_> = tenants.iter().map(String::as_str).collect();
    let (mut kinds_read, mut right, mut unwanted) = (HashSet::new(), 0, 0);
    for kind in downstreams.iter().map(|downstream| downstream.kind).filter(|kind| kinds_read.insert(kind.plural)) {
        visit_downstreams(api, kind, |object| {
            let (namespace, name) = (object["metadata"]["namespace"].as_str().unwrap(), &object["metadata"]["name"]);
            let wanted = downstreams.iter().find(|wanted| wanted.kind.plural == kind.plural && *name == wanted.name);
            match wanted.filter(|_| tenants.contains(namespace)) {
                Some(wanted) => right += usize::from(wanted.describes(object)),
                None => unwanted += usize::from(namespace != OWN_NAMESPACE),
            }
        });
    }
    downstreams.len() * tenants.len() - right + unwanted
}
