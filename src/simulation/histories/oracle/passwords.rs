//! A generated password changes only with what it is rendered with.

use std::collections::BTreeMap;

use serde_json::Value;

use super::View;
use crate::simulation::{
    histories::{
        model::{Content, Item, Maker, content_of, may_be_wanted_on_delete},
        policies::Condition,
    },
    server::{Key, Object},
};

#[derive(Clone)]
struct Written {
    maker: Maker,
    content: Content,
    password: Value,
}

#[derive(Clone, Default)]
pub struct Passwords {
    /// By the stamp, which a restored copy has too.
    by_stamp: BTreeMap<String, Written>,
    by_key: BTreeMap<Key, Written>,
}

impl Passwords {
    /// For an object that the controller has just written.
    pub fn check(
        &mut self,
        before: Option<&Object>,
        after: &Object,
        maker: &Maker,
        view: &View<'_>,
    ) -> Result<(), String> {
        let now = Written {
            maker: maker.clone(),
            content: content_of(after),
            password: after.value["data"]["password"].clone(),
        };
        let last = self.by_key.insert(after.key.clone(), now.clone());
        // A deleted object takes its stamp along, so only a controller that has run all the while knows its password.
        let has_memory = !(view.window.is_disturbed || view.window.has_stop || view.window.has_new_input);
        // A rule that makes one unless one exists lets go of an object that has lost its labels.
        let is_kept_in_step = |item: &Item| item.rule().synchronize && item.rule().condition != Condition::UnlessExists;
        let earlier = match before {
            Some(before) => Maker::stamp_of(before).and_then(|stamp| self.by_stamp.get(stamp)),
            None => last.as_ref().filter(|last| {
                has_memory
                    && last.maker.trigger_uid == maker.trigger_uid
                    && view.items_at(&after.key).all(is_kept_in_step)
            }),
        };
        let has_no_cause = earlier.is_some_and(|earlier| {
            let is_pinned = earlier.maker.is_pinned || maker.is_pinned;
            let is_another_deletion =
                earlier.maker.trigger_uid != maker.trigger_uid && may_be_wanted_on_delete(view.policies, &after.key);
            let has_earlier_rule =
                view.policies.get(&maker.policy).is_some_and(|policy| policy.rule(&earlier.maker.rule).is_some());
            let is_another_rule =
                earlier.maker.rule != maker.rule && (has_earlier_rule || earlier.maker.trigger != maker.trigger);
            earlier.maker.policy == maker.policy
                && !is_another_deletion
                && !is_another_rule
                && earlier.content == now.content
                && !is_pinned
                && earlier.password.is_string()
                && now.password.is_string()
                && earlier.password != now.password
        });
        self.by_stamp.extend(Maker::stamp_of(after).map(|stamp| (stamp.to_owned(), now)));
        if has_no_cause { Err(format!("the password in {} changed, and nothing else did", after.key)) } else { Ok(()) }
    }
}
