//! A plan as text and as data.

use std::fmt::Write;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    diff::FieldChange,
    findings::{Finding, Findings, Severity},
    groups::{Family, Group},
};
use crate::{
    cli::output::{self, Colour},
    controller::{Action, PlannedWave},
    policy::PolicyId,
};

const NAMES_SHOWN: usize = 3;
const GROUPS_SHOWN: usize = 3;
const LINES_SHOWN: usize = 40;
const CHARACTERS_SHOWN: usize = 240;
pub const FAMILIES_SHOWN: usize = 50;
pub const FINDINGS_SHOWN: usize = 50;

pub struct Report {
    pub families: Vec<Family>,
    pub waves: Vec<(PolicyId, Vec<PlannedWave>)>,
    pub findings: Findings,
}

impl Report {
    pub fn may_change_anything(&self) -> bool {
        !self.families.is_empty() || self.findings.is_incomplete
    }

    /// How many objects are created, changed and deleted.
    fn totals(&self) -> [usize; 3] {
        let of_sort = |sort: &[Action]| {
            self.families.iter().filter(|family| sort.contains(&family.action)).flat_map(Family::names).count()
        };
        Action::SORTS.map(of_sort)
    }

    pub fn summary(&self) -> String {
        let [create, change, delete] = self.totals();
        let caveat = if self.findings.is_incomplete { ", as far as can be told" } else { "" };
        format!("{create} to create, {change} to change, {delete} to delete{caveat}")
    }

    pub fn data(&self) -> Value {
        let [create, change, delete] = self.totals();
        let groups =
            self.families.iter().flat_map(|family| family.groups.iter().map(|group| group_data(family, group)));
        let findings = self.findings.all.iter().map(|Finding { severity, policy, message }| {
            json!({"severity": severity, "policy": policy.as_ref().map(|id| id.with_kind()), "message": message})
        });
        let problems = self.findings.all.iter().filter(|finding| finding.severity != Severity::NotChecked);
        let held = self.findings.held.iter().map(|(id, count)| json!({"policy": id.with_kind(), "deletions": count}));
        let waves = self.waves.iter().flat_map(|(id, waves)| {
            waves.iter().zip(1..).map(|(PlannedWave { namespaces, pause }, number)| {
                let then = pause.map(|pause| pause.to_string());
                json!({"policy": id.with_kind(), "wave": number, "namespaces": namespaces, "then": then})
            })
        });
        json!({
            "create": create,
            "change": change,
            "delete": delete,
            "complete": !self.findings.is_incomplete,
            "groups": Value::from_iter(groups),
            "waves": Value::from_iter(waves),
            "heldByBrake": Value::from_iter(held),
            "findings": Value::from_iter(findings),
            "problems": Value::from_iter(problems.map(Finding::text)),
        })
    }

    pub fn wave_lines(&self) -> impl Iterator<Item = String> {
        self.waves.iter().take(FAMILIES_SHOWN).flat_map(|(id, waves)| {
            waves.iter().zip(1..).map(|(PlannedWave { namespaces, pause }, number)| {
                let then = pause.map(|pause| format!(", then {pause}")).unwrap_or_default();
                let (count, names) = (namespaces.len(), first_names(namespaces));
                let noun = if count == 1 { "namespace" } else { "namespaces" };
                format!("{}, wave {number} of {}: {count} {noun} ({names}){then}", id.with_kind(), waves.len())
            })
        })
    }

    pub fn print(&self) -> Result<()> {
        let mut text = String::new();
        for line in self.families.iter().take(FAMILIES_SHOWN).flat_map(lines) {
            match line.chars().next() {
                Some('-') => writeln!(text, "  {}", Colour::Red.paint(line))?,
                Some('+') => writeln!(text, "  {}", Colour::Green.paint(line))?,
                _ => writeln!(text, "{line}")?,
            }
        }
        rest(self.families.len(), FAMILIES_SHOWN, "sorts of write")
            .into_iter()
            .try_for_each(|line| writeln!(text, "{line}"))?;
        self.wave_lines().try_for_each(|line| writeln!(text, "{line}"))?;
        output::print(&format!("{text}{}\n", self.summary()))?;
        for finding in self.findings.all.iter().take(FINDINGS_SHOWN) {
            match finding.severity {
                Severity::Error => output::error(finding.text()),
                Severity::Warning => output::warning(finding.text()),
                Severity::NotChecked => output::note(format_args!("not checked: {}", finding.text())),
            }
        }
        rest(self.findings.all.len(), FINDINGS_SHOWN, "findings").into_iter().for_each(output::note);
        Ok(())
    }
}

/// Says how much has been left out, if anything has.
pub fn rest(all: usize, shown: usize, what: &str) -> Option<String> {
    (all > shown).then(|| format!("and {} more {what}, which -o json lists", all - shown))
}

/// A heading for each of the family's largest groups, followed by the lines of its diff.
pub fn lines(family: &Family) -> Vec<String> {
    let Family { rule, action, kind, inherited_from, groups, .. } = family;
    let heir = inherited_from.as_ref().map(|from| format!(", from {}", from.policy.with_kind())).unwrap_or_default();
    let mut lines = Vec::new();
    for Group { changes, names, .. } in groups.iter().take(GROUPS_SHOWN) {
        let by = format!("{}, rule {}{heir}", rule.policy.with_kind(), rule.name);
        lines.push(format!("{action} {} {kind}: {} ({by})", names.len(), first_names(names)));
        let diff: Vec<String> = changes.iter().flat_map(FieldChange::lines).collect();
        lines.extend(diff.iter().take(LINES_SHOWN).map(|line| cut(line)));
        lines.extend(rest(diff.len(), LINES_SHOWN, "lines").map(|line| format!("  {line}")));
    }
    let others: usize = groups.iter().skip(GROUPS_SHOWN).map(|group| group.names.len()).sum();
    lines.extend((others > 0).then(|| format!("{action} {others} more {kind} with other values, which -o json lists")));
    lines
}

fn first_names(names: &[impl AsRef<str>]) -> String {
    let shown = names.iter().take(NAMES_SHOWN).map(AsRef::as_ref).chain((names.len() > NAMES_SHOWN).then_some("..."));
    Vec::from_iter(shown).join(", ")
}

fn cut(line: &str) -> String {
    let mut shown: String = line.chars().take(CHARACTERS_SHOWN).collect();
    if shown.len() < line.len() {
        shown += "...";
    }
    shown
}

fn group_data(family: &Family, group: &Group) -> Value {
    json!({
        "action": family.action.to_string(),
        "kind": family.kind,
        "policy": family.rule.policy.with_kind(),
        "rule": family.rule.name,
        "inheritedFrom": family.inherited_from.as_ref().map(|from| from.policy.with_kind()),
        "objects": group.names,
        "changes": Value::from_iter(group.changes.iter().map(FieldChange::data)),
        "diff": Value::from_iter(group.changes.iter().flat_map(FieldChange::lines)),
    })
}
