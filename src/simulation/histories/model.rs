//! What the policies want of the cluster as it stands. It shares no code with the controller.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::policies::{
    Body, Condition, EXCLUDED_TEAM, HUB, JOURNAL, Language, PolicyName, PolicySpec, RuleSpec, SETTINGS, SOURCE, SPEC,
    Select, Target, TriggerKind, WIDGET_GROUPS,
};
use crate::simulation::server::{Key, Object, REVOCATION, Store};

const CRDS: &str = "customresourcedefinitions.apiextensions.k8s.io";
const WIDGETS: [&str; 2] = ["widgets.a.example", "widgets.b.example"];

/// An object's data, decoded and without its password.
pub type Content = BTreeMap<String, String>;

pub struct Policy {
    pub name: PolicyName,
    pub spec: PolicySpec,
    pub object: Arc<Object>,
}

impl Policy {
    pub fn read(object: &Arc<Object>) -> Option<Self> {
        let (name, spec) = serde_json::from_str(object.value["metadata"]["annotations"][SPEC].as_str()?).ok()?;
        Some(Self { name, spec, object: object.clone() })
    }

    pub fn is_suspended(&self) -> bool {
        self.object.value["metadata"]["annotations"]["offshoot.dev/suspend"] == "true"
    }

    pub fn rule(&self, name: &str) -> Option<&RuleSpec> {
        self.spec.rules.iter().find(|rule| rule.name == name)
    }

    pub fn lacks_a_kind(&self, store: &Store) -> bool {
        self.spec.rules.iter().any(|rule| rule.trigger == TriggerKind::Widget)
            && !WIDGETS.iter().any(|resource| is_served(store, resource))
    }

    /// Whether the controller can be expected to act for it.
    pub fn is_active(&self, store: &Store) -> bool {
        !self.spec.is_invalid
            && !self.is_suspended()
            && !self.lacks_a_kind(store)
            && !has_lost_rights(&self.name, store)
    }
}

pub fn has_lost_rights(policy: &PolicyName, store: &Store) -> bool {
    policy.acts_as_account() && store.find("configmaps", &policy.namespace, REVOCATION).is_some()
}

#[derive(Debug, Clone, PartialEq)]
pub enum Outcome {
    Wants(Content),
    /// The rule does not apply.
    Skips,
    Fails,
    LacksSource,
    Excepted,
    /// It looks for an object that may or may not count as its own.
    Unsure,
}

/// A rule and a trigger of its kind.
#[derive(Clone)]
pub struct Item {
    pub policy: Arc<Policy>,
    place: usize,
    pub trigger: Arc<Object>,
    /// The downstream, or the target of the patch.
    pub key: Key,
    pub is_selected: bool,
    pub outcome: Outcome,
}

impl Item {
    pub fn new(policy: &Arc<Policy>, place: usize, trigger: &Arc<Object>, store: &Store) -> Self {
        let (rule, team) = (&policy.spec.rules[place], team_of(trigger));
        let Target { per_trigger, in_hub, .. } = rule.target;
        let name = match (rule.patches(), per_trigger) {
            (true, _) => JOURNAL.into(),
            (false, true) => format!("{}-{}", rule.target.stem(), trigger.key.name),
            (false, false) => rule.target.stem().into(),
        };
        let key = Key::new(rule.target.resource(), if in_hub { HUB } else { team }, &name);
        let is_on = |object: &Arc<Object>| object.label("on").is_some();
        let is_selected = !(rule.excludes_team && team == EXCLUDED_TEAM)
            && match rule.select {
                Select::All => true,
                Select::Labelled => is_on(trigger),
                Select::Unlabelled => !is_on(trigger),
                Select::NamespaceLabelled => store.find("namespaces", "", team).is_some_and(is_on),
                Select::Mistyped => false,
            };
        let mut item =
            Self { policy: policy.clone(), place, trigger: trigger.clone(), key, is_selected, outcome: Outcome::Skips };
        item.outcome = item.evaluate(store);
        let mut exceptions = store.all(policy.name.exception_resource());
        // A MutatingPolicy's exceptions are for its targets, which it has only once its conditions hold.
        if exceptions.any(|exception| exception.key.name == policy.name.exception_name(team))
            && (policy.name.language != Language::Mutating || item.wants())
        {
            item.outcome = Outcome::Excepted;
        }
        item
    }

