//! The change that the files stand for: what is applied, and what is deleted or pruned.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use serde_json::Value;

use super::findings::Findings;
use crate::{
    api::{
        labels,
        object::Object,
        raw::Raw,
        resource::{ObjectKey, Resource, is_path_segment, well_known},
        selection::Selection,
    },
    cli::{
        input::{Document, Files},
        live::connection::{Session, label_selector},
        offline::{Crds, is_of_kyverno, misspelt_header, place},
    },
    controller::{Inspection, Proposal},
    policy::{self, Exception, Family, PolicyId, Rights},
};

#[derive(Args)]
pub struct ChangeFlags {
    #[command(flatten)]
    files: Files,
    /// Plan for deleting the objects instead of applying them
    #[arg(long)]
    delete: bool,
    /// Also plan for deleting the policies and exceptions that the files no longer hold
    #[arg(long, conflicts_with = "delete")]
    prune: bool,
    /// Prune only those with these labels, in any namespace [default: the cluster-wide ones, and those in a namespace
    /// where the files have one of the same kind]
    #[arg(short = 'l', long, requires = "prune", value_parser = label_selector)]
    selector: Option<String>,
}

pub struct Change {
    /// What the files hold, or with `None`, what is to be deleted.
    objects: BTreeMap<ObjectKey, Option<Value>>,
    /// Those that differ from the cluster, each as it is there.
    altered: BTreeMap<ObjectKey, Option<Raw>>,
}

impl Change {
    pub fn names(&self, policy: &PolicyId) -> bool {
        self.objects.contains_key(&policy.key())
    }

    pub fn alters(&self, policy: &PolicyId) -> bool {
        self.altered.contains_key(&policy.key())
    }

    pub fn object(&self, key: &ObjectKey) -> Option<&Value> {
        self.objects.get(key)?.as_ref()
    }

    /// Whether it alters anything that a policy with these needs may read.
    pub fn may_concern(&self, rights: &[Rights]) -> bool {
        let needed = || rights.iter().flat_map(|rights| &rights.needs).map(|need| &need.resource);
        let is_read = |kind: &Resource| {
            kind.is_namespace()
                || kind.kind == well_known::EXCEPTION.kind
                || needed().any(|own| own.is(&kind.group, &kind.kind))
        };
        self.altered.keys().any(|key| is_read(&key.resource) || rights.iter().any(|own| own.reads_unnamed_kinds))
    }

    /// The objects of a group that it edits or deletes, as they are now.
    pub fn replaced<'a>(&'a self, group: &'a str) -> impl Iterator<Item = (&'a ObjectKey, Value)> {
        let of_group = self.altered.iter().filter(move |(key, _)| key.resource.group == group);
        of_group.filter_map(|(key, before)| Some((key, before.as_ref()?.parse(&key.resource).ok()?)))
    }

    /// The objects of a group that it creates or edits.
    pub fn applied<'a>(&'a self, group: &'a str) -> impl Iterator<Item = &'a Value> {
        self.altered.keys().filter(move |key| key.resource.group == group).filter_map(|key| self.object(key))
    }
}

fn is_policy(object: &Value) -> bool {
    is_of_kyverno(object) && object["kind"].as_str().and_then(Family::of_kind).is_some()
}

impl ChangeFlags {
    /// Less the files that only a tool reads, such as a kustomization.
    pub fn read(&self) -> Result<Vec<Document>> {
        let mut documents = self.files.read()?;
        documents.retain(|document| !document.object["apiVersion"].to_string().contains("kustomize.config.k8s.io/"));
        for document in &documents {
            if let Some(problem) = misspelt_header(&document.object, documents.iter().map(|other| &other.object)) {
                bail!("{}: {problem}", document.locate(&problem));
            }
        }
        ensure!(self.prune || !documents.is_empty(), "the files hold no object: pass a policy with -f");
        Ok(documents)
    }

