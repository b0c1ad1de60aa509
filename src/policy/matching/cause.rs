//! What happened to a trigger.

use bitflags::bitflags;
use serde::{Deserialize, Serialize};

use crate::api::policy::Operation;

pub const STATUS: &str = "status";

/// One thing that happened to a trigger, as an admission request would tell it.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Cause<'a> {
    /// `None` when the trigger was only found to exist.
    pub operation: Option<Operation>,
    pub subresource: &'a str,
}

/// A set of the causes that a watch can see. Ledgers store its bits.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Operations(u8);

// The struct is declared apart, so that serde stores the number and not the names of the flags.
bitflags! {
    impl Operations: u8 {
        const CREATE = 1;
        const UPDATE = 2;
        const DELETE = 4;
        /// An update of the status.
        const STATUS = 8;
        /// Nothing happened to it: the rule is new.
        const EXISTING = 16;
        /// For a trigger that exists, however it came to be as it is.
        const ANY_LIVE = Self::CREATE.bits() | Self::UPDATE.bits() | Self::STATUS.bits();
    }
}

impl Operations {
    pub const NONE: Self = Self::empty();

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
        self.intersects(any_of)
    }

    pub fn without(self, other: Self) -> Self {
        self.difference(other)
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NONE }
    }
}
