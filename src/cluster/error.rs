//! Failed calls, in the API server's own words plus what to do.

use std::{error::Error, fmt};

use kube::core::Status;

use super::{
    advice::Caller,
    refusal::{self, IMMUTABLE, UNKNOWN_FIELD},
};
use crate::{message::Draft, policy::Unavailable};

#[derive(Debug, Clone, thiserror::Error)]
pub enum ApiError {
    /// We would not make the call: the policy's scope does not allow it, say.
    Refused(Draft),
    Server {
        status: Box<Status>,
        caller: Caller,
        is_impersonated: bool,
    },
    Transport(String),
}

/// In full, for the controller's own calls. A call that a rule had a part in is reported through a [`Draft`].
impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Draft::from(self).in_full())
    }
}

impl From<&ApiError> for Draft {
    fn from(error: &ApiError) -> Self {
        match error {
            ApiError::Server { status, caller, is_impersonated } => {
                error.cause().then(refusal::remedy(status, *caller, *is_impersonated))
            }
            ApiError::Refused(_) | ApiError::Transport(_) => error.cause(),
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Server { status, caller: Caller::default(), is_impersonated: false },
            other => Self::transport(&other),
        }
    }
}

impl From<ApiError> for Unavailable {
    fn from(error: ApiError) -> Self {
        Self::Failed((&error).into())
    }
}

impl ApiError {
    pub(super) fn transport(error: &(dyn Error + 'static)) -> Self {
        let cause = std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error);
        Self::Transport(format!("no answer from the API server: {cause}"))
    }

    /// For an error that kube's own client has made, which knows no caller.
    pub(super) fn met_by(self, caller: Caller) -> Self {
        match self {
            Self::Server { status, is_impersonated, .. } => Self::Server { status, caller, is_impersonated },
            other => other,
        }
    }

    fn status(&self) -> Option<&Status> {
        match self {
            Self::Server { status, .. } => Some(status),
            _ => None,
        }
    }

    /// The server's words without our remedy, for a caller that knows a better one.
    pub fn cause(&self) -> Draft {
        match self {
            Self::Refused(why) => why.clone(),
            Self::Server { status, .. } => Draft::foreign(refusal::words(status), refusal::summary(status)),
            Self::Transport(why) => Draft::words(why),
        }
    }

    fn code(&self) -> u16 {
        self.status().map_or(0, |status| status.code)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == 404
    }

    /// The object exists already, or changed since we saw it.
    pub fn is_conflict(&self) -> bool {
        self.code() == 409
    }

    pub fn may_have_taken_effect(&self) -> bool {
        matches!(self, Self::Transport(_)) || self.code() >= 500
    }

    pub fn is_expired(&self) -> bool {
        self.code() == 410
    }

    /// We may not use the verb, or the kind does not have it.
    pub fn is_denied(&self) -> bool {
        matches!(self.code(), 403 | 405)
    }

    /// The server or an admission policy objects to the object itself, and will do so again.
    pub fn is_rejected(&self) -> bool {
        matches!(self.code(), 400 | 413 | 422)
    }

    /// A 404 that names this very object. One for a Role that a binding refers to is a failure like any other.
    pub fn is_absence_of(&self, plural: &str, name: &str) -> bool {
        let details = self.status().and_then(|status| status.details.as_ref());
        self.is_not_found() && details.is_some_and(|details| details.kind == plural && details.name == name)
    }

    pub fn is_namespace_gone(&self, namespace: &str) -> bool {
        let causes = self.status().and_then(|status| status.details.as_ref()).into_iter().flat_map(|d| &d.causes);
        self.is_absence_of("namespaces", namespace) || causes.into_iter().any(|c| c.reason == "NamespaceTerminating")
    }

    pub fn is_immutable_field(&self) -> bool {
        self.code() == 422 && (self.says(IMMUTABLE) || self.says("cannot change roleRef"))
    }

    /// A create passed every check but the last, which is that its name is free.
    pub fn is_name_taken(&self) -> bool {
        self.status().is_some_and(|status| status.reason == "AlreadyExists")
    }

    pub fn is_unknown_field(&self) -> bool {
        self.code() == 400 && self.says(UNKNOWN_FIELD)
    }

    fn says(&self, words: &str) -> bool {
        self.status().is_some_and(|status| status.message.contains(words))
    }
}
