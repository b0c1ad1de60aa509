//! Answers one evaluation's lookups from the caches, and notes what it asked for.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    reads::{Answer, Reads},
    state::State,
};
use crate::{
    api::{labels, object::Object, raw::TooDeep, resource::ObjectKey},
    plan,
    policy::{Lookups, PolicyId, Read, RuleId, Unavailable},
};

const MAX_BYTES_PER_EVALUATION: usize = 32 << 20;

pub struct CacheLookups<'a> {
    reads: &'a Reads,
    policy: &'a PolicyId,
    asked: RefCell<Asked>,
    bytes: Cell<usize>,
    /// Tells the rule's own downstreams, by the rule that an object's labels name.
    is_own: &'a dyn Fn(&RuleId) -> bool,
    hides_downstreams: Cell<bool>,
    downstreams: RefCell<Vec<FoundDownstream>>,
}

/// One of the rule's own downstreams that a lookup found.
pub struct FoundDownstream {
    namespace: String,
    name: String,
    pub trigger_uid: String,
}

impl FoundDownstream {
    pub fn is(&self, key: &ObjectKey) -> bool {
        *self.namespace == *key.namespace && *self.name == *key.name
    }
}

#[derive(Default, PartialEq)]
pub struct Asked {
    pub reads: BTreeSet<Read>,
    /// Those of them that are to stay cached when the evaluation's item is done.
    pub kept: BTreeSet<Read>,
}

impl<'a> CacheLookups<'a> {
    pub fn new(reads: &'a Reads, policy: &'a PolicyId, is_own: &'a dyn Fn(&RuleId) -> bool) -> Self {
        let (asked, bytes, hides_downstreams, downstreams) = Default::default();
        Self { reads, policy, asked, bytes, is_own, hides_downstreams, downstreams }
    }

    /// The rule's own downstreams that lookups have found since the last call.
    pub fn take_downstreams(&self) -> Vec<FoundDownstream> {
        self.downstreams.take()
    }

    /// Runs an evaluation in which lookups do not find the rule's own downstreams.
    pub fn hiding_downstreams<T>(&self, evaluate: impl FnOnce() -> T) -> T {
        let spent = self.bytes.take();
        self.hides_downstreams.set(true);
        let result = evaluate();
        self.hides_downstreams.set(false);
        self.bytes.set(spent);
        result
    }

    fn sift_downstreams(&self, objects: &mut Vec<Value>) {
        objects.retain(|object| {
            let label = |key: &str| object["metadata"]["labels"][key].as_str();
            if !plan::labelled_rule(label).is_some_and(|rule| (self.is_own)(&rule)) {
                return true;
            }
            if !self.hides_downstreams.get() {
                self.downstreams.borrow_mut().push(FoundDownstream {
                    namespace: object.meta("namespace").into(),
                    name: object.meta("name").into(),
                    trigger_uid: label(labels::TRIGGER_UID).unwrap_or_default().into(),
                });
            }
            !self.hides_downstreams.get()
        });
    }

    pub fn take_asked(&self) -> Asked {
        self.asked.take()
    }

    fn parse<T: DeserializeOwned>(&self, json: &str) -> Result<T, Unavailable> {
        self.bytes.set(self.bytes.get() + json.len());
        if self.bytes.get() > MAX_BYTES_PER_EVALUATION {
            let limit = MAX_BYTES_PER_EVALUATION >> 20;
            return Err(Unavailable::Failed(format!("one trigger reads more than {limit} MiB: select fewer objects")));
        }
        serde_json::from_str(json).map_err(|_| Unavailable::Failed(format!("cannot read a lookup's result: {TooDeep}")))
    }
}

impl Lookups for CacheLookups<'_> {
    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.asked.borrow_mut().reads.insert(read.clone());
        let mut found = match self.reads.answer(read, self.policy)? {
            Answer::Objects(objects) => objects.into_iter().map(|json| self.parse(json)).collect::<Result<_, _>>()?,
            Answer::List(json) => self.parse(json)?,
        };
        self.sift_downstreams(&mut found);
        // A list that no watch can follow comes as one reply.
        let lists = found.iter_mut().filter_map(|reply| reply.get_mut("items")?.as_array_mut());
        lists.filter(|_| matches!(read, Read::Call(_))).for_each(|items| self.sift_downstreams(items));
        Ok(found)
    }

    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.asked.borrow_mut().kept.insert(read.clone());
        self.read(read)
    }
}

impl State {
    /// For a reader that has no item to be woken through.
    pub fn cached_answer(&mut self, read: &Read, policy: &PolicyId) -> Result<Vec<Value>, Unavailable> {
        self.reads.keep(read.clone(), policy);
        self.reads.open(read, Some(policy), &self.link);
        CacheLookups::new(&self.reads, policy, &|_| false).read(read)
    }
}
