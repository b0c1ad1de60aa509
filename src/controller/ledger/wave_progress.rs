//! How far a policy's latest revision has come through its waves. It is part of the ledger, so it is stored before
//! anything is written for a wave.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::digests::Digests;
use crate::{
    api::{
        object::Digest,
        update_request::GENERATION,
        waves::{PastRevision, RevisionState},
    },
    policy::{Wave, WavePause},
};

const MAX_HISTORY: usize = 10;
const NEW_INPUTS: &str = "a source or lookup changed";

/// Keyed digests of a revision's two parts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct RevisionId {
    pub policy: u64,
    pub inputs: u64,
}

/// Times are in seconds since the epoch, and a namespace is in a set by the digest of its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WaveProgress {
    /// The number of the latest revision.
    pub revision: u64,
    pub id: RevisionId,
    pub cause: String,
    pub began: i64,
    pub phase: Phase,
    /// Counted from 0.
    pub wave: usize,
    /// The wave is the last, and has every namespace that the earlier ones lack.
    pub is_last: bool,
    earlier: Digests,
    current: Digests,
    /// The first wave's namespaces, with a digest of how they were chosen.
    first: (u64, Digests),
    /// The number of the revision that is stored.
    pub previous: Option<u64>,
    /// A revision may have been stored in a Secret.
    pub has_secret: bool,
    /// The generation that was in every namespace before the policy had waves.
    pub baseline: Option<i64>,
    /// Digests of the values of `offshoot.dev/promote` and `offshoot.dev/abort` that have been acted on.
    pub orders: (u64, u64),
    history: Vec<PastRevision>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The wave's namespaces are chosen once it is known which the policy concerns.
    Choosing,
    Writing,
    Checking {
        deadline: i64,
    },
    Waiting {
        until: i64,
    },
    AwaitingApproval,
    /// Every wave has succeeded, and the revision is being stored in the place of the previous one.
    Storing,
    #[default]
    Complete,
    Halted(String),
    Undone(String),
    Aborted,
    /// The policy or its waves are gone, and its stored revision is yet to be deleted.
    Dropped,
}

fn digest_of(namespace: &str) -> u64 {
    Digest::of(&namespace).short()
}

fn choice_of(wave: Option<&Wave>) -> u64 {
    wave.map_or(0, |wave| Digest::of(&(wave.selector.query(), wave.size)).short())
}

impl WaveProgress {
    pub fn has_reached(&self, namespace: &str) -> bool {
        let digest = digest_of(namespace);
        self.is_last || self.earlier.0.contains(&digest) || self.current.0.contains(&digest)
    }

    pub fn is_in_wave(&self, namespace: &str) -> bool {
        let digest = digest_of(namespace);
        if self.is_last { !self.earlier.0.contains(&digest) } else { self.current.0.contains(&digest) }
    }

    /// How many namespaces the earlier waves have, and how many this one has unless it is the last.
    pub fn sizes(&self) -> (usize, usize) {
        (self.earlier.0.len(), self.current.0.len())
    }

    /// Counted from 1, of the `count` waves that the policy has now.
    pub fn wave_number(&self, count: usize) -> usize {
        if self.is_last || !self.is_unfinished() { count } else { count.min(self.wave + 1) }
    }

    pub fn is_unfinished(&self) -> bool {
        !matches!(self.phase, Phase::Complete | Phase::Dropped)
    }

    pub fn state(&self) -> RevisionState {
        match self.phase {
            Phase::Choosing | Phase::Writing | Phase::Checking { .. } | Phase::Storing => RevisionState::Progressing,
            Phase::Waiting { .. } | Phase::AwaitingApproval => RevisionState::Paused,
            Phase::Complete | Phase::Dropped => RevisionState::Complete,
            Phase::Halted(_) => RevisionState::Halted,
            Phase::Undone(_) => RevisionState::Undone,
            Phase::Aborted => RevisionState::Aborted,
        }
    }

    /// The latest revision comes last.
    pub fn history(&self) -> Vec<PastRevision> {
        let latest = PastRevision {
            revision: self.revision,
            began: Timestamp::from_second(self.began).unwrap_or_default().to_string(),
            cause: self.cause.clone(),
            state: self.state(),
        };
        self.history.iter().cloned().chain((self.revision > 0).then_some(latest)).collect()
    }

