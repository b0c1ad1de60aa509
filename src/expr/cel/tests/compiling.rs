use super::{CLUSTER, NAMESPACED};
use crate::expr::cel::{Dialect, Program, Variables, YamlTemplate};

fn check_refused(dialect: Dialect, cases: &[(&str, &str)]) {
    let variables = Variables::compile(&[("ns", "'default'")], dialect).unwrap();
    for (text, start) in cases {
        let message = Program::compile(text, &variables, dialect).expect_err(text).to_string();
        assert!(message.starts_with(start), "{text} gave {message}");
    }
}

#[test]
fn errors_give_position_and_cause() {
    check_refused(
        CLUSTER,
        &[
            ("", "1:1: syntax error"),
            ("object.a +\n  * 2", "2:3: syntax error"),
            ("object other", "1:8: syntax error: mismatched input 'other'"),
            ("'\u{e9}' + \u{e9}", "1:7: syntax error: unexpected character"),
            ("'open", "1:1: syntax error: unterminated string"),
            ("[1].all(x, x > 0) &&\n x", "2:2: unknown identifier x"),
            ("variables.nope", "1:11: unknown variable variables.nope"),
            ("size(variables)", "1:6: variables must be followed by a name"),
            ("1 + nope(1)", "1:5: unknown function nope()"),
            ("object.nope()", "1:8: unknown function nope()"),
            ("math.nope(1)", "1:1: unknown function math.nope()"),
            ("trim('a')", "1:1: trim() is a method"),
            ("'a'.split()", "1:5: split() takes 1 to 2 arguments, not 0"),
            ("[].map(x)", "1:4: map() takes 2 to 3 arguments, not 1"),
            ("[].all(1, true)", "1:4: all() must first name its variable"),
            ("has(object)", "1:1: has() takes a field selection"),
            ("resource.Get('v1', 'secrets', 'a')", "1:1: resource.Get() takes 4 arguments, not 3"),
            ("image.GetMetadata('a')", "1:1: image.GetMetadata() is refused: registry lookups are not supported"),
            ("params.a", "1:1: Kyverno policies have no params"),
            ("authorizer.path('a').check('get')", "1:1: Kyverno policies have no authorizer"),
            ("[v1.Pod{}]", "1:2: unknown type v1.Pod"),
            ("JSONPatch{op: 'add', val: 1}", "1:22: JSONPatch has only the fields"),
        ],
    );
    check_refused(Dialect::default(), &[("generator.Apply('a', [])", "1:1: generator exists only in generating")]);
}

#[test]
fn a_namespaced_policy_may_not_pass_a_namespace() {
    for text in [
        "generator.Apply('a', [])",
        "resource.Get('v1', 'secrets', 'ns', 'a')",
        "resource.Get(resource.ToGVR('v1', 'Secret'), 'ns', 'a')",
        "resource.List('v1', 'secrets', variables.ns)",
        "resource.List('v1', 'secrets', object.metadata.namespace)",
        "resource.List('v1', 'secrets', 'ns', {})",
        "resource.Post('v1', 'secrets', 'ns', {})",
    ] {
        let name = text.split('(').next().unwrap();
        check_refused(
            NAMESPACED,
            &[(text, &format!("1:1: {name}() takes no namespace in a namespaced policy: remove"))],
        );
    }
}

#[test]
fn a_variable_uses_only_earlier_ones() {
    let refusal =
        |entries| Variables::compile(entries, CLUSTER).map(drop).map_err(|(at, error)| (at, error.to_string()));
    let later = "1:11: variables.b is used before it is defined";
    assert_eq!(refusal(&[("a", "variables.b"), ("b", "1")]), Err((0, later.into())));
    assert_eq!(refusal(&[("a", "1"), ("b", "variables.b")]), Err((1, later.into())));
    assert_eq!(refusal(&[("a", "1"), ("a", "2")]), Err((1, "the variable a is defined twice".into())));
}

#[test]
fn what_is_compiled_can_be_shared() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Program, Variables, YamlTemplate)>();
}
