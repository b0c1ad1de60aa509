//! Notes whether a rule has had a Secret in hand, and which names it has come across that are no Secret's data.

use std::sync::Arc;

use serde_json::Value;

use super::lookup::Read;
use crate::{
    api::{
        object::{Object, items},
        resource::Resource,
    },
    message::{Secrecy, Vocabulary, Word},
};

#[derive(Default)]
pub struct Exposure {
    has_seen_a_secret: bool,
    known_words: Vec<Word>,
}

impl Exposure {
    /// For every answer to a lookup.
    pub fn note_found(&mut self, read: &Read, found: &[Value]) {
        match read {
            Read::Objects(selection) => found.iter().for_each(|object| self.note_object(&selection.resource, object)),
            Read::Call(call) if call.service.is_none() => {
                self.has_seen_a_secret |= call.yields_credentials() && !found.is_empty();
                found.iter().flat_map(|reply| items(&reply["items"])).for_each(|object| self.note_names(object));
            }
            Read::Call(_) => {}
        }
    }

    /// For an object that exists. Its name is no secret, and neither are a Secret's keys, labels and type.
    pub fn note_object(&mut self, resource: &Resource, object: &Value) {
        self.note_names(object);
        if resource.is_secret() {
            self.note_secret();
            let maps = [&object["data"], &object["metadata"]["annotations"]].into_iter().filter_map(Value::as_object);
            maps.flat_map(|map| map.keys()).for_each(|key| self.note_name(key));
            Word::collect_from(&object["metadata"]["labels"], &mut self.known_words);
            Word::collect_from(&object["type"], &mut self.known_words);
        }
    }

    fn note_names(&mut self, object: &Value) {
        self.note_name(object.meta("namespace"));
        self.note_name(object.meta("name"));
    }

    pub fn note_name(&mut self, name: &str) {
        self.known_words.extend(Word::all_in(name));
    }

    pub fn note_secret(&mut self) {
        self.has_seen_a_secret = true;
    }

    /// Bounds the memory of a long run. That a Secret was seen is never forgotten.
    pub fn forget_names(&mut self) {
        self.known_words.clear();
    }

    /// `objects` are the trigger and any target, of which all but a Secret may be quoted.
    pub fn secrecy(&self, of_policy: &Arc<Vocabulary>, objects: &[(&Resource, &Value)]) -> Secrecy {
        if !self.has_seen_a_secret && !objects.iter().any(|(resource, _)| resource.is_secret()) {
            return Secrecy::NONE;
        }
        let mut all = Self { has_seen_a_secret: true, known_words: self.known_words.clone() };
        if let Some((_, trigger)) = objects.first().filter(|(resource, _)| !resource.is_secret()) {
            Word::collect_from(trigger, &mut all.known_words);
        }
        objects.iter().for_each(|(resource, object)| all.note_object(resource, object));
        Secrecy::except(of_policy.clone(), all.known_words.into())
    }
}
