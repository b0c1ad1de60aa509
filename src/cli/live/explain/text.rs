//! An explanation for a person to read.

use std::fmt::Write;

use anyhow::Result;

use super::report::{DownstreamReport, Origin, Patcher, Reader, Report, RuleReport};
use crate::controller::DownstreamState;

pub fn of(report: &Report) -> Result<String> {
    let mut sections = Vec::new();
    for (index, origin) in report.as_downstream.iter().enumerate() {
        let heading = if index == 0 { "As a downstream:" } else { "Also wanted by:" };
        sections.push((heading, origin_lines(origin, report.decision.as_ref().filter(|_| index == 0))));
    }
    sections.push(("As a trigger:", report.as_trigger.iter().flat_map(rule_lines).collect()));
    let patched = report.patched_at.iter().map(|time| format!("last patched at {time}"));
    sections.push(("As a target:", report.as_target.iter().flat_map(patcher_lines).chain(patched).collect()));
    sections.push(("Cloned or looked up by:", report.read_by.iter().map(reader_line).collect()));
    sections.push(("Made in this namespace:", report.made_here.iter().flat_map(rule_lines).collect()));
    let warnings = report.events.iter().map(|event| format!("{}: {}", event.time, event.message));
    sections.push(("Recent failures:", warnings.collect()));
    sections.retain(|(_, lines)| !lines.is_empty());

    let mut text = format!("{}{}\n", report.object, if report.exists { "" } else { " (not in the cluster)" });
    for (heading, lines) in &sections {
        writeln!(text, "\n{heading}")?;
        lines.iter().try_for_each(|line| writeln!(text, "  {line}"))?;
    }
    if sections.is_empty() {
        writeln!(text, "No rule made it, patches it, follows it, or has its kind as a trigger.")?;
    }
    Ok(text)
}

fn origin_lines(Origin { name, trigger, downstream }: &Origin, decision: Option<&String>) -> Vec<String> {
    let state = format!("{:?}: {}", downstream.state, downstream.meaning);
    let fields = [
        ("Policy:", Some(&name.policy)),
        ("Rule:", Some(&name.rule)),
        ("Trigger:", Some(trigger)),
        ("Source:", downstream.source.as_ref()),
        ("State:", Some(&state)),
        ("Cause:", downstream.cause.as_ref()),
        ("Action:", decision),
    ];
    fields.into_iter().filter_map(|(label, value)| Some(format!("{label:9}{}", value?))).collect()
}

fn rule_lines(rule: &RuleReport) -> Vec<String> {
    let mut lines = Vec::from_iter(rule.skipped.iter().map(|why| format!("skipped: {why}")));
    for DownstreamReport { object, source, state, meaning, cause } in &rule.generates {
        let from = source.as_ref().map(|source| format!(" from {source}")).unwrap_or_default();
        lines.push(format!("generates {object}{from}: {state:?}"));
        let is_plain = matches!(state, DownstreamState::InSync | DownstreamState::Made);
        lines.extend(cause.as_deref().or((!is_plain).then_some(meaning)).map(|remark| format!("  {remark}")));
    }
    lines.extend((rule.unlisted > 0).then(|| format!("and {} more", rule.unlisted)));
    lines.extend(rule.patches.iter().map(|target| format!("patches {target}")));
    lines.extend(rule.errors.iter().map(|error| format!("error: {error}")));
    if lines.is_empty() {
        lines.push("it applies, and produces nothing".into());
    }
    let heading = format!("{}, rule {}", rule.name.policy, rule.name.rule);
    [heading].into_iter().chain(lines.into_iter().map(|line| format!("  {line}"))).collect()
}

fn patcher_lines(Patcher { name, trigger, error }: &Patcher) -> Vec<String> {
    let heading = format!("{}, rule {}, for {trigger}", name.policy, name.rule);
    [heading].into_iter().chain(error.iter().map(|error| format!("  error: {error}"))).collect()
}

fn reader_line(Reader { name, triggers }: &Reader) -> String {
    format!(
        "{}, rule {}, for {triggers} {}",
        name.policy,
        name.rule,
        if *triggers == 1 { "trigger" } else { "triggers" }
    )
}
