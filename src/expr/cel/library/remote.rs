//! `http` and `globalContext`.

use serde_json::{Value, json};

use super::cluster::STEPS_PER_REQUEST;
use super::{Call, Function, Style, global, method};
use crate::expr::Error;
use crate::expr::budget::parsed_footprint;
use crate::expr::cel::HttpCall;
use crate::expr::cel::json::from_json;
use crate::expr::cel::val::{Opaque, Val};

pub(super) const FUNCTIONS: &[Function] = &[
    global("globalContext.Get", 1..=2, global_context),
    global("http.Client", 1..=1, |call| call.opaque_result(Opaque::HttpClient { ca_bundle: call.string(0)?.into() })),
    global("http.Get", 1..=2, |call| request(call, false)),
    global("http.Post", 2..=3, |call| request(call, true)),
    method("Get", 1..=2, |call| request(call, false)),
    method("Post", 2..=3, |call| request(call, true)),
];

fn global_context(call: &Call<'_>) -> Result<Val, Error> {
    call.budget.spend(STEPS_PER_REQUEST)?;
    let projection = call.given(1, Call::string)?.unwrap_or_default();
    from_json(call.host.global_context(call.string(0)?, projection)?, call.budget)
}

fn request(call: &Call<'_>, posts: bool) -> Result<Val, Error> {
    call.budget.spend(STEPS_PER_REQUEST)?;
    let (ca_bundle, url) = match (call.function.style, call.opaque(0)) {
        (Style::Global, _) => (None, 0),
        (Style::Method, Some(Opaque::HttpClient { ca_bundle })) => (Some(ca_bundle), 1),
        (Style::Method, _) => return Err(call.wrong_type(0, "an http.Client")),
    };
    call.budget.allocate(call.string(url)?.len() + ca_bundle.map_or(0, String::len))?;
    let (status, text) = call.host.http(&HttpCall {
        url: call.string(url)?.to_owned(),
        body: posts.then(|| call.json(url + 1)).transpose()?,
        headers: call.given(url + 1 + usize::from(posts), Call::string_map)?.unwrap_or_default(),
        ca_bundle: ca_bundle.filter(|bundle| !bundle.is_empty()).cloned(),
    })?;
    call.budget.temporarily(|| call.budget.allocate(parsed_footprint(&text)))?;
    let reply = match serde_json::from_str(&text).unwrap_or(Value::String(text)) {
        Value::Object(mut fields) => {
            fields.insert("statusCode".into(), status.into());
            fields.into()
        }
        body => json!({"body": body, "statusCode": status}),
    };
    from_json(reply, call.budget)
}
