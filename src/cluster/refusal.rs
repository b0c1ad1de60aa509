//! What can be said of the API server's refusal without quoting the request, and what to do about it.

use std::sync::LazyLock;

use kube::core::Status;
use regex::Regex;

use super::advice::{self, Caller};
use crate::message::{Draft, draft};

pub const UNKNOWN_FIELD: &str = "strict decoding error";
const ESCALATION: &str = "attempting to grant RBAC permissions";
pub const IMMUTABLE: &str = "field is immutable";
/// A longer value in a message is the dump of a whole structure.
const MAX_QUOTED_BYTES: usize = 120;
const MOST_FIELDS: usize = 3;

/// A message that holds one of these is said to. We repeat our copy of the phrase, and none of the message.
const PHRASES: [&str; 10] = [
    ESCALATION,
    IMMUTABLE,
    "cannot change roleRef",
    "pod updates may not change fields",
    "violates PodSecurity",
    "illegal base64 data",
    "cannot unmarshal",
    "the object has been modified",
    "already exists",
    "not found",
];

/// How a message starts whose first words come from the cluster's own configuration. The request can add text only
/// in the object's name, where the server escapes quotes, and after these words.
const OPENING: &str = concat!(
    r#"^(?:[a-z0-9.]+(?: "(?:[^"\\]|\\.)*")? is (?:forbidden|invalid): (?:: )?)?("#,
    r#"User "[^"]+" cannot (\w+) resource "([a-z0-9/]+)" in API group "[a-z0-9.-]*""#,
    r#"|(?:exceeded|failed) quota: [a-z0-9.-]+"#,
    r#"|ValidatingAdmissionPolicy '[^']+' with binding '[^']+' denied request"#,
    r#"|admission webhook "[^"]+" denied the request"#,
    r#"|Internal error occurred: failed calling webhook "[^"]+")"#,
);

fn opening(status: &Status) -> Option<regex::Captures<'_>> {
    static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(OPENING).ok());
    PATTERN.as_ref()?.captures(&status.message)
}

/// The server's message on one line, without the dumps that would crowd out the fields' names and the reasons.
pub fn words(status: &Status) -> String {
    let causes = status.details.iter().flat_map(|details| &details.causes);
    causes.fold(status.message.replace('\n', " "), |message, cause| {
        let value = cause.message.strip_prefix("Invalid value: ").and_then(|rest| rest.get(..=rest.rfind("}: ")?));
        value
            .filter(|dump| dump.len() > MAX_QUOTED_BYTES)
            .map_or(message.clone(), |dump| message.replace(dump, "{...}"))
    })
}

/// The reason and the fields, for a reader who may not see what the server quotes.
pub fn summary(status: &Status) -> Draft {
    let mut reasons: Vec<Draft> =
        opening(status).iter().filter_map(|found| found.get(1)).map(|words| Draft::words(words.as_str())).collect();
    if reasons.is_empty() {
        let causes = status.details.iter().flat_map(|details| &details.causes).filter(|cause| !cause.field.is_empty());
        reasons.extend(
            causes.take(MOST_FIELDS).map(|cause| draft![Draft::path(&cause.field), ": ", fault(&cause.reason)]),
        );
        let unknown = status.message.split_once(UNKNOWN_FIELD).and_then(|(_, rest)| rest.split('"').nth(1));
        reasons.extend(unknown.map(|field| draft!["unknown field \"", Draft::path(field), "\""]));
        reasons.extend(PHRASES.into_iter().filter(|phrase| status.message.contains(phrase)).map(Draft::from));
    }
    let code =
        http::StatusCode::from_u16(status.code).map_or_else(|_| status.code.to_string(), |code| code.to_string());
    let start = draft!["the API server answered ", Draft::words(code)];
    let said = reasons.into_iter().fold(start, |said, reason| draft![said, ": ", reason]);
    said.then(" (the rest of its answer may quote data, and is left out)")
}

