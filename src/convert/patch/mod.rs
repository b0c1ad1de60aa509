//! A mutate rule's patches, as a MutatingPolicy's `mutations`.
//!
//! A patch of labels, annotations and plain fields becomes an ApplyConfiguration, which reads like the object. Any other
//! becomes a JSONPatch, because an ApplyConfiguration removes nothing, puts new elements last, and refuses atomic fields.

mod anchors;
mod apply;
mod json;
mod operations;
mod strategic;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::operations::{Operations, Place};
use super::{
    cel::Cel,
    foreach::Header,
    layout,
    targets::Targets,
    translator::{Outcome, Translator},
};
use crate::{
    api::policy::{Any, ContextEntry},
    patch::{
        Schemas,
        tree::{Directive, MapPatch, Stage},
    },
};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WrittenPatch {
    patch_strategic_merge: Option<Any>,
    patches_json6902: Option<String>,
    foreach: Option<Vec<WrittenLoop>>,
}

#[derive(Serialize, Deserialize)]
struct WrittenLoop {
    list: String,
    order: Option<String>,
    context: Option<Vec<ContextEntry>>,
    preconditions: Option<Any>,
    #[serde(flatten)]
    patch: WrittenPatch,
}

const STRATEGIC: &str = "patchStrategicMerge";

/// What the patch's anchors ask of a target, and the mutations.
pub fn mutations<'a>(
    translator: &mut Translator<'a>,
    patch: &'a WrittenPatch,
    targets: &Targets,
) -> Outcome<(Cel, Vec<Value>)> {
    let schemas = Schemas::built_in();
    let root = Place::root(targets.object.clone(), schemas.shape(&targets.resource));
    let json_patch = |operations: Operations| json!({"patchType": "JSONPatch", "jsonPatch": {"expression": layout::expression(&operations.into_list())}});
    let (test, steps) = match (&patch.patch_strategic_merge, patch.foreach.as_deref().unwrap_or_default()) {
        (Some(written), _) => {
            let parsed = translator.under(STRATEGIC, |translator| parse(translator, &written.0))?;
            let (test, configuration) = translator.under(STRATEGIC, |translator| {
                Outcome::Ok((
                    anchors::test(translator, &parsed, &root.term)?,
                    apply::configuration(translator, &parsed, &root.term)?,
                ))
            })?;
            if let Some(configuration) = configuration {
                let expression = layout::expression(&configuration);
                return Ok((
                    test,
                    vec![json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})],
                ));
            }
            let operations =
                translator.under(STRATEGIC, |translator| strategic::write_map(translator, &parsed, &root, &[]))?;
            (test, vec![operations])
        }
        (None, []) => (Cel::boolean(true), vec![operations(translator, patch, &root)?]),
        (None, loops) => {
            if loops.len() > 1 && json!(loops).to_string().contains("target") {
                translator
                    .warn("in a later foreach entry, target is now the object as the earlier entries have left it");
            }
            (Cel::boolean(true), of_loops(translator, loops, &root)?)
        }
    };
    if steps.iter().all(Operations::is_empty) {
        return Err(translator.refusal("the patch writes nothing: remove the rule"));
    }
    Ok((test, steps.into_iter().filter(|step| !step.is_empty()).map(json_patch).collect()))
}

fn parse<'p>(translator: &Translator<'_>, written: &'p Value) -> Outcome<MapPatch<'p>> {
    let parsed = written.as_object().and_then(|map| MapPatch::parse(map, Stage::Written).ok());
    let has_computed_directive = written.to_string().contains("\"$patch\":\"{{");
    parsed.filter(|patch| patch.directive == Directive::Merge && !has_computed_directive).ok_or_else(|| {
        translator
            .refusal("the patch or a $patch in it is computed, or it replaces the whole object: write out what it sets")
    })
}

/// A patch as JSON patch operations, under the test of its own anchors.
fn operations<'a>(translator: &mut Translator<'a>, patch: &'a WrittenPatch, root: &Place<'_>) -> Outcome<Operations> {
    if let Some(written) = &patch.patch_strategic_merge {
        return translator.under(STRATEGIC, |translator| {
            let parsed = parse(translator, &written.0)?;
            let test = anchors::test(translator, &parsed, &root.term)?;
            Ok(strategic::write_map(translator, &parsed, root, &[])?.only_if(&test))
        });
    }
    match (patch.patches_json6902.as_deref().filter(|text| !text.trim().is_empty()), patch.foreach.as_deref()) {
        (Some(text), _) => translator.under("patchesJson6902", |translator| json::operations(translator, text, root)),
        (None, loops) => Ok(of_loops(translator, loops.unwrap_or_default(), root)?.into_iter().collect()),
    }
}

fn of_loops<'a>(
    translator: &mut Translator<'a>,
    loops: &'a [WrittenLoop],
    root: &Place<'_>,
) -> Outcome<Vec<Operations>> {
    let of_loop = |(index, each): (usize, &'a WrittenLoop)| {
        translator.under(&format!("foreach[{index}]"), |translator| {
            translator.warn(
                "each element's patch is now worked out from the target as it was before the first, \
                 which matters where two elements write the same field or list element",
            );
            let header = Header {
                list: &each.list,
                context: each.context.as_deref(),
                preconditions: each.preconditions.as_ref(),
                reads_index: json!(each).to_string().contains("elementIndex"),
            };
            let (elements, body) =
                header.translate(translator, |translator| operations(translator, &each.patch, root))?;
            let is_descending =
                each.order.as_deref().map_or(each.patch.patch_strategic_merge.is_some(), |order| order == "Descending");
            let list = elements.list.each("filter", &elements.variable, &elements.passes);
            let list = if is_descending { list.method("reverse", []) } else { list };
            Ok(body.for_each(&list, &elements.variable))
        })
    };
    loops.iter().enumerate().map(of_loop).collect()
}
