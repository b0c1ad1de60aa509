//! Draws a history from a seed.

use std::collections::BTreeMap;

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};

use super::{
    policies::{
        ACTING, Body, Condition, HUB, JOURNAL, Language, PolicyName, PolicySpec, RuleSpec, SETTINGS, SOURCE, Select,
        Target, TriggerKind, WIDGET_GROUPS,
    },
    steps::{Address, History, Loss, Marks, Obstacle, Step, TEAMS, Tampering},
};
use crate::simulation::network::{CallFault, WatchFault};

const BURSTS: usize = 5;
const LABELS: [&str; 4] = ["on", "on", "gold", "away"];

/// A coincidence that evenly drawn steps would seldom bring about. Some histories lean towards one.
#[derive(Clone, Copy, PartialEq)]
enum Theme {
    /// Work that is done once, for triggers in selected namespaces, which change while no controller runs.
    Downtime,
    /// Rules that go while other rules wait for their lookups.
    Handover,
    /// Other people's Secrets under the names that rules want.
    Squatting,
    /// A tenant who tampers with downstreams and triggers, and whose policies act as an account that loses its rights.
    Tenant,
}

struct Generator {
    theme: Option<Theme>,
    rng: ChaCha8Rng,
    steps: Vec<Step>,
    /// What was last applied under each name.
    policies: BTreeMap<PolicyName, PolicySpec>,
    triggers: Vec<Address>,
    /// Each history leans towards one kind of trigger, so that its steps meet.
    usual_trigger: TriggerKind,
}

pub fn history(seed: u64) -> History {
    let (rng, usual_trigger) = (ChaCha8Rng::seed_from_u64(seed), TriggerKind::default());
    let mut generator = Generator {
        theme: None,
        rng,
        steps: Vec::new(),
        policies: BTreeMap::new(),
        triggers: Vec::new(),
        usual_trigger,
    };
    generator.usual_trigger = generator.trigger_kind();
    if generator.below(5) < 2 {
        let themes = [Theme::Downtime, Theme::Handover, Theme::Squatting, Theme::Tenant, Theme::Tenant];
        generator.theme = Some(generator.pick(&themes));
    }
    generator.open();
    (0..BURSTS).for_each(|_| generator.burst());
    History { seed, steps: generator.steps }
}

fn address(resource: &str, namespace: &str, name: &str) -> Address {
    Address(resource.into(), namespace.into(), name.into())
}

impl Generator {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn below(&mut self, bound: usize) -> usize {
        self.rng.random_range(0..bound)
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    fn team(&mut self) -> &'static str {
        let (one, other) = (self.below(TEAMS.len()), self.below(TEAMS.len()));
        TEAMS[one.min(other)]
    }

    fn open(&mut self) {
        self.steps.extend(WIDGET_GROUPS.map(|group| Step::DefineWidgets(group.into(), vec!["v1".into()])));
        self.steps.extend(["configmaps", "secrets"].map(|kind| Step::Put(address(kind, HUB, SOURCE), 0, true)));
        for team in TEAMS {
            self.touch(address("namespaces", "", team));
            if !self.one_in(6) {
                self.steps.push(Step::Put(address("configmaps", team, SETTINGS), 0, true));
            }
        }
        for _ in 0..5 {
            let trigger = self.new_trigger();
            self.touch(trigger);
        }
        self.steps.extend([Step::Wait(2_000), Step::StartReplica]);
        if self.one_in(4) {
            self.steps.push(Step::StartReplica);
        }
        (0..=self.below(2)).for_each(|_| self.new_policy());
        if !self.one_in(4) {
            self.steps.push(Step::Settle);
        }
    }

    /// A few changes close together, amid faults or with no controller running.
    fn burst(&mut self) {
        let is_down = self.one_in(if self.theme == Some(Theme::Downtime) { 2 } else { 4 });
        if is_down {
            let stop = self.pick(&[Step::StopLeader, Step::StopLeader, Step::CrashLeader]);
            self.steps.push(stop);
        }
        let (has_faults, theme) = (self.one_in(2), self.theme);
        for _ in 0..=self.below(5) {
            if has_faults && self.one_in(2) {
                self.fault();
            }
            match theme {
                Some(theme) if self.one_in(2) => self.change_on(theme),
                _ => self.change(),
            }
            let wait = self.pick(&[0, 0, 3, 10, 30, 300, 1_200, 4_000]);
            self.steps.extend((wait > 0).then_some(Step::Wait(wait)));
        }
        self.steps.extend(is_down.then_some(Step::StartReplica));
        let end = self.pick(&[Step::Settle, Step::Settle, Step::Settle, Step::Snapshot, Step::Wait(2_500)]);
        self.steps.push(end);
    }

