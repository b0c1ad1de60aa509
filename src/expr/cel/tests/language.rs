use serde_json::json;

use super::{CLUSTER, TestHost, check_fails, check_true, evaluate};
use crate::expr::cel::{Activation, Program, Variables};

#[test]
fn operators() {
    check_true(&[
        "1 + 2 * 3 - 8 / 4 % 3 == 5 && -7 / 2 == -3 && -7 % 2 == -1 && -(1) == -1",
        "2u * 3u == 6u && 1.5 + 1.0 == 2.5 && 1.0 / 0.0 > 1e300",
        "object.spec.replicas + 1 == 3 && type(object.spec.replicas) == int && type(object.spec.ratio) == double",
        "1 == 1.0 && 1u == 1 && 1 < 1.5 && 2u >= 2.0 && 9007199254740993 > 9007199254740992.0",
        "'a' + \"b\" == 'ab' && b'a' + b'\\xff' == b'a\\377' && r'\\n'.size() == 2 && '''a'b''' == \"a'b\"",
        "[1] + ['a'] == [1.0, 'a'] && {'a': 1, 'b': 2} == {'b': 2, 'a': 1} && [1] != [1, 2] && 1 != 'a'",
        "'a' < 'b' && false < true && !(1 > 2) && null == null && oldObject == null && object != null",
        "2 in [1, 2] && 'app' in object.metadata.labels && !('z' in {'a': 1}) && 1.0 in {1: 'a'}",
        "(true ? 1 : 1 / 0) == 1 && (false ? 1 : false ? 2 : 3) == 3 // a comment",
        "0.0 / 0.0 != 0.0 / 0.0 && !(0.0 / 0.0 in {1: 1})",
    ]);
    check_fails(&[
        ("9223372036854775807 + 1", "out of range"),
        ("-9223372036854775808 / -1", "out of range"),
        ("0u - 1u", "out of range"),
        ("1 % 0", "division by zero"),
        ("1 + 1.0", "no such overload: int + double"),
        ("object.data.password < 1", "no such overload: string < int"),
        ("!object.data.password", "must be a bool"),
        ("{1.5: 1}", "a map key cannot be of type double"),
    ]);
}

#[test]
fn logic_absorbs_errors_from_either_side() {
    check_true(&[
        "1 / 0 == 1 || true",
        "true || object.x",
        "!(object.x && false)",
        "[0, 1].exists(n, 1 / n == 1)",
        "![0, 2].all(n, 1 / n == 1)",
    ]);
    check_fails(&[
        ("object.x || false", "no such key: object.x"),
        ("true && object.x", "no such key"),
        ("[0, 1].all(n, 1 / n == 1)", "division by zero"),
        ("[0, 1].exists_one(n, 1 / n == 1)", "division by zero"),
    ]);
}

#[test]
fn selection_and_optionals() {
    check_true(&[
        "object.metadata.namespace == 'shop' && object['metadata'].labels['x/y'] == object.metadata.labels.`x/y`",
        "object.spec.ports[1].name == 'tls' && object.metadata.labels['a' + 'pp'] == 'a' && {1: 'a'}[1u] == 'a'",
        "has(object.spec.nothing) && !has(object.status) && !has(oldObject.spec) && !has(object.spec.ports[0].name)",
        "has(object.?spec.replicas) && !has(object.?status.phase)",
        "object.?status.phase.orValue('none') == 'none' && object.?metadata.name.value() == 'web'",
        "object.metadata.?annotations['a'].orValue('x') == 'x' && object.metadata.labels[?'app'].hasValue()",
        "object.spec.?ports[0].port == optional.of(80) && !object.spec.ports[?5].port.hasValue()",
        "object.metadata.name.orValue('x') == 'web' && optional.of(1).orValue(1 / 0) == 1",
        "optional.none().or(optional.of(2)).value() == 2 && !optional.ofNonZeroValue('').hasValue()",
        "[?object.?status, ?optional.of(1)] == [1] && {?'a': object.?status, 'b': 1} == {'b': 1}",
        "optional.of(1).optMap(n, n + 1).value() == 2 && !optional.of({}).optFlatMap(m, m.?a).hasValue()",
        "optional.unwrap([optional.none(), optional.of(1)]) == [optional.of(1)].unwrapOpt()",
    ]);
    check_fails(&[
        ("object.metadata.labels.team", "no such key: object.metadata.labels.team"),
        ("has(object.status.phase)", "no such key: object.status"),
        ("oldObject.spec", "cannot select oldObject.spec"),
        ("object.metadata.labels[object.data.password]", "no such key"),
        ("[1][1]", "out of range"),
        ("[1][-1]", "out of range"),
        ("optional.none().value()", "has no value"),
    ]);
}

