//! How a rule differs from the previous revision's, which serves the namespaces that no wave has reached.

use std::sync::Arc;

use crate::{
    api::{resource::Text, selection::Selection},
    policy::{Binding, Rule},
};

#[derive(Clone, Default)]
pub enum Edit {
    #[default]
    None,
    Added,
    Changed(Arc<Rule>),
    /// No earlier rule can run in its place, so its work waits for its wave.
    Replaced,
    /// The rule is the previous revision's own.
    Removed,
}

impl PartialEq for Edit {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Changed(one), Self::Changed(other)) => Arc::ptr_eq(one, other),
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// A rule that is about to be bound.
pub struct NewRule {
    pub rule: Arc<Rule>,
    pub binding: Binding,
    pub edit: Edit,
}

/// Sets each rule's edit, and adds the rules that only the previous revision has. `previous` is `None` if there is no
/// such revision to run.
pub fn compare(rules: &mut Vec<NewRule>, previous: Option<Vec<NewRule>>) {
    let Some(mut previous) = previous else {
        return rules.iter_mut().for_each(|new| new.edit = Edit::Replaced);
    };
    for new in rules.iter_mut() {
        let old = previous.extract_if(.., |old| old.rule.id == new.rule.id).next();
        new.edit = match old {
            Some(old) if new.rule.patches() && old.rule.patches() && patch_the_same(&new.rule, &old.rule) => Edit::None,
            _ if new.rule.patches() => Edit::Replaced,
            None => Edit::Added,
            Some(old) if can_share_items(new, &old) => {
                watch_for_both(&mut new.binding, old.binding);
                Edit::Changed(old.rule)
            }
            Some(_) => Edit::Replaced,
        };
    }
    let removed = previous.into_iter().filter(|old| !old.rule.patches() && lacks_no_kind(&old.binding));
    let without_reads = |binding| Binding { reads: Vec::new(), notices: Vec::new(), ..binding };
    rules.extend(removed.map(|old| NewRule { binding: without_reads(old.binding), edit: Edit::Removed, ..old }));
}

fn patch_the_same(new: &Rule, old: &Rule) -> bool {
    let traits = |rule: &Rule| (rule.match_digest, rule.serves_existing, rule.shaping.keeps_patched);
    traits(new) == traits(old)
}

fn lacks_no_kind(binding: &Binding) -> bool {
    binding.unknown_triggers.is_empty() && binding.unknown_targets.is_empty()
}

fn is_of_one_kind(one: &Selection, other: &Selection) -> bool {
    one.resource.is(&other.resource.group, &other.resource.kind)
}

/// One item serves both rules, so they must agree on all that an item remembers of its trigger.
fn can_share_items(new: &NewRule, old: &NewRule) -> bool {
    let traits = |rule: &Rule| {
        (
            rule.patches(),
            rule.synchronize,
            rule.admission.is_some(),
            rule.reads_old_object,
            rule.matcher.runs_on_delete(),
        )
    };
    let has_other_version = |earlier: &Selection| {
        new.binding.triggers.iter().any(|own| is_of_one_kind(own, earlier) && own.resource != earlier.resource)
    };
    traits(&new.rule) == traits(&old.rule)
        && (old.rule.serves_existing || !new.rule.serves_existing)
        && !old.binding.triggers.iter().any(has_other_version)
}

/// A kind keeps one watch, because a trigger that left one of two would look gone.
fn watch_for_both(binding: &mut Binding, old: Binding) {
    for earlier in old.triggers {
        let Some(own) = binding.triggers.iter_mut().find(|own| is_of_one_kind(own, &earlier)) else {
            binding.triggers.push(earlier);
            continue;
        };
        let parts = [&mut own.namespace, &mut own.name, &mut own.labels, &mut own.fields];
        for (part, earlier) in parts.into_iter().zip([earlier.namespace, earlier.name, earlier.labels, earlier.fields])
        {
            if *part != earlier {
                *part = Text::default();
            }
        }
    }
    add_missing(&mut binding.targets, old.targets);
    add_missing(&mut binding.admitted, old.admitted);
    binding.has_open_targets |= old.has_open_targets;
}

fn add_missing<T: PartialEq>(list: &mut Vec<T>, mut more: Vec<T>) {
    more.retain(|entry| !list.contains(entry));
    list.append(&mut more);
}
