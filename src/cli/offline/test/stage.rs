//! Runs a test's policy for one resource. Every run starts from the objects as the test gives them.

use std::{slice, sync::Arc};

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    fixture::{Fixture, Folder},
    manifest::{Expectation, Manifest, Status},
    reading::fault,
};
use crate::{
    api::{
        object::{Object, merge, take},
        resource::{ObjectKey, Resource},
    },
    cli::{
        input::Document,
        offline::{
            bundle::{Bundle, GivenPolicy, Placement},
            outcome::{Level, Outcome, Remarks},
            requests::{Happening, Requests},
            scenario::{Scenario, compile_exceptions},
            schema::Crds,
            script::Script,
            simulation::{Rules, Simulation},
            stand_ins::StandIns,
            store::Store,
        },
    },
    policy::{self, Catalog, Exception, Rule, RuleId, Settings},
};

pub struct Stage<'t> {
    pub bundle: &'t Bundle,
    fixture: &'t Fixture,
    scenario: Scenario,
    /// For each policy in the bundle: its rules, or why a cluster would refuse it.
    rules: Vec<Result<Rules<'t>, String>>,
    exceptions: Vec<Arc<Exception>>,
    pub store: Store,
    /// The test's `resources`. Of two with one name, the first counts.
    pub triggers: Vec<(ObjectKey, &'t Document)>,
}

/// What came of one resource's request.
pub struct Performance {
    pub catalog: Arc<Catalog>,
    /// Those of every policy at admission, then those of the tested policy in the background.
    pub outcomes: Vec<Outcome>,
    pub warnings: Vec<String>,
}

pub fn bundle(mut policies: Vec<Document>, fixture: &Fixture) -> Bundle {
    if fixture.user.is_none() {
        policies.iter_mut().for_each(|policy| match_any_requester(&mut policy.object));
    }
    let mut bundle = Bundle::new(policies, fixture.objects().cloned().collect(), &Placement::default());
    // The order in which Kyverno's command mutates.
    bundle.policies.sort_by_key(|given| !given.id.family.is_classic());
    bundle
}

/// Without user info, Kyverno's command leaves the requester out of `match`, and tests rely on that.
fn match_any_requester(policy: &mut Value) {
    fn strip(filter: &mut Value) {
        if filter.get("resources").is_some() {
            ["roles", "clusterRoles", "subjects"].into_iter().for_each(|field| drop(take(filter, &[field])));
        }
        for list in ["any", "all"] {
            filter.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten().for_each(strip);
        }
    }
    let rules = policy.pointer_mut("/spec/rules").and_then(Value::as_array_mut).into_iter().flatten();
    rules.filter_map(|rule| rule.get_mut("match")).for_each(strip);
}

/// Whether a result that names one rule is about the other. A rule without a name stands for all of its policy's.
pub fn stands_for(named: &RuleId, rule: &RuleId) -> bool {
    named.policy == rule.policy && (named.name.is_empty() || named.name == rule.name)
}

impl<'t> Stage<'t> {
    pub fn new(
        (folder, manifest): (Folder<'_>, &Manifest),
        fixture: &'t Fixture,
        bundle: &'t Bundle,
        crds: &Crds,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (scenario, mut remarks) = (Scenario::default(), Remarks::default());
        let vet = |given: &'t GivenPolicy| {
            if let Some(problem) = crds.validate(&given.document.object).into_iter().flatten().next() {
                return Err(given.describe(&problem));
            }
            scenario.rules(bundle, slice::from_ref(given), crds, &mut remarks).map_err(|cause| format!("{cause:#}"))
        };
        let rules = bundle.policies.iter().map(vet).collect();
        warnings.extend(remarks.at(Level::Warning).chain(remarks.at(Level::Error)).map(String::from));

        let (mut store, now) = (Store::default(), scenario.entropy.now);
        let mut triggers: Vec<(ObjectKey, &Document)> = Vec::new();
        for document in &fixture.resources {
            let key = store.insert(document, bundle, now)?;
            if triggers.iter().any(|(earlier, _)| *earlier == key) {
                warnings
                    .push(fault(document, "", format_args!("{key} is given twice, and the first counts")).to_string());
            } else {
                triggers.push((key, document));
            }
        }
        for document in &fixture.surroundings {
            store.insert(document, bundle, now)?;
        }
        for namespace in fixture.values.namespaces() {
            store.merge(&Document::in_memory(&folder.test.file, namespace), bundle, now)?;
        }
        store.stand_ins = stand_ins(folder, manifest, bundle)?;
        Ok(Self {
            bundle,
            fixture,
            scenario,
            rules,
            exceptions: compile_exceptions(&fixture.exceptions)?,
            store,
            triggers,
        })
    }

