use super::schemas::widgets;
use super::{FAILS, SAME, Schemas, Shape, check, shape};
use crate::patch::apply_configuration;

#[test]
#[rustfmt::skip]
fn merges_by_the_schema() {
    let schemas = widgets();
    check(&[
        ("{ports: [{port: 1, protocol: TCP}, {port: 2}]}", "{ports: [{port: 3}, {port: 1, name: a}]}", "{ports: [{port: 1, protocol: TCP, name: a}, {port: 2}, {port: 3}]}"),
        ("{tags: [a, b]}", "{tags: [c, a]}", "{tags: [a, b, c]}"),
        ("{tags: [a], free: {a: 1}}", "{tags: [], free: {a: null}}", SAME),
        ("{}", "{free: {b: [1]}, open: {b: 1}, children: {a: {}}}", "{free: {b: [1]}, open: {b: 1}, children: {a: {}}}"),
        ("{}", "{ports: [{name: a}]}", FAILS),
        ("{}", "{prots: []}", FAILS),
        ("{}", "{ports: [{port: 1, nmae: a}]}", FAILS),
        ("{}", "{args: [a]}", FAILS),
        ("{}", "{containers: [{name: a}]}", FAILS),
        ("{}", "{selector: {a: b}}", FAILS),
        ("{}", "{target: {port: 1}}", FAILS),
        ("{tags: [a]}", "{tags: a}", FAILS),
        ("{}", "[]", FAILS),
    ], |target, new| apply_configuration(target, new, shape(&schemas, "example.com/v1", "Widget"), false));
}

#[test]
#[rustfmt::skip]
fn sets_atomic_values_whole_when_allowed() {
    let schemas = widgets();
    check(&[
        ("{args: [a], selector: {a: b}}", "{args: [b], selector: {c: d}}", "{args: [b], selector: {c: d}}"),
        ("{target: {port: 1, name: a}}", "{target: {port: 2}}", "{target: {port: 2}}"),
        ("{}", "{containers: [{nmae: a}]}", FAILS),
    ], |target, new| apply_configuration(target, new, shape(&schemas, "example.com/v1", "Widget"), true));
}

#[test]
#[rustfmt::skip]
fn without_a_schema_no_field_is_unknown() {
    let schemas = Schemas::built_in();
    check(&[
        ("{containers: [{name: a}]}", "{containers: [{name: b}], other: 1}", "{containers: [{name: a}, {name: b}], other: 1}"),
        ("{}", "{containers: [{name: a, args: [b]}]}", FAILS),
    ], |target, new| apply_configuration(target, new, shape(&schemas, "v1", "Pod"), false));
    check(&[("{l: [a]}", "{l: [b]}", "{l: [b]}")], |target, new| apply_configuration(target, new, Shape::UNKNOWN, false));
}
