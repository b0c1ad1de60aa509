//! How one downstream stands for one item, once a dry run has come to rest.

use serde::Serialize;

use super::{
    rehearsal::Action,
    rules::{ItemId, Standing},
    slots::Mode,
    state::State,
};
use crate::{api::resource::ObjectKey, plan::Fingerprint};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub enum Condition {
    InSync,
    Missing,
    Differs,
    ToDelete,
    ToRelease,
    Failing,
    Suspended,
    Undecided,
    Excepted,
    Unsynchronized,
    NotServed,
    NotMadeAgain,
    Taken,
    Kept,
    Orphaned,
}

impl Condition {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::InSync => "it is as the rule wants it",
            Self::Missing => "it is wanted, and has yet to be created",
            Self::Differs => "it is not as the rule wants it, and has yet to be updated",
            Self::ToDelete => "nothing wants it, and it has yet to be deleted",
            Self::ToRelease => "nothing wants it, and it has yet to lose our labels",
            Self::Failing => "the rule cannot have it as it wants",
            Self::Suspended => "its policy is suspended, so nothing is written or deleted",
            Self::Undecided => "its rule cannot be evaluated, so it is left as it is",
            Self::Excepted => "an exception or resourceFilters covers its trigger, so it is left as it is",
            Self::Unsynchronized => "it was made once, and is not kept in step: synchronize is off",
            Self::NotServed => {
                "nothing that the rule runs on has happened to the trigger since the rule was made: change the trigger, \
                 or set generateExisting"
            }
            Self::NotMadeAgain => "it is not there, and without synchronize only a change to the trigger makes it",
            Self::Taken => "someone else's object has this name, and the rule leaves that alone",
            Self::Kept => "no trigger wants it now, but it was made for a deletion, or nothing proves that we made it",
            Self::Orphaned => "its policy or rule is gone, and left it behind",
        }
    }
}

impl State {
    pub fn condition_of(&self, key: &ObjectKey, id: &ItemId) -> Condition {
        let policy = self.policies.get(&id.rule.policy);
        if self.failure_of(id, Some(key)).is_some() {
            return Condition::Failing;
        }
        let noted = self.journal.as_ref().and_then(|journal| journal.entries.get(key));
        match noted.filter(|entry| entry.rule.policy == id.rule.policy).map(|entry| entry.action) {
            Some(Action::Create) => return Condition::Missing,
            Some(Action::Update) => return Condition::Differs,
            Some(Action::Delete) => return Condition::ToDelete,
            Some(Action::Release) => return Condition::ToRelease,
            Some(Action::Patch) | None => {}
        }
        let Some(rule) = self.rule(&id.rule).map(|state| &state.rule) else {
            let may_exist = policy.is_some_and(|policy| policy.may_have_rule(&id.rule.name));
            return if may_exist { Condition::Undecided } else { Condition::Orphaned };
        };
        let (slot, item) = (self.slots.get(key), self.item(id));
        let is_made = slot.and_then(|slot| slot.owner()).is_some_and(|owner| owner.is_of(&id.rule.policy));
        let claim = slot.and_then(|slot| slot.claims.iter().find(|claim| claim.item == *id));
        let is_right = slot.is_some_and(|slot| {
            self.winner(slot).and_then(|own| own.fingerprint).map(Fingerprint::short) == Some(slot.settled)
        });
        match (claim.map(|claim| claim.mode), item.map(|item| item.standing)) {
            (_, Some(Standing::Excepted)) => Condition::Excepted,
            (Some(Mode::Standing), _) if is_right => Condition::InSync,
            (_, Some(Standing::Unknown)) => Condition::Undecided,
            (None | Some(Mode::Passive), _) if is_made && !rule.synchronize => Condition::Unsynchronized,
            _ if self.is_suspended(&id.rule.policy) => Condition::Suspended,
            (Some(Mode::Standing | Mode::Once), _) => Condition::Undecided,
            _ if is_made => Condition::Kept,
            _ if item.is_some_and(|item| item.is_blocked) => Condition::Taken,
            _ if !rule.synchronize && item.is_some_and(|item| item.eligible) => Condition::NotMadeAgain,
            _ => Condition::NotServed,
        }
    }
}