    /// `policy` is a place in the bundle.
    pub fn rules(&self, policy: usize) -> Result<&Rules<'t>, String> {
        self.rules.get(policy).ok_or_else(String::new)?.as_ref().map_err(Clone::clone)
    }

    /// Whether the kind is among the rule's triggers and not among its targets.
    pub fn takes_only_as_trigger(&self, id: &RuleId, kind: &Resource) -> bool {
        let all = self.rules.iter().flatten().flat_map(|rules| rules.at_admission.iter().chain(&rules.in_background));
        let is_meant = |(_, rule): &&(_, &Arc<Rule>)| stands_for(id, &rule.id);
        let in_background = self.rules.iter().flatten().flat_map(|rules| &rules.in_background);
        let may_be_target = in_background.filter(is_meant).filter(|(_, rule)| rule.patches()).any(|(given, rule)| {
            let rights = policy::rights(rule, &self.bundle.catalog, &given.scope);
            rights.writes_unnamed_kinds || rights.writing().any(|need| need.resource.is(&kind.group, &kind.kind))
        });
        !may_be_target
            && all.filter(is_meant).any(|(_, rule)| rule.matcher.kinds().any(|(_, pattern)| pattern.names_kind(kind)))
    }

    pub fn perform(
        &self,
        (result, rule, own): (&Expectation, &RuleId, &Rules<'t>),
        sources: &[&Document],
        (key, document): &(ObjectKey, &Document),
    ) -> Result<Performance> {
        let (bundle, values, entropy) = (self.bundle, &self.fixture.values, self.scenario.entropy);
        let mut store = self.store.clone();
        for source in sources.iter().chain([document]) {
            store.insert(source, bundle, entropy.now)?;
        }
        // Kyverno makes up no UID, and a test may expect the error that comes of reading one.
        if matches!(result.result, Status::Error | Status::Fail) {
            store.update(key, store.shown(key));
        }
        let happening = result.operation.map_or_else(
            || match values.operation(rule, &key.name) {
                Some("UPDATE") => Happening::Update,
                Some("DELETE") => Happening::Delete,
                _ => Happening::Create,
            },
            Happening::from,
        );
        let mut requests = Requests { happening, user: Some(String::new()), ..Requests::default() };
        let mut trigger = key.clone();
        if let Some((subresource, mut parent)) = values.subresource(&key.resource) {
            requests.subresource = subresource.into();
            if parent["kind"] != key.resource.kind {
                requests.body = Some(document.object.clone());
                merge(
                    &mut parent,
                    &json!({"metadata": {"name": key.name, "namespace": document.object.meta("namespace")}}),
                );
                trigger = store.merge(&Document::in_memory(&document.file, parent), bundle, entropy.now)?;
            }
        }
        let variables = |rule: &RuleId| {
            let mut variables = self.fixture.user.as_ref().map_or_else(|| json!({}), |user| user.variables());
            merge(&mut variables, &values.variables(rule, &key.name));
            if result.operation.is_some() {
                take(&mut variables, &["request", "operation"]);
            }
            variables
        };
        let at_admission = self.rules.iter().flatten().flat_map(|rules| &rules.at_admission).copied().collect();
        // A policy's patches build on one another, but its other generate rules would only add their warnings.
        let mut in_background = own.in_background.clone();
        in_background.retain(|(_, other)| other.patches() || stands_for(rule, &other.id));
        let rules = Rules { at_admission, in_background };
        let script = Script { trigger: &trigger, variables: &variables };
        let simulation =
            Simulation::new(store, bundle.catalog.clone(), self.exceptions.clone(), &requests, entropy, Some(script))?;
        let run = simulation.run(&rules, Remarks::default());

        let mut warnings: Vec<String> = run.remarks.at(Level::Warning).map(String::from).collect();
        let has_run = run.outcomes.iter().any(|outcome| !outcome.is_at_admission && outcome.skipped.is_none());
        if has_run && Settings::read(&Value::Null, "offshoot").filters_out(&trigger, &requests.subresource) {
            let message = format!("on a cluster, the default resourceFilters keep {trigger} from triggering any rule");
            warnings.push(fault(document, "", message).to_string());
        }
        Ok(Performance { catalog: bundle.catalog.clone(), outcomes: run.outcomes, warnings })
    }
}

fn stand_ins(folder: Folder<'_>, manifest: &Manifest, bundle: &Bundle) -> Result<StandIns> {
    let mut stand_ins = StandIns::default();
    for (index, response) in manifest.api_call_responses.iter().enumerate() {
        let reply = response.reply(&bundle.catalog);
        stand_ins.replies.push(reply.map_err(|why| fault(folder.test, &format!("apiCallResponses[{index}]"), why))?);
    }
    for (index, entry) in manifest.global_context_entries.iter().enumerate() {
        let field = format!("globalContextEntries[{index}]");
        let read =
            |files: &[String]| Ok(folder.read(&field, files)?.into_iter().map(|document| document.object).collect());
        let data = entry.data(read).map_err(|why| fault(folder.test, &field, why))?;
        if stand_ins.globals.insert(entry.name.clone(), data).is_some() {
            return Err(fault(folder.test, &field, "an earlier entry has this name: remove one"));
        }
    }
    Ok(stand_ins)
}
