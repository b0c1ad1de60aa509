use serde_json::json;

use super::{CLUSTER, NAMESPACED, TestHost, check_fails, check_true, evaluate, secret};
use crate::expr::Error;
use crate::expr::cel::Lookup;

const ABSENT: &str = "resource.Get('v1', 'secrets', 'ns', 'absent')";
const PENDING: &str = "resource.Get('v1', 'secrets', 'ns', 'pending')";

fn secrets(namespace: Option<&str>, name: Option<&str>) -> Lookup {
    let (namespace, name) = (namespace.map(Into::into), name.map(Into::into));
    Lookup { api_version: "v1".into(), plural: "secrets".into(), namespace, name, ..Lookup::default() }
}

#[test]
fn lookups_reach_the_host() {
    let labelled = |lookup| Lookup { labels: [("a".into(), "b".into())].into(), ..lookup };
    let cases = [
        (CLUSTER, "resource.Get('v1', 'secrets', 'ns', 'a')", secrets(Some("ns"), Some("a"))),
        (CLUSTER, "resource.get(resource.toGVR('v1', 'Secret'), '', 'a')", secrets(Some(""), Some("a"))),
        (CLUSTER, "resource.list('v1', 'secrets', '')", secrets(Some(""), None)),
        (
            CLUSTER,
            "resource.List(resource.ToGVR('v1', 'Secret'), 'ns', {'a': 'b'})",
            labelled(Lookup { needs_namespace: true, ..secrets(Some("ns"), None) }),
        ),
        (NAMESPACED, "resource.Get('v1', 'secrets', 'a')", secrets(None, Some("a"))),
        (NAMESPACED, "resource.List('v1', 'secrets', {'a': 'b'})", labelled(secrets(None, None))),
    ];
    for (dialect, text, expected) in cases {
        let host = TestHost::default();
        host.run(&[], text, dialect).unwrap();
        assert_eq!(host.found.into_inner(), [expected], "{text}");
    }
    let list = json!({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": [secret("a"), secret("b")]});
    assert_eq!(evaluate("resource.List('v1', 'secrets', 'ns')"), Ok(Some(list)));
    check_fails(&[
        ("resource.Get('v1', 'secrets', 'ns', '')", "empty"),
        ("resource.Get('v' + '1', 'secrets', 'a')", "number"),
    ]);
}

#[test]
fn other_calls_reach_the_host() {
    check_true(&[
        "resource.Post('v1', 'reviews', {'a': 1}) == {'plural': 'reviews', 'namespace': '', 'body': {'a': 1}}",
        "resource.post('v1', 'reviews', 'ns', {}).namespace == 'ns'",
        "http.Get('echo', {'a': 'b'}) == {'headers': {'a': 'b'}, 'ca': null, 'sent': null, 'statusCode': 200}",
        "http.client('pem').post('echo', [1]) == {'headers': {}, 'ca': 'pem', 'sent': [1], 'statusCode': 200}",
        "http.get('text') == {'body': 'gone', 'statusCode': 404} && http.Get('list').body == [1]",
        "globalContext.Get('a') == ['a', ''] && globalContext.get('a', 'b') == ['a', 'b']",
    ]);
}

#[test]
fn apply_hands_over_each_object() {
    let host = TestHost::default();
    let text = "generator.Apply('to', [resource.List('v1', 'secrets', 'ns'), dyn({'kind': 'AllowList'})])";
    assert_eq!(host.run(&[], text, CLUSTER), Ok(Some(json!(true))));
    host.run(&[], "generator.apply([{'kind': 'A'}])", NAMESPACED).unwrap();
    let to = || Some("to".to_owned());
    let expected =
        [(to(), secret("a")), (to(), secret("b")), (to(), json!({"kind": "AllowList"})), (None, json!({"kind": "A"}))];
    assert_eq!(host.applied.into_inner(), expected);
    check_fails(&[
        ("generator.Apply('to', [1])", "a list of objects"),
        ("generator.Apply('to', {})", "must be a list"),
    ]);
}

#[test]
fn an_absent_source_travels_into_apply() {
    let variables = [("gone", ABSENT), ("there", "resource.Get('v1', 'secrets', 'ns', 'a')")];
    for objects in [
        "[variables.gone, variables.there]",
        "[dyn(true ? variables.gone : {})] + [variables.there]",
        "['absent', 'a'].map(name, resource.Get('v1', 'secrets', 'ns', name))",
        "[variables.gone, variables.there].map(source, dyn(source))",
        "cel.bind(source, variables.gone, [variables.there, source])",
    ] {
        let host = TestHost::default();
        assert_eq!(host.run(&variables, &format!("generator.Apply('to', {objects})"), CLUSTER), Ok(Some(json!(true))));
        assert_eq!(host.applied.into_inner(), [(Some("to".into()), secret("a"))], "{objects}");
        assert_eq!(host.absent.into_inner(), [secrets(Some("ns"), Some("absent"))], "{objects}");
    }
    assert_eq!(TestHost::default().run(&variables, "dyn(variables.gone)", CLUSTER), Ok(None));
}

#[test]
fn any_other_use_of_an_absent_source_is_an_error() {
    for usage in [
        "X.data",
        "X.?data",
        "has(X.data)",
        "X['a' + 'b']",
        "X == null",
        "X.orValue({})",
        "optional.of(X)",
        "type(X)",
        "[X]",
        "[?X]",
        "size([X])",
        "[X][0]",
        "[X] == []",
        "1 in [X]",
        "{'a': X}.size()",
        "{'a': [X]}.size()",
        "X ? 1 : 2",
        "X.map(k, k)",
        "[X].sortBy(s, 1)",
        "generator.Apply(X, [])",
        "generator.Apply('to', X)",
        "generator.Apply('to', [[X]])",
    ] {
        check_fails(&[(&usage.replace('X', ABSENT), "was not found")]);
    }
    check_true(&[&format!("has({ABSENT}.data) || true")]);
}

#[test]
fn nothing_absorbs_a_lookup_without_an_answer() {
    for usage in [
        "X || true",
        "X && false",
        "[1, 2].exists(n, n == 2 || X)",
        "[1, 2].all(n, n == 1 && X)",
        "variables.x || true",
    ] {
        let found = TestHost::default().run(&[("x", PENDING)], &usage.replace('X', PENDING), CLUSTER);
        assert_eq!(found, Err(Error::Scope("no answer yet".into())), "{usage}");
    }
}
