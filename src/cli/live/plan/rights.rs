//! Whether the controller, or a policy's account, has the rights that a change calls for.

use std::collections::BTreeMap;

use super::{
    change::Change,
    findings::{Findings, Severity},
    roles::Right,
};
use crate::{
    api::{
        object::Object,
        resource::{Text, well_known::ROLE_BINDING},
    },
    cluster::{ApiError, Client, Reviewed},
    controller::{Action, Outlook},
    policy::{self, Account, Need, PolicyId, Purpose},
    webhook::{
        escalation::{self, Grant},
        rights,
    },
};

/// For each policy. A rule can give every namespace a role of its own.
const MAX_GRANTS: usize = 10;

pub struct RightsCheck<'a> {
    client: &'a Client,
    controller: Account,
    change: &'a Change,
    /// The caller may not ask.
    is_denied: bool,
}

impl<'a> RightsCheck<'a> {
    pub fn new(client: &'a Client, controller: Account, change: &'a Change) -> Self {
        Self { client, controller, change, is_denied: false }
    }

    pub async fn check(&mut self, id: &PolicyId, outlook: &Outlook, findings: &mut Findings) {
        if self.is_denied {
            return;
        }
        let who = outlook.account.as_ref().map_or("the controller".into(), Account::to_string);
        match self.lacked(id, outlook).await {
            Ok(lacked) => lacked.into_iter().for_each(|(severity, what)| {
                findings.add(severity, Some(id), format!("{who} lacks {what}: see `offshoot rbac`"));
            }),
            Err(error) => {
                self.is_denied = error.is_denied();
                findings.not_checked(None, format!("the rights of {who}: {error}"));
            }
        }
    }

    async fn lacked(&self, id: &PolicyId, outlook: &Outlook) -> Result<Vec<(Severity, String)>, ApiError> {
        let user = outlook.account.as_ref().unwrap_or(&self.controller).user_info();
        let (who, is_controller, mut all) = (Reviewed::User(&user), outlook.account.is_none(), Vec::new());
        for need in outlook.rights.iter().flat_map(|rights| &rights.needs) {
            let plural = need.plural();
            let is_open = |verb: &&str| {
                !Right { verb, group: &need.resource.group, plural: &plural, name: "" }
                    .comes_with(self.change, is_controller)
            };
            let open = Need { verbs: need.verbs.iter().copied().filter(is_open).collect(), ..need.clone() };
            let lacked = rights::lacked(self.client, who, [&open].into_iter(), |_| true).await?;
            // Admission requests can stand in for a watch on triggers, and the policy's status then says so.
            let is_served_anyway = need.purpose == Purpose::Trigger && outlook.sees_admission;
            all.extend(lacked.map(|what| (if is_served_anyway { Severity::Warning } else { Severity::Error }, what)));
        }
        for (grant, namespace) in self.granted_by(id, outlook) {
            let (verb, plural, name) = grant.right();
            if !(Right { verb, group: &ROLE_BINDING.group, plural, name }).comes_with(self.change, is_controller) {
                let lacked = escalation::lacked(self.client, who, &grant, &namespace).await?;
                all.extend(lacked.map(|what| (Severity::Error, what)));
                if let Grant::Binding { kind, name } = &grant
                    && !self.brings_role(outlook, kind, name)
                    && escalation::is_missing(self.client, kind, name, &namespace).await
                {
                    all.push((
                        Severity::Warning,
                        format!("the {kind} {name} that it binds, which is not in the cluster"),
                    ));
                }
            }
        }
        Ok(all)
    }

    /// The roles that a policy binds or writes, each with one namespace in which it does.
    fn granted_by(&self, id: &PolicyId, outlook: &Outlook) -> Vec<(Grant, Text)> {
        let writes = outlook.writes.iter().filter(|(_, write)| matches!(write.action, Action::Create | Action::Update));
        let planned =
            writes.filter_map(|(key, write)| Some((Grant::of(&key.resource, &write.after)?, key.namespace.clone())));
        let written = self.change.object(&id.key()).and_then(|object| Some((object, policy::compile(object).ok()?)));
        let spelt_out = written.iter().flat_map(|(object, policy)| Grant::spelt_out(object, policy));
        let mut distinct = BTreeMap::new();
        for (grant, namespace) in planned.chain(spelt_out.map(|grant| (grant, id.namespace.clone()))) {
            distinct.entry(format!("{grant:?}")).or_insert((grant, namespace));
        }
        distinct.into_values().take(MAX_GRANTS).collect()
    }

    /// Whether the change, or the policy itself, brings a role of this kind and name.
    fn brings_role(&self, outlook: &Outlook, kind: &str, name: &str) -> bool {
        let planned = outlook.writes.iter().map(|(_, write)| &write.after);
        planned
            .chain(self.change.applied(&ROLE_BINDING.group))
            .any(|role| role["kind"] == kind && role.meta("name") == name)
    }
}
