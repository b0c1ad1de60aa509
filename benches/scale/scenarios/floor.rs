//! The floor: a client that knows every write beforehand, and watches, evaluates and records nothing.

use std::time::Duration;

use super::namespaces::{Workload, open_egress};
use crate::clients::Clients;
use crate::fixtures::*;
use crate::meter::median;
use crate::subject;
use crate::support::api::{Api, JSON};
use crate::tenants::{Downstream, add_tenant, add_tenants, addresses};
use crate::writes::time_until_written;

pub struct Floor {
    pub backfill: Duration,
    pub rotate: Duration,
    pub new_namespace: Duration,
    pub drift: Duration,
}

impl Floor {
    /// On a control plane of its own, so that neither side finds etcd filled by the other. It is timed through the
    /// audit log, as the controller is.
    pub fn measure(work: &Workload) -> Self {
        let cluster = subject::stopped();
        add_tenants(&Clients::administrator(&cluster), &work.tenants);
        let clients = Clients::as_controller(&cluster);
        let time_writes = |objects: &[Address], write: Write, wanted: &[Downstream], cause: &dyn Fn()| {
            time_until_written(&cluster, objects, || {
                cause();
                clients.each(objects, |api, object| {
                    let downstream = wanted.iter().find(|downstream| downstream.name == object.name).unwrap();
                    write(api, object, downstream.body.clone());
                });
            })
        };

        let (before, after) = (work.before_rotation(), work.after_rotation());
        let copies = addresses(std::slice::from_ref(&work.rotated_token), &work.tenants);
        let serve = |name: &String| {
            let objects = addresses(&after, std::slice::from_ref(name));
            time_writes(&objects, create, &after, &|| add_tenant(&cluster.api, name))
        };
        let repair = |object: Address| {
            time_writes(std::slice::from_ref(&object), update, &after, &|| open_egress(&cluster, &object))
        };
        Self {
            backfill: time_writes(&addresses(&before, &work.tenants), create, &before, &|| ()),
            rotate: time_writes(&copies, update, &after, &|| ()),
            new_namespace: median(work.newcomers.iter().map(serve)),
            drift: median(work.drifting().map(repair)),
        }
    }
}

type Write = fn(&Api, &Address, Value);

fn create(api: &Api, object: &Address, body: Value) {
    api.try_create(object, "", body).accepted();
}

fn update(api: &Api, object: &Address, mut body: Value) {
    body["metadata"] = json!({"name": object.name});
    api.send("PUT", &object.path(), Some((JSON, &body))).accepted();
}
