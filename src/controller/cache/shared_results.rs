//! What queries have made of lookups that are the same for every trigger, so that each is computed once.

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use serde_json::Value;

use crate::{
    ambient::HashMap,
    api::{object::Digest, selection::Selection},
    expr,
    policy::RuleId,
};

const MAX_BYTES: usize = 8 << 20;

/// Evaluations add to it, although they only read the rest of the cache.
#[derive(Default)]
pub struct SharedResults(RefCell<Results>);

#[derive(Default)]
struct Results {
    /// By the lookup and the query.
    by_key: HashMap<(Selection, Digest), SharedResult>,
    bytes: usize,
}

#[derive(Clone)]
pub struct SharedResult {
    /// That of the lookup's watch.
    pub revision: u64,
    pub value: Arc<Value>,
    /// The rules that the objects' labels name. Such a rule has to see which of them are its downstreams.
    pub makers: Arc<BTreeSet<RuleId>>,
}

impl SharedResults {
    pub fn get(&self, selection: &Selection, query: Digest, revision: u64) -> Option<SharedResult> {
        self.0.borrow().by_key.get(&(selection.clone(), query)).filter(|result| result.revision == revision).cloned()
    }

    /// When it is full, it starts over. That is simpler than to choose, and costs each lookup one evaluation.
    pub fn insert(&self, selection: &Selection, query: Digest, result: SharedResult) {
        let Some(bytes) = expr::footprint(&result.value).ok().filter(|bytes| *bytes <= MAX_BYTES) else { return };
        let mut results = self.0.borrow_mut();
        if results.bytes + bytes > MAX_BYTES {
            *results = Results::default();
        }
        results.bytes += bytes;
        results.by_key.insert((selection.clone(), query), result);
    }

    pub fn retain(&mut self, is_current: impl Fn(&Selection, u64) -> bool) {
        let Results { by_key, bytes } = self.0.get_mut();
        by_key.retain(|(selection, _), result| is_current(selection, result.revision));
        *bytes = by_key.values().filter_map(|result| expr::footprint(&result.value).ok()).sum();
    }
}