    /// For when it is known what the policy and its inputs are now. `stored` is the previous revision.
    pub fn note_latest(&mut self, latest: Latest<'_>, stored: Option<RevisionId>, now: i64) {
        let Latest { id, generation, first_wave } = latest;
        let is_baseline = self.baseline.take() == Some(generation) && stored.is_none();
        if id == self.id {
            if stored == Some(id) && self.is_unfinished() {
                self.complete();
            } else if stored != Some(id) && !self.is_unfinished() {
                self.skip_to_storing();
            }
            return;
        }
        // Another source does not mend an edit that a person has turned down.
        let is_aborted_edit = self.phase == Phase::Aborted && stored.is_none_or(|stored| stored.policy != id.policy);
        if is_aborted_edit && id.policy == self.id.policy {
            self.id = id;
            return;
        }
        let cause = if id.policy == self.id.policy { NEW_INPUTS.into() } else { format!("{GENERATION}{generation}") };
        self.begin(cause, first_wave, now);
        self.id = id;
        if stored == Some(id) {
            self.complete();
        } else if is_baseline {
            self.skip_to_storing();
        }
    }

    /// The first wave of an unfinished roll-out goes straight on to the new revision, and the others go back.
    pub fn begin(&mut self, cause: String, first_wave: Option<&Wave>, now: i64) {
        self.history = self.history();
        if let Some(last) = self.history.last_mut().filter(|last| last.state != RevisionState::Complete) {
            last.state = if last.state.is_stopped() { last.state } else { RevisionState::Superseded };
        }
        self.history.drain(..self.history.len().saturating_sub(MAX_HISTORY - 1));
        let (choice, namespaces) = std::mem::take(&mut self.first);
        self.reach_nothing();
        if choice == choice_of(first_wave) {
            self.current = namespaces.clone();
            self.first = (choice, namespaces);
        }
        self.revision += 1;
        (self.cause, self.began, self.wave, self.phase) = (cause, now, 0, Phase::Choosing);
    }

    pub fn enter_wave<'a>(&mut self, wave: &Wave, namespaces: impl Iterator<Item = &'a str>) {
        self.current.0.extend(namespaces.map(digest_of));
        if self.wave == 0 {
            self.first = (choice_of(Some(wave)), self.current.clone());
        }
        self.phase = Phase::Writing;
    }

    /// `listed` is the number of waves before the last.
    pub fn enter_last_wave(&mut self, listed: usize) {
        self.earlier.0.append(&mut self.current.0);
        (self.wave, self.is_last, self.phase) = (listed, true, Phase::Writing);
    }

    /// For a wave that has succeeded. `pause` is `None` for one that the policy does not list.
    pub fn pause(&mut self, pause: Option<WavePause>, now: i64) {
        match pause.filter(|_| !self.is_last) {
            Some(WavePause::Approval) => self.phase = Phase::AwaitingApproval,
            Some(WavePause::Wait(time)) if !time.is_zero() => {
                self.phase = Phase::Waiting { until: now.saturating_add_unsigned(time.as_secs()) };
            }
            _ => self.leave_wave(),
        }
    }

    pub fn leave_wave(&mut self) {
        if self.is_last {
            self.phase = Phase::Storing;
        } else {
            self.earlier.0.append(&mut self.current.0);
            self.wave += 1;
            self.phase = Phase::Choosing;
        }
    }

    pub fn halt(&mut self, why: String, undoes: bool) {
        if undoes {
            self.reach_nothing();
        }
        self.phase = if undoes { Phase::Undone(why) } else { Phase::Halted(why) };
    }

    pub fn abort(&mut self) {
        self.reach_nothing();
        self.phase = Phase::Aborted;
    }

    pub fn complete(&mut self) {
        self.reach_nothing();
        (self.previous, self.phase) = (Some(self.revision), Phase::Complete);
    }

    fn skip_to_storing(&mut self) {
        (self.is_last, self.phase) = (true, Phase::Storing);
    }

    fn reach_nothing(&mut self) {
        (self.earlier, self.current, self.first, self.is_last) = Default::default();
    }
}

