//! The variables that expressions see during one evaluation.

use std::{
    borrow::Cow,
    cell::{Cell, OnceCell, RefCell},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::entry::Entry;
use crate::{
    api::{object::Digest, resource::Resource},
    expr::{self, Budget, Insertion, Template},
    message::{Draft, draft},
    patch::Schemas,
    policy::{
        access::{
            catalog::Catalog,
            exposure::Exposure,
            lookup::{Call, Lookups, Read, Unavailable},
            scope::Scope,
        },
        document::problem::Problem,
        matching::{admission::service_account, exception::Exception, images, settings::Settings},
    },
};

/// Everything outside the rule and its trigger that an evaluation may use.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    pub catalog: &'a Catalog,
    pub scope: &'a Scope,
    pub settings: &'a Settings,
    pub exceptions: &'a [Arc<Exception>],
    pub lookups: &'a dyn Lookups,
}

/// What `random()` and `time_now()` answer from. The same entropy renders the same objects.
#[derive(Clone, Copy)]
pub struct Entropy {
    pub seed: [u8; 32],
    pub now: Timestamp,
}

/// What one evaluation shares among all its frames.
pub struct EvaluationState<'a> {
    pub environment: Environment<'a>,
    entropy: Entropy,
    budget: Budget,
    pub pending: Cell<bool>,
    pub volatile: Cell<bool>,
    pub exposure: RefCell<Exposure>,
}

impl<'a> EvaluationState<'a> {
    pub fn new(environment: Environment<'a>, entropy: Entropy) -> Self {
        let (budget, pending, volatile, exposure) = Default::default();
        Self { environment, entropy, budget, pending, volatile, exposure }
    }

    pub fn read(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.look_up(read, |read| self.environment.lookups.read(read))
    }

    /// What `keep` turns down is as good as absent: not even a message's secrecy shows that it is there.
    pub fn read_where(&self, read: &Read, keep: impl Fn(&Value) -> bool) -> Result<Vec<Value>, Unavailable> {
        self.look_up(read, |read| Ok(self.environment.lookups.read(read)?.into_iter().filter(keep).collect()))
    }

    pub fn cached(&self, read: &Read) -> Result<Vec<Value>, Unavailable> {
        self.look_up(read, |read| self.environment.lookups.cached(read))
    }

    /// Every route to data passes through here, so none can miss its account, or that it has read a Secret.
    fn look_up(
        &self,
        read: &Read,
        ask: impl FnOnce(&Read) -> Result<Vec<Value>, Unavailable>,
    ) -> Result<Vec<Value>, Unavailable> {
        let answer = match (read, self.environment.scope.account()) {
            (Read::Call(call), Some(account)) if call.service.is_none() => {
                ask(&Read::Call(Arc::new(Call { account: Some(account.clone()), ..Call::clone(call) })))
            }
            _ => ask(read),
        };
        self.noting(answer).inspect(|found| self.exposure.borrow_mut().note_found(read, found))
    }

    pub fn schemas(&self, resource: &Arc<Resource>) -> Result<Arc<Schemas>, Problem> {
        let schemas = self.noting(self.environment.lookups.schemas(resource));
        schemas.map_err(|why| Problem::at("", draft!["cannot read the schema of ", &**resource, ": ", why]))
    }

    /// Runs `search`, which makes a read and applies a query to it, unless another evaluation has done the same.
    pub fn search_once(
        &self,
        read: &Read,
        query: Digest,
        search: impl FnOnce() -> Result<Value, expr::Error>,
    ) -> Result<Value, expr::Error> {
        // A message can quote nothing of a Secret only if the evaluation has had that Secret in hand.
        if !matches!(read, Read::Objects(selection) if !selection.resource.is_secret()) {
            return search();
        }
        let Environment { lookups, settings, .. } = self.environment;
        let query = Digest::of(&(query, &settings.default_registry));
        if let Some(result) = lookups.shared_result(read, query) {
            return self.budget.copy_result(&result);
        }
        let was_volatile = self.volatile.replace(false);
        let result = search();
        if let (Ok(value), false) = (&result, self.volatile.get()) {
            lookups.share_result(read, query, value);
        }
        self.volatile.update(|is_volatile| is_volatile || was_volatile);
        result
    }