    fn fault(&mut self) {
        use CallFault::{Conflict, CrashAfter, CrashBefore, LostReply, ServerError, SlowRead, Throttle};
        let seconds = 1 + self.below(8) as u64;
        let step = match self.below(24) {
            0..9 => {
                let faults = [
                    Throttle,
                    ServerError,
                    Conflict,
                    LostReply,
                    LostReply,
                    SlowRead,
                    SlowRead,
                    CrashBefore,
                    CrashAfter,
                ];
                Step::FailCall(self.pick(&faults), self.below(8))
            }
            9..16 => {
                let resources = [
                    "",
                    "namespaces",
                    "configmaps",
                    "secrets",
                    "serviceaccounts",
                    "widgets",
                    "cluster",
                    "gen",
                    "pol",
                    "custom",
                ];
                let faults = [
                    WatchFault::Lag(seconds),
                    WatchFault::Lag(seconds),
                    WatchFault::Expire(seconds),
                    WatchFault::Break,
                ];
                let fault = if self.one_in(12) { WatchFault::Stall } else { self.pick(&faults) };
                Step::FailWatches(self.pick(&resources).into(), fault)
            }
            16 => Step::CrashLeader,
            17 => Step::CutOffLeader,
            18 => Step::RestartServer(seconds * 3),
            19 | 20 => Step::DeleteLedgers,
            21 => Step::CorruptLedgers,
            _ => Step::RestoreEtcd(self.one_in(3)),
        };
        self.steps.push(step);
    }

    fn change(&mut self) {
        let (team, value, group) = (self.team(), self.below(3) as u8, self.pick(&WIDGET_GROUPS));
        let (trigger, kind) = (self.pick(&self.triggers.clone()), self.pick(&["configmaps", "secrets"]));
        let step = match self.below(100) {
            0..6 => return self.new_policy(),
            6..26 => return self.edit_policy(),
            26..34 => {
                let trigger = if self.one_in(2) { self.new_trigger() } else { trigger };
                return self.touch(trigger);
            }
            34..38 => return self.touch(address("namespaces", "", team)),
            38..44 => Step::Unlabel(trigger, self.pick(&LABELS).into()),
            44..47 => Step::WriteStatus(trigger),
            47..53 => Step::Delete(trigger),
            53..57 => Step::Put(address("configmaps", team, SETTINGS), value, !self.one_in(3)),
            57..60 => Step::Delete(address("configmaps", team, SETTINGS)),
            60..63 => Step::Put(address(kind, HUB, SOURCE), value, true),
            63..65 => Step::Delete(address(kind, HUB, SOURCE)),
            65..74 => Step::Tamper(
                self.below(8),
                self.pick(&[Tampering::Delete, Tampering::Delete, Tampering::EditData, Tampering::StripLabels]),
            ),
            74..76 => Step::Plant(address(kind, team, self.pick(&["one", "one", "two", "one-x"]))),
            76..79 => {
                Step::DefineWidgets(group.into(), self.pick(&[vec!["v1".into()], vec!["v1".into(), "v2".into()]]))
            }
            79..81 => {
                Step::Delete(address("customresourcedefinitions.apiextensions.k8s.io", "", &format!("widgets.{group}")))
            }
            81..84 => Step::Obstruct(team.into(), self.pick(&[Obstacle::None, Obstacle::Quota, Obstacle::Admission])),
            84..87 => Step::RestoreNamespace(team.into(), self.rng.random_range(0..1_000)),
            87 => Step::Approve,
            88 => Step::Delete(address("configmaps", team, JOURNAL)),
            roll => {
                let Some(policy) = self.known_policy() else { return };
                match roll {
                    89..92 => Step::Suspend(policy, self.one_in(2)),
                    92..95 if policy.language == Language::Classic || !policy.is_tenants() => {
                        Step::Except(policy, team.into(), !self.one_in(3))
                    }
                    _ => Step::Delete(address(policy.resource(), &policy.namespace, &policy.name)),
                }
            }
        };
        self.steps.push(step);
    }

