//! Everything that `check` says of a policy that its CRD accepts.

use serde_json::Value;

use super::sources::misspelt_sources;
use crate::{
    api::object::Object,
    cli::offline::{
        bundle::{Bundle, GivenPolicy},
        finding::Severity,
        schema::{Kinds, Leniency},
    },
    policy::{self, Binding, Problem, Rule, Settings},
};

pub struct Review<'b> {
    bundle: &'b Bundle,
    kinds: Kinds<'b>,
    settings: Settings,
}

impl<'b> Review<'b> {
    pub fn new(bundle: &'b Bundle, leniency: &'b Leniency) -> Self {
        let mut objects = bundle.objects.iter().map(|document| &document.object);
        let config = objects.find(|object| object["kind"] == "ConfigMap" && object.meta("name") == "kyverno");
        let own_namespace = config.map(|config| config.meta("namespace")).filter(|namespace| !namespace.is_empty());
        let data = config.map_or(&Value::Null, |config| &config["data"]);
        let settings = Settings::read(data, own_namespace.unwrap_or("offshoot"));
        Self { bundle, kinds: Kinds::new(bundle, leniency), settings }
    }

    pub fn policy(&self, given: &GivenPolicy) -> Vec<(Severity, Problem)> {
        let policy = match &given.compiled {
            Ok(policy) => policy,
            Err(problem) => return vec![(Severity::Error, problem.clone())],
        };
        let notices = policy.notices.iter().chain(&policy.foreign).chain(given.at_admission.as_ref().err());
        let mut found: Vec<_> = notices.map(|problem| (Severity::Warning, problem.clone())).collect();
        for rule in &policy.rules {
            let warning = |problem| (Severity::Warning, given.in_rule(rule, problem));
            match policy::bind(rule, &self.bundle.catalog, &given.scope) {
                Err(problem) => found.push((Severity::Error, given.in_rule(rule, problem))),
                Ok(binding) => found.extend(self.of_binding(given, rule, binding).into_iter().map(warning)),
            }
            let of_bodies = self.kinds.body_problems(given, rule).into_iter();
            found.extend(of_bodies.map(|(severity, problem)| (severity, given.in_rule(rule, problem))));

            // Compiling and binding notice the commonest of these too, and once is enough.
            let mut slips = policy::placeholder_traps(&given.document.object, rule, &self.bundle.catalog);
            slips.extend(self.kinds.misspelt_reads(given, rule));
            let is_new = |(_, slip): &(Severity, Problem)| {
                found.iter().all(|(_, said)| said.rule != slip.rule || said.field != slip.field)
            };
            let slips: Vec<_> = slips.into_iter().map(warning).filter(is_new).collect();
            found.extend(slips);
            found.extend(self.traps(given, rule).into_iter().map(warning));
        }
        found
    }

    fn of_binding(&self, given: &GivenPolicy, rule: &Rule, binding: Binding) -> Vec<Problem> {
        let admission = rule.admission.as_ref().map(|need| {
            Problem::at(&need.field, "it needs admission requests: install the webhook, or run beside Kyverno")
        });
        let sources = misspelt_sources(given, rule, &binding.reads, &self.bundle.objects);
        let all = [binding.unknown_triggers, binding.unknown_targets, binding.notices, sources];
        all.into_iter().flatten().chain(admission).collect()
    }

    fn traps(&self, given: &GivenPolicy, rule: &Rule) -> Vec<Problem> {
        let of_patches =
            policy::patch_traps(rule, &self.bundle.catalog, &given.scope, &|kind| self.kinds.merging(kind));
        [policy::filtered_namespaces(rule, &self.settings), policy::filtered_kinds(rule, &self.settings), of_patches]
            .concat()
    }
}
