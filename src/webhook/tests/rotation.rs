use super::{fresh, turn};
use crate::webhook::{
    material::{Material, Serving},
    rotation::{DAY, INTRODUCTION, Step, YEAR, decide},
};

const HOST: &str = "offshoot.offshoot.svc";
const START: i64 = 1_800_000_000;

fn summary(stored: &Material, held: &Material, host: &str, now: i64) -> String {
    let plan = decide(stored, held, host, now);
    let serving = match plan.serving {
        Step::Keep(kept) if kept == stored.serving => "keep".into(),
        Step::Keep(_) => "restore".into(),
        Step::Issue { hosts } => format!("issue {}", hosts.join(" ").replace(HOST, "host")),
    };
    format!("{} CA +{}, {serving}", if plan.signer.is_some() { "same" } else { "new" }, plan.other_authorities.len())
}

fn is_trusted(presented: &Material, published: &Material, now: i64) -> bool {
    Material { serving: presented.serving.clone(), ..published.clone() }.voucher(HOST, now).is_some()
}

#[test]
fn decisions() {
    let (none, good, stranger) = (Material::default(), fresh(HOST, START), fresh(HOST, START + DAY));
    let no_ca_key = Material { authority_key: "damaged".into(), ..good.clone() };
    let no_bundle = Material { authorities: Vec::new(), ..good.clone() };
    let no_serving = Material { serving: Serving::default(), ..good.clone() };
    let wrong_key =
        Material { serving: Serving { key: stranger.serving.key.clone(), ..good.serving.clone() }, ..good.clone() };
    let old = turn(&good, &none, HOST, START + 8 * YEAR - DAY);
    for (case, stored, held, host, age, expected) in [
        ("first start", &none, &none, HOST, 0, "new CA +0, issue host"),
        ("just made", &good, &none, HOST, 0, "same CA +0, keep"),
        ("a clock behind", &good, &none, HOST, -600, "same CA +0, keep"),
        ("over a third left", &good, &good, HOST, 243 * DAY, "same CA +0, keep"),
        ("a third left", &good, &good, HOST, 244 * DAY, "same CA +0, issue host"),
        ("expired", &good, &none, HOST, 2 * YEAR, "same CA +0, issue host"),
        ("another host", &good, &none, "10.0.0.1", DAY, "same CA +0, issue 10.0.0.1 host"),
        ("no certificate", &no_serving, &good, HOST, DAY, "same CA +0, issue host"),
        ("wrong key", &wrong_key, &good, HOST, DAY, "same CA +0, issue host"),
        ("no CA key", &no_ca_key, &none, HOST, DAY, "new CA +1, keep"),
        ("no bundle, at start", &no_bundle, &none, HOST, DAY, "new CA +0, issue host"),
        ("no bundle, running", &no_bundle, &good, HOST, DAY, "new CA +1, keep"),
        ("deleted", &none, &good, HOST, DAY, "new CA +1, restore"),
        ("remade by a newcomer", &stranger, &good, HOST, DAY, "same CA +1, restore"),
        ("remade long ago", &stranger, &good, HOST, 2 * DAY, "same CA +0, keep"),
        ("CA near its end", &old, &old, HOST, 8 * YEAR, "new CA +1, keep"),
        ("CA expired", &good, &none, HOST, 11 * YEAR, "new CA +0, issue host"),
    ] {
        let now = START + age;
        assert_eq!(summary(stored, held, host, now), expected, "{case}");
        let next = turn(stored, held, host, now);
        assert!(next.voucher(host, now).is_some(), "{case}: not usable");
        assert!(turn(&next, &next, host, now) == next && turn(&next, held, host, now) == next, "{case}: not settled");
    }
}

#[test]
fn neither_a_late_bundle_nor_a_late_replica_is_ever_distrusted() {
    let (mut current, mut signers) = (fresh(HOST, START), Vec::new());
    for now in (START..START + 20 * YEAR).step_by(30 * DAY as usize) {
        let next = turn(&current, &current, HOST, now);
        assert!(is_trusted(&next, &current, now) && is_trusted(&current, &next, now), "day {}", (now - START) / DAY);
        signers.push(next.signer().cloned());
        current = next;
    }
    signers.dedup();
    assert_eq!((signers.len(), current.authorities.len()), (3, 1));
}

#[test]
fn deleting_the_secret_retires_its_keys_in_steps() {
    let (old, now) = (fresh(HOST, START), START + DAY);
    let introduced = turn(&Material::default(), &old, HOST, now);
    assert!(introduced.serving == old.serving && introduced.authority_key != old.authority_key);
    assert!(turn(&introduced, &introduced, HOST, now + INTRODUCTION - 1) == introduced);
    let switched = turn(&introduced, &introduced, HOST, now + INTRODUCTION);
    assert!(switched.serving != old.serving && switched.authorities == introduced.authorities);
    let later = now + INTRODUCTION + DAY;
    let retired = turn(&switched, &switched, HOST, later);
    assert!(is_trusted(&switched, &retired, later) && !is_trusted(&old, &retired, later));
}

#[test]
fn replicas_with_different_hosts_agree() {
    for now in [START, START + DAY] {
        let (one, other) = (fresh("one.test", START), fresh("fd00::1", START));
        let shared = turn(&one, &other, "fd00::1", now);
        assert!(turn(&shared, &one, "one.test", now) == shared && turn(&shared, &shared, "fd00::1", now) == shared);
    }
}