    pub fn rule(&self) -> &RuleSpec {
        &self.policy.spec.rules[self.place]
    }

    pub fn wants(&self) -> bool {
        matches!(self.outcome, Outcome::Wants(_))
    }

    fn evaluate(&self, store: &Store) -> Outcome {
        let (rule, policy, team) = (self.rule(), &self.policy.name, team_of(&self.trigger));
        let setting =
            |name: &str| store.find("configmaps", team, SETTINGS).map(|found| content_of(found)[name].clone());
        match rule.condition {
            _ if !self.is_selected => return Outcome::Skips,
            Condition::Always => {}
            Condition::Gold if self.trigger.label("gold").is_some() => {}
            Condition::Gold => return Outcome::Skips,
            Condition::Enabled => match setting("enabled") {
                Some(enabled) if enabled == "yes" => {}
                Some(_) => return Outcome::Skips,
                None => return Outcome::Fails,
            },
            Condition::UnlessExists => {
                let is_own = |found: &Arc<Object>| {
                    Maker::of(found)
                        .is_some_and(|maker| maker.is_labelled && maker.policy == *policy && maker.rule == rule.name)
                };
                if !store.get(&self.key).is_none_or(is_own) {
                    return Outcome::Unsure;
                }
            }
        }
        let escapes =
            policy.is_tenants() && policy.language == Language::Classic && self.trigger.label("away").is_some();
        let mut content = Content::from([("value".into(), format!("v{}", rule.value))]);
        match rule.body {
            Body::Patch => {}
            _ if escapes => return Outcome::Fails,
            Body::LookedUp => match setting("value") {
                Some(value) => drop(content.insert("looked".into(), value)),
                None => return Outcome::Fails,
            },
            Body::Clone => match store.find(rule.target.resource(), HUB, SOURCE) {
                Some(source) => content = content_of(source),
                None => return Outcome::LacksSource,
            },
            Body::Plain | Body::Password | Body::Immutable => {}
        }
        Outcome::Wants(content)
    }
}

/// Every item of the valid policies, but for the rules that run on a deletion.
pub fn items(policies: &BTreeMap<PolicyName, Arc<Policy>>, store: &Store) -> Vec<Item> {
    let (mut items, triggers) = (Vec::new(), triggers(store));
    let is_held = |object: &&Arc<Object>| object.is_terminating() && object.has_finalizers();
    let held: Vec<_> = candidates(store).filter(is_held).collect();
    for policy in policies.values().filter(|policy| !policy.spec.is_invalid) {
        for (place, rule) in policy.spec.rules.iter().enumerate().filter(|(_, rule)| !rule.on_delete) {
            let of_rule = triggers
                .iter()
                .chain(held.iter().filter(|_| rule.synchronize))
                .filter(|trigger| is_trigger_of(&policy.name, rule, trigger));
            items.extend(of_rule.map(|trigger| Item::new(policy, place, trigger, store)));
        }
    }
    items
}

/// Whether a rule that runs on a deletion, and so has no items, makes objects of this kind and name.
pub fn may_be_wanted_on_delete(policies: &BTreeMap<PolicyName, Arc<Policy>>, key: &Key) -> bool {
    let rules = policies.values().flat_map(|policy| &policy.spec.rules);
    rules
        .filter(|rule| rule.on_delete && !rule.patches())
        .any(|rule| rule.target.resource() == &*key.resource && key.name.starts_with(rule.target.stem()))
}

fn candidates(store: &Store) -> impl Iterator<Item = &Arc<Object>> {
    let resources =
        ["namespaces", "serviceaccounts"].into_iter().chain(WIDGETS).filter(|resource| is_served(store, resource));
    resources.flat_map(|resource| store.all(resource)).filter(|object| kind_of_trigger(&object.key).is_some())
}

