//! Runs the rule that a result names, and finds the objects that the result is about.

use anyhow::{Result, anyhow, ensure};

use super::{
    case::{Case, Verdict},
    expected::Expected,
    fixture::{Fixture, Folder},
    manifest::{Expectation, Manifest, Name, Status},
    observation::{self, Observation},
    question::Question,
    reading::fault,
    selector::Selector,
    stage::{Stage, stands_for},
};
use crate::{
    api::{object::Digest, resource::ObjectKey},
    cli::{input::Document, offline::scenario::would_autogen},
    policy::RuleId,
};

const POD_CONTROLLERS: [&str; 7] =
    ["CronJob", "DaemonSet", "Deployment", "Job", "ReplicaSet", "ReplicationController", "StatefulSet"];

pub struct Judge<'t> {
    pub folder: Folder<'t>,
    pub manifest: &'t Manifest,
    pub fixture: &'t Fixture,
    pub stage: &'t Stage<'t>,
    pub selector: &'t Selector,
}

#[derive(Default)]
pub struct Judgement {
    pub cases: Vec<Case>,
    pub warnings: Vec<String>,
    /// The expected objects that something was compared with.
    pub met: Vec<Digest>,
    /// For each expected object, the failure that it is if no result of the test meets it.
    pub awaited: Vec<(Digest, Case)>,
}

/// What the objects in a result's expected files are held against.
struct Evidence<'o> {
    /// What the result is about.
    chosen: Vec<&'o Observation>,
    /// What its rule does for any resource, and what the other rules of its policy change.
    all: Vec<&'o Observation>,
    covers_all_targets: bool,
}

