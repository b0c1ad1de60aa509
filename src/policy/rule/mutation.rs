//! A rule's `mutate`, compiled: its targets and the patches for them.

use serde::Deserialize;
use serde_json::Value;

use crate::{
    api::policy::{Any, ContextEntry},
    expr::{Conditions, Query, Reads, Template},
    patch::{self, JsonPatchTemplate},
    policy::{
        context::{
            entry::{Entry, text_template},
            known::{Known, conditions},
        },
        document::problem::Problem,
    },
};

const MAX_FOREACH_DEPTH: usize = 8;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MutateSpec {
    #[serde(default)]
    targets: Vec<TargetSpec>,
    pub mutate_existing_on_policy_update: Option<bool>,
    #[serde(flatten)]
    patch: PatchSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct TargetSpec {
    api_version: Option<String>,
    kind: Option<String>,
    namespace: Option<String>,
    name: Option<String>,
    context: Option<Vec<ContextEntry>>,
    preconditions: Option<Any>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PatchSpec {
    patch_strategic_merge: Option<Any>,
    patches_json6902: Option<String>,
    foreach: Option<Vec<EachSpec>>,
}

#[derive(Deserialize)]
struct EachSpec {
    list: Option<String>,
    order: Option<Order>,
    context: Option<Vec<ContextEntry>>,
    preconditions: Option<Any>,
    #[serde(flatten)]
    patch: PatchSpec,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
enum Order {
    Ascending,
    Descending,
}

#[derive(Debug)]
pub struct Mutation {
    pub targets: Vec<TargetEntry>,
    pub patch: Patch,
}

#[derive(Debug)]
pub struct TargetEntry {
    pub field: String,
    pub api_version: Template,
    pub kind: Template,
    pub namespace: Template,
    pub name: Template,
    pub selector: Template,
    pub context: Vec<Entry>,
    pub preconditions: Conditions,
}

#[derive(Debug)]
pub enum Patch {
    Strategic(Template),
    Json(JsonPatchTemplate),
    Each(Vec<EachPatch>),
}

#[derive(Debug)]
pub struct EachPatch {
    pub list: Query,
    pub descending: bool,
    pub context: Vec<Entry>,
    pub preconditions: Conditions,
    pub patch: Patch,
}

impl Mutation {
    /// `rule` is the whole rule as JSON, which `$( )` refers into.
    pub fn compile(spec: &MutateSpec, rule: &Value) -> Result<Self, Problem> {
        let target = |(index, target)| {
            let field = format!("mutate.targets[{index}]");
            TargetEntry::compile(target, rule, index, &field).map_err(|problem| problem.under(&field))
        };
        Ok(Self {
            targets: spec.targets.iter().enumerate().map(target).collect::<Result<_, _>>()?,
            patch: Patch::compile(&spec.patch, rule, &["mutate"]).map_err(|problem| problem.under("mutate"))?,
        })
    }

    /// Checks that every variable is defined where it is used, and adds what is read.
    pub fn check<'a>(&'a self, known: &Known<'a>, out: &mut Reads) -> Result<(), Problem> {
        let mut of_any_target = known.with(["target"], &[]);
        for target in &self.targets {
            let naming = [&target.api_version, &target.kind, &target.namespace, &target.name, &target.selector];
            known.check(&target.field, out, |reads| naming.iter().for_each(|template| template.reads(reads)))?;
            known.with(["target"], &target.context).check(&target.field, out, |reads| {
                target.preconditions.reads(reads);
                target.context.iter().for_each(|entry| entry.reads(reads));
            })?;
            of_any_target = of_any_target.with([], &target.context);
        }
        self.patch.check(&of_any_target, 0, out).map_err(|problem| problem.under("mutate"))
    }

    pub fn entries(&self) -> Vec<&Entry> {
        let mut entries: Vec<&Entry> = self.targets.iter().flat_map(|target| &target.context).collect();
        let mut patches = vec![&self.patch];
        while let Some(patch) = patches.pop() {
            if let Patch::Each(each) = patch {
                entries.extend(each.iter().flat_map(|each| &each.context));
                patches.extend(each.iter().map(|each| &each.patch));
            }
        }
        entries
    }
}

impl TargetEntry {
    fn compile(spec: &TargetSpec, rule: &Value, index: usize, field: &str) -> Result<Self, Problem> {
        let kind = spec.kind.as_deref().filter(|kind| !kind.is_empty());
        let selector = Template::compile_within(rule, &["mutate", "targets", &index.to_string(), "selector"]);
        Ok(Self {
            field: field.into(),
            api_version: text_template(spec.api_version.as_deref(), "apiVersion")?,
            kind: text_template(Some(kind.ok_or_else(|| Problem::at("kind", "it is required"))?), "kind")?,
            namespace: text_template(spec.namespace.as_deref(), "namespace")?,
            name: text_template(spec.name.as_deref(), "name")?,
            selector: selector.map_err(|failure| Problem::from(failure).under("selector"))?,
            context: Entry::compile_all(spec.context.as_deref())?,
            preconditions: conditions(spec.preconditions.as_ref())?,
        })
    }
}

impl Patch {
    pub const STRATEGIC: &str = "patchStrategicMerge";
    pub const JSON: &str = "patchesJson6902";

    fn compile(spec: &PatchSpec, rule: &Value, path: &[&str]) -> Result<Self, Problem> {
        let json = spec.patches_json6902.as_deref().filter(|text| !text.trim().is_empty());
        match (&spec.patch_strategic_merge, json, spec.foreach.as_deref().filter(|each| !each.is_empty())) {
            (Some(document), None, None) => {
                let compile = || -> Result<Template, Problem> {
                    patch::check_strategic(&document.0).map_err(Problem::in_written_patch)?;
                    Ok(Template::compile_patch(rule, &[path, &[Self::STRATEGIC]].concat())?)
                };
                compile().map(Self::Strategic).map_err(|problem| problem.under(Self::STRATEGIC))
            }
            (None, Some(text), None) => JsonPatchTemplate::compile(text)
                .map(Self::Json)
                .map_err(|error| Problem::in_written_patch(error).under(Self::JSON)),
            // Each level adds two steps to the path.
            (None, None, Some(_)) if path.len() > 2 * MAX_FOREACH_DEPTH => {
                Err(Problem::at("foreach", format!("it is nested more than {MAX_FOREACH_DEPTH} deep: flatten it")))
            }
            (None, None, Some(entries)) => {
                let each = |(index, entry): (usize, &EachSpec)| {
                    EachPatch::compile(entry, rule, &[path, &["foreach", &index.to_string()]].concat())
                        .map_err(|problem| problem.under(&format!("foreach[{index}]")))
                };
                entries.iter().enumerate().map(each).collect::<Result<_, _>>().map(Self::Each)
            }
            _ => Err(Problem::at("", "give exactly one of patchStrategicMerge, patchesJson6902 and foreach")),
        }
    }

    fn check<'a>(&'a self, known: &Known<'a>, depth: usize, out: &mut Reads) -> Result<(), Problem> {
        match self {
            Self::Strategic(template) => known.check(Self::STRATEGIC, out, |reads| template.reads(reads)),
            Self::Json(template) => known.check(Self::JSON, out, |reads| template.reads(reads)),
            Self::Each(entries) => entries.iter().enumerate().try_for_each(|(index, each)| {
                let (field, inside) = (format!("foreach[{index}]"), known.with_element(depth, &each.context));
                known.check(&field, out, |reads| each.list.reads(reads))?;
                inside.check(&field, out, |reads| {
                    each.preconditions.reads(reads);
                    each.context.iter().for_each(|entry| entry.reads(reads));
                })?;
                each.patch.check(&inside, depth + 1, out).map_err(|problem| problem.under(&field))
            }),
        }
    }
}

impl EachPatch {
    fn compile(spec: &EachSpec, rule: &Value, path: &[&str]) -> Result<Self, Problem> {
        let list = spec.list.as_deref().ok_or_else(|| Problem::at("list", "it is required"))?;
        let patch = Patch::compile(&spec.patch, rule, path)?;
        Ok(Self {
            list: Query::compile(list).map_err(|error| Problem::at("list", error))?,
            // A strategic merge puts new elements first, so going backwards keeps them in the list's order.
            descending: spec.order.map_or(matches!(patch, Patch::Strategic(_)), |order| order == Order::Descending),
            context: Entry::compile_all(spec.context.as_deref())?,
            preconditions: conditions(spec.preconditions.as_ref())?,
            patch,
        })
    }
}
