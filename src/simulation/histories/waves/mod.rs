//! Random histories of one policy with waves: edits, new sources, halts, promotions and aborts, at any moment and amid
//! faults.

mod model;

use std::{collections::BTreeSet, time::Duration};

use model::{CANARY, Edit, LAST, Model, NAMES, OPTIONAL, revision_of};
use tokio::time::sleep;

use crate::simulation::{
    chance::{below, millis_up_to, one_of},
    scenarios::stage::*,
    server::Object,
};

/// Most histories are short, because one that fails has to be read as it is.
const BURSTS: [usize; 4] = [1, 1, 1, 3];
const MOST_NEW_NAMESPACES: usize = 2;

/// Panics if the history does not hold. Returns the states in which it came to rest.
pub fn run(seed: u64) -> BTreeSet<String> {
    let states = std::cell::RefCell::new(BTreeSet::new());
    play_seed(seed, async |stage| {
        let mut history = WaveHistory::set_up(stage).await;
        for _ in 0..one_of(&BURSTS) {
            history.burst().await;
            let state = history.come_to_rest().await;
            states.borrow_mut().insert(state);
        }
        if below(3) == 0 {
            history.finish().await;
        }
    });
    states.into_inner()
}

struct WaveHistory<'a> {
    stage: &'a mut Stage,
    model: Model,
    namespaces: Vec<String>,
    /// The version of the cluster up to which the controller's writes have been judged.
    judged: u64,
    /// Every edit that has been the policy since the last rest. The controller may act on any of them.
    recent_edits: BTreeSet<usize>,
    /// What the last namespace had at the last rest.
    previous: (usize, usize),
    /// The last order was to abort, and no source has changed near it.
    must_abort: bool,
    has_new_source: bool,
    /// Since the last rest at which it was complete, something has happened that may stop a sound revision.
    may_be_stopped: bool,
    orders: usize,
}

impl<'a> WaveHistory<'a> {
    async fn set_up(stage: &'a mut Stage) -> Self {
        let model = Model::draw();
        stage.cluster.plane().note(format_args!("{model:?}"));
        stage.create(&namespace(LAST), json!({}));
        stage.patch(&namespace(CANARY), labelled("canary"));
        stage.create(&config_map("default", "source"), json!({"data": {"value": "0"}}));
        let mut policy = model.spec();
        if below(4) > 0 {
            stage.create(&model.key(), policy);
            stage.settle().await;
            stage.patch(&model.key(), model.annotations());
        } else {
            let mut annotations = model.annotations()["metadata"]["annotations"].take();
            annotations.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            policy["metadata"]["annotations"] = annotations;
            stage.create(&model.key(), policy);
        }
        let mut history = Self {
            stage,
            model,
            namespaces: TEAMS.into_iter().chain([LAST]).map(String::from).collect(),
            judged: 0,
            recent_edits: [0].into(),
            previous: (0, 0),
            must_abort: false,
            has_new_source: false,
            may_be_stopped: false,
            orders: 0,
        };
        history.promote_to_the_end().await;
        history
    }

    fn status(&self, field: &str) -> Value {
        self.stage.field(&self.model.key(), &format!("/status/{field}"))
    }

    fn note(&self, what: &str) {
        self.stage.cluster.plane().note(format_args!("step: {what}"));
    }

    async fn burst(&mut self) {
        if below(6) == 0 {
            self.stage.cluster.stop_leader().await;
        }
        if below(3) > 0 {
            self.edit(below(3) == 0);
        }
        for _ in 0..1 + below(7) {
            sleep(millis_up_to(one_of(&[5, 300, 1_500, 9_000]))).await;
            self.stage.cluster.check_indexes().unwrap();
            self.judge_writes();
            self.step().await;
        }
    }

