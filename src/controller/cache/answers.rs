//! Answers one evaluation's lookups from the cache, and notes what it asked for.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    sync::Arc,
};

use serde_json::Value;

use super::{
    frozen::FrozenInputs, lookups::LookupCache, permission::Permission, permissions::Permissions,
    shared_results::SharedResult,
};
use crate::{
    api::{
        identity::Uid,
        labels,
        object::{Digest, Object},
        resource::ObjectKey,
        selection::Selection,
    },
    plan,
    policy::{LookupMemory, Lookups, PolicyId, Read, RuleId, Scope, Unavailable},
};

pub struct CacheLookups<'a> {
    cache: &'a LookupCache,
    permissions: &'a Permissions,
    policy: &'a PolicyId,
    scope: &'a Scope,
    /// These stand in for what the cache has.
    frozen: Option<&'a FrozenInputs>,
    asked: RefCell<Asked>,
    /// Of the evaluation that is under way.
    memory: Cell<LookupMemory>,
    steps: Cell<usize>,
    /// Tells the rule's own downstreams, by the rule that an object's labels name.
    is_own: &'a dyn Fn(&RuleId) -> bool,
    hides_downstreams: Cell<bool>,
    downstreams: RefCell<Vec<FoundDownstream>>,
    /// The rules that the labels of all the objects found so far name.
    makers: RefCell<BTreeSet<RuleId>>,
}

/// One of the rule's own downstreams that a lookup found.
pub struct FoundDownstream {
    namespace: String,
    name: String,
    pub trigger: Uid,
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
    /// What the policy's account was refused.
    pub denied: BTreeSet<Permission>,
    /// What the API server has to be asked about.
    pub unreviewed: BTreeSet<Permission>,
}

impl<'a> CacheLookups<'a> {
    pub fn new(
        cache: &'a LookupCache,
        permissions: &'a Permissions,
        (policy, scope): (&'a PolicyId, &'a Scope),
        is_own: &'a dyn Fn(&RuleId) -> bool,
    ) -> Self {
        Self {
            cache,
            permissions,
            policy,
            scope,
            frozen: None,
            asked: RefCell::default(),
            memory: Cell::default(),
            steps: Cell::new(0),
            is_own,
            hides_downstreams: Cell::new(false),
            downstreams: RefCell::default(),
            makers: RefCell::default(),
        }
    }

    pub fn seeing(self, frozen: Option<&'a FrozenInputs>) -> Self {
        Self { frozen, ..self }
    }

    /// Whether the policy's account may have what the caches hold.
    pub fn permit(&self, wanted: Permission) -> Result<(), Unavailable> {
        self.permissions.check(self.scope, &wanted).inspect_err(|lack| {
            let Asked { denied, unreviewed, .. } = &mut *self.asked.borrow_mut();
            if *lack == Unavailable::Pending { unreviewed } else { denied }.insert(wanted);
        })
    }

    /// A call is made as the account, so the server judges that itself.
    fn permit_reading(&self, read: &Read) -> Result<(), Unavailable> {
        match read {
            Read::Objects(selection) if self.scope.account().is_some() => self.permit(Permission::to_read(selection)),
            _ => Ok(()),
        }
    }

    /// The rule's own downstreams that lookups have found since the last call.
    pub fn take_downstreams(&self) -> Vec<FoundDownstream> {
        self.downstreams.take()
    }

    /// What all the evaluations that have used it have cost.
    pub fn steps(&self) -> usize {
        self.steps.get()
    }

    pub fn take_asked(&self) -> Asked {
        self.asked.take()
    }

    /// Runs an evaluation in which lookups do not find the rule's own downstreams.
    pub fn hiding_downstreams<T>(&self, evaluate: impl FnOnce() -> T) -> T {
        self.hides_downstreams.set(true);
        let result = evaluate();
        self.hides_downstreams.set(false);

        result
    }

    fn sift_downstreams(&self, objects: &mut Vec<Value>) {
        objects.retain(|object| {
            let label = |key: &str| object["metadata"]["labels"][key].as_str();
            let Some(maker) = plan::labelled_rule(label) else { return true };
            let is_own = (self.is_own)(&maker);
            self.makers.borrow_mut().insert(maker);
            if !is_own {
                return true;
            }
            if self.hides_downstreams.get() {
                return false;
            }
            self.downstreams.borrow_mut().push(FoundDownstream {
                namespace: object.meta("namespace").into(),
                name: object.meta("name").into(),
                trigger: label(labels::TRIGGER_UID).unwrap_or_default().into(),
            });
            true
        });
    }

    fn parse(&self, json: &str) -> Result<Value, Unavailable> {
        let mut memory = self.memory.get();
        let parsed = memory.parse(json);
        self.memory.set(memory);
        parsed
    }

    /// Results are shared only among the readers of the cache itself.
    fn shareable<'r>(&self, read: &'r Read) -> Option<(&'r Selection, u64)> {
        self.cache.fixed_revision(read).filter(|_| self.frozen.is_none_or(|frozen| frozen.get(read).is_none()))
    }

    fn names_the_rule(&self, makers: &BTreeSet<RuleId>) -> bool {
        makers.iter().any(self.is_own)
    }
}

/// For a reader that has no item to be woken through, and so asks again while the answer is pending.
pub fn read_and_keep(
    cache: &mut LookupCache,
    permissions: &mut Permissions,
    (policy, scope): (&PolicyId, &Scope),
    read: &Read,
) -> Result<Vec<Value>, Unavailable> {
    if let Read::Objects(selection) = read {
        permissions.check_or_ask(scope, Permission::to_read(selection))?;
    }
    cache.keep_open(read, policy);
    CacheLookups::new(cache, permissions, (policy, scope), &|_| false).read(read)
}

impl Lookups for CacheLookups<'_> {
    fn note_evaluation(&self, steps: usize) {
        self.steps.update(|earlier| earlier + steps + self.memory.take().steps());
    }

    fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.permit_reading(read)?;
        self.asked.borrow_mut().reads.insert(read.clone());
        let frozen = self.frozen.and_then(|frozen| frozen.get(read));
        let texts = frozen.map_or_else(|| self.cache.answer(read, self.policy), Ok)?;
        let mut found = texts.into_iter().map(|json| self.parse(json)).collect::<Result<_, _>>()?;
        self.sift_downstreams(&mut found);
        // A list that no watch can follow comes as one reply, with the objects inside it.
        if matches!(read, Read::Call(_)) {
            let lists = found.iter_mut().filter_map(|reply| reply.get_mut("items")?.as_array_mut());
            lists.for_each(|items| self.sift_downstreams(items));
        }
        Ok(found)
    }

    fn shared_result(&self, read: &Read, query: Digest) -> Option<Arc<Value>> {
        let (selection, revision) = self.shareable(read)?;
        let result = self.cache.results().get(selection, query, revision)?;
        self.permit_reading(read).ok().filter(|()| !self.names_the_rule(&result.makers))?;
        self.asked.borrow_mut().reads.insert(read.clone());
        Some(result.value)
    }

    fn share_result(&self, read: &Read, query: Digest, value: &Value) {
        let makers = self.makers.borrow();
        if let Some((selection, revision)) = self.shareable(read).filter(|_| !self.names_the_rule(&makers)) {
            let result = SharedResult { revision, value: Arc::new(value.clone()), makers: Arc::new(makers.clone()) };
            self.cache.results().insert(selection, query, result);
        }
    }

    fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.permit_reading(read)?;
        self.asked.borrow_mut().kept.insert(read.clone());
        self.read(read)
    }
}
