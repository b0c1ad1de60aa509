//! What `explain` has found out: by the dry run, and by what only the real controller could find.

use serde::Serialize;

use super::events::Warning;
use crate::{
    api::resource::ObjectKey,
    cli::live::records::Record,
    cluster::advice,
    controller::{Downstream, DownstreamState, Explanation, RuleOutcome},
    policy::RuleId,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub object: String,
    pub exists: bool,
    /// What the controller would do with it now, if it is a downstream.
    pub decision: Option<String>,
    pub as_downstream: Vec<Origin>,
    pub as_trigger: Vec<RuleReport>,
    pub as_target: Vec<Patcher>,
    /// When a patch of ours last changed it, as far as its `managedFields` still show.
    pub patched_at: Option<String>,
    pub read_by: Vec<Reader>,
    /// Only for a tenant: the downstreams in a namespace, and the Warnings there.
    pub made_here: Vec<RuleReport>,
    pub events: Vec<Warning>,
}

#[derive(Serialize)]
pub struct RuleName {
    pub policy: String,
    pub rule: String,
}

#[derive(Serialize)]
pub struct Origin {
    #[serde(flatten)]
    pub name: RuleName,
    pub trigger: String,
    #[serde(flatten)]
    pub downstream: DownstreamReport,
}

#[derive(Serialize)]
pub struct DownstreamReport {
    pub object: String,
    pub source: Option<String>,
    pub state: DownstreamState,
    pub meaning: &'static str,
    pub cause: Option<String>,
}

#[derive(Serialize)]
pub struct RuleReport {
    #[serde(flatten)]
    pub name: RuleName,
    pub skipped: Option<String>,
    pub generates: Vec<DownstreamReport>,
    pub unlisted: usize,
    pub patches: Vec<String>,
    pub errors: Vec<String>,
}

#[derive(Serialize)]
pub struct Patcher {
    #[serde(flatten)]
    pub name: RuleName,
    pub trigger: String,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Reader {
    #[serde(flatten)]
    pub name: RuleName,
    pub triggers: usize,
}

/// A write that the server refuses fails only for the real controller, so these tell what a dry run cannot.
pub struct Evidence {
    pub records: Vec<Record>,
    pub events: Vec<Warning>,
}

impl Evidence {
    fn record_of(&self, rule: &RuleId, trigger_uid: &str) -> Option<&Record> {
        self.records.iter().find(|record| {
            record.is_failure()
                && record.policy == rule.policy
                && record.trigger.uid == trigger_uid
                && record.rules.iter().any(|name| **name == *rule.name)
        })
    }

    /// A record has the cause for only the first of its trigger's rules that fail.
    fn recorded_failure(&self, rule: &RuleId, trigger_uid: &str) -> Option<&str> {
        let record = self.record_of(rule, trigger_uid)?;
        let is_first = record.rules.first().is_some_and(|name| **name == *rule.name);
        Some(if is_first { &record.message } else { "it fails, as do other rules for this trigger: see the Events" })
    }

    fn summary_of(&self, rule: &RuleId) -> Option<&Record> {
        self.records.iter().find(|record| record.is_summary() && record.policy == rule.policy)
    }

