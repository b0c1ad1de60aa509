//! Lookups for a caller that can wait: evaluate, fetch what was asked for, and evaluate again.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use parking_lot::Mutex;
use serde_json::Value;

use super::lookup::{LookupMemory, Lookups, Read, Unavailable, parse_found};
use crate::{
    api::{
        resource::{ObjectKey, Resource},
        selection::Selection,
    },
    message::draft,
    patch::Schemas,
    policy::access::exposure::Exposure,
};

/// Each lookup can cost another evaluation.
const MAX_ANSWERS: usize = 1_000;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Question {
    Live(Read),
    /// Its answer may come from a cache.
    Cached(Read),
    Schemas(Arc<Resource>),
}

pub enum Answer {
    /// Each value as JSON. Many jobs may share it, and only the one that is being evaluated has it parsed.
    Found(Arc<dyn AsRef<[Box<str>]> + Send + Sync>),
    Schemas(Arc<Schemas>),
}

#[derive(Default)]
pub struct Answers {
    known: HashMap<Question, Result<Answer, Unavailable>>,
    memory: LookupMemory,
    steps: AtomicUsize,
    exposure: Exposure,
    open: Mutex<Option<Question>>,
}

impl Answers {
    /// The first thing that the last evaluation had to do without. What it asked later may rest on a wrong guess.
    pub fn take_question(&mut self) -> Option<Question> {
        self.open.get_mut().take()
    }

    pub fn add(&mut self, question: Question, answer: Result<Answer, Unavailable>) {
        let answer = answer.and_then(|answer| self.inspect(&question, &answer).map(|()| answer));
        self.known.insert(question, answer);
    }

    /// Counts the memory that an evaluation will need for it, and notes what a message must hide of it.
    fn inspect(&mut self, question: &Question, answer: &Answer) -> Result<(), Unavailable> {
        if let (Question::Live(read) | Question::Cached(read), Answer::Found(found)) = (question, answer) {
            for json in (**found).as_ref() {
                self.exposure.note_found(read, &[self.memory.parse(json)?]);
            }
        }
        Ok(())
    }

    /// Drops what may be out of date. A POST may have had an effect, so it is not made again.
    pub fn forget_reads(&mut self) {
        let crowded = self.known.len() > MAX_ANSWERS / 2;
        self.known.retain(|question, _| match question {
            Question::Live(Read::Call(call)) => call.body.is_some() && !crowded,
            Question::Live(Read::Objects(_)) | Question::Cached(_) => false,
            Question::Schemas(_) => true,
        });
        self.memory = LookupMemory::default();
        self.exposure.forget_names();
    }

    /// Lets one target's lookups go before they count against the next one's limits.
    pub fn make_room(&mut self) {
        if self.known.len() > MAX_ANSWERS / 4 || self.memory.is_crowded() {
            self.forget_reads();
        }
    }

    /// The objects that were looked up by name, and not found.
    pub fn absent(&self) -> impl Iterator<Item = ObjectKey> {
        self.known.iter().filter_map(|entry| match entry {
            (Question::Live(Read::Objects(selection)), Ok(Answer::Found(found))) if (**found).as_ref().is_empty() => {
                selection.key()
            }
            _ => None,
        })
    }

    /// The objects that have been looked up.
    pub fn selections(&self) -> impl Iterator<Item = &Selection> {
        self.known.keys().filter_map(|question| match question {
            Question::Live(Read::Objects(selection)) => Some(selection),
            _ => None,
        })
    }

    /// What the evaluations since the last call have cost.
    pub fn take_steps(&mut self) -> usize {
        std::mem::take(self.steps.get_mut())
    }

    pub fn exposure(&self) -> &Exposure {
        &self.exposure
    }

    fn ask(&self, question: Question) -> Result<&Answer, Unavailable> {
        if let Some(answer) = self.known.get(&question) {
            return answer.as_ref().map_err(Clone::clone);
        }
        self.memory.check_room_for("")?;
        if self.known.len() >= MAX_ANSWERS {
            return Err(Unavailable::Failed(draft!["it makes more than ", MAX_ANSWERS, " lookups: read less"]));
        }
        self.open.lock().get_or_insert(question);
        Err(Unavailable::Pending)
    }

    fn found(&self, question: Question) -> Result<Vec<Value>, Unavailable> {
        match self.ask(question)? {
            Answer::Found(found) => (**found).as_ref().iter().map(|json| parse_found(json)).collect(),
            Answer::Schemas(_) => Ok(Vec::new()),
        }
    }
}

impl Lookups for Answers {
    fn note_evaluation(&self, steps: usize) {
        self.steps.fetch_add(steps + self.memory.steps(), Ordering::Relaxed);
    }

    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.found(Question::Live(read.clone()))
    }

    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.found(Question::Cached(read.clone()))
    }

    fn schemas(&self, resource: &Arc<Resource>) -> Result<Arc<Schemas>, Unavailable> {
        match self.ask(Question::Schemas(resource.clone()))? {
            Answer::Schemas(schemas) => Ok(schemas.clone()),
            Answer::Found(_) => Ok(Arc::default()),
        }
    }
}