    async fn step(&mut self) {
        let some_namespace = one_of(&self.namespaces);
        match below(20) {
            0..=3 => self.edit(below(3) == 0),
            4 | 5 => {
                self.model.sources.push(false);
                self.set_source(self.model.sources.len() - 1);
            }
            6 => {
                self.set_edit(self.previous.0);
                self.set_source(self.previous.1);
            }
            7..=9 => self.promote(below(5) == 0),
            10 => {
                self.order("abort", String::new());
                (self.must_abort, self.may_be_stopped) = (!self.has_new_source, true);
            }
            11 => {
                let drift = json!({"data": {"value": "drift"}});
                self.stage.kubectl().patch(&config_map(&some_namespace, one_of(&NAMES)), drift);
            }
            12 => {
                self.stage.kubectl().delete(&config_map(&some_namespace, one_of(&NAMES)));
                self.judged = self.stage.cluster.plane().server.store.version;
            }
            13 if self.namespaces.len() < TEAMS.len() + 1 + MOST_NEW_NAMESPACES => {
                let name = format!("team-n{}", self.namespaces.len());
                self.stage.create(&namespace(&name), json!({}));
                self.namespaces.push(name);
            }
            14 => {
                self.note(&format!("{some_namespace} refuses writes"));
                self.stage.cluster.plane().server.refusing.insert(some_namespace);
                self.may_be_stopped = true;
            }
            15 => {
                self.stage.cluster.crash_leader();
                self.stage.cluster.start_replica();
            }
            16 => {
                self.stage.cluster.stop_leader().await;
                self.stage.cluster.start_replica();
            }
            _ => self.fault(),
        }
    }

    fn fault(&mut self) {
        use CallFault::{Conflict, CrashAfter, CrashBefore, LostReply, ServerError, SlowRead, Throttle};
        self.may_be_stopped = true;
        let mut plane = self.stage.cluster.plane();
        if below(3) == 0 {
            let fault = one_of(&[WatchFault::Lag(4), WatchFault::Break, WatchFault::Expire(2)]);
            plane.strike_watches(one_of(&["", "configmaps", "namespaces", "clusterpolicies", "generating"]), fault);
        } else {
            let fault =
                one_of(&[Conflict, CrashAfter, CrashAfter, CrashBefore, LostReply, ServerError, SlowRead, Throttle]);
            plane.network.faults.push((fault, below(20)));
        }
    }

    fn edit(&mut self, fails_check: bool) {
        let edit = Edit { has_two: below(2) == 0, skips_optional: below(4) == 0, fails_check, may_be_promoted: false };
        self.model.edits.push(edit);
        self.set_edit(self.model.edits.len() - 1);
    }

    fn set_edit(&mut self, edit: usize) {
        self.note(&format!("edit {edit}: {:?}", self.model.edits[edit]));
        self.must_abort &= edit == self.model.edit;
        self.model.edit = edit;
        self.recent_edits.insert(edit);
        self.stage.patch(&self.model.key(), self.model.spec());
    }

    fn set_source(&mut self, source: usize) {
        self.note(&format!("source {source}"));
        (self.model.source, self.must_abort, self.has_new_source) = (source, false, true);
        self.stage.patch(&config_map("default", "source"), json!({"data": {"value": source.to_string()}}));
    }

    fn promote(&mut self, is_full: bool) {
        let (revision, wave) = (self.status("rollout/revision"), self.status("rollout/wave"));
        self.model.note_promotion();
        self.must_abort = false;
        self.order("promote", format!("revision={revision} wave={wave} {}", if is_full { "full" } else { "" }));
    }

    fn order(&mut self, order: &str, words: String) {
        self.orders += 1;
        self.note(&format!("{order} {words}"));
        let annotations = json!({format!("offshoot.dev/{order}"): format!("{words} {}", self.orders)});
        self.stage.patch(&self.model.key(), json!({"metadata": {"annotations": annotations}}));
    }

    /// No revision gets past the first wave without leave, and nothing is deleted that the policy has wanted throughout.
    fn judge_writes(&mut self) {
        let changes = self.stage.cluster.plane().server.store.changes_after(self.judged).to_vec();
        self.judged = changes.last().map_or(self.judged, |change| change.version);
        for change in changes.iter().filter(|change| NAMES.contains(&change.key.name.as_str())) {
            let (key, model) = (&change.key, &self.model);
            let is_in_first_wave = model.first_wave.contains(&key.namespace.as_str());
            let may_reach = |revision| is_in_first_wave || model.may_spread(revision);
            if let Some(after) = &change.after {
                assert!(revision_of(&after.value).is_none_or(may_reach), "{key} got {}", after.value["data"]);
            } else {
                let mut dropping =
                    self.recent_edits.iter().filter(|edit| !model.edits[**edit].wants(&key.namespace, &key.name));
                assert!(dropping.any(|edit| may_reach((*edit, 0))), "{key} was deleted");
            }
        }
    }

