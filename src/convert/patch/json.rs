//! `patchesJson6902` as a JSONPatch, which has none of its leniencies: each is written out as a test of the target.

use serde_json::Value;

use super::operations::{Operations, Phase, Place};
use crate::{
    api::{object::items, pointer},
    convert::{
        cel::Cel,
        expression::templates,
        term::Term,
        translator::{Outcome, Translator},
        types::Type,
    },
    expr::written::{self, Fragment},
    patch::written_operations,
};

pub fn operations(translator: &mut Translator<'_>, text: &str, root: &Place<'_>) -> Outcome<Operations> {
    let written =
        written_operations(text).ok().filter(|list| list.is_array() && items(list).iter().all(Value::is_object));
    let written =
        written.ok_or_else(|| translator.refusal("a whole operation is computed: write out each op and path"))?;
    let mut patch = JsonPatch { root, made: Vec::new(), changed: Vec::new(), written: Vec::new() };
    let mut all = Operations::default();
    for (index, operation) in items(&written).iter().enumerate() {
        all.append(translator.under(&format!("[{index}]"), |translator| patch.operation(translator, operation))?);
    }
    Ok(all)
}

struct JsonPatch<'r, 's> {
    root: &'r Place<'s>,
    /// The pointers of the parents that earlier operations have made sure of.
    made: Vec<Cel>,
    /// The pointers under which the target is no longer as it was, so that it cannot be tested there.
    changed: Vec<Cel>,
    /// The pointers of earlier writes, by their segments. A computed one is `None`.
    written: Vec<Vec<Option<String>>>,
}

/// A place on the way to the end of a pointer.
struct Step<'s> {
    place: Place<'s>,
    is_element: bool,
    /// `None` if it is computed.
    segment: Option<String>,
}

