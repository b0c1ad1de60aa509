//! Questions to the API server about who may do what.

use serde_json::{Value, json};

use super::{client::Client, error::ApiError};

#[derive(Clone, Copy)]
pub enum Reviewed<'a> {
    Ourselves,
    /// The `userInfo` of an admission request, or one like it.
    User(&'a Value),
}

impl Client {
    /// `action` is the `resourceAttributes` of an access review.
    pub async fn is_allowed(&self, who: Reviewed<'_>, action: Value) -> Result<bool, ApiError> {
        let (plural, spec) = match who {
            Reviewed::Ourselves => ("selfsubjectaccessreviews", json!({"resourceAttributes": action})),
            Reviewed::User(user) => (
                "subjectaccessreviews",
                json!({
                    "resourceAttributes": action,
                    "user": user["username"],
                    "groups": user["groups"],
                    "uid": user["uid"],
                    "extra": user["extra"],
                }),
            ),
        };
        let reply = self.review(format!("/apis/authorization.k8s.io/v1/{plural}"), &json!({"spec": spec})).await?;
        Ok(reply["status"]["allowed"] == true)
    }

    pub async fn own_name(&self) -> Result<String, ApiError> {
        let reply = self.review("/apis/authentication.k8s.io/v1/selfsubjectreviews".into(), &json!({})).await?;
        Ok(reply["status"]["userInfo"]["username"].as_str().unwrap_or_default().into())
    }
}
