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
    api::raw::TooDeep,
    policy::{Lookups, PolicyId, Read, Unavailable},
};

const MAX_BYTES_PER_EVALUATION: usize = 32 << 20;

pub struct CacheLookups<'a> {
    reads: &'a Reads,
    policy: &'a PolicyId,
    asked: RefCell<Asked>,
    bytes: Cell<usize>,
}

#[derive(Default, PartialEq)]
pub struct Asked {
    pub reads: BTreeSet<Read>,
    /// Those of them that are to stay cached when the evaluation's item is done.
    pub kept: BTreeSet<Read>,
}

impl<'a> CacheLookups<'a> {
    pub fn new(reads: &'a Reads, policy: &'a PolicyId) -> Self {
        Self { reads, policy, asked: RefCell::default(), bytes: Cell::new(0) }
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
        match self.reads.answer(read, self.policy)? {
            Answer::Objects(objects) => objects.into_iter().map(|json| self.parse(json)).collect(),
            Answer::List(json) => self.parse(json),
        }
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
        CacheLookups::new(&self.reads, policy).read(read)
    }
}