pub fn triggers(store: &Store) -> Vec<&Arc<Object>> {
    candidates(store).filter(|object| !object.is_terminating()).collect()
}

pub fn is_trigger_of(policy: &PolicyName, rule: &RuleSpec, trigger: &Object) -> bool {
    kind_of_trigger(&trigger.key) == Some(rule.trigger)
        && (!policy.is_tenants() || policy.namespace == trigger.key.namespace)
}

pub fn kind_of_trigger(key: &Key) -> Option<TriggerKind> {
    match &*key.resource {
        "namespaces" if key.name.starts_with("team-") => Some(TriggerKind::Namespace),
        "serviceaccounts" => Some(TriggerKind::ServiceAccount),
        resource => WIDGETS.contains(&resource).then_some(TriggerKind::Widget),
    }
}

pub fn is_served(store: &Store, resource: &str) -> bool {
    !WIDGETS.contains(&resource) || store.find(CRDS, "", resource).is_some_and(|crd| !crd.is_terminating())
}

pub fn team_of(trigger: &Object) -> &str {
    if trigger.key.namespace.is_empty() { &trigger.key.name } else { &trigger.key.namespace }
}

pub fn is_downstream_key(key: &Key) -> bool {
    matches!(&*key.resource, "configmaps" | "secrets") && (key.name.starts_with("one") || key.name.starts_with("two"))
}

pub fn downstreams(store: &Store) -> impl Iterator<Item = &Arc<Object>> {
    store.all("configmaps").chain(store.all("secrets")).filter(|object| is_downstream_key(&object.key))
}

pub fn content_of(object: &Object) -> Content {
    let entries = object.value["data"].as_object().into_iter().flatten().filter(|(name, _)| *name != "password");
    let text = |value: &Value| match (&*object.key.resource, value.as_str().unwrap()) {
        ("secrets", encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap(),
        (_, plain) => plain.to_owned(),
    };
    entries.map(|(name, value)| (name.clone(), text(value))).collect()
}

/// Who a downstream says made it, and for what.
#[derive(Debug, Clone)]
pub struct Maker {
    pub policy: PolicyName,
    pub rule: String,
    pub trigger: Key,
    pub trigger_uid: String,
    pub is_labelled: bool,
    pub is_clone: bool,
    pub is_taken: bool,
    pub is_pinned: bool,
}

impl Maker {
    pub fn stamp_of(object: &Object) -> Option<&str> {
        object.value["metadata"]["annotations"]["offshoot.dev/stamp"].as_str()
    }

    pub fn of(object: &Object) -> Option<Self> {
        let stamp: Value = serde_json::from_str(Self::stamp_of(object)?.splitn(3, ' ').nth(2)?).ok()?;
        let text = |pointer| stamp.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
        let label = |name: &str| object.label(&format!("generate.kyverno.io/trigger-{name}")).unwrap_or_default();
        let language = if text("/rule/policy/family").is_empty() { Language::Classic } else { Language::Generating };
        let resource = match WIDGET_GROUPS.iter().position(|group| *group == label("group")) {
            Some(place) => WIDGETS[place].into(),
            None => format!("{}s", label("kind").to_lowercase()),
        };
        Some(Self {
            policy: PolicyName { language, namespace: text("/rule/policy/namespace"), name: text("/rule/policy/name") },
            rule: text("/rule/name"),
            trigger: Key::new(&resource, label("namespace"), &text("/trigger")),
            trigger_uid: label("uid").into(),
            is_labelled: !label("uid").is_empty(),
            is_clone: stamp["cloned"] == true,
            is_taken: stamp["taken"] == true,
            is_pinned: stamp["pinned"] == true,
        })
    }

    /// Whether a classic rule still has the target that the object at `key` was made from.
    pub fn has_target_of(&self, rule: &RuleSpec, key: &Key) -> bool {
        let made_from = Target {
            is_secret: *key.resource == *"secrets",
            is_second: key.name.starts_with("two"),
            per_trigger: key.name.contains('-'),
            in_hub: key.namespace == HUB,
        };
        rule.target == made_from && (rule.body == Body::Clone) == self.is_clone
    }
}
