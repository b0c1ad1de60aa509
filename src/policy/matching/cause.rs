//! What happened to a trigger.

use std::ops::BitOr;

use serde::{Deserialize, Serialize};

use crate::api::policy::Operation;

pub const STATUS: &str = "status";

/// One thing that happened to a trigger, as an admission request would tell it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cause<'a> {
    /// Nothing when the trigger was only found to exist.
    pub operation: Option<Operation>,
    pub subresource: &'a str,
}

/// A set of the causes that a watch can see. Ledgers store its bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operations(u8);

impl Operations {
    pub const NONE: Self = Self(0);
    pub const CREATE: Self = Self(1);
    pub const UPDATE: Self = Self(2);
    pub const DELETE: Self = Self(4);
    /// An update of the status.
    pub const STATUS: Self = Self(8);
    /// Nothing happened to it: the rule is new.
    pub const EXISTING: Self = Self(16);
    /// For a trigger that exists, however it came to be as it is.
    pub const ANY_LIVE: Self = Self(Self::CREATE.0 | Self::UPDATE.0 | Self::STATUS.0);

    pub fn causes(self) -> impl Iterator<Item = Cause<'static>> {
        let causes = [
            (Self::CREATE, Some(Operation::Create), ""),
            (Self::UPDATE, Some(Operation::Update), ""),
            (Self::DELETE, Some(Operation::Delete), ""),
            (Self::STATUS, Some(Operation::Update), STATUS),
            (Self::EXISTING, None, ""),
            (Self::EXISTING, None, STATUS),
        ];
        causes
            .into_iter()
            .filter_map(move |(bit, operation, subresource)| self.has(bit).then_some(Cause { operation, subresource }))
    }

    pub fn has(self, any_of: Self) -> bool {
        self.0 & any_of.0 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
