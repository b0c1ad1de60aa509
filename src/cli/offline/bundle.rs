//! Sorts the given documents into policies and other objects, and finds the kinds that they use.

use std::sync::Arc;

use clap::Args;
use serde_json::Value;

use super::{kinds, misspelt::misspelt_header};
use crate::{
    api::{
        object::{Object, put, take},
        resource::{Resource, split_api_version},
    },
    cli::{
        input::Document,
        output,
        run::{self, namespace},
    },
    policy::{self, Catalog, Family, Policy, PolicyId, Problem, Rule, Scope, Tenancy},
};

/// What the controller or kubectl would be told.
#[derive(Args)]
pub struct Placement {
    /// The namespace of namespaced objects and policies that name none
    #[arg(short, long, default_value = "default", value_parser = namespace)]
    pub namespace: String,
    /// Kinds that a namespaced policy may not write, as given to the controller
    #[arg(long, value_name = "KINDS", default_value = run::DENIED_KINDS)]
    namespaced_deny_kinds: Vec<String>,
}

impl Default for Placement {
    fn default() -> Self {
        Self { namespace: "default".into(), namespaced_deny_kinds: vec![run::DENIED_KINDS.into()] }
    }
}

pub struct GivenPolicy {
    pub document: Document,
    pub id: PolicyId,
    pub scope: Scope,
    pub compiled: Result<Policy, Problem>,
    /// The rules that mutate a request's own object, which the controller leaves to Kyverno.
    pub at_admission: Result<Vec<Arc<Rule>>, Problem>,
}

pub struct Bundle {
    pub policies: Vec<GivenPolicy>,
    /// Everything else, exceptions included.
    pub objects: Vec<Document>,
    /// What was meant as Kyverno's, and has a slip in its `apiVersion` or `kind`.
    pub misspelt: Vec<(Document, Problem)>,
    pub catalog: Arc<Catalog>,
    /// Where the objects that name no namespace are.
    pub namespace: String,
    /// The kinds whose plural and scope are guessed.
    guessed: Vec<Arc<Resource>>,
}

pub fn is_of_kyverno(object: &Value) -> bool {
    matches!(
        split_api_version(object["apiVersion"].as_str().unwrap_or_default()).0,
        "kyverno.io" | "policies.kyverno.io"
    )
}

pub fn is_exception(object: &Value) -> bool {
    is_of_kyverno(object) && object["kind"] == "PolicyException"
}

/// Gives an object the namespace that kubectl and the API server would.
pub fn place(object: &mut Value, namespaced: bool, namespace: &str) {
    if !namespaced {
        take(object, &["metadata", "namespace"]);
    } else if object.meta("namespace").is_empty() {
        put(object, &["metadata", "namespace"], namespace.into());
    }
}

/// A problem's text where no cluster was asked, and nothing waits.
pub fn offline_wording(problem: &Problem) -> String {
    let text = problem.to_string().replace("the cluster has no ", "neither Kubernetes nor the given files have a ");
    text.replace("waiting for its CRD to be installed", "check the spelling, or pass its CRD with -f")
}

impl Bundle {
    /// A policy among `resources` is only an object.
    pub fn new(documents: Vec<Document>, resources: Vec<Document>, placement: &Placement) -> Self {
        // No call is made here, so it does not matter whom a policy acts as.
        let tenancy = Tenancy { denied_kinds: run::kinds(&placement.namespaced_deny_kinds), default_account: None };
        let (mut policies, mut objects, mut mentions) = (Vec::new(), Vec::new(), Vec::new());
        let all = || documents.iter().chain(&resources).map(|document| &document.object);
        let slips: Vec<_> = documents.iter().map(|document| misspelt_header(&document.object, all())).collect();
        let mut misspelt = Vec::new();
        for (mut document, slip) in documents.into_iter().zip(slips) {
            if let Some(problem) = slip {
                misspelt.push((document, problem));
                continue;
            }
            let object = &mut document.object;
            let Some(family) = object["kind"].as_str().and_then(Family::of_kind).filter(|_| is_of_kyverno(object))
            else {
                objects.push(document);
                continue;
            };
            let namespaced = object["kind"] == family.resource(true).kind;
            place(object, namespaced, &placement.namespace);
            let id = PolicyId::new(family, object.meta("namespace"), object.meta("name"));
            let (compiled, at_admission) = (policy::compile(object), policy::compile_at_admission(object));
            let rules = compiled.iter().flat_map(|policy| &policy.rules).chain(at_admission.iter().flatten());
            mentions.extend(policy::mentioned_kinds(object, rules));
            policies.push(GivenPolicy { scope: tenancy.scope_of(&id, None), document, id, compiled, at_admission });
        }
        objects.extend(resources);
        let (catalog, guessed) =
            kinds::catalog(&objects.iter().map(|document| &document.object).collect::<Vec<_>>(), mentions);
        Self {
            policies,
            objects,
            misspelt,
            catalog: Arc::new(catalog),
            namespace: placement.namespace.clone(),
            guessed,
        }
    }

    pub fn print_guesses(&self) {
        for resource in &self.guessed {
            let scope = if resource.namespaced { "namespaced" } else { "cluster-scoped" };
            // No real name has other characters, and a CI system that reads the output could take them for a command.
            let plain = |name: &str| name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "?");
            let (kind, plural) = (plain(&resource.kind), plain(&resource.qualified_plural()));
            output::note(format_args!("guessing that {kind} is {plural}, {scope}; pass its CRD with -f to be sure"));
        }
    }

    pub fn require_policy(&self) -> anyhow::Result<()> {
        if let Some((document, problem)) = self.misspelt.first() {
            anyhow::bail!("{}: {problem}", document.locate(problem));
        }
        anyhow::ensure!(!self.policies.is_empty(), "the files given with -f hold no policy that generates or mutates");
        match self.policies.iter().find(|given| given.id.name.is_empty()) {
            Some(given) => anyhow::bail!(given.describe(&Problem::at("metadata.name", "it is required"))),
            None => Ok(()),
        }
    }
}

impl GivenPolicy {
    /// The problem with its file, line and policy.
    pub fn describe(&self, problem: &Problem) -> String {
        format!("{}: {}: {}", self.document.locate(problem), self.id.key(), offline_wording(problem))
    }

    /// A CEL policy is its one rule, so the name would be said twice.
    pub fn in_rule(&self, rule: &Rule, problem: Problem) -> Problem {
        problem.in_rule(if self.id.family.is_classic() { &rule.id.name } else { "" })
    }
}
