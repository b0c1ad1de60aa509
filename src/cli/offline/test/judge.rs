//! Holds what a rule does against what one result expects.

use anyhow::{Result, anyhow, ensure};
use serde_json::Value;

use super::{
    case::{Case, Verdict},
    expected::Expected,
    fixture::{Fixture, Folder},
    manifest::{Expectation, Manifest, Status},
    observation::{self, Observation},
    reading::fault,
    selector::Selector,
    stage::Stage,
};
use crate::{
    api::resource::ObjectKey,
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
    /// The origins of the expected objects that something was compared with.
    pub met: Vec<String>,
    /// For the origin of each expected object, the failure that it is if no result of the test meets it.
    pub awaited: Vec<(String, Case)>,
}

/// One result, with its expected files.
struct Question<'q> {
    field: String,
    result: &'q Expectation,
    generated: Expected,
    patched: Expected,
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

        let observations = self.observe(index, &question, rule, judgement)?;
        let chosen = self.choose(&question, &observations, judgement)?;
        let mut has_checked = !judgement.cases.is_empty();
        for (observation, is_named) in chosen {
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
        if result.result == Status::Pass && !has_failed && self.selector.takes_every_object() {
            judgement.awaited = self.awaited(&question, rule);
        }
        Ok(())
    }

    /// What the rule does for each of the test's resources.
    fn observe(
        &self,
        index: usize,
        question: &Question<'_>,
        rule: &RuleId,
        judgement: &mut Judgement,
    ) -> Result<Vec<Observation>> {
        let (result, policies) = (question.result, &self.stage.bundle.policies);
        let found = policies.iter().enumerate().find(|(_, given)| given.id == rule.policy);
        let (place, given) = found.ok_or_else(|| anyhow!("there is no policy {}", rule.policy))?;
        let own = self.stage.rules(place).map_err(anyhow::Error::msg)?;
        let is_meant = |name: &str| rule.name.is_empty() || name == &*rule.name;
        let at_admission: Vec<_> =
            own.at_admission.iter().map(|(_, rule)| (*rule).clone()).filter(|rule| is_meant(&rule.id.name)).collect();
        let all = || own.at_admission.iter().chain(&own.in_background).filter(|(_, rule)| is_meant(&rule.id.name));
        for (expected, name, patches) in
            [(&question.generated, "generatedResource", false), (&question.patched, "patchedResources", true)]
        {
            let message = format!("the rule does not {}: remove it", if patches { "mutate" } else { "generate" });
            let is_usable = expected.files.is_empty() || all().any(|(_, rule)| rule.patches() == patches);
            ensure!(is_usable, fault(self.folder.test, &format!("{}.{name}", question.field), message));
        }

        let (sources, mut observations) = (self.clone_sources(index, result), Vec::new());
        for resource in &self.stage.triggers {
            let performance = self.stage.perform((result, rule, own), &sources, resource)?;
            let mut seen = observation::of(&performance, rule, &resource.0);
            if would_autogen(given, &at_admission) && POD_CONTROLLERS.contains(&resource.0.resource.kind.as_str()) {
                seen.iter_mut().for_each(|seen| seen.needs_autogen = seen.status == Status::Skip);
            }
            if result.names().is_empty() || result.names().iter().any(|name| name.fits(&resource.0)) {
                judgement.warnings.extend(performance.warnings);
            }
            observations.extend(seen);
        }
        Ok(observations)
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
        Question { field, result, .. }: &Question<'_>,
        observations: &'o [Observation],
        judgement: &mut Judgement,
    ) -> Result<Vec<(&'o Observation, bool)>> {
        let mut chosen: Vec<(&Observation, bool)> = Vec::new();
        if result.names().is_empty() {
            // A rule cannot be expected to pass for an object of a kind that it does not name.
            let is_concerned =
                |seen: &&Observation| seen.is_of_its_kinds || seen.needs_autogen || result.result == Status::Skip;
            chosen.extend(observations.iter().filter(is_concerned).map(|seen| (seen, false)));
        }
        for name in result.names() {
            let mut found: Vec<_> = observations.iter().filter(|seen| seen.keys().any(|key| name.fits(key))).collect();
            // Objects of several kinds often share a name.
            let is_of_kind =
                |key: &ObjectKey| name.fits(key) && result.kind.rsplit('/').next() == Some(&key.resource.kind);
            narrow(&mut found, |seen| seen.keys().any(is_of_kind));
            narrow(&mut found, |seen| seen.is_of_its_kinds);
            if found.is_empty() {
                found.extend(observations.iter().filter(|seen| seen.generated.iter().any(|(key, _)| name.fits(key))));
            }
            let bystander = self.stage.store.objects().map(|(key, _)| key).find(|key| name.fits(key));
            match bystander.filter(|_| found.is_empty()) {
                Some(key) if self.selector.takes_object(key) => {
                    let reason =
                        format!("expected {}, and got skip: no resource makes the rule act on it", result.result);
                    let (verdict, reason) = if result.result == Status::Skip {
                        (Verdict::Passed, String::new())
                    } else {
                        (Verdict::Failed, reason)
                    };
                    judgement.cases.push(Case::of(result, key, verdict, reason));
                }
                Some(_) => {}
                None => {
                    let message =
                        format!("the test has no resource or target {name}: correct the name, or list its file");
                    ensure!(!found.is_empty(), fault(self.folder.test, &format!("{field}.resources"), message));
                }
            }
            found.retain(|seen| !chosen.iter().any(|(earlier, _)| std::ptr::eq(*earlier, *seen)));
            chosen.extend(found.into_iter().map(|seen| (seen, name.fits(seen.subject()))));
        }
        Ok(chosen)
    }

    /// An object in an expected file that nothing is compared with would be a check that is never made.
    fn awaited(
        &self,
        Question { result, generated, patched, .. }: &Question<'_>,
        rule: &RuleId,
    ) -> Vec<(String, Case)> {
        let given = |key: &ObjectKey| Some(self.stage.store.shown(key)).filter(Value::is_object);
        let unpatched = patched.objects.iter().filter(|object| match given(&object.key) {
            Some(as_given) => result.names().is_empty() && !object.differences(&as_given).is_empty(),
            None => true,
        });
        let all = generated
            .objects
            .iter()
            .map(|object| (object, "generate"))
            .chain(unpatched.map(|object| (object, "patch")));
        all.map(|(object, verb)| {
            let reason = format!("{} expects it, and {rule} does not {verb} it", object.origin());
            (object.origin(), Case::of(result, &object.key, Verdict::Failed, reason))
        })
        .collect()
    }
}

