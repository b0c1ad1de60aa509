//! Runs policies on given objects, and prints nothing.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use super::{
    bundle::{Bundle, GivenPolicy, is_exception},
    finding::Severity,
    outcome::{Level, Remarks, Run},
    requests::Requests,
    schema::{Crds, Kinds, Leniency},
    simulation::{Rules, Simulation},
    store::Store,
};
use crate::{
    api::{object::Object, resource::ObjectKey},
    cli::input::Document,
    policy::{Entropy, Exception, Problem, Rule, bind},
};

/// The circumstances of a run. The default is that each object is created, now.
pub struct Scenario {
    pub requests: Requests,
    /// Leaves out the mutations that Kyverno makes at admission.
    pub is_background_only: bool,
    /// The clock and the random seed. The same entropy gives the same objects.
    pub entropy: Entropy,
    pub leniency: Leniency,
    /// The only objects that are tried as triggers. The others can still be looked up and patched.
    pub sample: Option<BTreeSet<ObjectKey>>,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            requests: Requests::default(),
            is_background_only: false,
            entropy: Entropy { seed: rand::random(), now: Timestamp::now() },
            leniency: Leniency::default(),
            sample: None,
        }
    }
}

/// Nothing was run, because a policy, an exception or an object is unusable.
#[derive(Debug)]
pub struct Refusal {
    pub cause: anyhow::Error,
    /// What came up before that.
    pub remarks: Remarks,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.cause)
    }
}

impl std::error::Error for Refusal {}

impl Scenario {
    /// Tries every rule in the bundle on each of the bundle's objects, and honours the exceptions among those.
    pub fn run(&self, bundle: &Bundle) -> Result<Run, Refusal> {
        let mut remarks = Remarks::default();
        match self.prepare(bundle, &mut remarks) {
            Ok((simulation, rules)) => Ok(simulation.trying_only(self.sample.as_ref()).run(&rules, remarks)),
            Err(cause) => Err(Refusal { cause, remarks }),
        }
    }

    fn prepare<'a>(&'a self, bundle: &'a Bundle, remarks: &mut Remarks) -> Result<(Simulation<'a>, Rules<'a>)> {
        let exceptions = compile_exceptions(&bundle.objects)?;
        let rules = self.rules(bundle, &bundle.policies, &Crds::default(), remarks)?;
        let (store, catalog) = (Store::new(bundle, self.entropy.now, remarks)?, bundle.catalog.clone());
        Ok((Simulation::new(store, catalog, exceptions, &self.requests, self.entropy, None)?, rules))
    }

    /// The rules of some of the bundle's policies, in the order in which they run.
    pub fn rules<'b>(
        &self,
        bundle: &Bundle,
        policies: &'b [GivenPolicy],
        crds: &Crds,
        remarks: &mut Remarks,
    ) -> Result<Rules<'b>> {
        let (kinds, mut rules) = (Kinds::new(bundle, &self.leniency), Rules::default());
        for given in policies {
            // A misspelt field is ignored below, which would otherwise pass for the policy's real effect.
            for problem in crds.validate(&given.document.object).into_iter().flatten() {
                remarks.add(Level::Error, given.describe(&problem));
            }
            let refusal = |problem: &Problem| anyhow!(given.describe(problem));
            let policy = given.compiled.as_ref().map_err(refusal)?;
            let ordinary: &[_] =
                if self.is_background_only { &[] } else { given.at_admission.as_ref().map_err(refusal)? };
            let is_tried =
                |problem: &&Problem| ordinary.iter().any(|rule| rule.is_cel() || *rule.id.name == problem.rule);
            for problem in policy.notices.iter().chain(policy.foreign.iter().filter(|problem| !is_tried(problem))) {
                remarks.add(Level::Note, given.describe(problem));
            }
            for rule in &policy.rules {
                let binding = bind(rule, &bundle.catalog, &given.scope)
                    .map_err(|problem| refusal(&given.in_rule(rule, problem)))?;
                for problem in binding.unknown_triggers.into_iter().chain(binding.notices) {
                    remarks.add(Level::Warning, given.describe(&given.in_rule(rule, problem)));
                }
                for (severity, problem) in kinds.body_problems(given, rule) {
                    let level = if severity == Severity::Error { Level::Error } else { Level::Warning };
                    remarks.add(level, given.describe(&given.in_rule(rule, problem)));
                }
                rules.in_background.push((given, rule));
            }
            if would_autogen(given, ordinary) {
                let message = "autogen is not applied: Kyverno may extend a rule for Pods to Deployments and the like";
                remarks.add(Level::Note, given.describe(&Problem::at("", message)));
            }
            rules.at_admission.extend(ordinary.iter().map(|rule| (given, rule)));
        }
        // Of two rules that want one object, a cluster policy's wins.
        rules.in_background.sort_by_key(|(given, _)| given.id.is_namespaced());
        Ok(rules)
    }
}

/// The exceptions among the documents.
pub fn compile_exceptions(documents: &[Document]) -> Result<Vec<Arc<Exception>>> {
    let compile = |document: &Document| {
        let refusal = |problem| anyhow!("{}: PolicyException: {problem}", document.locate(&problem));
        Ok(Exception::compile(&document.object).map_err(refusal)?.into())
    };
    documents.iter().filter(|document| is_exception(&document.object)).map(compile).collect()
}

/// Whether Kyverno may extend one of these rules from Pods to their controllers.
pub fn would_autogen(given: &GivenPolicy, ordinary: &[Arc<Rule>]) -> bool {
    let mut kinds = ordinary.iter().flat_map(|rule| rule.matcher.kinds());
    kinds.any(|(_, pattern)| pattern.kind == "Pod" || pattern.text == "pods")
        && given.document.object.annotation("pod-policies.kyverno.io/autogen-controllers") != Some("none")
}
