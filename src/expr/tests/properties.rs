use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{TestScope, search};
use crate::expr::duration::Duration;
use crate::expr::functions::Function;
use crate::expr::quantity::Quantity;
use crate::expr::{Conditions, Query, Reads, Template, glob_match};

/// The same cases on every run, unless `PROPTEST_CASES` or `PROPTEST_RNG_SEED` says otherwise.
pub(super) fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() }
}

fn soup(fragments: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    prop::collection::vec(select(fragments), 0..=most).prop_map(|parts| parts.concat())
}

pub(super) fn syntax() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const FRAGMENTS: &[&str] = &[
        "{{", "}}", "{{a}}", "{", "}", "\\", "$(", "(", ")", "../", "a", "b", ".", "[", "]", "[?", "*", "@", "'", "\"", "`",
        "|", "&", "!", ":", ",", "-", "1", "2147483647", " ", "é", "==", "length(",
    ];
    soup(FRAGMENTS, 10)
}

pub(super) fn argument() -> impl Strategy<Value = Value> {
    #[rustfmt::skip]
    const FRAGMENTS: &[&str] = &[
        "0", "1", "9223372036854775807", "170141183460469231731687303715", "2147483647", "-", ".", "e", "Ei", "n", "h", "é",
        "9999-12-31T23:59:59-23:59", "0000-01-01T00:00:00Z", "2006", "Jan", "_2", "MST", "Z07", ".x", ">", " ", "[", "]",
        "(", ")", "{", "}", "\\", "*", "$1", "^", "|", "/", ":", "&",
    ];
    let leaf = prop_oneof![
        6 => soup(FRAGMENTS, 3).prop_map(Value::from),
        2 => select(&[0.0, -1.0, 0.5, 3.0, 1e-300, 1e19, -1e308][..]).prop_map(Value::from),
        1 => select(vec![json!(null), json!(true), json!(i64::MIN), json!(u64::MAX), json!({"a": 1})]),
    ];
    prop_oneof![4 => leaf.clone(), 1 => prop::collection::vec(leaf, 0..3).prop_map(Value::from)]
}

const KEYS: &[&str] = &["a", "b", "c"];

fn map_of(values: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    prop::collection::vec((select(KEYS), values), 0..6).prop_map(Value::from_iter)
}

fn variables() -> impl Strategy<Value = Value> {
    let leaf =
        select(vec![json!(null), json!(0), json!(false), json!("a"), json!("b.c"), json!([{"a": 1}, {"b": [2]}])]);
    let level = |below: BoxedStrategy<Value>| prop_oneof![1 => leaf.clone(), 4 => map_of(below)].boxed();
    map_of(level(level(level(leaf.clone().boxed()))))
}

fn expression() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "X.a", "X.b.c", "(X).b", "X | Y", "X || Y", "(X || Y).a", "(X && Y).b", "!(X)", "X == Y", "X[0]", "X[*].a", "X[]",
        "X[?Y]", "X.*", "X[:1]", "X.[Y]", "X.{k: Y }", "[X, Y]", "keys(X)", "X.not_null(Y)", "map(&Y, X)", "to_string(X)",
        "X.\"{{ Y }}\"", "X.{{ Y }}", "X[{{ Y }}]", "{{ X }}", "X == '{{ Y }}'",
    ];
    let leaf = select(&["a", "b", "c", "a.b", "b.c.a", "@", "'a'"][..]).prop_map(str::to_owned);
    leaf.prop_recursive(3, 12, 2, |inner| {
        (select(FORMS), inner.clone(), inner).prop_map(|(form, x, y)| form.replace('X', &x).replace('Y', &y))
    })
}

fn pruned(value: &Value, paths: &[&[String]]) -> Value {
    let Some(map) = value.as_object().filter(|_| paths.iter().all(|path| !path.is_empty())) else {
        return value.clone();
    };
    let keep = |(key, child): (&String, &Value)| {
        let below: Vec<_> = paths.iter().filter(|path| path[0] == *key).map(|path| &path[1..]).collect();
        (!below.is_empty()).then(|| (key.clone(), pruned(child, &below)))
    };
    Value::Object(map.iter().filter_map(keep).collect())
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn pruning_to_the_reads_changes_nothing(text in expression(), variables in variables()) {
        let Ok(query) = Query::compile(&text) else { return Ok(()) };
        let mut reads = Reads::default();
        query.reads(&mut reads);
        let paths: Vec<_> = reads.paths.iter().map(Vec::as_slice).collect();
        prop_assert_eq!(query.search(&TestScope::new(pruned(&variables, &paths))), query.search(&TestScope::new(variables)));
    }

    #[test]
    fn no_text_causes_a_panic(text in syntax(), data in argument()) {
        let scope = TestScope::new(json!({"a": data}));
        let _ = Query::compile(&text).map(|query| (query.search(&scope), query.search_in(&data, &scope)));
        let _ = Template::compile(&json!({&text: [text, format!("{{{{ {text} }}}}")]})).map(|it| it.render(&scope));
        let _ = Template::compile(&json!(text)).map(|template| template.render(&scope));
    }

    #[test]
    fn quoted_data_arrives_unchanged(text in prop_oneof![syntax(), ".*"]) {
        let variables = json!({"s": text, "map": {&text: 1}});
        let found = search(r#"['{{ s }}', `"{{ s }}"`, `{{ [s] }}`[0], map."{{ s }}"]"#, variables);
        prop_assert_eq!(found, Ok(json!([text, text, text, 1])));
    }

    #[test]
    fn no_operands_cause_a_panic(key in argument(), value in argument()) {
        let scope = TestScope::new(json!({"key": key, "value": value}));
        for operator in ["Equals", "GreaterThan", "DurationLessThan", "AnyIn", "AllNotIn", "NotIn"] {
            let document = json!([{"key": "{{ key }}", "operator": operator, "value": "{{ value }}"}]);
            prop_assert!(Conditions::compile(&document).unwrap().holds(&scope).is_ok());
        }
    }

    #[test]
    fn no_arguments_cause_a_panic(arguments in prop::array::uniform4(argument())) {
        let arguments = arguments.map(std::borrow::Cow::Owned);
        for function in Function::all() {
            let _ = function.call(&arguments[..function.arguments], &TestScope::new(json!({})));
        }
    }

    #[test]
    fn globs_agree_with_a_naive_matcher(pattern in "[aé*?]{0,6}", text in "[aé*]{0,6}") {
        fn naive(pattern: &[char], text: &[char]) -> bool {
            match pattern {
                [] => text.is_empty(),
                ['*', rest @ ..] => (0..=text.len()).any(|taken| naive(rest, &text[taken..])),
                [first, rest @ ..] => text.first().is_some_and(|c| c == first || *first == '?') && naive(rest, &text[1..]),
            }
        }
        let chars = |text: &str| text.chars().collect::<Vec<_>>();
        prop_assert_eq!(glob_match(&pattern, &text), naive(&chars(&pattern), &chars(&text)));
    }

    #[test]
    fn printing_loses_nothing(nanos: i64, shift in 0..64, text in "-?[0-9]{1,5}(\\.[0-9]{1,4})?(n|m|k|E|Ki|Gi|e-?[0-9])?") {
        let duration = Duration { nanos: nanos >> shift };
        prop_assert_eq!(Duration::parse(&duration.to_string()), Some(duration));
        let quantity = Quantity::parse(&text).unwrap();
        prop_assert_eq!(Quantity::parse(&quantity.to_string()).unwrap().nanos, quantity.nanos);
    }
}