    /// Ends every fault, waits until only a person could take the roll-out further, and judges it. Returns its state.
    async fn come_to_rest(&mut self) -> String {
        self.stage.cluster.heal();
        if !std::mem::take(&mut self.stage.cluster.plane().server.refusing).is_empty() {
            self.order("retry", String::new());
        }
        if self.stage.cluster.running() == 0 {
            self.stage.cluster.start_replica();
        }
        let is_at_rest = || {
            let (state, message) = (self.status("rollout/state"), self.status("rollout/message").to_string());
            state != "Progressing" && !message.contains("goes on at") && self.stage.cluster.unsettled(false).is_none()
        };
        // The controller may not have heard of the last step yet.
        for _ in 0..2 {
            sleep(Duration::from_secs(3)).await;
            self.stage.until("the roll-out comes to rest", is_at_rest).await;
        }
        self.judge_writes();
        let state = self.status("rollout/state").as_str().unwrap().to_owned();
        self.judge_state(&state);
        self.judge_namespaces(&state);
        self.recent_edits = [self.model.edit].into();
        self.may_be_stopped &= state != "Complete";
        (self.must_abort, self.has_new_source) = (false, false);
        state
    }

    fn judge_state(&self, state: &str) {
        let Self { model, .. } = self;
        let is_stopped = ["Halted", "Undone", "Aborted"].contains(&state);
        let condition = match state {
            "Complete" => Value::Null,
            "Paused" => "Reconciling".into(),
            _ => "Stalled".into(),
        };
        assert_eq!((self.status("conditions/0/status"), self.status("conditions/1/type")), ("True".into(), condition));
        assert!(!self.must_abort || ["Aborted", "Complete"].contains(&state), "it is {state} after an abort");
        assert!(state != "Paused" || model.needs_approval());
        if !model.fails_check(model.edit) {
            assert!(!is_stopped || self.may_be_stopped, "a sound revision is {state}");
        } else if !model.may_spread(model.latest()) {
            assert!(is_stopped, "a revision that fails its check is {state}");
        }
    }

    fn judge_namespaces(&mut self, state: &str) {
        let found = |namespace: &str, name| self.stage.kubectl().get(&config_map(namespace, name));
        // The first revision has none before it, which the scenarios test.
        if self.status("rollout/revision") == 1 && state == "Paused" {
            return;
        }
        let (latest, previous) = (self.model.latest(), revision_of(&found(LAST, "one").unwrap().value).unwrap());
        let has = |namespace: &str, revision: (usize, usize), may_have_more: bool| {
            NAMES.into_iter().all(|name| match found(namespace, name) {
                object if self.model.edits[revision.0].wants(namespace, name) => {
                    object.is_some_and(|object| revision_of(&object.value) == Some(revision))
                }
                object => may_have_more || object.is_none(),
            })
        };
        for namespace in &self.namespaces {
            let holds = match state {
                "Complete" => has(namespace, latest, false),
                "Undone" | "Aborted" => has(namespace, previous, true),
                _ if namespace == self.model.first_wave[0] => has(namespace, latest, false),
                _ => has(namespace, latest, false) || has(namespace, previous, true),
            };
            assert!(holds, "{namespace} is wrong while {state}, between {previous:?} and {latest:?}");
        }
        self.previous = previous;
    }

    async fn promote_to_the_end(&mut self) {
        for _ in 0..4 {
            if self.come_to_rest().await == "Complete" {
                return;
            }
            self.promote(false);
        }
        panic!("a sound revision does not come to its end");
    }

    async fn finish(mut self) {
        self.edit(false);
        self.promote_to_the_end().await;
        assert!(self.model.edits[self.model.edit].skips_optional != self.stage.exists(&config_map(OPTIONAL, "one")));
        if below(2) == 0 {
            self.stage.delete(&self.model.key());
            let is_left = |object: &Object| {
                NAMES.contains(&object.key.name.as_str())
                    || (object.key.namespace == HOME && *object.key.resource == *"configmaps")
            };
            self.stage.until("nothing is left of the policy", || self.stage.kubectl().select(is_left).is_empty()).await;
        }
    }
}
