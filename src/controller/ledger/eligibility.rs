//! How a trigger stands to a rule whose work is done once.

/// A trigger can come to match without changing, through its namespace's labels or its status. It is then owed a run.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Eligibility {
    /// It is one of the old triggers that the rule leaves alone.
    TooOld,
    /// Whether the rule applies to it has not been decided.
    Undecided,
    Matched,
    Unmatched,
}

impl Eligibility {
    /// For a trigger that has changed under the rule, or that the rule serves anyway.
    pub fn admit(&mut self) {
        if *self == Self::TooOld {
            *self = Self::Undecided;
        }
    }

    /// For a trigger that the ledger shows to have matched, so that finding otherwise is recorded like any other stop.
    pub fn recall_match(&mut self) {
        if *self == Self::Undecided {
            *self = Self::Matched;
        }
    }

    /// Returns whether the trigger has just stopped matching, which the ledger has to record.
    pub fn decide(&mut self, matches: bool) -> bool {
        let has_stopped = *self == Self::Matched && !matches;
        if *self != Self::TooOld {
            *self = if matches { Self::Matched } else { Self::Unmatched };
        }
        has_stopped
    }

    pub fn forget_decision(&mut self) {
        if *self != Self::TooOld {
            *self = Self::Undecided;
        }
    }
}
