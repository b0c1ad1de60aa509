//! What a watch tells of its objects, and of itself.

use crate::{api::raw::Raw, message::Draft};

pub enum Update {
    /// Every object follows as `Seen`. At `Listed`, those that did not are gone.
    Listing,
    Seen(Raw),
    Gone(Raw),
    Listed,
    Health(Health),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Health {
    #[default]
    Starting,
    Live,
    /// We may read, but not watch.
    Polling(Draft),
    /// We may not even list.
    Denied(Draft),
    Failing(Draft),
}

impl Health {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Live => "live",
            Self::Polling(_) => "polling",
            Self::Denied(_) => "denied",
            Self::Failing(_) => "failing",
        }
    }
}
