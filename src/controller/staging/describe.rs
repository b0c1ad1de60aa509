//! What a person is told of a roll-out in waves.

use jiff::Timestamp;

use super::staged::Staged;
use crate::{
    api::waves::WavesStatus,
    controller::{
        ledger::{Phase, WaveProgress},
        policies::{BoundRule, Edit},
    },
    policy::Waves,
};

pub fn describe<'a>(
    progress: &WaveProgress,
    staged: &Staged,
    waves: &Waves,
    is_suspended: bool,
    rules: impl Iterator<Item = &'a BoundRule> + Clone,
) -> WavesStatus {
    let (revision, count) = (progress.revision, waves.count());
    let number = progress.wave_number(count);
    let previous = progress.previous.filter(|_| staged.previous().is_some());
    let wave = format!("wave {number} of {count}");
    let members = match progress.sizes() {
        _ if progress.is_last => "all remaining namespaces".to_owned(),
        (_, 1) => "1 namespace".to_owned(),
        (_, size) => format!("{size} namespaces"),
    };
    let time = |second: &i64| Timestamp::from_second(*second).unwrap_or_default();
    let put_back = || {
        let done = match previous {
            Some(previous) if is_suspended => format!("revision {previous} is put back once the policy is resumed"),
            Some(previous) => format!("revision {previous} is put back"),
            None => "there is no previous revision to put back".to_owned(),
        };
        let remedy = "change the policy, or start again with `offshoot rollout promote`";
        format!("{done}{}; {remedy}", not_put_back(rules.clone()))
    };
    let message = match &progress.phase {
        Phase::Choosing => format!("is about to begin {wave}"),
        Phase::Writing => format!("is being written in {wave} ({members})"),
        Phase::Checking { deadline } => format!("is being checked in {wave} ({members}), until {}", time(deadline)),
        Phase::Waiting { until } => format!("has passed {wave} ({members}), and goes on at {}", time(until)),
        Phase::AwaitingApproval => format!("has passed {wave} ({members}), and waits for `offshoot rollout promote`"),
        Phase::Storing => "has passed every wave, and is being stored".to_owned(),
        Phase::Complete | Phase::Dropped => "is in every namespace".to_owned(),
        Phase::Halted(why) => {
            format!("is halted in {wave}: change the policy, or run `offshoot rollout abort` or `promote`; {why}")
        }
        Phase::Undone(why) => format!("failed in {wave}: {}; {why}", put_back()),
        Phase::Aborted => format!("was aborted in {wave}: {}", put_back()),
    };
    WavesStatus {
        revision,
        previous_revision: previous.filter(|_| progress.is_unfinished()),
        state: progress.state(),
        wave: number,
        waves: count,
        message: format!("revision {revision} {message}"),
        history: progress.history(),
    }
}

/// What going back leaves undone, for the first rule of each sort.
fn not_put_back<'a>(rules: impl Iterator<Item = &'a BoundRule> + Clone) -> String {
    let sorts = [
        (Edit::Added, false, "is new, and what it has made stays"),
        (Edit::Replaced, false, "has no earlier form that can run: what it has made stays, and new namespaces get it"),
        (Edit::Replaced, true, "patches nothing meanwhile, and patches that were made cannot be put back"),
    ];
    let caveat = |(edit, patches, words): (Edit, bool, &str)| {
        let bound = rules.clone().find(|bound| bound.edit == edit && bound.rule.patches() == patches)?;
        Some(format!("; rule {} {words}", bound.id().name))
    };
    let made_once = rules.clone().find(|bound| matches!(bound.edit, Edit::Changed(_)) && !bound.rule.synchronize);
    let made_once =
        made_once.map(|bound| format!("; rule {} does not synchronize, so what it has made stays", bound.id().name));
    sorts.into_iter().filter_map(caveat).chain(made_once).collect()
}
