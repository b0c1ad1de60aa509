//! One scenario's figures and verdicts, as Markdown.

use std::fmt;
use std::time::Duration;

use crate::meter::Cost;
use crate::support::audit::Calls;

const COLUMNS: [&str; 9] =
    ["Phase", "Time", "Floor", "Over floor", "API calls", "Writes", "CPU s", "Resident MiB", "Peak MiB"];

#[derive(Default)]
pub struct Report {
    rows: Vec<[String; COLUMNS.len()]>,
    notes: Vec<String>,
    checks: Vec<(bool, String)>,
}

impl Report {
    pub fn phase(&mut self, name: &str, cost: &Cost) {
        self.row(name, cost, None);
    }

    pub fn phase_beside_floor(&mut self, name: &str, cost: &Cost, floor: Duration) {
        self.row(name, cost, Some(floor));
    }

    fn row(&mut self, name: &str, cost: &Cost, floor: Option<Duration>) {
        self.rows.push([
            name.into(),
            time(cost.time),
            floor.map(time).unwrap_or_default(),
            floor.map(|floor| format!("{:.2}", cost.time.div_duration_f64(floor))).unwrap_or_default(),
            cost.calls.count().to_string(),
            cost.calls.writes().count().to_string(),
            format!("{:.2}", cost.cpu_seconds),
            format!("{:.1}", cost.memory.now),
            format!("{:.1}", cost.memory.peak),
        ]);
    }

    pub fn note(&mut self, figure: String) {
        self.notes.push(figure);
    }

    pub fn check(&mut self, holds: bool, claim: impl Into<String>) {
        self.checks.push((holds, claim.into()));
    }

    pub fn check_none(&mut self, found: usize, what: &str) {
        self.check(found == 0, format!("{what}: {found}"));
    }

    /// Names the first few, because the audit log goes with the control plane.
    pub fn check_no_calls(&mut self, calls: &Calls, what: &str) {
        let examples: String = calls.0.iter().take(3).map(|call| format!("; `{call:?}`")).collect();
        self.check(calls.count() == 0, format!("{what}: {}{examples}", calls.count()));
    }

    /// All in MiB.
    pub fn check_growth(&mut self, what: &str, before: f64, after: f64, allowed: f64) {
        let claim = format!("{what}: from {before:.1} to {after:.1} MiB, with {allowed:.0} MiB more allowed");
        self.check(after - before <= allowed, claim);
    }

    pub fn passed(&self) -> bool {
        self.checks.iter().all(|(holds, _)| *holds)
    }
}

pub fn time(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds @ ..1.0 => format!("{:.1} ms", seconds * 1000.0),
        seconds => format!("{seconds:.2} s"),
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_filled = |column: &usize| self.rows.iter().any(|row| !row[*column].is_empty());
        let filled: Vec<_> = (0..COLUMNS.len()).filter(is_filled).collect();
        let line = |cells: [&str; COLUMNS.len()]| filled.iter().map(|at| cells[*at]).collect::<Vec<_>>().join(" | ");
        if !filled.is_empty() {
            writeln!(f, "\n| {} |\n|---|{}", line(COLUMNS), "--:|".repeat(filled.len() - 1))?;
        }
        for row in &self.rows {
            writeln!(f, "| {} |", line(row.each_ref().map(String::as_str)))?;
        }
        writeln!(f)?;
        for note in &self.notes {
            writeln!(f, "- {note}.")?;
        }
        for (holds, claim) in &self.checks {
            writeln!(f, "- {}. {claim}.", if *holds { "Pass" } else { "**FAIL**" })?;
        }
        Ok(())
    }
}
