//! Makes the history of a seed.

use std::collections::BTreeSet;
use std::time::Duration;

use super::dice::Dice;
use super::history::*;
use crate::support::proxy::{Fault, Scope};

const WATCHED: [&str; 4] = ["configmaps", "namespaces", "serviceaccounts", "clusterpolicies"];
const OPENING_POLICIES: usize = 4;
const OPENING_CHANGES: usize = 12;
const LATER_CHANGES: usize = 24;

pub fn history(seed: u64) -> Vec<Step> {
    let mut generator = Generator {
        dice: Dice(seed),
        steps: Vec::new(),
        specs: Vec::new(),
        live_policies: BTreeSet::new(),
        triggers: BTreeSet::new(),
        sources: BTreeSet::new(),
        deleted_tenant: None,
        needs_settled_baseline: false,
    };
    generator.opening(seed as usize);
    let baseline = generator.steps.len();
    generator.turmoil(seed as usize);
    generator.steps.push(Step::Judgement);
    generator.aftermath();
    generator.steps.insert(baseline, Step::Baseline { settled: generator.needs_settled_baseline });
    generator.steps
}

struct Generator {
    dice: Dice,
    steps: Vec<Step>,
    specs: Vec<Spec>,
    live_policies: BTreeSet<usize>,
    triggers: BTreeSet<TriggerId>,
    sources: BTreeSet<SourceId>,
    deleted_tenant: Option<usize>,
    needs_settled_baseline: bool,
}

impl Generator {
    /// Creates policies and triggers in any order. Consecutive seeds take turns at a fault that is sure to fire.
    fn opening(&mut self, turn: usize) {
        let fault = self.call_fault(turn);
        self.steps.extend([Step::Inject(fault, Scope::Work, 2), Step::Start]);
        for remaining in (1..=OPENING_CHANGES).rev() {
            let trigger = self.any_trigger();
            if self.dice.within(0..remaining) < OPENING_POLICIES - self.specs.len() {
                self.create_policy();
            } else if !self.triggers.contains(&trigger) {
                self.put_trigger(trigger, 90);
            }
        }
    }

    fn turmoil(&mut self, turn: usize) {
        let mut timeline = vec![Vec::new(); LATER_CHANGES + 1];
        let fault = self.watch_fault(turn);
        let scope = if fault == Fault::WatchStall { Scope::Resource(self.dice.pick(&WATCHED)) } else { Scope::Work };
        timeline[0].push(Step::Inject(fault, scope, 1));
        for _ in 0..6 {
            let injection = self.injection();
            timeline[self.dice.within(0..LATER_CHANGES)].push(injection);
        }
        if self.dice.percent(60) {
            let crash = self.dice.within(1..LATER_CHANGES);
            let kill = if self.dice.percent(75) { Step::KillAfterWrite(self.dice.within(1..5)) } else { Step::Kill };
            timeline[crash].push(kill);
            timeline[LATER_CHANGES.min(crash + self.dice.within(3..12))].push(Step::Start);
        }
        if self.dice.percent(6) {
            timeline[self.dice.within(0..LATER_CHANGES)].push(Step::RestartApiServer);
        }
        for faults in timeline {
            self.steps.extend(faults);
            while self.try_change().is_none() {}
            if self.dice.percent(50) {
                let pause = self.milliseconds(10, 350);
                self.steps.push(Step::Pause(pause));
            }
        }
    }

    /// A controller that has stopped listening is silent too. Each kind of input gets a turn of its own, because the
    /// work that one causes would hide that another was missed.
    fn aftermath(&mut self) {
        let tenants: Vec<_> = (0..TENANTS).filter(|tenant| self.deleted_tenant != Some(*tenant)).collect();
        for trigger in self.triggers.clone().into_iter().filter(|trigger| tenants.contains(&trigger.tenant)) {
            self.put_trigger(trigger, 100);
        }
        self.steps.push(Step::AwaitModel);

        let synchronized = self.live_policies.iter().copied().filter(|policy| self.specs[*policy].synchronize);
        let synchronized: Vec<_> = synchronized.collect();
        for source in self.sources.clone().into_iter().filter(|source| synchronized.contains(&source.policy)) {
            self.put_source(source);
        }
        self.steps.push(Step::AwaitModel);

        for policy in synchronized {
            for &tenant in &tenants {
                self.change(Change::EditDownstream(Slot { policy, tenant, item: ITEMS[0] }));
            }
        }
        self.steps.push(Step::AwaitModel);
    }

    fn injection(&mut self) -> Step {
        let scope = if self.dice.percent(30) { Scope::Work } else { Scope::Resource(self.dice.pick(&WATCHED)) };
        if self.dice.percent(45) {
            // No stall, which takes the controller seconds to notice. Lags find the most, so they count twice.
            let turn = self.dice.pick(&[0, 0, 1, 2]);
            return Step::Inject(self.watch_fault(turn), scope, 1);
        }
        let (turn, scope) = (self.dice.within(0..5), self.dice.pick(&[Scope::Work, Scope::Resource("configmaps")]));
        Step::Inject(self.call_fault(turn), scope, self.dice.within(1..4))
    }