    fn change_on(&mut self, theme: Theme) {
        let team = self.team();
        match theme {
            Theme::Downtime if self.one_in(2) => self.touch(address("namespaces", "", team)),
            Theme::Downtime => {
                let nth = self.below(8);
                self.steps.push(Step::Tamper(nth, Tampering::Delete));
            }
            Theme::Handover => {
                let Some(policy) = self.known_policy() else { return };
                let mut spec = self.policies[&policy].clone();
                (0..4).for_each(|spared| self.steps.push(Step::FailCall(CallFault::SlowRead, spared)));
                spec.rules[0].name = format!("r{}", self.steps.len());
                self.apply(policy, spec);
            }
            Theme::Squatting => {
                let key = address("secrets", team, self.pick(&["one", "two"]));
                self.steps.extend([Step::Delete(key.clone()), Step::Plant(key)]);
            }
            Theme::Tenant => self.misbehave(),
        }
    }

    fn misbehave(&mut self) {
        let tamperings = [
            Tampering::Replace(Marks::None),
            Tampering::Replace(Marks::Labels),
            Tampering::Replace(Marks::LabelsAndStamp),
            Tampering::Freeze,
        ];
        let step = match self.below(10) {
            0..5 => Step::Tamper(self.below(8), self.pick(&tamperings)),
            5..7 => Step::Hold(self.pick(&self.triggers.clone())),
            _ => Step::Revoke(TEAMS[0].into(), self.pick(&[None, Some(Loss::Reading), Some(Loss::Everything)])),
        };
        // Long enough for every answer about the right to have run out.
        let outlasts_answers = matches!(step, Step::Revoke(_, Some(Loss::Reading))) && self.one_in(2);
        self.steps.push(step);
        self.steps.extend(outlasts_answers.then_some(Step::Wait(95_000)));
    }

    fn trigger_kind(&mut self) -> TriggerKind {
        self.pick(&[TriggerKind::Namespace, TriggerKind::ServiceAccount, TriggerKind::Widget])
    }

    fn likely_trigger_kind(&mut self) -> TriggerKind {
        if self.one_in(5) { self.trigger_kind() } else { self.usual_trigger }
    }

    fn new_trigger(&mut self) -> Address {
        let (team, name) = (self.team(), self.pick(&["x", "y"]));
        match self.likely_trigger_kind() {
            TriggerKind::Widget => address(&format!("widgets.{}", self.pick(&WIDGET_GROUPS)), team, name),
            TriggerKind::ServiceAccount | TriggerKind::Namespace => address("serviceaccounts", team, name),
        }
    }

    fn touch(&mut self, trigger: Address) {
        let mut labels: Vec<String> = (0..self.below(4)).map(|_| self.pick(&LABELS).to_owned()).collect();
        labels.dedup();
        if !self.triggers.contains(&trigger) {
            self.triggers.push(trigger.clone());
        }
        self.steps.push(Step::Touch(trigger, labels));
    }

    fn known_policy(&mut self) -> Option<PolicyName> {
        let names: Vec<PolicyName> = self.policies.keys().cloned().collect();
        (!names.is_empty()).then(|| self.pick(&names))
    }

    fn new_policy(&mut self) {
        use Language::{Classic, Generating, Mutating};
        let is_acting = self.theme == Some(Theme::Tenant) && self.one_in(2);
        let namespace = match self.one_in(6) {
            _ if is_acting => TEAMS[0],
            true => self.team(),
            false => "",
        };
        let name = if is_acting { ACTING } else { self.pick(&["p", "q"]) };
        let language = self.pick(&[Classic, Classic, Classic, Classic, Generating, Generating, Generating, Mutating]);
        let policy = PolicyName { language, namespace: namespace.into(), name: name.into() };
        // A twin in the other language is how users move between the two.
        let twin = self.known_policy().filter(|known| known.language != language && self.one_in(2));
        let rules = twin.map(|twin| self.policies[&twin].rules.clone());
        let rules = rules.unwrap_or_else(|| (0..=self.below(2)).map(|place| self.rule(place)).collect());
        self.apply(policy, PolicySpec { rules, is_invalid: false });
    }

