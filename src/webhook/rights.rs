//! Asks the API server whether the controller, and a policy's author, may do what a rule does.

use serde_json::{Value, json};

use crate::{
    api::labels::AGGREGATE_ROLE,
    cluster::{ApiError, Client, Reviewed},
    policy::{Account, Need, Purpose, Rights},
};

fn attributes(need: &Need, verb: &str) -> Value {
    let Need { resource, subresource, namespace, .. } = need;
    json!({"verb": verb, "group": resource.group, "resource": resource.plural, "subresource": subresource, "namespace": namespace})
}

/// What is lacking, such as `update, delete on secrets`.
pub async fn lacked<'a>(
    client: &Client,
    who: Reviewed<'_>,
    needs: impl Iterator<Item = &'a Need>,
    counts: fn(&str) -> bool,
) -> Result<Option<String>, ApiError> {
    let mut all = Vec::new();
    for need in needs.collect::<Vec<_>>() {
        let mut verbs = Vec::new();
        for verb in need.verbs.iter().copied().filter(|verb| counts(verb)).collect::<Vec<_>>() {
            verbs.extend((!client.is_allowed(who, attributes(need, verb)).await?).then_some(verb));
        }
        all.extend((!verbs.is_empty()).then(|| format!("{} on {need}", verbs.join(", "))));
    }
    Ok(Some(all.join(" and ")).filter(|text| !text.is_empty()))
}

/// Where the server cannot say, the policy's status will.
pub async fn lacked_by_controller(client: &Client, rights: &Rights) -> Option<String> {
    let sources = rights.needs.iter().filter(|need| need.purpose == Purpose::Source);
    let needs: Vec<&Need> = rights.writing().chain(sources).collect();
    let lacked = lacked(client, Reviewed::Ourselves, needs.into_iter(), |_| true).await.ok()??;
    Some(format!("the controller lacks {lacked}: grant that in a ClusterRole labelled {AGGREGATE_ROLE}=true"))
}

/// The status tells of this too, and the binding may be in the same `kubectl apply`, so it is only worth a warning.
pub async fn lacked_by_account(client: &Client, rights: &Rights, account: &Account) -> Option<String> {
    let lacked = lacked(client, Reviewed::User(&account.user_info()), rights.needs.iter(), |_| true).await.ok()??;
    Some(format!("{account} lacks {lacked}: grant that to the policy's ServiceAccount"))
}

pub async fn lacked_by_author(client: &Client, rights: &Rights, author: &Value, namespace: &str) -> Option<String> {
    let who = Reviewed::User(author);
    let check = async {
        let anything = json!({"verb": "*", "group": "*", "resource": "*", "namespace": namespace});
        if rights.writes_unnamed_kinds && !client.is_allowed(who, anything).await? {
            return Ok(Some(
                "rights on every kind, which a rule needs when its kind is computed or not installed".into(),
            ));
        }
        let needs: Vec<&Need> = rights.writing().collect();
        lacked(client, who, needs.into_iter(), |verb| matches!(verb, "create" | "update" | "delete")).await
    };
    match check.await {
        Ok(lacked) => {
            Some(format!("a namespaced policy may write only what its author could, and you lack {}", lacked?))
        }
        Err(error) => Some(format!("cannot check your rights: {error}")),
    }
}
