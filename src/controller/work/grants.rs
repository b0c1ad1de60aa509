//! Finds out soon that a missing right has been granted, which no watch shows.
//!
//! A refused write backs off for up to five minutes. So one write for each missing right is tried more often than that,
//! and when any of them goes through, the policy's others follow at once.

use super::{routing, state::Work};
use crate::controller::{context::Context, generate, mutate, queue::Alarm};

pub fn look_for(work: &mut Work, cx: &mut Context, alarm: &mut Alarm) {
    for policy in cx.reports.failures.take_granted(alarm) {
        routing::retry_now(work, cx, &policy);
    }
    for (item, object) in cx.reports.failures.take_denials_to_try(alarm) {
        match object {
            _ if cx.policies.patches(&item.rule) => mutate::triggers::retry_item(&mut work.mutator, &item),
            Some(key) => generate::turns::retry_downstream(&mut work.generator, &key),
            // A lookup that is denied is asked about again by its own watch.
            None => {}
        }
    }
}