    /// Puts the change into the dry run.
    pub async fn propose(
        &self,
        documents: Vec<Document>,
        session: &Session,
        inspection: &Inspection,
        findings: &mut Findings,
    ) -> Result<Change> {
        let (catalog, mut objects, mut placed) = (inspection.catalog(), BTreeMap::new(), Vec::new());
        for mut document in documents {
            let [api_version, kind] = ["apiVersion", "kind"].map(|field| document.object[field].as_str());
            let kind = match catalog.target(api_version.unwrap_or_default(), kind.unwrap_or_default()) {
                Ok(kind) => kind,
                Err(why) if is_policy(&document.object) => {
                    bail!("{}: {}", document.file, why.in_full())
                }
                Err(why) => {
                    findings.not_checked(None, format!("{} is left out: {}", document.file, why.in_full()));
                    continue;
                }
            };
            place(&mut document.object, kind.namespaced, session.namespace());
            let key = ObjectKey::new(&kind, document.object.meta("namespace"), document.object.meta("name"));
            ensure!(is_path_segment(&key.name), "{}: metadata.name: give the {} a name", document.file, kind.kind);
            objects.insert(key.clone(), Some(document.object.clone()).filter(|_| !self.delete));
            placed.push((key, document));
        }
        if self.prune {
            let pruned = self.pruned(&objects, session, inspection).await?;
            objects.extend(pruned.into_iter().map(|key| (key, None)));
        }
        let proposals = objects.iter().map(|(key, object)| Proposal { key: key.clone(), object: object.clone() });
        let proposed = inspection.propose(proposals.collect()).await?;
        for key in objects.keys().filter(|key| self.delete && !proposed.changed.contains_key(key)) {
            let is_policy = Proposal { key: key.clone(), object: None }.is_policy();
            ensure!(!is_policy, "policy {} is not in the cluster, so it cannot be deleted", PolicyId::of(key));
        }
        let crds = Crds::default();
        for (key, document) in placed.iter().filter(|(key, _)| !self.delete && proposed.changed.contains_key(key)) {
            check(document, key, &crds, inspection, findings)?;
        }
        for (key, error) in proposed.unread {
            findings.cannot_tell(None, format!("{key} is left out: {error}"));
        }
        Ok(Change { objects, altered: proposed.changed })
    }

    async fn pruned(
        &self,
        kept: &BTreeMap<ObjectKey, Option<Value>>,
        session: &Session,
        inspection: &Inspection,
    ) -> Result<Vec<ObjectKey>> {
        let policies = Family::ALL.into_iter().flat_map(|family| [family.resource(false), family.resource(true)]);
        let (catalog, mut pruned) = (inspection.catalog(), Vec::new());
        for kind in policies.chain([&*well_known::EXCEPTION, &*well_known::CEL_EXCEPTION]) {
            let Some(kind) = catalog.current(kind) else { continue };
            let of_kind = kept.keys().filter(|key| key.resource.is(&kind.group, &kind.kind));
            let places: BTreeSet<&str> = if kind.namespaced && self.selector.is_none() {
                of_kind.map(|key| &*key.namespace).collect()
            } else {
                [""].into()
            };
            for place in places {
                let selection = Selection::all(kind).within(place).labelled(self.selector.clone().unwrap_or_default());
                let found =
                    session.client.read(&selection).await.with_context(|| format!("cannot list {selection}"))?;
                // A policy that another policy generates was never in the files.
                let applied = found.iter().filter(|raw| raw.label(labels::POLICY_NAME).is_none());
                pruned.extend(applied.map(|raw| ObjectKey::new(kind, raw.namespace(), raw.name())));
            }
        }
        pruned.retain(|key| !kept.contains_key(key));
        Ok(pruned)
    }
}

/// A file that the server would refuse, or that cannot be compiled, is an error with its line, which the dry run would not know.
fn check(
    document: &Document,
    key: &ObjectKey,
    crds: &Crds,
    inspection: &Inspection,
    findings: &mut Findings,
) -> Result<()> {
    let object = &document.object;
    if let Some(problem) =
        crds.validate(object).filter(|_| is_of_kyverno(object)).and_then(|all| all.into_iter().next())
    {
        bail!("{}: {key}: {problem}", document.locate(&problem));
    }
    if is_policy(object) {
        if let Err(problem) = policy::compile(object) {
            bail!("{}: policy {}: {problem}", document.locate(&problem), PolicyId::of(key));
        }
    } else if is_of_kyverno(object) && key.resource.kind == well_known::EXCEPTION.kind {
        if let Err(problem) = Exception::compile(object) {
            bail!("{}: {key}: {problem}", document.locate(&problem));
        }
        if !inspection.counts_exception(key) {
            findings.warn(None, format!("{key} has no effect: --exception-namespace does not name its namespace"));
        }
    }
    Ok(())
}