/// In the words that the server has for each of its reasons.
fn fault(reason: &str) -> &'static str {
    match reason {
        "FieldValueRequired" => "Required value",
        "FieldValueDuplicate" => "Duplicate value",
        "FieldValueNotSupported" => "Unsupported value",
        "FieldValueForbidden" => "Forbidden",
        "FieldValueTooLong" => "Too long",
        "FieldValueTooMany" => "Too many",
        _ => "Invalid value",
    }
}

/// Empty, or what to do, after a semicolon.
pub fn remedy(status: &Status, caller: Caller, is_impersonated: bool) -> Draft {
    let grant = |what: &str| advice::to_grant(what, caller, is_impersonated);
    let missing = opening(status).and_then(|found| Some((found.get(2)?.as_str(), found.get(3)?.as_str())));
    Draft::words(match (status.code, missing) {
        (403, Some(("impersonate", resource))) => {
            advice::to_grant(&format!("impersonate on {resource}"), caller, false)
        }
        (403, Some((verb, resource))) => grant(&format!("{verb} on {resource}")),
        (403, None) if status.message.contains(ESCALATION) => {
            grant("bind (for a role: escalate) on roles or clusterroles")
        }
        // The server names the binding's kind here, with the name of the role.
        (404, _) if status.details.as_ref().is_some_and(|details| details.kind.ends_with("rolebindings")) => {
            "; no role has that name: create the one that roleRef names".into()
        }
        (400, _) if status.message.contains(UNKNOWN_FIELD) => "; correct the field's name, or remove it".into(),
        (422, _) if status.message.contains(IMMUTABLE) => {
            "; that cannot change in place: give the object another name, or delete it to have it made again".into()
        }
        (400 | 422, _) => "; correct the rule".into(),
        _ => String::new(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::message::Secrecy;

    #[test]
    fn a_dump_is_left_out_so_that_the_field_shows() {
        let cause = format!("Invalid value: {{{}}}: field is immutable", "\"a\":{}, ".repeat(99));
        let status = json!({"message": format!("Job is invalid: spec.template: {cause}"), "details": {"causes": [{"message": cause}]}});
        let said = words(&serde_json::from_value(status).unwrap());
        assert_eq!(said, "Job is invalid: spec.template: Invalid value: {...}: field is immutable");
    }

    #[test]
    fn a_summary_has_the_reason_and_the_field_and_nothing_of_the_request() {
        let denial = r#"User "u" cannot create resource "secrets" in API group """#;
        let cases = [
            (403, format!(r#"secrets is forbidden: {denial} in the namespace "hunter2""#), "", denial),
            (
                403,
                r#"secrets "hunter2" is forbidden: exceeded quota: objects, hunter2"#.into(),
                "",
                "exceeded quota: objects",
            ),
            (403, r#"secrets "\" is forbidden: exceeded quota: hunter2" is forbidden"#.into(), "", "403 Forbidden ("),
            (
                400,
                r#"admission webhook "w.example" denied the request: hunter2"#.into(),
                "hunter2",
                "\"w.example\" denied",
            ),
            (
                400,
                r#"strict decoding error: unknown field "spec.hunter2""#.into(),
                "",
                "unknown field \"spec.(hidden)\"",
            ),
            (
                422,
                "Invalid value: hunter2: field is immutable".into(),
                "data[hunter2]",
                "data[(hidden)]: Invalid value: field is immutable",
            ),
            (500, format!("hunter2: {denial}"), "", "500 Internal Server Error ("),
        ];
        for (code, message, field, expected) in cases {
            let status = json!({"code": code, "message": message, "details": {"causes": [{"field": field}]}});
            let status: Status = serde_json::from_value(status).unwrap();
            let said =
                Secrecy::full().clear(summary(&status).then(remedy(&status, Caller::Controller, false))).to_string();
            assert!(said.contains(expected) && !said.contains("hunter2"), "{said}");
        }
    }
}
