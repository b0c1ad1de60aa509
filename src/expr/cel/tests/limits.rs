use serde_json::Value;

use super::{CLUSTER, TestHost, check_true, evaluate};
use crate::expr::Error;
use crate::expr::cel::program::MAX_DEPTH;
use crate::expr::cel::{Activation, Program, Uses, Variables, YamlTemplate};

fn assert_limit(found: Result<Option<Value>, Error>, case: &str) {
    assert!(matches!(found, Err(Error::Limit(_))), "{case:.80} gave {:.200}", format!("{found:?}"));
}

/// Has most of its steps spent, to keep the tests quick.
fn tired_host() -> TestHost {
    let host = TestHost::default();
    host.budget.spend(host.budget.steps_left() - 3_000_000).unwrap();
    host
}

/// Each variable is `step` with the one before it in place of `X`, and so is `last`.
fn chain(first: &str, step: &str, length: usize, last: &str) -> Result<Option<Value>, Error> {
    let after = |text: &str, index: usize| text.replace('X', &format!("variables.v{index}"));
    let texts = std::iter::once(first.to_owned()).chain((0..length).map(|index| after(step, index)));
    let owned: Vec<_> = texts.enumerate().map(|(index, text)| (format!("v{index}"), text)).collect();
    let entries: Vec<_> = owned.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    let variables = Variables::compile(&entries, CLUSTER).map_err(|(_, error)| error)?;
    let program = Program::compile(&after(last, length), &variables, CLUSTER)?;
    program.uses(&variables, &mut Uses::default());
    Activation::new(&variables, &tired_host()).evaluate(&program)
}

#[test]
fn doubling_variables() {
    for (first, step, last) in [
        ("'ab'", "X + X", "X == '' || true"),
        ("[1]", "X + X", "X"),
        ("[1]", "[X, X]", "X"),
        ("[1]", "{'a': X, 'b': X}", "json.marshal(X)"),
        ("[1]", "[X, X]", "X.flatten(99)"),
        (
            "['a'.replace('', 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa')]",
            "[X, X]",
            "'%s'.format([X])",
        ),
        ("[1]", "[X, X]", "X == X"),
    ] {
        assert_limit(chain(first, step, 40, last), last);
    }
}

#[test]
fn loops_and_large_results() {
    let big = "cel.bind(s, lists.range(20000).map(n, '0123456789').join(), X)";
    for text in [
        "cel.bind(r, lists.range(1000), r.all(a, r.all(b, r.all(c, lists.range(9) != [])))) || true".into(),
        "cel.bind(r, lists.range(1000), r.map(a, r.map(b, r.map(c, 1))))".into(),
        "lists.range(9223372036854775807)".into(),
        "lists.range(100000).all(n, resource.List('v1', 'secrets', '') != null)".into(),
        big.replace('X', "s.replace('', s)"),
        big.replace('X', "s.split('').join(s)"),
        big.replace('X', "regex.replace(s, '.', s)"),
        big.replace('X', "lists.range(1000).all(n, generator.Apply('', [{'a': s}]))"),
        big.replace(
            'X',
            "gzip.decompress(cel.bind(z, gzip.compress(s), cel.bind(z, z + z + z + z + z, z + z + z + z + z)))",
        ),
    ] {
        assert_limit(tired_host().run(&[], &text, CLUSTER), &text);
    }
    // What a condition allocates is given back.
    check_true(&[&big.replace('X', "lists.range(500).all(n, s + 'x' != '')")]);
}

#[test]
fn deep_text() {
    let forms = [
        ("(", "1", ")"),
        ("[", "1", "]"),
        ("{'a':", "1", "}"),
        ("Object{a:", "1", "}"),
        ("string(", "1", ")"),
        ("[1].map(x,", "1", ")"),
        ("true || true && 1 < 1 + 1 * -(", "1", ")"),
        ("", "1", "+1"),
        ("", "object", ".?a"),
        ("", "''", ".trim()"),
        ("", "[1]", ".map(x, x)"),
        ("", "[1]", "[?0]"),
        ("!-", "1", ""),
        ("false ? 1 : ", "1", ""),
        ("true && false ? 1 : ", "1", ""),
    ];
    for (before, core, after) in forms {
        let nested = |depth: usize| format!("{}{core}{}", before.repeat(depth), after.repeat(depth));
        // Around each bound, any answer will do but a stack overflow.
        for depth in [24, 32, 47, 48, 49, 98, 99, 124, 249] {
            let _ = evaluate(&nested(depth));
        }
        assert_limit(evaluate(&nested(300)), before);
        assert_limit(evaluate(&nested(100_000)), before);
    }
    check_true(&[&format!("{}true", "object.spec.replicas == 2 && ".repeat(2_000))]);
}

#[test]
fn deep_variables_and_values() {
    let heavy_leaf = format!("yaml.parse('{}{}')", "[".repeat(30), "]".repeat(30));
    assert!(chain(&heavy_leaf, "X", MAX_DEPTH - 3, "X").is_ok());
    assert!(chain(&heavy_leaf, "[1].all(n, X != null)", MAX_DEPTH / 3 - 1, "X").is_ok());
    assert_limit(chain("1", "X", 5_000, "X"), "a chain of variables");
    for wrap in ["[[[[[[x]]]]]]", "optional.of(optional.of(optional.of(optional.of(x))))"] {
        assert_limit(evaluate(&format!("[1]{}", format!(".map(x, {wrap})").repeat(40))), wrap);
    }
}

#[test]
fn deep_and_exploding_templates() {
    let compile = |text: &str| YamlTemplate::compile(text, true, &Variables::default(), CLUSTER);
    assert!(compile(&format!("a: {}{}", "[".repeat(1_000), "]".repeat(1_000))).is_err());
    let aliases: String = (1..30).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)).collect();
    assert!(compile(&format!("a0: &a0 x\n{aliases}")).is_err());
}
