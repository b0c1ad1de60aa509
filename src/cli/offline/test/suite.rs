//! Runs one `Test`: finds each result's policy, and has those judged that are ours to check.

use std::{collections::HashSet, path::Path};

use anyhow::Result;
use serde_json::Value;

use super::{
    case::{Case, Suite, Verdict},
    fixture::{Fixture, Folder},
    judge::{Judge, Judgement},
    manifest::{Expectation, Manifest},
    reading::fault,
    selector::Selector,
    stage::{self, Stage},
};
use crate::{
    api::object::{Object, items},
    cli::{
        input::Document,
        offline::{
            bundle::{is_exception, is_of_kyverno},
            misspelt::misspelt_header,
            schema::Crds,
        },
    },
    message::nearest,
    policy::{Family, PolicyId, RuleId},
};

/// Who can check a result.
enum Checker {
    Offshoot(RuleId),
    /// With the reason.
    Kyverno(String),
    Nobody(String),
}

pub fn run(file: &Path, test: &Document, selector: &Selector, crds: &Crds) -> Suite {
    let (folder, mut warnings) = (Folder { test, path: file.parent().unwrap_or(file) }, Vec::new());
    let cases =
        cases(folder, selector, crds, &mut warnings).unwrap_or_else(|cause| vec![Case::broken(format!("{cause:#}"))]);
    let mut said = HashSet::new();
    warnings.retain(|warning| said.insert(warning.clone()));
    Suite { file: test.file.clone(), name: test.object.meta("name").into(), cases, warnings }
}

fn cases(folder: Folder<'_>, selector: &Selector, crds: &Crds, warnings: &mut Vec<String>) -> Result<Vec<Case>> {
    let (test, manifest) = (folder.test, Manifest::read(folder.test)?);
    if !manifest.results.iter().any(|result| selector.takes(result)) {
        return Ok(Vec::new());
    }
    let policies = folder.read("policies", &manifest.policies)?;
    for policy in &policies {
        if let Some(slip) = misspelt_header(&policy.object, policies.iter().map(|other| &other.object)) {
            return Err(fault(policy, &slip.field, slip.message.in_full()));
        }
    }
    let checkers: Vec<_> = manifest.results.iter().map(|result| checker(result, &policies)).collect();
    let is_ours = |(result, checker): (_, &Checker)| selector.takes(result) && matches!(checker, Checker::Offshoot(_));
    // The other files of a test that only validates are not read, since they may be of any shape.
    let mut judgements = Vec::new();
    if manifest.results.iter().zip(&checkers).any(is_ours) {
        manifest.refuse_foreign_fields(test)?;
        if manifest.values.is_some() && !manifest.variables.is_empty() {
            warnings
                .push(fault(test, "variables", "it is not read, since the test has values: remove one").to_string());
        }
        for exception in policies.iter().filter(|document| is_exception(&document.object)) {
            warnings
                .push(fault(exception, "", "this exception counts only if it is listed under exceptions").to_string());
        }
        let fixture = Fixture::read(folder, &manifest)?;
        let bundle = stage::bundle(policies, &fixture);
        let stage = Stage::new((folder, &manifest), &fixture, &bundle, crds, warnings)?;
        let judge = Judge { folder, manifest: &manifest, fixture: &fixture, stage: &stage, selector };
        // Results may share an expected file, so even those that are not selected have a say in what is missing from it.
        for (index, (result, checker)) in manifest.results.iter().zip(&checkers).enumerate() {
            judgements.push(match checker {
                Checker::Offshoot(rule) => judge.result(index, result, rule),
                _ => Judgement::default(),
            });
        }
    }
    let met: HashSet<_> = judgements.iter().flat_map(|judgement| judgement.met.iter().copied()).collect();
    let (mut cases, mut judgements) = (Vec::new(), judgements.into_iter());
    for (index, (result, checker)) in manifest.results.iter().zip(checkers).enumerate() {
        let judgement = judgements.next().unwrap_or_default();
        match checker {
            _ if !selector.takes(result) => {}
            Checker::Kyverno(why) => cases.push(Case::of(result, "", Verdict::Skipped, why)),
            Checker::Nobody(why) => {
                cases.push(Case::of(result, "", Verdict::Failed, fault(test, &format!("results[{index}]"), why)))
            }
            Checker::Offshoot(_) => {
                warnings.extend(judgement.warnings);
                cases.extend(judgement.cases);
                let unmet = judgement.awaited.into_iter().filter(|(id, _)| !met.contains(id));
                cases.extend(unmet.map(|(_, failure)| failure));
            }
        }
    }
    Ok(cases)
}