    fn rule(&mut self, place: usize) -> RuleSpec {
        let mut rule = RuleSpec {
            name: format!("r{place}"),
            trigger: self.likely_trigger_kind(),
            on_delete: self.one_in(12),
            existing: !self.one_in(3),
            synchronize: !self.one_in(3),
            target: Target { is_second: place > 0, ..Target::default() },
            ..RuleSpec::default()
        };
        rule.body = if self.one_in(6) { Body::Patch } else { self.body() };
        (0..self.below(4)).for_each(|_| self.edit_rule(&mut rule));
        rule.select = if rule.select == Select::Mistyped { Select::All } else { rule.select };
        match self.theme {
            Some(Theme::Downtime) => {
                rule.synchronize = false;
                rule.select = Select::NamespaceLabelled;
            }
            Some(Theme::Handover) => {
                rule.synchronize = place == 0;
                rule.condition = Condition::Enabled;
                rule.target.is_secret = place > 0;
            }
            Some(Theme::Squatting) => rule.target.is_secret = true,
            Some(Theme::Tenant) | None => {}
        }
        rule
    }

    fn body(&mut self) -> Body {
        self.pick(&[
            Body::Plain,
            Body::LookedUp,
            Body::LookedUp,
            Body::Password,
            Body::Password,
            Body::Immutable,
            Body::Clone,
        ])
    }

    fn edit_rule(&mut self, rule: &mut RuleSpec) {
        use Select::{All, Labelled, Mistyped, NamespaceLabelled, Unlabelled};
        match self.below(20) {
            0..5 => {
                rule.select = self.pick(&[All, Labelled, Unlabelled, NamespaceLabelled, NamespaceLabelled, Mistyped])
            }
            5 => rule.excludes_team ^= true,
            6..9 => {
                rule.condition =
                    self.pick(&[Condition::Always, Condition::Gold, Condition::Enabled, Condition::UnlessExists])
            }
            9 => rule.existing ^= true,
            10 => rule.synchronize ^= true,
            11 => rule.orphan = self.pick(&[None, Some(true), Some(false)]),
            12 => rule.trigger = self.trigger_kind(),
            13 if !rule.patches() => rule.body = self.body(),
            14 => rule.target.is_secret ^= true,
            15 => rule.target.is_second ^= true,
            16 => rule.target.per_trigger ^= true,
            17 => rule.target.in_hub ^= true,
            _ => rule.value += 1,
        }
    }

    fn edit_policy(&mut self) {
        let Some(policy) = self.known_policy() else { return };
        let mut spec = self.policies[&policy].clone();
        let (place, unused_name) = (self.below(spec.rules.len()), format!("r{}", self.steps.len()));
        match self.below(12) {
            _ if spec.is_invalid && !self.one_in(4) => spec.is_invalid = false,
            0 => spec.is_invalid = true,
            1 if spec.rules.len() > 1 => drop(spec.rules.remove(place)),
            2 if spec.rules.len() < 3 => spec.rules.push(RuleSpec { name: unused_name, ..self.rule(1) }),
            3 => spec.rules[place].name = unused_name,
            _ => self.edit_rule(&mut spec.rules[place]),
        }
        self.apply(policy, spec);
    }

    fn apply(&mut self, policy: PolicyName, mut spec: PolicySpec) {
        if policy.language != Language::Classic {
            spec.rules.truncate(1);
        }
        spec.rules.iter_mut().for_each(|rule| fit(rule, &policy));
        self.policies.insert(policy.clone(), spec.clone());
        self.steps.push(Step::Apply(policy, spec));
    }
}

/// Changes what a policy of this sort cannot have.
fn fit(rule: &mut RuleSpec, policy: &PolicyName) {
    match policy.language {
        Language::Classic => {}
        Language::Generating if matches!(rule.body, Body::Clone | Body::Patch) => rule.body = Body::Plain,
        Language::Generating => {}
        Language::Mutating => (rule.body, rule.existing) = (Body::Patch, true),
    }
    if policy.language != Language::Classic {
        rule.name.clone_from(&policy.name);
    }
    if policy.is_tenants() {
        rule.target.in_hub = false;
        rule.excludes_team = false;
        if rule.trigger == TriggerKind::Namespace {
            rule.trigger = TriggerKind::ServiceAccount;
        }
    }
    if rule.patches() {
        rule.synchronize = false;
        rule.orphan = None;
        rule.target = Target::default();
    }
    if rule.on_delete {
        // What is around a deleted trigger may be gone with it.
        rule.condition = Condition::Always;
        rule.body = if rule.body == Body::LookedUp { Body::Plain } else { rule.body };
    }
    if rule.select == Select::NamespaceLabelled && (rule.trigger == TriggerKind::Namespace || rule.on_delete) {
        rule.select = Select::Labelled;
    }
    if rule.condition == Condition::UnlessExists && rule.runs_once() {
        rule.condition = Condition::Always;
    }
}
