//! `offshoot plan`.

use std::{collections::BTreeMap, fmt::Write, process::ExitCode};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::{Value, json};

use super::{
    connection::{Connection, DryRunFlags, Session, block_on},
    diff,
};
use crate::{
    api::{object::Object, resource::well_known},
    cli::{
        input::Files,
        offline::{is_of_kyverno, place},
        output::{self, Colour, Format},
    },
    cluster::Reviewed,
    controller::{Action, Outlook},
    policy::{self, Account, Family, PolicyId},
    webhook::rights,
};

const NAMES_SHOWN: usize = 3;
/// As for `kubectl diff`, where 1 means that there are differences.
const EXIT_ERROR: u8 = 2;

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    files: Files,
    /// Plan for deleting the policies instead of applying them
    #[arg(long)]
    delete: bool,
    /// The controller's, whose rights are checked [default: as in its Deployment]
    #[arg(long, value_name = "NAME")]
    service_account: Option<String>,
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    dry_run: DryRunFlags,
}

/// The names of the objects of one kind that get the same change.
type Groups = BTreeMap<(Action, String, Vec<String>), Vec<String>>;

impl Plan {
    pub fn execute(self) -> ExitCode {
        block_on(self.run()).unwrap_or_else(|cause| {
            output::error(format_args!("{cause:#}"));
            EXIT_ERROR.into()
        })
    }

    async fn run(self) -> Result<ExitCode> {
        let session = self.connection.open().await?;
        let proposed = self.policies(session.namespace())?;
        let inspection = self.dry_run.start(&session, true).await?;
        let present = inspection.policies();
        for (id, object) in &proposed {
            ensure!(!self.delete || present.contains(id), "policy {id} is not in the cluster, so it cannot be deleted");
            inspection.propose(id, (!self.delete).then(|| object.clone()))?;
        }
        self.dry_run.settle(&inspection).await?;

        let (mut groups, mut problems, mut is_ready) = (Groups::new(), Vec::new(), true);
        for id in proposed.keys() {
            let outlook = inspection.outlook(id);
            is_ready &= outlook.obstacles.is_empty();
            let found = self.problems(&outlook, &session).await;
            problems.extend(found.into_iter().map(|problem| format!("policy {id}: {problem}")));
            for (key, entry) in outlook.writes {
                let is_secret = key.resource == *well_known::SECRET;
                let lines = match entry.action {
                    Action::Delete => Vec::new(),
                    _ => diff::lines(&entry.before, &entry.after, is_secret, &entry.secrecy),
                };
                let (namespace, name) = key.shown();
                let name = format!("{namespace}/{name}").trim_start_matches('/').to_owned();
                groups.entry((entry.action, key.resource.kind.clone(), lines)).or_default().push(name);
            }
        }
        match self.output {
            Some(format) => format.print(&as_data(&groups, &problems))?,
            None => {
                output::print(&as_text(&groups)?)?;
                problems.iter().for_each(output::warning);
            }
        }
        Ok(if is_ready { u8::from(!groups.is_empty()) } else { EXIT_ERROR }.into())
    }

    fn policies(&self, namespace: &str) -> Result<BTreeMap<PolicyId, Value>> {
        let mut policies = BTreeMap::new();
        for mut document in self.files.read()? {
            let object = &mut document.object;
            let Some(family) = object["kind"].as_str().and_then(Family::of_kind).filter(|_| is_of_kyverno(object))
            else {
                output::note(format_args!("{}: {} is no policy, so it is left out", document.file, object["kind"]));
                continue;
            };
            place(object, object["kind"] == family.resource(true).kind, namespace);
            let id = PolicyId::new(family, object.meta("namespace"), object.meta("name"));
            ensure!(!id.name.is_empty(), "{}: metadata.name: give the policy a name", document.file);
            if let (false, Err(problem)) = (self.delete, policy::compile(object)) {
                bail!("{}: policy {id}: {problem}", document.locate(&problem));
            }
            policies.insert(id, document.object);
        }
        ensure!(!policies.is_empty(), "the files hold no policy: pass one with -f");
        Ok(policies)
    }

    async fn problems(&self, outlook: &Outlook, Session { client, controller, .. }: &Session) -> Vec<String> {
        let mut problems = outlook.obstacles.clone();
        problems.extend(outlook.suspended.then(|| "it is suspended, so nothing is written".into()));
        if let Some((trigger, cause)) = outlook.failures.first() {
            problems.push(format!("{} would fail, such as {trigger}: {cause}", outlook.failures.len()));
        }
        let own = controller.account();
        let own = self.service_account.as_deref().map_or(own.clone(), |name| Account { name: name.into(), ..own });
        let (who, user) = match &outlook.account {
            Some(account) => (account.to_string(), account.user_info()),
            None => ("the controller".into(), own.user_info()),
        };
        for of_rule in &outlook.rights {
            let problem = match rights::lacked(client, Reviewed::User(&user), of_rule.needs.iter(), |_| true).await {
                Ok(lacked) => lacked.map(|lacked| format!("{who} lacks {lacked}: see `offshoot rbac`")),
                Err(error) => Some(format!("cannot check the rights of {who}: {error}")),
            };
            problems.extend(problem.filter(|problem| !problems.contains(problem)));
        }
        problems
    }
}

/// How many objects are created, changed and deleted.
fn totals(groups: &Groups) -> [usize; 3] {
    Action::SORTS
        .map(|sort| groups.iter().filter(|((action, ..), _)| sort.contains(action)).map(|(_, all)| all.len()).sum())
}

fn as_data(groups: &Groups, problems: &[String]) -> Value {
    let [create, change, delete] = totals(groups);
    let groups = groups.iter().map(
        |((action, kind, diff), names)| json!({"action": action.to_string(), "kind": kind, "objects": names, "diff": diff}),
    );
    json!({"create": create, "change": change, "delete": delete, "groups": Value::from_iter(groups), "problems": problems})
}

fn as_text(groups: &Groups) -> Result<String> {
    let mut text = String::new();
    for ((action, kind, lines), names) in groups {
        let shown = names.iter().take(NAMES_SHOWN).cloned().collect::<Vec<_>>().join(", ");
        let rest = if names.len() > NAMES_SHOWN { ", ..." } else { "" };
        writeln!(text, "{action} {} {kind}: {shown}{rest}", names.len())?;
        for line in lines {
            writeln!(text, "  {}", if line.starts_with('-') { Colour::Red } else { Colour::Green }.paint(line))?;
        }
    }
    let [create, change, delete] = totals(groups);
    writeln!(text, "{create} to create, {change} to change, {delete} to delete")?;
    Ok(text)
}
