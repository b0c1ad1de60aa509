//! `offshoot rbac`.

use std::{
    collections::{BTreeMap, BTreeSet},
    process::ExitCode,
};

use anyhow::{Result, anyhow};
use clap::Args;
use serde_json::{Value, json};

use super::bundle::{Bundle, GivenPolicy, Placement};
use crate::{
    api::labels::AGGREGATE_ROLE,
    cli::{
        input::Files,
        output::{self, Format},
    },
    policy::{self, Catalog, Problem, Purpose, Rule},
};

const RBAC: &str = "rbac.authorization.k8s.io";
const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

#[derive(Args)]
pub struct Rbac {
    #[command(flatten)]
    files: Files,
    #[command(flatten)]
    placement: Placement,
    /// The ClusterRole's name [default: offshoot:POLICY, or offshoot:policies for several]
    #[arg(long)]
    name: Option<String>,
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

#[derive(Default)]
struct Grants {
    /// By group and plural.
    verbs: BTreeMap<(String, String), BTreeSet<&'static str>>,
    /// The names of the roles to bind, by plural.
    bound: BTreeMap<String, BTreeSet<String>>,
}

impl Rbac {
    pub fn execute(self) -> Result<ExitCode> {
        let (bundle, mut grants) = (Bundle::new(self.files.read()?, Vec::new(), &self.placement), Grants::default());
        bundle.print_guesses();
        bundle.require_policy()?;
        for given in &bundle.policies {
            for rule in &given.compiled.as_ref().map_err(|problem| anyhow!(given.describe(problem)))?.rules {
                grants.add(given, rule, &bundle.catalog)?;
            }
        }
        if grants.verbs.is_empty() {
            output::note("no right is known to be needed, so the role is empty");
        }
        let name = self.name.unwrap_or_else(|| match bundle.policies.as_slice() {
            [only] => format!("offshoot:{}", only.id.to_string().replace('/', ":")),
            _ => "offshoot:policies".into(),
        });
        self.output.print(&json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRole",
            "metadata": {"name": name, "labels": {AGGREGATE_ROLE: "true"}},
            "rules": grants.rules(),
        }))?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Grants {
    fn add(&mut self, given: &GivenPolicy, rule: &Rule, catalog: &Catalog) -> Result<()> {
        let describe = |problem| given.describe(&given.in_rule(rule, problem));
        let note = |message: &'static str| output::note(describe(Problem::at("", message)));
        let binding = policy::bind(rule, catalog, &given.scope).map_err(|problem| anyhow!(describe(problem)))?;
        for problem in binding.unknown_triggers.into_iter().chain(binding.unknown_targets) {
            output::warning(format_args!("left out: {}", describe(problem)));
        }
        let rights = policy::rights(rule, catalog, &given.scope);
        for need in &rights.needs {
            let verbs = self.verbs.entry((need.resource.group.clone(), need.plural())).or_default();
            verbs.extend(need.verbs.iter().chain(need.helpful_verbs));
        }
        if rights.writes_unnamed_kinds {
            note("an expression chooses a kind that it writes: add the rights for that kind");
        }
        if rights.reads_unnamed_kinds {
            note("an expression or a GlobalContextEntry chooses a kind that it reads: add get, list and watch for it");
        }
        let writes = |kind: &str| {
            let mut written =
                rights.needs.iter().filter(|need| matches!(need.purpose, Purpose::Downstream | Purpose::Target));
            written.any(|need| need.resource.group == RBAC && need.resource.kind.ends_with(kind))
        };
        if writes("Role") {
            note("it writes a role: add every right that the role grants, or the verb escalate");
        }
        if writes("RoleBinding") {
            let roles = policy::bound_roles(&given.document.object, rule);
            if roles.is_empty() || roles.contains(&None) {
                note("it writes a binding whose roleRef is not spelt out: add the verb bind for that role");
            }
            for (kind, name) in roles.into_iter().flatten() {
                self.bound.entry(kind.to_lowercase() + "s").or_default().insert(name);
            }
        }
        Ok(())
    }

    fn rules(&self) -> Vec<Value> {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for ((group, plural), verbs) in &self.verbs {
            let ordered: Vec<_> = VERBS.into_iter().filter(|verb| verbs.contains(verb)).collect();
            alike.entry((group, ordered)).or_default().push(plural);
        }
        let plain =
            alike.iter().map(|((group, verbs), all)| json!({"apiGroups": [group], "resources": all, "verbs": verbs}));
        let binds = self.bound.iter().map(
            |(plural, names)| json!({"apiGroups": [RBAC], "resources": [plural], "resourceNames": names, "verbs": ["bind"]}),
        );
        plain.chain(binds).collect()
    }
}
