//! Patches that take away other entries of a list than were meant.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    api::resource::Resource,
    patch::{self, Schemas},
    policy::{
        access::{catalog::Catalog, place::kinds_of, scope::Scope},
        binding::bind::literal,
        document::problem::Problem,
        rule::{
            model::{Rule, RuleAction},
            mutation::Patch,
        },
    },
};

/// `schemas_of` has nothing for a kind of which it is not known how its lists merge.
pub fn patch_traps(
    rule: &Rule,
    catalog: &Catalog,
    scope: &Scope,
    schemas_of: &dyn Fn(&Resource) -> Option<Schemas>,
) -> Vec<Problem> {
    let RuleAction::Patch(mutation) = &rule.action else { return Vec::new() };
    let kinds = mutation.targets.iter().filter_map(|target| {
        Some(kinds_of(literal(&target.api_version)?, literal(&target.kind)?, catalog, scope).ok()?.0)
    });
    let targets = kinds.flatten().filter_map(|resource| Some((schemas_of(&resource)?, resource))).collect();
    traps_of(&mutation.patch, targets)
}

/// Those of the traps that show without a schema: removals by an index that they shift themselves.
pub fn removal_traps(rule: &Rule) -> Vec<Problem> {
    let RuleAction::Patch(mutation) = &rule.action else { return Vec::new() };
    traps_of(&mutation.patch, Vec::new())
}

fn traps_of(patch: &Patch, targets: Vec<(Schemas, Arc<Resource>)>) -> Vec<Problem> {
    let mut search = Search { targets, loops: Vec::new(), found: Vec::new() };
    search.patch(patch, "mutate");
    search.found
}

struct Search {
    targets: Vec<(Schemas, Arc<Resource>)>,
    /// The field of each `foreach` entry around the patch, outermost first, and whether it runs backwards.
    loops: Vec<(String, bool)>,
    found: Vec<Problem>,
}

impl Search {
    fn patch(&mut self, patch: &Patch, field: &str) {
        let mut found = Vec::new();
        match patch {
            Patch::Strategic(_) if self.targets.is_empty() => {}
            Patch::Strategic(template) => {
                let sketch = template.sketch();
                for (schemas, resource) in &self.targets {
                    for (path, first) in patch::replaced_lists(&sketch, schemas.shape(resource)) {
                        found.push(Problem::at(format!("{field}.{}.{path}", Patch::STRATEGIC), replaces(first)));
                    }
                }
            }
            Patch::Json(template) => {
                for (depth, (field, _)) in self.loops.iter().enumerate().filter(|(_, (_, descending))| !descending) {
                    let by_depth = format!("elementIndex{depth}");
                    let innermost = if depth + 1 == self.loops.len() { "elementIndex" } else { &by_depth };
                    if template.removes_at(&[&by_depth, innermost]) {
                        let message = "each removal shifts the entries after it, so the next index names the wrong \
                                       one: set order: Descending";
                        found.push(Problem::at(field, message));
                    }
                }
            }
            Patch::Each(entries) => {
                for (index, each) in entries.iter().enumerate() {
                    let field = format!("{field}.foreach[{index}]");
                    self.loops.push((field.clone(), each.descending));
                    self.patch(&each.patch, &field);
                    self.loops.pop();
                }
            }
        }
        for problem in found {
            if !self.found.contains(&problem) {
                self.found.push(problem);
            }
        }
    }
}

fn replaces(first: &Value) -> String {
    // An element with an anchor makes the patch edit the list in place.
    let to_keep = match first.as_object().and_then(|element| element.keys().next()) {
        Some(key) => format!("add the element {{({key}): \"*\"}} to yours"),
        None => "append with patchesJson6902, under a precondition that the entry is absent".into(),
    };
    format!(
        "this list has no merge key, so the patch replaces it and the target's own entries are lost: to keep them, \
         {to_keep}; to replace it on purpose, use patchesJson6902"
    )
}
