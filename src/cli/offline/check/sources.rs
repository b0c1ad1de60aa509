//! Sources and lookups that just miss an object among the files.
//!
//! The files are seldom the whole cluster, so an object that is merely not among them proves nothing.

use crate::{
    api::{object::Object, selection::Selection},
    cli::{input::Document, offline::bundle::GivenPolicy},
    policy::{self, Problem, Read, Rule},
};

pub fn misspelt_sources(given: &GivenPolicy, rule: &Rule, reads: &[Read], objects: &[Document]) -> Vec<Problem> {
    let problem = |read: &Read| {
        let Read::Objects(selection) = read else { return None };
        let (what, written, near) = near_miss(selection, objects)?;
        let message = format!("the files have no {what} {written}, but they have {near}: did you mean that?");
        Some(Problem::at(policy::field_naming(&given.document.object, rule, written), message))
    };
    reads.iter().filter_map(problem).collect()
}

/// What sort of name is misspelt, how it is written, and the name in the files.
fn near_miss<'a>(selection: &'a Selection, documents: &'a [Document]) -> Option<(&'a str, &'a str, &'a str)> {
    let Selection { resource, namespace, name, .. } = selection;
    let objects = || documents.iter().map(|document| &document.object);
    let namespaces =
        objects().map(|object| object.meta(if object["kind"] == "Namespace" { "name" } else { "namespace" }));
    if let Some(near) = slip_of(namespace, namespaces.collect()) {
        return Some(("namespace", namespace, near));
    }
    let beside = objects().filter(|object| object["kind"] == resource.kind && object.meta("namespace") == &**namespace);
    slip_of(name, beside.map(|object| object.meta("name")).collect()).map(|near| (&*resource.kind, &**name, near))
}

/// The known name that a swapped, missing or doubled letter would turn into this one.
fn slip_of<'k>(written: &str, known: Vec<&'k str>) -> Option<&'k str> {
    if written.len() < 5 || known.contains(&written) {
        return None;
    }
    // Names such as `team-a` and `team-b`, or `cache` and `cache2`, differ on purpose.
    let is_sibling = |name: &str| {
        let digits = |text: &str| text.replace(|c: char| !c.is_ascii_digit(), "");
        strsim::hamming(name, written) == Ok(1) || digits(name) != digits(written)
    };
    known.into_iter().find(|name| strsim::osa_distance(name, written) == 1 && !is_sibling(name))
}