#[test]
fn macros() {
    check_true(&[
        "[1, 2, 3].map(n, n * 2) == [2, 4, 6] && [1, 2, 3].map(n, n > 1, -n) == [-2, -3]",
        "[1, 2, 3].filter(n, n != 2) == [1, 3] && [1, 2].exists_one(n, n == 1) && ![1, 1].existsOne(n, n == 1)",
        "{'b': 1, 'c': 2, 'a': 3}.map(k, k) == ['a', 'b', 'c'] && [].all(n, false)",
        "[[1], [2]].map(n, n.map(n, n + 1)) == [[2], [3]] && [1].all(object, object == 1)",
        "['a'].all(i, v, i == 0 && v == 'a') && {'a': 1}.exists(k, v, k == 'a' && v == 1)",
        "[5, 6].transformList(i, v, i > 0, i + v) == [7] && {'a': 1}.transformMap(k, v, v + 1) == {'a': 2}",
        "{'a': 'b'}.transformMapEntry(k, v, {v: k}) == {'b': 'a'}",
        "cel.bind(x, 2, cel.bind(y, x + 1, x * y)) == 6",
        "['nginx'].all(image, image.startsWith('n') && image(image).tag() == 'latest')",
    ]);
    check_fails(&[
        ("[1, 2].transformMapEntry(i, v, {'a': v})", "same key twice"),
        ("(1).map(n, n)", "a list or a map"),
    ]);
}

#[test]
fn conversions() {
    check_true(&[
        "int('-12') == -12 && int(2.9) == 2 && uint(3) == 3u && double('1.5') == 1.5 && bool('true')",
        "string(1) + string(2u) + string(1.5) + string(true) + string(b'x') == '121.5truex' && string(1e6) == '1e+06'",
        "size('\u{e9}') == 1 && size(bytes('\u{e9}')) == 2 && {'a': 1}.size() == 1 && dyn(1) == 1",
        "type('') == string && type(null) == null_type && type(type(1)) == type && type([]) != map",
        "type(duration('1s')) == google.protobuf.Duration",
    ]);
    check_fails(&[
        ("int(object.data.password)", "int(): argument 1 is not a whole number"),
        ("uint(-1)", "out of range"),
        ("int(1e99)", "out of range"),
        ("string(b'\\xff')", "UTF-8"),
    ]);
}

#[test]
fn results_are_json() {
    let cases = [
        ("Object{spec: Object.spec{replicas: 2.0, ?x: object.?status}}", json!({"spec": {"replicas": 2}})),
        (
            "[JSONPatch{op: 'add', path: '/a', value: {'b': null}}]",
            json!([{"op": "add", "path": "/a", "value": {"b": null}}]),
        ),
        ("{'a': 1, 'a': dyn('b')}", json!({"a": "b"})),
        (
            "[b'hi', duration('1m'), timestamp(0), quantity('1024Mi')]",
            json!(["aGk=", "60s", "1970-01-01T00:00:00Z", "1Gi"]),
        ),
        ("[object.?status, object.?spec.ratio]", json!([null, 0.5])),
    ];
    for (text, expected) in cases {
        assert_eq!(evaluate(text), Ok(Some(expected)), "{text}");
    }
    check_fails(&[("{1: 1}", "cannot be written as JSON"), ("1.0 / 0.0", "not finite")]);
}

#[test]
fn variables_are_lazy_cached_and_keep_their_types() {
    let entries = [
        ("broken", "object.x"),
        ("source", "resource.Get('v1', 'secrets', 'ns', 'a')"),
        ("span", "duration('1h')"),
        ("longer", "variables.span + variables['span']"),
    ];
    let variables = Variables::compile(&entries, CLUSTER).unwrap();
    let host = TestHost::default();
    let activation = Activation::new(&variables, &host);
    let holds = |text| activation.holds(&Program::compile(text, &variables, CLUSTER).unwrap());
    assert_eq!(
        holds("variables.longer.getHours() == 2 && has(variables.broken) && variables.?span.hasValue()"),
        Ok(true)
    );
    assert!(host.roots_asked.borrow().is_empty() && host.found.borrow().is_empty());
    assert_eq!(holds("variables.source == variables.source"), Ok(true));
    assert_eq!(holds("variables.source.kind == object.metadata.name"), Ok(false));
    assert_eq!(holds("variables.broken").unwrap_err().to_string(), "variables.broken: no such key: object.x");
    assert!(holds("1").is_err());
    assert_eq!((host.found.borrow().len(), host.roots_asked.borrow().len()), (1, 1));
}
