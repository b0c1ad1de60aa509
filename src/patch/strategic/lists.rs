//! Merges lists: by key, as sets or by replacement, and with templates in place.

use serde_json::Value;

use super::conditions::{self, ConditionOutcome};
use super::merge::Site;
use super::tree::{Directive, MapPatch, Patch, Reach};
use crate::patch::Error;
use crate::patch::keys::{Key, KeyedList, text_of};
use crate::patch::schema::Merging;

/// The elements of a patch's list by what they are for, each with its index for messages.
#[derive(Default)]
struct Roles<'l, 'p> {
    directive: Directive,
    data: Vec<(usize, &'l Patch<'p>)>,
    templates: Vec<(usize, &'l MapPatch<'p>)>,
}

impl<'l, 'p> Roles<'l, 'p> {
    fn of(items: &'l [Patch<'p>], merging: &Merging<'_>) -> Self {
        let mut roles = Self::default();
        let is_replaced = matches!(merging, Merging::Replace);
        for (index, item) in items.iter().enumerate() {
            match (item.list_directive(), item.as_map()) {
                (Some(directive), _) if !is_replaced => roles.directive = directive,
                (_, Some(map)) if map.reach == Reach::Global => {}
                (_, Some(map)) if map.reach == Reach::Local => roles.templates.push((index, map)),
                _ => roles.data.push((index, item)),
            }
        }
        // Templates edit a list in place, so with one the list is never replaced.
        if is_replaced && roles.templates.is_empty() && (items.is_empty() || !roles.data.is_empty()) {
            roles.directive = Directive::Replace;
        }
        roles
    }
}

/// Whether these elements take the place of a list that has no keys to merge by.
pub(super) fn overwrites(items: &[Patch<'_>], merging: &Merging<'_>) -> bool {
    matches!(merging, Merging::Replace) && Roles::of(items, merging).directive == Directive::Replace
}

impl Site<'_> {
    pub fn merge_list(self, old: Option<Value>, items: &[Patch<'_>]) -> Result<Option<Value>, Error> {
        self.meter.spend(1 + items.len())?;
        let merging = self.shape.merging();
        let roles = Roles::of(items, &merging);
        let (elements, if_empty) = match old {
            _ if roles.directive == Directive::Delete => return Ok(None),
            // A list that the patch empties is removed, but one that was empty stays so.
            Some(Value::Array(elements)) if !elements.is_empty() => (elements, None),
            None | Some(Value::Null | Value::Array(_)) => (Vec::new(), old),
            Some(other) if roles.data.is_empty() && !items.is_empty() => return Ok(Some(other)),
            Some(other) => return Err(Error::mismatch("a list", &other)),
        };
        if roles.directive == Directive::Replace && matches!(merging, Merging::Replace) {
            let items = roles.data.iter().map(|(_, item)| self.item().literal(item.written));
            return items.collect::<Result<_, _>>().map(Some);
        }
        let keys = match &merging {
            Merging::ByKey(keys) => keys.as_slice(),
            Merging::Replace | Merging::Unite => &[],
        };
        let merged = self.item().merge_elements(elements, &roles, keys)?;
        Ok(if merged.is_empty() { if_empty } else { Some(Value::Array(merged)) })
    }

    fn merge_elements(
        self,
        elements: Vec<Value>,
        roles: &Roles<'_, '_>,
        keys: &[Key<'_>],
    ) -> Result<Vec<Value>, Error> {
        // Every template is matched before any is written, so that none sees another's work.
        let matches = roles.templates.iter().map(|(_, template)| self.matching(&elements, template, keys));
        let matches = matches.collect::<Result<Vec<_>, _>>()?;
        let (elements, matches) =
            if roles.directive == Directive::Replace { only_matched(elements, matches) } else { (elements, matches) };
        let mut slots = KeyedList::new(elements, keys, self.meter)?;
        for ((index, template), positions) in roles.templates.iter().zip(matches) {
            for position in positions {
                let write = |old| self.write_template(old, template, keys);
                slots.edit(position, write).map_err(|error| error.under_index(*index))?;
            }
        }
        for (index, item) in &roles.data {
            self.write_data(&mut slots, item, keys).map_err(|error| error.under_index(*index))?;
        }
        let (existing, mut merged) = slots.finish();
        merged.extend(existing);
        Ok(merged)
    }

    fn write_data(self, slots: &mut KeyedList<'_>, item: &Patch<'_>, keys: &[Key<'_>]) -> Result<(), Error> {
        if keys.is_empty() {
            let value = self.literal(item.written)?;
            let first = slots.find_or_reserve(&value)?.into_iter().next();
            return first.map_or(Ok(()), |position| slots.edit(position, |old| Ok(old.or(Some(value)))));
        }
        let positions = slots.find_or_reserve(item.written)?;
        positions.into_iter().try_for_each(|position| slots.edit(position, |old| self.merge(old, item)))
    }

    fn matching(self, elements: &[Value], template: &MapPatch<'_>, keys: &[Key<'_>]) -> Result<Vec<usize>, Error> {
        self.meter.spend(elements.len() + template.fields.len())?;
        // A key that the template spells out picks the element. `name` does not, because Kyverno overwrites it.
        let spelled_out = |key: &Key<'_>| {
            let field = template.fields.iter().find(|field| field.key == key.name && !field.only_if_absent)?;
            text_of(field.patch.written).filter(|_| key.name != "name")
        };
        let wanted: Vec<_> = keys.iter().filter_map(|key| Some((key, spelled_out(key)?))).collect();
        let mut positions = Vec::new();
        for (position, element) in elements.iter().enumerate().filter(|(_, element)| element.is_object()) {
            let mut has_keys = true;
            for (key, text) in &wanted {
                let found = key.of(element);
                self.meter.scan(found.as_ref().map_or(0, String::len))?;
                has_keys &= found.as_ref() == Some(text);
            }
            if has_keys && conditions::test(template, Some(element), self.meter)? == ConditionOutcome::Holds {
                positions.push(position);
            }
        }
        Ok(positions)
    }

    /// A template never changes which element it is writing to.
    fn write_template(
        self,
        old: Option<Value>,
        template: &MapPatch<'_>,
        keys: &[Key<'_>],
    ) -> Result<Option<Value>, Error> {
        let Some(element) = old else { return Ok(None) };
        let mut fixed: Vec<&str> =
            if keys.is_empty() { vec!["name"] } else { keys.iter().map(|key| key.name).collect() };
        fixed.retain(|name| element.get(name).is_some());
        self.merge_map(Some(element), template, &fixed)
    }
}

/// Drops the elements that no template matched, and renumbers the matches.
fn only_matched(elements: Vec<Value>, mut matches: Vec<Vec<usize>>) -> (Vec<Value>, Vec<Vec<usize>>) {
    let mut kept = matches.concat();
    kept.sort_unstable();
    kept.dedup();
    for position in matches.iter_mut().flatten() {
        *position = kept.partition_point(|earlier| earlier < position);
    }
    let elements = elements.into_iter().enumerate().filter(|(position, _)| kept.binary_search(position).is_ok());
    (elements.map(|(_, element)| element).collect(), matches)
}