    fn call_fault(&mut self, turn: usize) -> Fault {
        let (code, delay) = (self.dice.pick(&[500, 502, 503, 504]), self.milliseconds(200, 900));
        [Fault::Throttle, Fault::ServerError(code), Fault::Conflict, Fault::LostReply, Fault::SlowList(delay)][turn % 5]
    }

    fn watch_fault(&mut self, turn: usize) -> Fault {
        let lag = self.milliseconds(300, 1500);
        [Fault::WatchLag(lag), Fault::WatchClose, Fault::WatchExpiry, Fault::WatchStall][turn % 4]
    }

    fn milliseconds(&mut self, least: usize, most: usize) -> Duration {
        Duration::from_millis(self.dice.within(least..most) as u64)
    }

    /// `None` if the dice asked for something impossible, or for something whose outcome is left open.
    fn try_change(&mut self) -> Option<()> {
        let policy = self.dice.within(0..self.specs.len());
        let (spec, is_live) = (self.specs[policy], self.live_policies.contains(&policy));
        let (trigger, item) = (self.any_trigger(), self.dice.pick(spec.shape.items()));
        let (source, slot) = (SourceId { policy, item }, Slot { policy, tenant: trigger.tenant, item });
        if self.deleted_tenant == Some(trigger.tenant) {
            return None;
        }
        // Open: whether an edit repeats unsynchronized work on existing triggers, and how old a rule is that was
        // edited before the controller ever saw it.
        let is_editable = if spec.generate_existing { spec.synchronize } else { policy < OPENING_POLICIES };
        // Open: whether a source that comes late is an occasion for unsynchronized work.
        let may_lose_source = spec.synchronize && self.sources.contains(&source);
        match self.dice.within(0..100) {
            0..5 => self.create_policy(),
            5..19 if is_live && is_editable && !spec.shape.clones() => self.change(Change::EditPolicy(policy)),
            19..26 if is_live => {
                self.live_policies.remove(&policy);
                self.change(Change::DeletePolicy(policy));
            }
            26..50 => self.put_trigger(trigger, 70),
            50..60 if self.triggers.contains(&trigger) => self.delete_trigger(trigger)?,
            60..73 if spec.shape.clones() => self.put_source(source),
            73..83 if may_lose_source => {
                self.sources.remove(&source);
                self.change(Change::DeleteSource(source));
            }
            83..91 => self.change(Change::EditDownstream(slot)),
            91..100 => {
                self.needs_settled_baseline |= !spec.synchronize;
                self.change(Change::DeleteDownstream(slot));
            }
            _ => return None,
        }
        Some(())
    }

    fn change(&mut self, change: Change) {
        self.steps.push(Step::Change(change));
    }

    fn create_policy(&mut self) {
        let spec = Spec {
            shape: self.dice.pick(&[Shape::Data, Shape::Foreach, Shape::Clone, Shape::CloneList]),
            trigger: self.dice.pick(&[TriggerKind::Namespace, TriggerKind::ServiceAccount]),
            synchronize: self.dice.percent(75),
            generate_existing: self.dice.percent(60),
            orphan: self.dice.pick(&[None, Some(true), Some(false)]),
        };
        let policy = self.specs.len();
        for &item in spec.shape.items().iter().filter(|_| spec.shape.clones()) {
            if !spec.synchronize || self.dice.percent(85) {
                self.put_source(SourceId { policy, item });
            }
        }
        self.specs.push(spec);
        self.live_policies.insert(policy);
        self.change(Change::CreatePolicy(policy, spec));
    }

    fn put_source(&mut self, source: SourceId) {
        self.sources.insert(source);
        self.change(Change::PutSource(source));
    }

    fn any_trigger(&mut self) -> TriggerId {
        let kind = self.dice.pick(&[TriggerKind::Namespace, TriggerKind::ServiceAccount]);
        TriggerId { tenant: self.dice.within(0..TENANTS), kind }
    }

    fn put_trigger(&mut self, id: TriggerId, percent_opted_in: usize) {
        let namespace = TriggerId { kind: TriggerKind::Namespace, ..id };
        if id != namespace && !self.triggers.contains(&namespace) {
            self.put_trigger(namespace, percent_opted_in);
        }
        self.triggers.insert(id);
        let (opted_in, items) = (self.dice.percent(percent_opted_in), self.dice.pick(&["x", "y", "x,y", "x,y"]));
        self.change(Change::PutTrigger(id, Trigger { opted_in, items }));
    }

    fn delete_trigger(&mut self, id: TriggerId) -> Option<()> {
        if id.kind == TriggerKind::Namespace {
            // Rare, because it takes the control plane five seconds.
            if self.deleted_tenant.is_some() || !self.dice.percent(6) {
                return None;
            }
            self.deleted_tenant = Some(id.tenant);
        }
        self.triggers.remove(&id);
        self.change(Change::DeleteTrigger(id));
        Some(())
    }
}
