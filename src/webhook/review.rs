//! The AdmissionReview that comes in, and the one that goes out.

use serde_json::{Value, json};

const API_VERSION: &str = "admission.k8s.io/v1";
const KIND: &str = "AdmissionReview";

#[derive(Debug, Default)]
pub struct ReviewResponse {
    pub refusal: Option<String>,
    pub warnings: Vec<String>,
}

pub struct Question {
    pub uid: String,
    pub request: Value,
}

/// The error never quotes the body, which may be a Secret.
pub fn parse(body: &[u8]) -> Result<Question, &'static str> {
    let mut review: Value =
        serde_json::from_slice(body).map_err(|_| "the body is not JSON, or is nested more than 127 levels deep")?;
    if review["apiVersion"] != API_VERSION || review["kind"] != KIND {
        return Err("the body is not an AdmissionReview of admission.k8s.io/v1");
    }
    let request = review.get_mut("request").map(Value::take).unwrap_or_default();
    let uid = request["uid"].as_str().ok_or("the review has no request.uid")?.to_owned();
    Ok(Question { uid, request })
}

pub fn answer(uid: &str, ReviewResponse { refusal, warnings }: ReviewResponse) -> Value {
    let mut response = json!({"uid": uid, "allowed": refusal.is_none()});
    if let Some(message) = refusal {
        response["status"] = json!({"status": "Failure", "code": 400, "message": message});
    }
    if !warnings.is_empty() {
        response["warnings"] = warnings.iter().map(|warning| on_one_line(warning)).collect();
    }
    json!({"apiVersion": API_VERSION, "kind": KIND, "response": response})
}

/// The API server drops a warning that holds a control character.
fn on_one_line(text: &str) -> String {
    text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}
