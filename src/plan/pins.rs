//! What stamps and ledgers store of a downstream. A running install holds these values: if a test here fails, mend
//! the code, never the value.

use super::{
    stamp::Owned,
    tests::{desired, signing_key},
    *,
};
use crate::{
    api::{
        object::Digest,
        resource::{Hidden, ObjectKey, well_known},
    },
    policy::{Family, PolicyId, RuleId},
};

fn full_stamp() -> Stamp {
    Stamp {
        cluster: "c".into(),
        rule: RuleId { policy: PolicyId::new(Family::Generating, "team", "p"), name: "r".into() },
        trigger: "t".into(),
        origin: Stamp::origin_text(255),
        cloned: true,
        applied: true,
        depth: 2,
        owned: Owned {
            labels: vec!["l".into()],
            annotations: vec!["a".into()],
            fields: vec!["f".into()],
            except: vec!["/e".into()],
        },
        owners_and_finalizers: "d".into(),
        seed: Some(RandomSeed { result: "x".into(), ..RandomSeed::new(1, 1_000) }),
        taken: true,
        pinned: true,
        sent: None,
        hidden: Hidden::default(),
    }
}

#[test]
fn a_stamp_with_every_field() {
    let json = concat!(
        r#"{"cluster":"c","rule":{"policy":{"namespace":"team","name":"p","family":"generating"},"name":"r"},"#,
        r#""trigger":"t","origin":"00000000000000ff","cloned":true,"applied":true,"depth":2,"#,
        r#""owned":{"labels":["l"],"annotations":["a"],"fields":["f"],"except":["/e"]},"ties":"d","#,
        r#""roll":{"nonce":"0000000000000001","time":1000,"result":"x"},"taken":true,"pinned":true}"#,
    );
    let key = ObjectKey::new(&well_known::SECRET, "team", "out");
    let text = full_stamp().write(&key, &signing_key());
    let (head, written) = text.rsplit_once(' ').unwrap();
    assert_eq!(written, json);
    assert_eq!(Stamp::read(&text, &key, &signing_key()), Some((full_stamp(), true)));
    assert_eq!([head], ["v1 gRCgN9o_zs-4T7DldGMNIA"]);
}

#[test]
fn the_mark_of_content_and_its_receipt() {
    let (key, sent) = (signing_key(), Digest::of(&"sent"));
    let stamp = Stamp { sent: Some(key.mark(sent)), ..full_stamp() };
    let text = stamp.write(&ObjectKey::new(&well_known::SECRET, "team", "out"), &key);
    let stored = [
        text.rsplit(',').next().unwrap().into(),
        key.receipt_for_write(sent, Digest::of(&"returned")).to_string(),
        key.id(),
    ];
    assert_eq!(stored, ["\"sent\":2607201003343530143}", "15703235040371544301", "a14daabaf8c36fce"]);
}

#[test]
fn the_parts_that_may_have_come_from_a_secret() {
    let stamp = Stamp { hidden: Hidden { namespace: false, name: true, content: true }, ..full_stamp() };
    let text = stamp.write(&ObjectKey::new(&well_known::CONFIG_MAP, "team", "out"), &signing_key());
    assert!(text.ends_with(r#","hidden":{"namespace":false,"name":true,"content":true}}"#), "{text}");
}

#[test]
fn what_the_key_derives() {
    let (key, sent, returned) = (signing_key(), Digest::of(&"sent"), Digest::of(&"returned"));
    let derived = [
        key.cluster.clone(),
        key.receipt(sent, returned).to_string(),
        key.effect(7),
        key.seed("nonce").map(|byte| format!("{byte:02x}")).concat(),
        key.fingerprint(sent),
    ];
    assert_eq!(
        derived,
        [
            "9704e628edc9fe5c",
            "4832957494610197891",
            "_vzz8mKtXFLZd4Zj3wI8QA",
            "72df6d829390a75610af2b446ce70edde47163cd6c30cd82a27e778d7023247b",
            "o8BHWugebyldZd6BU7-bCg"
        ]
    );
}

#[test]
fn lineages() {
    let lineages = [Family::Classic, Family::Generating]
        .map(|family| Owner::lineage_of(&PolicyId::new(family, "", "p"), "ConfigMap", "team", "in"));
    assert_eq!(lineages, [7374412815413367, 5981833123668564854]);
}

#[test]
fn the_id_of_an_execution() {
    let job = desired("generate.apiVersion: batch/v1, generate.kind: Job, generate.data: {spec: {parallelism: 1}}");
    assert_eq!([job.execution(&signing_key()).unwrap().id], [12846214921939676495]);
}

#[test]
fn digests_of_content_and_of_owners_and_finalizers() {
    let object = desired(
        "generate.data: {data: {k: v}, metadata: {labels: {a: b}, annotations: {c: d}, finalizers: [f],
         ownerReferences: [{uid: o}]}}",
    );
    let digests = [object.fingerprint.content.hex(), object.stamp.owners_and_finalizers];
    assert_eq!(digests, ["d6d63741b04021e6e44fb52d50a664f5", "ccUirRRY0OUeHDMnfdBXtA"]);
}