/// Keeps only those that fit, unless none does.
fn narrow(found: &mut Vec<&Observation>, fits: impl Fn(&Observation) -> bool) {
    if found.iter().any(|seen| fits(seen)) {
        found.retain(|seen| fits(seen));
    }
}

impl Question<'_> {
    /// `None` for an object that the result says nothing about.
    fn verdict(&self, seen: &Observation, is_named: bool, met: &mut Vec<String>) -> Option<(Verdict, String)> {
        let (wanted, mut faults) = (self.result.result, Vec::new());
        let is_listed = !self.patched.named(seen.subject()).is_empty();
        if seen.needs_autogen {
            met.extend(self.patched.named(seen.subject()).iter().map(|object| object.origin()));
            return Some((Verdict::Skipped, "Offshoot does not extend a rule for Pods to their controllers".into()));
        }
        let expects_mismatch = wanted == Status::Fail && seen.status == Status::Pass && seen.target.is_none();
        if expects_mismatch && !self.patched.files.is_empty() && !is_listed && !self.result.fail_on_missing_resources {
            // Older versions of Kyverno took `fail` to mean that the objects differ. It now passes over such a result.
            return Some((Verdict::Skipped, format!("it is not in {}, so nothing is compared", self.patched.files)));
        }
        let is_passed_over = match (&seen.target, seen.status) {
            (Some(_), Status::Skip) => wanted == Status::Pass,
            (Some(_), _) | (None, Status::Error) => false,
            (None, Status::Pass) if self.result.fail_on_missing_resources => false,
            (None, _) => !self.patched.files.is_empty() && wanted == Status::Pass,
        };
        if is_passed_over && !is_listed && !is_named {
            return None;
        }
        let is_as_wanted = match wanted {
            // Kyverno tells a patch that does not apply from an expression that does not evaluate. Both are errors here.
            Status::Fail | Status::Error => seen.status == Status::Error,
            Status::Pass => {
                seen.status == Status::Pass || (seen.may_pass_unchanged && (is_listed || seen.target.is_none()))
            }
            _ => seen.status == wanted,
        };
        if !is_as_wanted {
            faults.push(format!("expected {wanted}, and got {}: {}", seen.status, seen.account()));
        }
        for (key, object) in seen.generated.iter().filter(|_| !self.generated.files.is_empty()) {
            faults.extend(compare(&self.generated, key, &[object], met));
        }
        if !self.patched.files.is_empty() && !seen.versions.is_empty() && (is_listed || seen.status == Status::Pass) {
            faults.extend(compare(&self.patched, seen.subject(), &Vec::from_iter(&seen.versions), met));
        }
        if seen.status == Status::Pass
            && !self.generated.files.is_empty()
            && seen.generated.is_empty()
            && seen.versions.is_empty()
        {
            faults.push(format!("nothing is generated, so nothing is compared with {}", self.generated.files));
        }
        Some((if faults.is_empty() { Verdict::Passed } else { Verdict::Failed }, faults.join("\n")))
    }
}

/// What is wrong, unless one of the versions of an object is as one of the files has it.
fn compare(expected: &Expected, key: &ObjectKey, versions: &[&Value], met: &mut Vec<String>) -> Option<String> {
    let named = expected.named(key);
    met.extend(named.iter().map(|object| object.origin()));
    let each = named.iter().flat_map(|object| versions.iter().map(move |actual| (object, object.differences(actual))));
    match each.min_by_key(|(_, lines)| lines.len()) {
        Some((_, lines)) if lines.is_empty() => None,
        Some((object, lines)) => {
            Some(format!("{key} differs from {} (- expected, + actual)\n  {}", object.origin(), lines.join("\n  ")))
        }
        None => {
            let others: Vec<_> = expected.objects.iter().take(5).map(|object| object.key.to_string()).collect();
            let more = if expected.objects.len() > others.len() { " and more" } else { "" };
            Some(format!("{key} is not in {}, which has {}{more}", expected.files, others.join(", ")))
        }
    }
}
