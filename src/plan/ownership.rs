//! Which of the items that claim one object gets it, and what it may do with the object that is there.

use super::{
    claim::{Claim, ItemId},
    content::Fingerprint,
    decision::Comparison,
    desired::{Carryover, Desired},
    observed::{Observed, Owner},
    stamp::SigningKey,
};
use crate::{
    api::{
        identity::{Uid, Version},
        resource::ObjectKey,
    },
    message::{Draft, draft},
    policy::{Family, PolicyId, RuleId},
};

/// The lower rank wins. The fields are compared in order: cluster policies, the older policy, the earlier rule.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank<'a> {
    pub is_namespaced: bool,
    pub created: i64,
    /// Orders policies that were created in the same second.
    pub first_seen: Version,
    pub policy: &'a PolicyId,
    pub position: usize,
}

/// `seniority` gives the rank of an item's rule, and the time at which its trigger was created.
///
/// Among the triggers of one rule, the one that the object names keeps it, so that a restart changes nothing.
pub fn winner<'c, 'r>(
    claims: &'c [Claim],
    named_trigger: Option<&Uid>,
    seniority: impl Fn(&'c ItemId) -> (Option<Rank<'r>>, Option<i64>),
) -> Option<&'c Claim> {
    let mut active = claims.iter().filter(|claim| claim.is_active());
    if claims.len() == 1 {
        return active.next();
    }
    active.min_by_key(|claim| {
        let (rank, created) = seniority(&claim.item);
        (rank, named_trigger != Some(&claim.item.trigger), created, &claim.item.trigger)
    })
}

/// What to tell a claimant once the object is as the winner wants it, if the claimant has lost anything.
pub fn loss(key: &ObjectKey, claim: &Claim, winner: &Claim) -> Option<Draft> {
    let content = |claim: &Claim| claim.fingerprint.map(|fingerprint| fingerprint.content);
    let differs = claim.fingerprint.is_some() && content(claim) != content(winner);
    if claim.item.rule == winner.item.rule {
        return differs.then(|| {
            draft!["another trigger of this rule holds ", key, " with other content: give each its own name"]
        });
    }
    // While a user moves a policy from one language to the other, both want the same but for random values.
    let is_twin = claim.item.rule.policy.family != winner.item.rule.policy.family && (!differs || claim.seed.is_some());
    (!is_twin).then(|| conflict_message(key, &winner.item.rule))
}

pub fn conflict_message(key: &ObjectKey, winner: &RuleId) -> Draft {
    let holder = Draft::words(format!("rule {} of policy {}", winner.name, winner.policy));
    draft!["conflict: ", key, " belongs to ", holder, "; generate another name"]
}

pub fn other_language(policy: &PolicyId) -> Family {
    if policy.family.is_classic() { Family::Generating } else { Family::Classic }
}

/// Whether a deleted rule's downstreams can pass to a rule of this policy: a renamed rule, or one in the other language.
pub fn may_pass(from: &PolicyId, to: &PolicyId) -> bool {
    from == to || from.family == other_language(to)
}

/// What shows that an object is ours although its stamp is gone, because we saw it with the stamp.
#[derive(Debug, Clone)]
pub struct FormerStamp {
    pub uid: Uid,
    pub was_taken_over: bool,
}

/// The facts by which a rule may overwrite an object that is there.
#[derive(Debug, Clone, Copy, Default)]
pub struct Occupant {
    /// Its labels or its stamp name the rule's policy.
    pub names_the_policy: bool,
    /// It has or had a valid stamp, our field manager has written it, or it took the place of an object of ours.
    pub was_ours: bool,
    /// A namespaced policy made it, and the rule is of a cluster policy.
    pub is_tenants: bool,
    /// Its rule was deleted, and this one may inherit it.
    pub is_inherited: bool,
}

impl Occupant {
    pub fn of(observed: &Observed, former: Option<&FormerStamp>, policy: &PolicyId, is_inherited: bool) -> Self {
        let proven = observed.proven_owner();
        Self {
            names_the_policy: observed.owner.as_ref().is_some_and(|owner| owner.is_of(policy)),
            was_ours: proven.is_some() || observed.written_by_us || former.is_some(),
            is_tenants: proven.is_some_and(|owner| policy.distrusts(&owner.rule.policy)),
            is_inherited,
        }
    }

    /// `takes_over` says that a synchronized GeneratingPolicy has leave to do as a classic rule does.
    pub fn may_be_overwritten(self, family: Family, synchronize: bool, takes_over: bool) -> bool {
        let by_language = match (family, synchronize) {
            (Family::Classic, _) => synchronize,
            (_, true) => takes_over || self.names_the_policy || self.was_ours,
            (_, false) => self.names_the_policy,
        };
        by_language || self.is_tenants || self.is_inherited
    }
}

/// `is_known` says whether a receipt is on record.
pub fn compare(
    observed: &Observed,
    wanted: Fingerprint,
    key: &SigningKey,
    is_known: impl Fn(u64) -> bool,
) -> Comparison {
    if observed.fingerprint.ownership != wanted.ownership {
        return Comparison::Differs;
    }
    if observed.contents().any(|content| content == wanted.content) {
        return Comparison::Same;
    }
    let of_write = observed.contents().map(|content| key.receipt_for_write(wanted.content, content));
    let mut receipts = of_write.chain(observed.contents().map(|content| key.receipt(wanted.content, content)));
    receipts.find(|receipt| is_known(*receipt)).map_or(Comparison::Differs, Comparison::SameByReceipt)
}