impl Judge<'_> {
    pub fn result(&self, index: usize, result: &Expectation, rule: &RuleId) -> Judgement {
        let mut judgement = Judgement::default();
        if let Err(cause) = self.fill(index, result, rule, &mut judgement) {
            judgement.cases.push(Case::of(result, "", Verdict::Failed, format_args!("{cause:#}")));
        }
        judgement
    }

    fn fill(&self, index: usize, result: &Expectation, rule: &RuleId, judgement: &mut Judgement) -> Result<()> {
        let (field, bundle) = (format!("results[{index}]"), self.stage.bundle);
        let read = |name, files: &[_]| Expected::read(self.folder, &format!("{field}.{name}"), files, bundle);
        let generated = read("generatedResource", &Vec::from_iter(result.generated_files()))?;
        let patched = read("patchedResources", &[&result.patched_resources])?;
        let question = Question { field, result, generated, patched };

        let (observations, by_policy) = self.observe(index, &question, rule, judgement)?;
        let chosen = self.choose(&question, rule, &observations, judgement)?;
        // A result that names a trigger is about all of that trigger's targets.
        let covers_all_targets =
            result.names().is_empty() || chosen.iter().any(|(seen, is_named)| seen.target.is_some() && !is_named);
        let mut has_checked = !judgement.cases.is_empty();
        for &(observation, is_named) in &chosen {
            let Some((verdict, reason)) = question.verdict(observation, is_named, &mut judgement.met) else { continue };
            has_checked = true;
            if observation.keys().any(|key| self.selector.takes_object(key)) {
                judgement.cases.push(Case::of(result, observation.title(), verdict, reason));
            }
        }
        if !has_checked && self.selector.takes_every_object() {
            let reasons = observations.iter().map(|seen| format!("\n{}: {}", seen.title(), seen.account()));
            let message =
                format!("it checks nothing: the rule acts on nothing that it expects{}", String::from_iter(reasons));
            return Err(fault(self.folder.test, &question.field, message));
        }
        let has_failed = judgement.cases.iter().any(|case| case.verdict != Verdict::Passed);
        if !has_failed && self.selector.takes_every_object() {
            let evidence = Evidence {
                chosen: chosen.into_iter().map(|(seen, _)| seen).collect(),
                all: observations.iter().chain(&by_policy).collect(),
                covers_all_targets,
            };
            judgement.awaited = self.awaited(&question, rule, &evidence, &judgement.met);
        }
        Ok(())
    }

    /// What the rule does for each of the test's resources, and what any rule of its policy changes.
    fn observe(
        &self,
        index: usize,
        question: &Question<'_>,
        rule: &RuleId,
        judgement: &mut Judgement,
    ) -> Result<(Vec<Observation>, Vec<Observation>)> {
        let (result, policies) = (question.result, &self.stage.bundle.policies);
        let found = policies.iter().enumerate().find(|(_, given)| given.id == rule.policy);
        let (place, given) = found.ok_or_else(|| anyhow!("there is no policy {}", rule.policy))?;
        let own = self.stage.rules(place).map_err(anyhow::Error::msg)?;
        let is_meant = |other: &RuleId| stands_for(rule, other);
        let at_admission: Vec<_> =
            own.at_admission.iter().map(|(_, rule)| (*rule).clone()).filter(|rule| is_meant(&rule.id)).collect();
        let all = || own.at_admission.iter().chain(&own.in_background).filter(|(_, rule)| is_meant(&rule.id));
        for (expected, name, patches) in
            [(&question.generated, "generatedResource", false), (&question.patched, "patchedResources", true)]
        {
            let message = format!("the rule does not {}: remove it", if patches { "mutate" } else { "generate" });
            let is_usable = expected.files.is_empty() || all().any(|(_, rule)| rule.patches() == patches);
            ensure!(is_usable, fault(self.folder.test, &format!("{}.{name}", question.field), message));
        }

        let (sources, mut observations) = (self.clone_sources(index, result), Vec::new());
        let (every_rule, mut by_policy) = (RuleId { policy: rule.policy.clone(), name: "".into() }, Vec::new());
        for resource in &self.stage.triggers {
            let performance = self.stage.perform((result, rule, own), &sources, resource)?;
            let of_policy = observation::of(&performance, &every_rule, &resource.0);
            by_policy.extend(of_policy.into_iter().filter(|seen| seen.status == Status::Pass));
            let mut seen = observation::of(&performance, rule, &resource.0);
            if would_autogen(given, &at_admission) && POD_CONTROLLERS.contains(&resource.0.resource.kind.as_str()) {
                seen.iter_mut().for_each(|seen| seen.needs_autogen = seen.status == Status::Skip);
            }
            if result.names().is_empty() || result.names().iter().any(|name| name.fits(&resource.0)) {
                judgement.warnings.extend(performance.warnings);
            }
            observations.extend(seen);
        }
        Ok((observations, by_policy))
    }

    /// A result that names no source has those that other results name for its rule.
    fn clone_sources(&self, index: usize, result: &Expectation) -> Vec<&Document> {
        let each = self.manifest.results.iter().zip(&self.fixture.clone_sources).enumerate();
        let is_lent = |other: &Expectation| {
            result.clone_source_resource.is_empty() && other.policy == result.policy && other.rule == result.rule
        };
        each.filter(|(place, (other, _))| *place == index || is_lent(other))
            .flat_map(|(_, (_, sources))| sources)
            .collect()
    }

    /// The observations that the result is about, each with whether it names their very object.
    fn choose<'o>(
        &self,
        question: &Question<'_>,
        rule: &RuleId,
        observations: &'o [Observation],
        judgement: &mut Judgement,
    ) -> Result<Vec<(&'o Observation, bool)>> {
        let Question { field, result, .. } = question;
        let mut chosen: Vec<(&Observation, bool)> = Vec::new();
        if result.names().is_empty() {
            // A rule cannot be expected to pass for an object of a kind that it does not name.
            let is_concerned =
                |seen: &&Observation| seen.is_of_its_kinds || seen.needs_autogen || result.result == Status::Skip;
            chosen.extend(observations.iter().filter(is_concerned).map(|seen| (seen, false)));
        }
        let is_of_kind = |key: &ObjectKey| result.kind.rsplit('/').next() == Some(&key.resource.kind);
        for name in result.names() {
            let mut found: Vec<_> = observations.iter().filter(|seen| seen.keys().any(|key| name.fits(key))).collect();
            // Objects of several kinds often share a name.
            narrow(&mut found, |seen| seen.keys().any(|key| name.fits(key) && is_of_kind(key)));
            narrow(&mut found, |seen| seen.is_of_its_kinds);
            if found.is_empty() {
                found.extend(observations.iter().filter(|seen| seen.generated.iter().any(|(key, _)| name.fits(key))));
            }
            let Some(first) = found.first() else {
                let bystander = self.bystander(field, rule, name, observations)?;
                let verdict = question.verdict(&bystander, true, &mut judgement.met);
                let verdict = verdict.filter(|_| self.selector.takes_object(bystander.subject()));
                judgement.cases.extend(verdict.map(|(verdict, why)| Case::of(result, bystander.title(), verdict, why)));
                continue;
            };
            // Kyverno accepts any kind here, and tests often give that of the generated object or of the target.
            let has_kind =
                |seen: &&Observation| seen.keys().chain(seen.generated.iter().map(|(key, _)| key)).any(is_of_kind);
            if !result.kind.is_empty() && !found.iter().any(has_kind) {
                let message = format!(
                    "no resource {name} is a {}, so {} is checked: correct the kind",
                    result.kind,
                    first.title()
                );
                judgement.warnings.push(fault(self.folder.test, &format!("{field}.kind"), message).to_string());
            }
            found.retain(|seen| !chosen.iter().any(|(earlier, _)| std::ptr::eq(*earlier, *seen)));
            chosen.extend(found.into_iter().map(|seen| (seen, name.fits(seen.subject()))));
        }
        Ok(chosen)
    }

    /// For a name that fits no trigger, and nothing that the rule acts on.
    fn bystander(
        &self,
        field: &str,
        rule: &RuleId,
        name: Name<'_>,
        observations: &[Observation],
    ) -> Result<Observation> {
        let refusal = |message: String| fault(self.folder.test, &format!("{field}.resources"), message);
        let key = self.stage.store.objects().map(|(key, _)| key).find(|key| name.fits(key));
        let key = key.ok_or_else(|| {
            refusal(format!("the test has no resource or target {name}: correct the name, or list its file"))
        })?;
        ensure!(
            !self.stage.takes_only_as_trigger(rule, &key.resource),
            refusal(format!("{key} triggers nothing, so the rule is not tried on it: list its file under resources"))
        );
        Ok(Observation::of_bystander(key, self.stage.store.shown(key), observations))
    }

    /// An object in an expected file that nothing is compared with would be a check that is never made.
    fn awaited(
        &self,
        Question { result, generated, patched, .. }: &Question<'_>,
        rule: &RuleId,
        Evidence { chosen, all, covers_all_targets }: &Evidence<'_>,
        met: &[Digest],
    ) -> Vec<(Digest, Case)> {
        let mut awaited = Vec::new();
        for (file, verb, is_patch) in [(generated, "generate", false), (patched, "patch", true)] {
            let states_of = if is_patch { Observation::patched_states_of } else { Observation::generated_states_of };
            for object in &file.objects {
                // A file may have one object several times, and each has to be met.
                let is_compared = file.named(&object.key).iter().any(|copy| met.contains(&copy.id));
                let given = Some(self.stage.store.shown(&object.key)).filter(|given| is_patch && given.is_object());
                let is_expected = result.result == Status::Pass && (*covers_all_targets || given.is_none());
                let is_acted_on = chosen.iter().any(|seen| !states_of(seen, &object.key).is_empty());
                // The file may also hold what the rule does for another resource, or what another rule patches.
                let results: Vec<_> = all.iter().flat_map(|seen| states_of(seen, &object.key)).collect();
                let mut states = results.iter().copied().chain(given.as_ref().filter(|_| !is_acted_on));
                if (is_compared || is_expected) && states.all(|state| !object.differences(state).is_empty()) {
                    let how = if results.is_empty() { "" } else { " that way" };
                    let reason = format!("{} expects it, and {rule} does not {verb} it{how}", object.origin());
                    awaited.push((object.id, Case::of(result, &object.key, Verdict::Failed, reason)));
                }
            }
        }
        awaited
    }
}

/// Keeps only those that fit, unless none does.
fn narrow(found: &mut Vec<&Observation>, fits: impl Fn(&Observation) -> bool) {
    if found.iter().any(|seen| fits(seen)) {
        found.retain(|seen| fits(seen));
    }
}