    /// An Event outlasts its failure, so it counts only while a record or the summary says that there is one.
    fn failure(&self, rule: &RuleId, trigger_uid: &str, object: &ObjectKey) -> Option<&str> {
        let (recorded, name) = (self.recorded_failure(rule, trigger_uid), format!("{object}:"));
        let events = self.events.iter().filter(|_| recorded.is_some() || self.summary_of(rule).is_some());
        let mut causes = recorded.into_iter().chain(events.filter_map(|event| event.cause_for(rule)));
        causes.find(|cause| cause.contains(&name)).or(recorded)
    }
}

impl From<&RuleId> for RuleName {
    fn from(id: &RuleId) -> Self {
        Self { policy: id.policy.with_kind(), rule: id.name.to_string() }
    }
}

impl DownstreamReport {
    fn new(downstream: Downstream, rule: &RuleId, trigger_uid: &str, evidence: &Evidence) -> Self {
        use DownstreamState::{Differs, Failing, Missing, ToDelete, ToRelease};
        let Downstream { key, source, state, cause } = downstream;
        let is_owed = matches!(state, Missing | Differs | ToDelete | ToRelease);
        let refusal = evidence.failure(rule, trigger_uid, &key).filter(|_| is_owed);
        // The summary's own example is another trigger's, and may be another tenant's.
        let summary = evidence.summary_of(rule).filter(|_| is_owed).map(|summary| {
            format!(
                "it may be among the {} failing triggers that have no record: see `offshoot status`",
                summary.failing_triggers()
            )
        });
        let brakes = evidence.records.iter().filter(|record| record.is_brake() && record.policy == rule.policy);
        let brakes = brakes.filter(|_| state == ToDelete).map(|record| record.message.clone());
        let causes: Vec<_> = match refusal {
            Some(refusal) if evidence.record_of(rule, trigger_uid).is_some() => vec![refusal.to_owned()],
            // An Event for a tenant leaves some of the server's words out.
            Some(refusal) => {
                vec![refusal.to_owned(), format!("see also `offshoot status {}`", rule.policy.with_kind())]
            }
            None => cause.into_iter().chain(summary).chain(brakes).collect(),
        };
        let is_unread = causes.iter().any(|cause| advice::lacked_by_user(cause).is_some());
        let state = match refusal {
            Some(_) => Failing,
            None if is_unread => DownstreamState::NotChecked,
            None => state,
        };
        Self {
            object: key.to_string(),
            source: source.map(|source| source.to_string()),
            state,
            meaning: state.meaning(),
            cause: (!causes.is_empty()).then(|| causes.join("; ")),
        }
    }
}

impl RuleReport {
    fn new(outcome: RuleOutcome, evidence: &Evidence) -> Self {
        let RuleOutcome { rule, trigger_uid, skipped, downstreams, unlisted, targets, mut problems } = outcome;
        if problems.is_empty() && downstreams.is_empty() {
            problems.extend(evidence.recorded_failure(&rule, &trigger_uid).map(str::to_owned));
        }
        let describe = |downstream| DownstreamReport::new(downstream, &rule, &trigger_uid, evidence);
        let generates = downstreams.into_iter().map(describe).collect();
        Self { name: (&*rule).into(), skipped, generates, unlisted, patches: targets, errors: problems }
    }

    pub fn listing(rule: &RuleId, generates: Vec<DownstreamReport>) -> Self {
        Self { name: rule.into(), skipped: None, generates, unlisted: 0, patches: Vec::new(), errors: Vec::new() }
    }
}

impl Report {
    pub fn new(key: &ObjectKey, explanation: Explanation, evidence: &Evidence) -> Self {
        let origins = explanation.origins.into_iter().map(|origin| Origin {
            name: (&*origin.rule).into(),
            trigger: origin.trigger.to_string(),
            downstream: DownstreamReport::new(origin.downstream, &origin.rule, &origin.trigger.uid, evidence),
        });
        let patchers = explanation.patchers.into_iter().map(|(rule, trigger)| Patcher {
            name: (&*rule).into(),
            trigger: trigger.to_string(),
            error: evidence.failure(&rule, &trigger.uid, key).map(str::to_owned),
        });
        let readers =
            explanation.readers.into_iter().map(|(rule, triggers)| Reader { name: (&*rule).into(), triggers });
        Self {
            object: key.to_string(),
            exists: explanation.exists,
            decision: explanation.decision.map(|decision| decision.to_string()),
            as_downstream: origins.collect(),
            as_trigger: explanation.rules.into_iter().map(|outcome| RuleReport::new(outcome, evidence)).collect(),
            as_target: patchers.collect(),
            patched_at: explanation.patched_at.map(|time| time.to_string()),
            read_by: readers.collect(),
            ..Self::default()
        }
    }
}