#[derive(Clone, Copy)]
pub struct Latest<'a> {
    pub id: RevisionId,
    pub generation: i64,
    pub first_wave: Option<&'a Wave>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::policy::{Selector, WaveSize};

    const STORED: RevisionId = RevisionId { policy: 1, inputs: 1 };

    fn wave(count: usize) -> Wave {
        Wave { selector: Selector::default(), size: WaveSize::Count(count), pause: WavePause::Approval }
    }

    fn note(progress: &mut WaveProgress, policy: u64, inputs: u64, first_wave: &Wave) {
        let latest = Latest { id: RevisionId { policy, inputs }, generation: 2, first_wave: Some(first_wave) };
        progress.note_latest(latest, Some(STORED), 0);
    }

    /// Revision 2 has reached `a` in its first wave, and `b` in its second.
    fn in_second_wave(policy: u64, inputs: u64) -> WaveProgress {
        let mut progress = WaveProgress { revision: 1, id: STORED, ..WaveProgress::default() };
        note(&mut progress, policy, inputs, &wave(1));
        progress.enter_wave(&wave(1), ["a"].into_iter());
        progress.leave_wave();
        progress.enter_wave(&wave(1), ["b"].into_iter());
        progress
    }

    fn reached(progress: &WaveProgress) -> String {
        ["a", "b", "c"].into_iter().filter(|name| progress.has_reached(name)).collect()
    }

    #[test]
    fn a_change_in_mid_roll_out_starts_again_from_the_first_wave() {
        let cases = [
            ((2, 1), 1, "ab", Phase::Writing),
            ((3, 1), 1, "a", Phase::Choosing),
            ((2, 2), 1, "a", Phase::Choosing),
            ((3, 1), 2, "", Phase::Choosing),
            ((1, 1), 1, "", Phase::Complete),
        ];
        for ((policy, inputs), first_count, namespaces, phase) in cases {
            let mut progress = in_second_wave(2, 1);
            note(&mut progress, policy, inputs, &wave(first_count));
            assert_eq!((reached(&progress).as_str(), progress.phase), (namespaces, phase), "{policy}, {inputs}");
        }
    }

    #[test]
    fn an_abort_holds_until_what_was_aborted_changes() {
        let cases = [((2, 1), (2, 2), true), ((2, 1), (3, 1), false), ((1, 2), (1, 2), true), ((1, 2), (1, 3), false)];
        for (aborted, next, holds) in cases {
            let mut progress = in_second_wave(aborted.0, aborted.1);
            progress.abort();
            note(&mut progress, next.0, next.1, &wave(1));
            assert_eq!((progress.phase == Phase::Aborted, reached(&progress)), (holds, String::new()), "{next:?}");
        }
    }

    #[test]
    fn the_history_is_bounded() {
        let mut progress = in_second_wave(2, 1);
        (3..30).for_each(|policy| note(&mut progress, policy, 1, &wave(1)));
        let history = progress.history();
        assert_eq!((history.len(), history[8].state, history[9].revision), (10, RevisionState::Superseded, 29));
    }

    #[test]
    fn the_stored_form_opens_whole() {
        let phases = [
            json!("choosing"),
            json!("writing"),
            json!({"checking": {"deadline": 5}}),
            json!({"waiting": {"until": 5}}),
            json!("awaitingApproval"),
            json!("storing"),
            json!("complete"),
            json!({"halted": "why"}),
            json!({"undone": "why"}),
            json!("aborted"),
            json!("dropped"),
        ];
        for phase in phases {
            let stored = json!({
                "revision": 2, "id": {"policy": 3, "inputs": 4}, "cause": "generation 2", "began": 5, "phase": phase,
                "wave": 1, "isLast": true, "earlier": "AAAAAAAAAAE", "current": "AAAAAAAAAAI",
                "first": [6, "AAAAAAAAAAE"], "previous": 1, "hasSecret": true, "baseline": 7, "orders": [8, 9],
                "history": [{"revision": 1, "began": "2026-01-01T00:00:00Z", "cause": "generation 1", "state": "Complete"}],
            });
            assert_eq!(json!(WaveProgress::deserialize(&stored).unwrap()), stored);
        }
    }
}
