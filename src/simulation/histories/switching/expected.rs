//! What must have become of each trigger's objects, whichever controller did the work.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{NAMES, config_map, password, trigger};
use crate::simulation::{cluster::Cluster, kubectl::Kubectl, server::Key};

/// A patch that is this fresh when we stop may not be on record yet, and its UpdateRequest may still be there.
const ON_RECORD_WITHIN: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Expected(BTreeMap<&'static str, OfTrigger>);

#[derive(Default)]
struct OfTrigger {
    /// How often its journal had been patched when things last settled.
    runs: usize,
    /// Changes that come together may share one run.
    is_owed_a_run: bool,
    most_new_runs: usize,
    updates: usize,
    /// Whether what is made once has to be there, or has to stay away. `None` allows both.
    has_once: Option<bool>,
    /// Its Secret's UID and data, unless Kyverno may have written that since things last settled.
    password: Option<Value>,
}

impl Expected {
    fn of(&mut self, name: &'static str) -> &mut OfTrigger {
        self.0.entry(name).or_default()
    }

    pub fn note_change(&mut self, name: &'static str, was_there: bool, is_there: bool) {
        let (of, is_update) = (self.of(name), was_there && is_there);
        of.is_owed_a_run = is_update;
        of.updates += usize::from(is_update);
        of.most_new_runs += usize::from(is_update);
        of.has_once = is_there.then_some(true);
        of.password = None;
    }

    pub fn note_once_deleted(&mut self, name: &'static str) {
        self.of(name).has_once = Some(false);
    }

    pub fn note_kyvernos_start(&mut self) {
        for of in self.0.values_mut() {
            of.has_once = of.has_once.filter(|is_there| *is_there);
            of.password = None;
        }
    }

    pub fn note_stop(&mut self, cluster: &Cluster) {
        for name in NAMES {
            let plane = cluster.plane();
            let mut recent = plane.calls.iter().rev().take_while(|call| call.at.elapsed() < ON_RECORD_WITHIN);
            if recent.any(|call| call.method == "PUT" && call.uri.contains(&format!("/journal-{name}"))) {
                self.of(name).most_new_runs += self.of(name).updates;
            }
        }
    }

    pub fn judge(&mut self, cluster: &Cluster) -> Result<(), String> {
        let kubectl = Kubectl(cluster);
        let field = |key: &Key, pointer| kubectl.get(key).and_then(|object| object.value.pointer(pointer).cloned());
        let require = |holds: bool, name: &str, what: &str| if holds { Ok(()) } else { Err(format!("{name}: {what}")) };
        for name in NAMES {
            let (of, uid) = (self.of(name), field(&trigger(name), "/metadata/uid"));
            for key in [config_map("kept", name), password(name)] {
                let made_for = field(&key, "/metadata/labels/generate.kyverno.io~1trigger-uid");
                require(made_for == uid, name, &format!("{key} is for {made_for:?}, and the trigger is {uid:?}"))?;
            }
            let has_once = kubectl.get(&config_map("once", name)).is_some();
            require(
                of.has_once.is_none_or(|expected| expected == has_once),
                name,
                "what is made once was lost or repeated",
            )?;

            let secret = Value::from_iter(["/metadata/uid", "/data"].map(|pointer| field(&password(name), pointer)));
            require(
                of.password.as_ref().is_none_or(|earlier| *earlier == secret),
                name,
                "its password was drawn anew",
            )?;

            let journal = field(&config_map("journal", name), "/data/value").unwrap_or_default();
            let runs = journal.to_string().matches('x').count();
            let (new, allowed) = (runs - of.runs, usize::from(of.is_owed_a_run)..=of.most_new_runs);
            require(allowed.contains(&new), name, &format!("it was patched {new} times, and {allowed:?} are right"))?;
            *of = OfTrigger { runs, has_once: Some(has_once), password: Some(secret), ..OfTrigger::default() };
        }
        let left = kubectl.select(|object| object.key.name.starts_with("ur-"));
        left.first().map_or(Ok(()), |request| Err(format!("{} was never cleared away", request.key)))
    }
}
