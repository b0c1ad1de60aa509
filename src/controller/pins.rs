//! Names and digests that the controller stores in the cluster. A running install holds these values, so a failure
//! here means that an upgrade would lose its ledgers or repeat its work: mend the code, never the value.

use serde_json::{Value, json};

use super::{
    cache::{Trigger, change_digest},
    ledger::{adoption_digest, key_of, own_write_digest, uid_digest},
    update_requests::{brake_record_name, event_id, record_name},
};
use crate::{
    api::{
        identity::{Uid, Version},
        raw::Raw,
        resource::{ObjectKey, well_known},
    },
    plan::{Brake, SigningKey},
    policy::{Admission, Family, PolicyId, Projection},
};

fn policies() -> [PolicyId; 4] {
    [
        PolicyId::new(Family::Classic, "", "p"),
        PolicyId::new(Family::Classic, "team", "p"),
        PolicyId::new(Family::Generating, "", "p"),
        PolicyId::new(Family::Mutating, "team", "p"),
    ]
}

fn object(generation: u64) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "in", "namespace": "team", "uid": "uid-1", "resourceVersion": "7", "generation": generation},
        "data": {"a": "b"},
        "status": {"phase": "Ready"},
    })
}

fn trigger(generation: u64) -> Trigger {
    let key = ObjectKey::new(&well_known::CONFIG_MAP, "team", "in");
    let signing_key = SigningKey::new(b"0123456789abcdef", "cluster").unwrap();
    Trigger::read(&Raw::from(&object(generation)), key, "uid-1".into(), &Projection::default(), &signing_key)
}

#[test]
fn ledger_names() {
    let names = policies().map(|policy| key_of("offshoot", &policy).name.to_string());
    assert_eq!(
        names,
        [
            "offshoot-ledger-4361e117e76ac791ee2d24aef0b9a2d8",
            "offshoot-ledger-646a815c526269152d28a94e7c6dbf1c",
            "offshoot-ledger-ef6148aad02b4686967c1e149bbf0b84",
            "offshoot-ledger-77c4a44ad633368b0343c7dd14eaf502"
        ]
    );
}

#[test]
fn update_request_names() {
    let names = policies().map(|policy| record_name("role", &policy, "uid-1").to_string());
    assert_eq!(
        names,
        ["role-608f1ead0815842e", "role-cff5cbd072588e4e", "role-75ad18fe6736a184", "role-df2fb92ae47228ae"]
    );
}

#[test]
fn brake_names() {
    let brake = Brake { engaged: 1_700_000_000, count: 3, running_since: None, waited: 0, released: false };
    assert_eq!(
        policies().map(|policy| brake_record_name(&policy, &brake).to_string()),
        [
            "deletion-277801e1ab4164d4",
            "deletion-dd200766269ec920",
            "deletion-0f0a4ae6d90bf661",
            "deletion-90c845f6941d406c"
        ]
    );
}

#[test]
fn digests_of_triggers_writes_and_adoptions() {
    let uid = Uid::from("uid-1");
    let digests = [uid_digest(&uid), own_write_digest(&uid, Version::new(7)), adoption_digest(&uid, 9)];
    assert_eq!(digests, [14131306219248526963, 11116287929323496880, 7707034839229757662]);
}

#[test]
fn admission_event_ids() {
    let cases = [
        ("CREATE", ""),
        ("UPDATE", ""),
        ("UPDATE", "status"),
        ("UPDATE", "scale"),
        ("DELETE", ""),
        ("CONNECT", "exec"),
    ];
    let ids = cases.map(|(operation, subresource)| {
        let request =
            json!({"uid": "request-1", "operation": operation, "subResource": subresource, "oldObject": object(0)});
        event_id(&Admission::read(&request).unwrap(), &request, &trigger(0)).to_string()
    });
    assert_eq!(
        ids,
        [
            "6ca36358e33e05fb06b8c057a4d6e542",
            "8fe9c392b31bc4586c857d1283cc88b5",
            "8fe9c392b31bc4586c857d1283cc88b5",
            "5c475761a14b49db7422c1471beb2686",
            "51a184988e3012f4a84670e13a7d395d",
            "e880d0555ee3bfad4717e30013014469"
        ]
    );
}

#[test]
fn change_digest_and_revisions_without_and_with_a_generation() {
    let digests = [change_digest(object(0)), trigger(0).revision, trigger(3).revision];
    assert_eq!(digests, [6997549724596101849, 6997549724596101849, 12485411428911221341]);
}