    pub fn steps(&self) -> usize {
        self.budget.steps()
    }

    pub fn charge_copy(&self, value: &Value) -> Result<(), expr::Error> {
        self.budget.charge_copy(value)
    }

    fn noting<T>(&self, answer: Result<T, Unavailable>) -> Result<T, Unavailable> {
        self.pending.set(self.pending.get() || matches!(answer, Err(Unavailable::Pending)));
        answer
    }
}

/// Every sort of evaluation ends here, so none can miss being charged to its policy.
impl Drop for EvaluationState<'_> {
    fn drop(&mut self) {
        self.environment.lookups.note_evaluation(self.budget.steps());
    }
}

/// The names of a `foreach` element and its index, innermost and by depth.
pub fn element_names(depth: usize) -> [Cow<'static, str>; 4] {
    ["element".into(), format!("element{depth}").into(), "elementIndex".into(), format!("elementIndex{depth}").into()]
}

/// The variables of a rule, of one target or of one `foreach` element. Entries load when first read.
pub struct Variables<'a> {
    pub run: &'a EvaluationState<'a>,
    parent: Option<&'a Variables<'a>>,
    given: Vec<(Cow<'static, str>, Arc<Value>)>,
    entries: &'a [Entry],
    loaded: Vec<OnceCell<Result<Arc<Value>, expr::Error>>>,
    images: OnceCell<Result<Option<Arc<Value>>, expr::Error>>,
    /// How many `foreach` lie around it.
    depth: usize,
    pub instance_id: Digest,
}

impl<'a> Variables<'a> {
    pub fn none(run: &'a EvaluationState<'a>) -> Self {
        Self::with_entries(run, &[])
    }

    fn with_entries(run: &'a EvaluationState<'a>, entries: &'a [Entry]) -> Self {
        let (given, images, instance_id) = Default::default();
        let loaded = entries.iter().map(|_| OnceCell::new()).collect();
        Self { run, parent: None, given, entries, loaded, images, depth: 0, instance_id }
    }

    pub fn of_rule(run: &'a EvaluationState<'a>, request: Arc<Value>, entries: &'a [Entry]) -> Self {
        Self { given: vec![("request".into(), request)], ..Self::with_entries(run, entries) }
    }

    pub fn of_target(parent: &'a Self, target: Value, entries: &'a [Entry], instance_id: Digest) -> Self {
        let given = vec![("target".into(), Arc::new(target))];
        Self { parent: Some(parent), given, instance_id, ..Self::with_entries(parent.run, entries) }
    }

    pub fn of_element(
        parent: &'a Self,
        element: Value,
        index: usize,
        entries: &'a [Entry],
        instance_id: Digest,
    ) -> Self {
        let (element, index) = (Arc::new(element), Arc::new(Value::from(index)));
        let given = element_names(parent.depth).into_iter().zip([element.clone(), element, index.clone(), index]);
        let (given, depth) = (given.collect(), parent.depth + 1);
        Self { parent: Some(parent), given, depth, instance_id, ..Self::with_entries(parent.run, entries) }
    }