/// Whether an object's labels can be taken at their word: it was there when we took over, at `takeover` by the wall
/// clock. Anyone can have put them on a later one.
pub fn has_credible_labels(observed: &Observed, former: Option<&FormerStamp>, takeover: i64) -> bool {
    former.is_none() && observed.created <= takeover
}

/// What an update has to keep of the object's past.
pub fn carryover(observed: &Observed, former: Option<&FormerStamp>, desired: &Desired, takeover: i64) -> Carryover {
    let policy = &desired.stamp.rule.policy;
    if let Some(owner) = observed.proven_owner() {
        let stays_pinned = owner.pinned && observed.seed() == desired.stamp.seed.as_ref();
        // Kyverno and the other language would have drawn other random values. A tenant's policy would have chosen them.
        let is_tenants = policy.distrusts(&owner.rule.policy);
        let has_foreign_values = !is_tenants && (observed.unstamped || owner.rule.policy.family != policy.family);
        return Carryover {
            taken: owner.taken,
            pinned: stays_pinned || (has_foreign_values && desired.has_varying_values()),
        };
    }
    if let Some(former) = former.filter(|former| former.uid == observed.uid) {
        return Carryover { taken: former.was_taken_over, pinned: false };
    }
    match observed
        .owner
        .as_ref()
        .filter(|owner: &&Owner| owner.is_of(policy) && has_credible_labels(observed, former, takeover))
    {
        Some(owner) => Carryover { taken: owner.taken, pinned: desired.has_varying_values() },
        None => Carryover { taken: true, pinned: false },
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        api::{object::Digest, resource::well_known},
        plan::claim::ClaimMode,
    };

    /// `policy` is `namespace/name` or a name. One that starts with `cel` is a GeneratingPolicy.
    fn claim(policy: &str, trigger: &str, content: &str) -> Claim {
        let family = if policy.starts_with("cel") { Family::Generating } else { Family::Classic };
        let rule = Arc::new(RuleId { policy: PolicyId::from_reference(family, policy), name: "rule".into() });
        Claim {
            item: ItemId::new(&rule, &trigger.into()),
            fingerprint: Some(Fingerprint { content: Digest::of(&content), ownership: 0 }),
            seed: None,
            execution: None,
            mode: ClaimMode::Synchronized,
            kibibytes: 0,
        }
    }

    #[test]
    fn a_cluster_policy_wins_then_the_older_policy_then_the_trigger_that_has_the_object() {
        let dormant = Claim { mode: ClaimMode::Dormant, ..claim("old", "a", "") };
        let cases = [
            ([claim("team/old", "a", ""), claim("younger", "b", "")], None, "b"),
            ([claim("younger", "a", ""), claim("old", "b", "")], Some("a"), "b"),
            ([claim("old", "a", ""), claim("old", "b", "")], Some("b"), "b"),
            ([claim("old", "b", ""), claim("old", "a", "")], None, "a"),
            ([dormant, claim("younger", "b", "")], Some("a"), "b"),
        ];
        for (claims, named, expected) in &cases {
            let found = winner(claims, named.map(Uid::from).as_ref(), |item| {
                let policy = &item.rule.policy;
                let created = i64::from(&*policy.name != "old");
                let rank = Rank {
                    is_namespaced: policy.is_namespaced(),
                    created,
                    first_seen: Version::default(),
                    policy,
                    position: 0,
                };
                (Some(rank), Some(0))
            });
            assert_eq!(&*found.unwrap().item.trigger, *expected, "{claims:?}");
        }
    }

    #[test]
    fn a_claimant_is_told_only_of_a_real_loss() {
        let (key, winner) = (ObjectKey::new(&well_known::CONFIG_MAP, "shop", "one"), claim("p", "a", "same"));
        let cases = [
            (claim("p", "b", "same"), None),
            (claim("p", "b", "other"), Some("another trigger")),
            (claim("q", "a", "same"), Some("conflict")),
            (claim("cel", "a", "same"), None),
            (claim("cel", "a", "other"), Some("conflict")),
            (Claim { seed: Some(Box::default()), ..claim("cel", "a", "other") }, None),
        ];
        for (claim, words) in cases {
            let told = loss(&key, &claim, &winner);
            assert_eq!(told.is_some(), words.is_some(), "{claim:?}");
            assert!(told.unwrap_or_default().in_full().starts_with(words.unwrap_or_default()));
        }
    }

    #[test]
    fn each_language_overwrites_what_kyverno_would() {
        let stranger = Occupant::default();
        let cases = [
            (stranger, Family::Classic, true, true),
            (Occupant { names_the_policy: true, ..stranger }, Family::Classic, false, false),
            (stranger, Family::Generating, true, false),
            (Occupant { was_ours: true, ..stranger }, Family::Generating, true, true),
            (Occupant { was_ours: true, ..stranger }, Family::Generating, false, false),
            (Occupant { names_the_policy: true, ..stranger }, Family::Generating, false, true),
            (Occupant { is_tenants: true, ..stranger }, Family::Classic, false, true),
            (Occupant { is_inherited: true, ..stranger }, Family::Classic, false, true),
        ];
        for (occupant, family, synchronize, expected) in cases {
            assert_eq!(
                occupant.may_be_overwritten(family, synchronize, false),
                expected,
                "{occupant:?}, {family:?}, {synchronize}"
            );
        }
        let with_leave =
            [true, false].map(|synchronize| stranger.may_be_overwritten(Family::Generating, synchronize, true));
        assert_eq!(with_leave, [true, false]);
    }
}
