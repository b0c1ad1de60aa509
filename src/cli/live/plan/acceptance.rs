//! Asks the server, by dry run and with the caller's credentials, whether it would accept each distinct write.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    diff,
    findings::{Findings, Severity},
    groups::{Family, Group},
};
use crate::{cli::offline::built_in_problem, cluster::advice, controller::Inspection, message::Secrecy};

/// For each family. One in which every object differs would otherwise cost a call for each.
const MAX_ASKED: usize = 25;

enum Answer {
    /// With the paths that the server would fill in again, so that they only seem to change.
    Accepted(BTreeSet<String>),
    Refused(String),
    /// The caller lacks this right.
    Denied(String),
    Unknown(String),
}

pub async fn check(inspection: &Inspection, family: &mut Family, findings: &mut Findings) {
    let Family { rule, action, kind, groups, .. } = family;
    let (policy, what) =
        (Some(&rule.policy), format!("whether the server would let rule {} {action} a {kind}", rule.name));
    let (mut refused, mut defaulted) = (Vec::new(), BTreeSet::new());
    for group in groups.iter_mut().take(MAX_ASKED) {
        match ask(inspection, group).await {
            Answer::Accepted(unchanged) => {
                group.changes.retain(|change| !unchanged.contains(&change.path));
                defaulted.extend(unchanged);
            }
            Answer::Refused(why) => {
                refused.push((group.names.len(), group.samples.iter().all(|(_, own)| own.was_due), why))
            }
            Answer::Denied(right) => {
                findings.not_checked(policy, format!("{what}: your own account needs {right}"));
                return check_by_schema(family, findings);
            }
            Answer::Unknown(why) => findings.not_checked(policy, format!("{what}: {why}")),
        }
    }
    if groups.len() > MAX_ASKED {
        findings.not_checked(policy, format!("{what}, for all but {MAX_ASKED} of its {} variants", groups.len()));
    }
    for group in groups.iter_mut().skip(MAX_ASKED) {
        group.changes.retain(|change| change.after.is_some() || !defaulted.contains(&change.path));
    }
    let count: usize = refused.iter().map(|(count, ..)| count).sum();
    if let Some((_, was_due, why)) = refused.iter().min_by_key(|(_, was_due, _)| *was_due) {
        let alike = if count > 1 { format!(", which stands for {count} alike") } else { String::new() };
        let severity = if *was_due { Severity::Warning } else { Severity::Error };
        findings.add(severity, policy, format!("the server refuses a dry run{alike}: cannot {action} {why}"));
    }
}

/// What can be told without the server.
fn check_by_schema(family: &Family, findings: &mut Findings) {
    let samples = family.groups.iter().flat_map(|group| group.samples.first());
    // A problem can quote a value.
    let mut shown = samples.filter(|(key, write)| !write.secrecy.is_needed() && !key.resource.is_secret());
    let found = shown.find_map(|(key, write)| {
        Some((key, write, built_in_problem(&key.resource, &write.after, write.refuses_unknown_fields())?))
    });
    if let Some((key, write, problem)) = found {
        let severity = if write.was_due { Severity::Warning } else { Severity::Error };
        findings.add(severity, Some(&family.rule.policy), format!("the server would refuse {key}: {problem}"));
    }
}

async fn ask(inspection: &Inspection, group: &Group) -> Answer {
    let mut answer = Answer::Accepted(BTreeSet::new());
    for (key, write) in &group.samples {
        let error = match inspection.ask_about(key, write).await {
            Ok(Value::Null) => return Answer::Accepted(BTreeSet::new()),
            Ok(stored) => {
                let real: BTreeSet<String> = diff::of(key, write, &stored).into_iter().map(|own| own.path).collect();
                let paths =
                    group.changes.iter().filter(|change| change.before.is_some()).map(|change| change.path.clone());
                return Answer::Accepted(paths.filter(|path| !real.contains(path)).collect());
            }
            Err(error) => error,
        };
        let secrecy = if write.secrecy.is_needed() { write.secrecy.clone() } else { Secrecy::of_stored(key) };
        let message = secrecy.clear(&error).to_string();
        answer = if let Some(right) = advice::lacked_by_user(&message) {
            return Answer::Denied(right.into());
        } else if error.is_not_found() || error.is_conflict() {
            Answer::Unknown("it needs something that the change itself brings, such as its namespace".into())
        } else if error.may_have_taken_effect() && !message.contains("webhook") {
            Answer::Unknown(message)
        } else {
            return Answer::Refused(format!("{key}: {message}"));
        };
    }
    answer
}
