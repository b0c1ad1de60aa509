//! What the controller makes of the settings and of each policy: by a dry run, and by what it has recorded.

use anyhow::{Context, Result};

use super::report::Report;
use crate::{
    cli::{
        live::{connection::Session, records::Record},
        manifests,
    },
    cluster::Reviewed,
    controller::{Action, Inspection, Outlook},
    policy::{Need, Purpose},
    webhook::rights,
};

const GRANT: &str = "add what `offshoot rbac` prints for the policy to extraRules in the chart";

pub async fn examine(session: &Session, inspection: &Inspection, report: &mut Report) -> Result<()> {
    match inspection.settings() {
        Ok(description) => report.note("settings", description),
        Err(why) => {
            report.fail("settings", why, "no policy runs until they can be read: do as the message says");
            return Ok(());
        }
    }
    let records = if session.controller.exists() { session.records().await? } else { Vec::new() };
    let mut totals = [0; 3];
    for id in inspection.policies() {
        let (subject, outlook) = (id.with_kind(), inspection.outlook(&id));
        examine_outlook(&subject, &outlook, report);
        examine_rights(session, &subject, &outlook, report).await?;
        examine_records(&subject, &outlook, records.iter().filter(|record| record.policy == id), report);
        for (total, sort) in totals.iter_mut().zip(Action::SORTS) {
            *total += outlook.writes.iter().filter(|(_, write)| sort.contains(&write.action)).count();
        }
    }
    let [create, change, delete] = totals;
    report.note("writes", format!("{create} to create, {change} to change, {delete} to delete"));
    Ok(())
}

fn examine_outlook(subject: &str, outlook: &Outlook, report: &mut Report) {
    for obstacle in &outlook.obstacles {
        report.fail(
            subject,
            format!("it does not run: {obstacle}"),
            "change what the message names, and try the edit with `offshoot plan`",
        );
    }
    if let Some((trigger, cause)) = outlook.failures.first() {
        let message = format!("it fails for {} of its triggers, such as {trigger}: {cause}", outlook.failures.len());
        report.fail(subject, message, "see `offshoot explain` for that trigger");
    }
    for notice in &outlook.notices {
        report.warn(subject, notice, "change the policy if that is not what you want");
    }
    if let Some((key, write)) = outlook.writes.iter().max_by_key(|(_, write)| write.action) {
        let message = format!("{} writes are due, such as to {} {key}", outlook.writes.len(), write.action);
        report.warn(subject, message, "see each difference with `offshoot plan` on the policy's file");
    }
}

async fn examine_rights(session: &Session, subject: &str, outlook: &Outlook, report: &mut Report) -> Result<()> {
    let account = outlook.account.clone().unwrap_or_else(|| session.controller.account());
    let user = account.user_info();
    // Installing Offshoot brings its own role.
    let is_to_be_granted = |need: &Need| {
        !session.controller.exists()
            && outlook.account.is_none()
            && manifests::lets_write(&need.resource.group, &need.resource.plural)
    };
    for need in outlook.rights.iter().flat_map(|rights| &rights.needs).filter(|need| !is_to_be_granted(need)) {
        let lacked = async |need: &Need| {
            let lacked = rights::lacked(&session.client, Reviewed::User(&user), [need].into_iter(), |_| true).await;
            lacked.with_context(|| format!("cannot check the rights of {account}"))
        };
        let to_watch = Need { verbs: need.helpful_verbs.to_vec(), ..need.clone() };
        if let Some(lacked) = lacked(need).await? {
            if need.purpose == Purpose::Trigger && outlook.unlisted.contains(&need.resource) {
                report.warn(subject, format!("{account} lacks {lacked}, so only admission requests start it"), GRANT);
            } else {
                report.fail(subject, format!("{account} lacks {lacked}"), GRANT);
            }
        } else if outlook.account.is_none()
            && let Some(lacked) = lacked(&to_watch).await?
        {
            report.warn(subject, format!("{account} lacks {lacked}, so changes are seen late or not at all"), GRANT);
        }
    }
    Ok(())
}

/// A write that the server refuses, or a watch that fails, shows only to the real controller.
fn examine_records<'a>(
    subject: &str,
    outlook: &Outlook,
    records: impl Iterator<Item = &'a Record> + Clone,
    report: &mut Report,
) {
    let failing: usize = records.clone().map(Record::failing_triggers).sum();
    if let Some(record) = records.clone().find(|record| record.is_failure() && outlook.failures.is_empty()) {
        let message = format!("it fails for {failing} of its triggers, such as {}: {}", record.trigger, record.message);
        report.fail(subject, message, "mend the cause; the work is then retried, at once with `offshoot retry`");
    }
    for record in records.clone().filter(|record| record.is_brake()) {
        report.warn(subject, &record.message, "answer with `offshoot approve` or `offshoot hold`");
    }
    let recorded = records.filter(|record| record.is_obstacle()).map(|record| &record.message);
    for obstacle in recorded.chain(&outlook.reported_obstacle).filter(|_| outlook.obstacles.is_empty()) {
        report.fail(subject, format!("the controller says that it does not run: {obstacle}"), "do as the message says");
    }
}