impl<'s> JsonPatch<'_, 's> {
    fn operation(&mut self, translator: &mut Translator<'_>, written: &Value) -> Outcome<Operations> {
        let op = written["op"].as_str().unwrap_or_default();
        let steps = translator.under("path", |translator| self.steps(translator, &written["path"]))?;
        let Some((last, parents)) = steps.split_last() else {
            return Err(translator.refusal("it replaces the whole object: give it a path"));
        };
        let is_testable = |steps: &[Step<'_>]| steps.iter().all(|step| !self.changed.contains(&step.place.pointer()));
        let (mut operations, mut test) = (Operations::default(), Cel::boolean(true));
        let (mut argument, mut emptied) = (None, None);
        match op {
            "add" | "replace" | "test" => {
                argument = Some((
                    "value",
                    translator.under("value", |translator| value(translator, &last.place, &written["value"]))?,
                ));
            }
            "copy" | "move" => {
                let from = translator.under("from", |translator| self.steps(translator, &written["from"]))?;
                argument = Some(("from", from.last().map_or(Cel::string(""), |step| step.place.pointer())));
                emptied = disturbed(&from, op).filter(|_| op == "move");
                translator.warn(format!("a {op} now fails where the parent of its path is absent"));
            }
            "remove" if is_testable(&steps) && self.made.contains(&last.place.pointer()) => {}
            "remove" if is_testable(&steps) => test = last.place.term.is_present(),
            "remove" => {
                translator.warn("after an earlier operation on the same path, a remove of what is absent now fails")
            }
            _ => return Err(translator.refusal("its op is computed: write it out")),
        }
        let segments: Vec<_> = steps.iter().map(|step| step.segment.clone()).collect();
        if op == "remove" && is_testable(&steps) && self.written.iter().any(|earlier| may_overlap(earlier, &segments)) {
            translator.warn(
                "if a computed segment gives this the path of an earlier operation, \
                 a remove of what that operation added is now skipped",
            );
        }
        self.written.extend((op != "test").then_some(segments));
        if op == "test" {
            translator.warn("a test that fails was an error, and now skips the patch silently");
        }
        if op == "add" {
            for (depth, (parent, child)) in parents.iter().zip(steps.iter().skip(1)).enumerate() {
                if parent.is_element || !is_testable(steps.get(..=depth).unwrap_or_default()) {
                    translator.warn(
                        "an add no longer makes a list element, or a parent that an earlier operation wrote or removed",
                    );
                } else if !self.made.contains(&parent.place.pointer()) {
                    operations.append(parent.place.ensure(if child.is_element { "[]" } else { "{}" }));
                    self.made.push(parent.place.pointer());
                }
            }
        }
        self.changed.extend(disturbed(&steps, op).into_iter().chain(emptied));
        operations.append(Operations::one(Phase::Edits, last.place.operation(op, argument)).only_if(&test));
        Ok(operations)
    }

    fn steps(&self, translator: &mut Translator<'_>, written: &Value) -> Outcome<Vec<Step<'s>>> {
        let (text, gaps) = templates::marked(translator, written.as_str().unwrap_or_default())?;
        if !text.is_empty() && !text.starts_with('/') {
            return Err(
                translator.refusal("the start of the pointer is computed: write it out up to the segment that varies")
            );
        }
        let mut steps: Vec<Step<'s>> = Vec::new();
        for segment in text.split('/').skip(1) {
            let parent = steps.last().map_or(self.root, |step| &step.place);
            let index = match written::fragments(segment).collect::<Vec<_>>().as_slice() {
                _ if parent.term.kind.is_map() => None,
                [Fragment::Text(text)] if text.starts_with('-') && text.parse::<i64>().is_ok() => {
                    return Err(translator
                        .refusal("a JSONPatch has no negative indices: append with -, or count from the start"));
                }
                // The place after the last element holds nothing, as an index past the end does.
                [Fragment::Text("-")] => Some(Term { value: Cel::number(i32::MAX), ..Term::text("-") }),
                [Fragment::Text(text)] => text.parse::<u32>().ok().map(|index| translator.literal(&index.into())),
                [Fragment::Gap(gap)] => {
                    gaps.get(*gap).filter(|gap| gap.kind == Type::Int).map(|gap| gap.clone().present())
                }
                _ => None,
            };
            let is_written_out = written::fragments(segment).all(|fragment| matches!(fragment, Fragment::Text(_)));
            let known = is_written_out.then(|| segment.to_owned());
            steps.push(match index.and_then(|index| Some((parent.term.item(&index.value)?, index))) {
                Some((element, index)) => Step { place: parent.element(&index, element), is_element: true, segment: known },
                None => {
                    let key = templates::unmarked(translator, &pointer::unescape(segment), &gaps)?;
                    if key.literal.is_none() && key.kind != Type::Name {
                        translator.warn("a computed segment is now escaped whole: if it is escaped already, as with ~1, remove that step");
                    }
                    Step { place: parent.field(translator, &key)?, is_element: false, segment: known }
                }
            });
        }
        Ok(steps)
    }
}

/// Whether a computed segment could make one pointer the start of the other.
fn may_overlap(one: &[Option<String>], other: &[Option<String>]) -> bool {
    let pairs = || one.iter().zip(other);
    let is_computed = |(one, other): (&Option<_>, &Option<_>)| one.is_none() || other.is_none();
    pairs().any(is_computed) && pairs().all(|pair| is_computed(pair) || pair.0 == pair.1)
}

/// The pointer under which an operation changes the target. Adding to a list or removing from it moves all its elements.
fn disturbed(steps: &[Step<'_>], op: &str) -> Option<Cel> {
    let (last, parents) = steps.split_last().filter(|_| op != "test")?;
    Some(parents.last().filter(|_| last.is_element && op != "replace").unwrap_or(last).place.pointer())
}

fn value(translator: &mut Translator<'_>, place: &Place<'_>, written: &Value) -> Outcome<Cel> {
    if written.is_null() {
        return Ok(Cel::atom("null"));
    }
    let (value, text) = (place.value(translator, written)?, written.to_string());
    // `written_operations` gives a placeholder in quotes as a call of to_string.
    let has_unquoted = text.matches("\"{{ ").count() > text.matches("\"{{ to_string(").count();
    Ok(match &place.term.kind {
        Type::Int if has_unquoted && value.kind.is_text() => {
            translator.warn("the new policy needs this text to be a decimal number, where YAML also read 0x10");
            Cel::call("int", [&value.value])
        }
        Type::Bool if has_unquoted && value.kind.is_text() => {
            translator.warn("the new policy needs this text to be true or false, where YAML also read yes and no");
            Cel::call("bool", [&value.value])
        }
        kind => {
            if has_unquoted && !kind.is_text() {
                translator.warn(
                    "a placeholder without quotes turned text such as 3 or true into that value, and now stays text",
                );
            }
            value.value
        }
    })
}
