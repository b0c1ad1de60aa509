use super::{FAILS, SAME, check};
use crate::patch::{Strictness, json_patch};

#[test]
#[rustfmt::skip]
fn the_six_operations() {
    for strictness in [Strictness::Lenient, Strictness::Strict] {
        check(&[
            ("{a: 1}", "[{op: add, path: /a, value: null}, {op: add, path: /b~1~01, value: 2}]", "{a: null, b/~1: 2}"),
            ("{l: [a]}", "[{op: add, path: /l/0, value: b}, {op: add, path: /l/2, value: c}, {op: add, path: /l/-, value: d}]", "{l: [b, a, c, d]}"),
            ("{a: 1, l: [a, b]}", "[{op: remove, path: /a}, {op: remove, path: /l/0}]", "{l: [b]}"),
            ("{l: [a]}", "[{op: replace, path: /l/0, value: b}]", "{l: [b]}"),
            ("{l: [a, b]}", "[{op: move, from: /l/0, path: /l/1}, {op: copy, from: /l, path: /m}]", "{l: [b, a], m: [b, a]}"),
            ("{a: [{b: 1}]}", "[{op: test, path: /a, value: [{b: 1.0}]}, {op: test, path: /z, value: null}, {op: remove, path: /a}]", "{}"),
            ("{a: 1}", "[{op: replace, path: '', value: {b: 1}}]", "{b: 1}"),
            ("{a: 1}", "[]", SAME),
            ("{}", "[{op: replace, path: '', value: 1}]", FAILS),
            ("{}", "[{op: replace, path: /a, value: 1}]", FAILS),
            ("{l: [a]}", "[{op: add, path: /l/2, value: b}]", FAILS),
            ("{l: [a]}", "[{op: remove, path: /l/a}]", FAILS),
            ("{a: 1}", "[{op: add, path: /a/b, value: 1}]", FAILS),
            ("{l: [{}, {}]}", "[{op: move, from: /l/0, path: /l/0/a}]", FAILS),
            ("{}", "[{op: move, from: /a, path: /b}]", FAILS),
            ("{a: 1}", "[{op: copy, from: /a, path: /b/c}]", FAILS),
            ("{}", "[{op: add, path: /a}]", FAILS),
            ("{}", "[{op: add, path: a, value: 1}]", FAILS),
            ("{}", "[{op: put, path: /a, value: 1}]", FAILS),
            ("{}", "{op: add, path: /a, value: 1}", FAILS),
        ], |target, operations| json_patch(target, operations, strictness));
    }
}

#[test]
#[rustfmt::skip]
fn lenient_and_strict_differ() {
    for (target, patch, lenient, strict) in [
        ("{a: null}", "[{op: add, path: /a/b/c, value: 1}]", "{a: {b: {c: 1}}}", FAILS),
        ("{}", "[{op: add, path: /l/-, value: 1}]", "{l: [1]}", FAILS),
        ("{}", "[{op: add, path: /l/2, value: 1}]", "{l: [null, null, 1]}", FAILS),
        ("{l: []}", "[{op: add, path: /l/1/a, value: 1}]", "{l: [null, {a: 1}]}", FAILS),
        ("{}", "[{op: remove, path: /a/b}]", SAME, FAILS),
        ("{l: [a]}", "[{op: remove, path: /l/1}]", SAME, FAILS),
        ("{l: [a]}", "[{op: remove, path: /l/-2}]", SAME, FAILS),
        ("{l: [a, b]}", "[{op: remove, path: /l/-1}]", "{l: [a]}", FAILS),
        ("{l: [a, b]}", "[{op: replace, path: /l/-2, value: c}]", "{l: [c, b]}", FAILS),
        ("{l: [a]}", "[{op: add, path: /l/-1, value: b}]", "{l: [a, b]}", FAILS),
        ("{a: 1}", "[{op: add, path: /b, value: 1}, {op: test, path: /a, value: 2}]", FAILS, SAME),
        ("{}", "[{op: test, path: /a/b, value: null}]", FAILS, SAME),
        ("{metadata: {labels: {}}}", "[{op: add, path: /metadata/labels/a, value: 1}]", "{metadata: {labels: {a: '1'}}}", "{metadata: {labels: {a: 1}}}"),
    ] {
        check(&[(target, patch, lenient)], |target, patch| json_patch(target, patch, Strictness::Lenient));
        check(&[(target, patch, strict)], |target, patch| json_patch(target, patch, Strictness::Strict));
    }
}
