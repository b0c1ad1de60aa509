//! What can go wrong, and with which requests.

use std::time::Duration;

use super::wire::{Request, Verb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// 429, with a `Retry-After` of one second.
    Throttle,
    /// This 5xx code. The API server never sees the call.
    ServerError(u16),
    /// 409 for a write that the API server never sees.
    Conflict,
    /// A write is applied, and the connection breaks before the answer.
    LostReply,
    /// A list is this old when it arrives.
    SlowList(Duration),
    /// A watch holds its events back for this long.
    WatchLag(Duration),
    /// A watch stays open and never says anything again.
    WatchStall,
    /// A watch's connection breaks.
    WatchClose,
    /// A watch ends with 410 Gone.
    WatchExpiry,
}

impl Fault {
    pub fn is_of_watches(self) -> bool {
        matches!(self, Self::WatchLag(_) | Self::WatchStall | Self::WatchClose | Self::WatchExpiry)
    }

    pub(super) fn applies_to(self, verb: Verb) -> bool {
        match self {
            // Watches reconnect so often that they would use these up.
            Self::Throttle | Self::ServerError(_) => verb != Verb::Watch,
            Self::Conflict | Self::LostReply => verb.is_write(),
            Self::SlowList(_) => verb == Verb::List,
            Self::WatchLag(_) | Self::WatchStall | Self::WatchClose | Self::WatchExpiry => verb == Verb::Watch,
        }
    }
}

/// Resources go by their plural.
#[derive(Clone, Copy, Debug)]
pub enum Scope {
    Everything,
    /// Everything but Leases, whose steady renewals would use up the faults.
    Work,
    Resource(&'static str),
    ListsOf(&'static str),
    DeletesOf(&'static str),
    /// Lists and watches of one namespace.
    CollectionsIn(&'static str),
}

impl Scope {
    pub(super) fn covers(self, request: &Request) -> bool {
        match self {
            Self::Everything => true,
            Self::Work => request.resource != "leases",
            Self::Resource(plural) => request.resource == plural,
            Self::ListsOf(plural) => request.resource == plural && request.verb == Verb::List,
            Self::DeletesOf(plural) => request.resource == plural && request.verb == Verb::Delete,
            Self::CollectionsIn(namespace) => {
                matches!(request.verb, Verb::List | Verb::Watch)
                    && request.uri.contains(&format!("/namespaces/{namespace}/"))
            }
        }
    }
}