    /// `purpose` keeps the `random()` calls of one part of a rule apart from those of another.
    pub fn frame(&'a self, purpose: &str) -> Frame<'a> {
        self.frame_before(self.entries.len(), purpose)
    }

    fn frame_before(&'a self, visible: usize, purpose: &str) -> Frame<'a> {
        Frame {
            run: self.run,
            variables: self,
            visible,
            instance_id: Digest::of(&(self.instance_id, purpose)),
            draws: Cell::new(0),
        }
    }

    fn get(&'a self, name: &str, visible: usize) -> Result<Option<Arc<Value>>, expr::Error> {
        let mut earlier = self.entries.iter().zip(&self.loaded).enumerate().take(visible).rev();
        if let Some((index, (entry, cell))) = earlier.find(|(_, (entry, _))| entry.name == name) {
            let load = || entry.load(&self.frame_before(index, &format!("context {name}"))).map(Arc::new);
            let described = |error| expr::Error::Scope(draft!["context ", Draft::words(&entry.name), ": ", error]);
            return cell.get_or_init(|| load().map_err(described)).clone().map(Some);
        }
        match (self.given.iter().find(|(given, _)| *given == name), self.parent) {
            (Some((_, value)), _) => Ok(Some(value.clone())),
            (None, Some(parent)) => parent.get(name, parent.entries.len()),
            (None, None) if let Some(given) = self.run.environment.lookups.given_variable(name) => {
                Ok(Some(Arc::new(given)))
            }
            (None, None) if name == "images" => self.images.get_or_init(|| self.load_images()).clone(),
            (None, None) if matches!(name, "serviceAccountName" | "serviceAccountNamespace") => {
                let username = self.given.first().and_then(|(_, request)| request["userInfo"]["username"].as_str());
                let (namespace, account) = service_account(username.unwrap_or_default());
                Ok(Some(Arc::new(if name == "serviceAccountName" { account } else { namespace }.into())))
            }
            (None, None) => Ok(None),
        }
    }

    fn load_images(&self) -> Result<Option<Arc<Value>>, expr::Error> {
        let Some((_, request)) = self.given.first() else { return Ok(None) };
        let images = images::of(request, &self.run.environment.settings.default_registry);
        Ok(images.map_err(expr::Error::Scope)?.map(Arc::new))
    }
}

pub struct Frame<'a> {
    pub run: &'a EvaluationState<'a>,
    variables: &'a Variables<'a>,
    /// An entry sees only those before it.
    visible: usize,
    instance_id: Digest,
    draws: Cell<u64>,
}

impl Frame<'_> {
    /// Identifies the trigger by its kind and name, which outlast a restore.
    pub fn trigger(&self) -> Digest {
        let request = self.variables.get("request", 0).ok().flatten().unwrap_or_default();
        Digest::of(&[&request["kind"]["group"], &request["kind"]["kind"], &request["namespace"], &request["name"]])
    }

    /// Renders a field that must come out as text, such as a name.
    pub fn text(&self, template: &Template) -> Result<String, Problem> {
        self.guarded_text(template, |_| Ok(()))
    }

    pub fn guarded_text(
        &self,
        template: &Template,
        guard: fn(Insertion<'_>) -> Result<(), expr::Error>,
    ) -> Result<String, Problem> {
        match template.render_guarded(self, &guard)? {
            Value::String(text) => Ok(text),
            scalar @ (Value::Number(_) | Value::Bool(_)) => Ok(scalar.to_string()),
            _ => Err(Problem::at("", "it must come out as text, and is null, a list or a map")),
        }
    }
}

impl expr::Scope for Frame<'_> {
    fn variable(&self, name: &str) -> Result<Option<Arc<Value>>, expr::Error> {
        self.variables.get(name, self.visible)
    }

    fn random_seed(&self) -> [u8; 32] {
        self.run.volatile.set(true);
        let draw = self.draws.replace(self.draws.get() + 1);
        let seeded = Sha256::new().chain_update(self.run.entropy.seed);
        seeded.chain_update(self.instance_id.0).chain_update(draw.to_be_bytes()).finalize().into()
    }

    fn now(&self) -> Timestamp {
        self.run.volatile.set(true);
        self.run.entropy.now
    }

    fn default_registry(&self) -> &str {
        &self.run.environment.settings.default_registry
    }

    fn budget(&self) -> &Budget {
        &self.run.budget
    }
}
