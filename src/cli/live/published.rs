//! What the controller has published of each policy. It takes the right to list policies and UpdateRequests, and no other.

use anyhow::{Result, bail};

use super::{connection::Session, records::Record};
use crate::{
    api::{health::Health, raw::Raw, selection::Selection},
    cluster::{ApiError, Form, Page},
    policy::{self, Family, PolicyId},
};

pub struct Published {
    pub id: PolicyId,
    pub generation: i64,
    pub health: Health,
    /// All its rules are of the sorts that Kyverno alone runs.
    pub has_no_work: bool,
}

impl Published {
    pub fn is_current(&self) -> bool {
        self.health.observed_generation == self.generation
    }

    pub fn of(family: Family, raw: &Raw, records: &[Record]) -> Self {
        let id = PolicyId::new(family, raw.namespace(), raw.name());
        let recorded = records.iter().filter_map(|record| record.health.as_ref()).find(|(uid, _)| uid == raw.uid());
        let compiled = || raw.parse(&id.key().resource).ok().and_then(|object| policy::compile(&object).ok());
        let health =
            recorded.map_or_else(|| Health::of_status(&raw.status().unwrap_or_default()), |(_, own)| own.clone());
        let has_no_work =
            health.state == Default::default() && compiled().is_some_and(|policy| policy.rules.is_empty());
        Self { generation: raw.generation(), health, has_no_work, id }
    }
}

/// With the errors for the kinds that the caller may not list. A `namespace` leaves out the cluster-wide policies.
pub async fn list(
    session: &Session,
    records: &[Record],
    namespace: Option<&str>,
    labels: &str,
) -> Result<(Vec<Published>, Vec<ApiError>)> {
    let (mut all, mut denials, mut has_listed) = (Vec::new(), Vec::new(), false);
    let kinds = Family::ALL.into_iter().flat_map(|family| [(family, false), (family, true)]);
    for (family, namespaced) in kinds.filter(|(_, namespaced)| *namespaced || namespace.is_none()) {
        let selection =
            Selection::all(family.resource(namespaced)).within(namespace.unwrap_or_default()).labelled(labels);
        let mut next = Some(String::new());
        while let Some(token) = next.take() {
            let (page, add) = (Page { form: Form::Whole, ..Page::whole(&token) }, |raw| {
                all.push(Published::of(family, &raw, records))
            });
            match session.client.visit_page(&selection, page, add).await {
                Ok((token, _)) => (next, has_listed) = (token, true),
                // The cluster lacks this kind's CRD.
                Err(error) if error.is_not_found() => {}
                Err(error) if error.is_denied() => denials.push(error),
                Err(error) => bail!("cannot list {selection}: {error}"),
            }
        }
    }
    if let Some(denial) = denials.first().filter(|_| !has_listed) {
        bail!("cannot list policies: {denial}");
    }
    all.sort_by(|one, other| one.id.cmp(&other.id));
    Ok((all, denials))
}
