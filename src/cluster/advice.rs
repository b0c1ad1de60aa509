//! The advice that follows a denial, in words for whoever lacks the right.

use crate::api::labels::AGGREGATE_ROLE;

const GRANT: &str = "; grant ";
const ASK: &str = "; your own account needs ";
const AGGREGATED: &str = " in a ClusterRole labelled ";

/// Whose rights a call is made with.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Caller {
    #[default]
    Controller,
    /// Someone who runs a command.
    User,
}

/// `is_accounts` says that the right is lacked by the ServiceAccount that the caller acts as.
pub(super) fn to_grant(what: &str, caller: Caller, is_accounts: bool) -> String {
    match caller {
        _ if is_accounts => format!("{GRANT}{what} to the policy's ServiceAccount"),
        Caller::Controller => format!("{GRANT}{what}{AGGREGATED}{AGGREGATE_ROLE}=true"),
        Caller::User => format!("{ASK}{what}"),
    }
}

/// Whether a message says that the controller or a policy's account lacks a right.
pub fn asks_for_a_grant(message: &str) -> bool {
    message.contains(GRANT)
}

/// The right that a message says is lacked by whoever runs the command, such as `get on secrets`.
pub fn lacked_by_user(message: &str) -> Option<&str> {
    let (_, rest) = message.split_once(ASK)?;
    rest.split([';', '(']).next().map(str::trim)
}

/// What a message says before its advice on rights.
pub fn without(message: &str) -> &str {
    message.rsplit_once(GRANT).map_or(message, |(fault, _)| fault)
}

/// Leaves out the advice that a later message gives too, and says only once how the controller is given a right.
pub fn given_once(messages: &[String]) -> Vec<String> {
    let how = format!("{AGGREGATED}{AGGREGATE_ROLE}=true");
    let shorten = |(index, message): (usize, &String)| {
        let mut later = messages.iter().skip(index + 1);
        match message.rfind(GRANT).and_then(|start| message.split_at_checked(start)) {
            Some((fault, advice)) if later.clone().any(|other| other.ends_with(advice)) => fault.into(),
            Some(_) if later.any(|other| other.ends_with(&how)) => message.strip_suffix(&how).unwrap_or(message).into(),
            _ => message.clone(),
        }
    };
    messages.iter().enumerate().map(shorten).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_is_given_once_and_to_whoever_lacks_the_right() {
        let denial = |what, caller| format!("denied{}", to_grant(what, caller, false));
        let messages = ["get on a", "list on a", "list on a"].map(|what| denial(what, Caller::Controller));
        assert_eq!(given_once(&messages), ["denied; grant get on a", "denied", &messages[2]]);

        let users = denial("get on secrets", Caller::User);
        assert_eq!((lacked_by_user(&users), asks_for_a_grant(&users)), (Some("get on secrets"), false));
        assert_eq!((lacked_by_user(&messages[0]), asks_for_a_grant(&messages[0])), (None, true));
    }
}