fn checker(result: &Expectation, policies: &[Document]) -> Checker {
    let (namespace, name) = result.policy.split_once('/').unwrap_or(("", &result.policy));
    let kind_of = |policy: &'_ Value| policy["kind"].as_str().unwrap_or_default().to_owned();
    let namespace_of = |policy: &Value| match policy.meta("namespace") {
        _ if kind_of(policy) != "Policy" && !kind_of(policy).starts_with("Namespaced") => String::new(),
        "" => "default".into(),
        given => given.into(),
    };
    let all = || policies.iter().map(|document| &document.object).filter(|object| kind_of(object).ends_with("Policy"));
    let mut named: Vec<&Value> = all()
        .filter(|policy| policy.meta("name") == name && (namespace.is_empty() || namespace_of(policy) == namespace))
        .collect();
    // Policies of different kinds may have one name, as they do while one is converted to the other.
    named.sort_by_key(|policy| {
        let is_meant = match result.policy_kind() {
            Some(kind) => kind_of(policy).ends_with(kind),
            None => rule_of(policy, &result.rule).is_some(),
        };
        (!is_meant, namespace_of(policy) != namespace)
    });
    let Some(policy) = named.first() else {
        let remedy = remedy(name, all().map(|policy| policy.meta("name")), "list its file under policies");
        return Checker::Nobody(format!("there is no policy {}: {remedy}", result.policy));
    };
    let Some(family) = Family::of_kind(&kind_of(policy)).filter(|_| is_of_kyverno(policy)) else {
        return Checker::Kyverno(format!("Offshoot does not run policies of the kind {}", kind_of(policy)));
    };
    let id = |rule: &str| RuleId { policy: PolicyId::new(family, &namespace_of(policy), name), name: rule.into() };
    if !family.is_classic() {
        return Checker::Offshoot(id(name));
    }
    let rules = items(&policy["spec"]["rules"]);
    let is_ours = |rule: &Value| {
        ["generate", "mutate"].iter().any(|action| rule[action].as_object().is_some_and(|map| !map.is_empty()))
    };
    let skipped = || Checker::Kyverno("Offshoot does not run validate and verifyImages rules".into());
    match rule_of(policy, &result.rule) {
        Some(rule) if is_ours(rule) => Checker::Offshoot(id(rule["name"].as_str().unwrap_or_default())),
        Some(_) => skipped(),
        // An empty name stands for every rule.
        None if result.rule.is_empty() => {
            if rules.iter().any(is_ours) {
                Checker::Offshoot(id(""))
            } else {
                skipped()
            }
        }
        None => {
            let remedy =
                remedy(&result.rule, rules.iter().filter_map(|rule| rule["name"].as_str()), "correct the name");
            Checker::Nobody(format!("{} has no rule {}: {remedy}", result.policy, result.rule))
        }
    }
}

/// The rule of that name, or the one from which Kyverno derives it for Pod controllers.
fn rule_of<'p>(policy: &'p Value, name: &str) -> Option<&'p Value> {
    let mut names = ["", "autogen-", "autogen-cronjob-"].into_iter().filter_map(|prefix| name.strip_prefix(prefix));
    names.find_map(|name| items(&policy["spec"]["rules"]).iter().find(|rule| rule["name"] == name))
}

fn remedy<'k>(name: &str, known: impl Iterator<Item = &'k str>, otherwise: &str) -> String {
    nearest(name, known).filter(|near| *near != name).map_or(otherwise.into(), |near| format!("did you mean {near}?"))
}
