use std::sync::Arc;

use serde_json::{Value, json};

use super::{TestScope, search};
use crate::expr::{Error, Query, Template, glob_match};

#[test]
fn explosive_expressions_hit_a_limit() {
    let aliases: String = (0..30).map(|level| format!("l{}: &l{0} [*l{level}, *l{level}]\n", level + 1)).collect();
    let big = "a".repeat(100_000);
    let variables = json!({
        "big": big,
        "aliases": format!("l0: &l0 x\n{aliases}"),
        "long_aliases": format!("a: &a {big}\nb: [{}]", "*a, ".repeat(10_000)),
        "maps": format!("[{}0]", r#"{"":0},"#.repeat(200_000)),
    });
    for expression in [
        "replace_all(big, 'a', big)",
        "replace_all(big, 'a', big)[] || 'caught'",
        "join(big, split(big, ''))",
        "regex_replace_all('a', big, big)",
        "regex_match('((a{999}){999}){999}', 'a')",
        "random('((a{999}){999}){999}')",
        "random('a{4294967295,}')",
        "parse_yaml(aliases)",
        "parse_yaml(long_aliases)",
        "parse_json(maps)",
        &format!("big{}", " | [@, @]".repeat(40)),
        &format!("big{}", " | to_string([@, @])".repeat(40)),
    ] {
        let result = search(expression, variables.clone()).map(drop);
        assert!(matches!(result, Err(Error::Limit(_))), "{expression} gave {result:?}");
    }
}

#[test]
fn variables_cannot_grow_without_end() {
    for text in ["{{ v }}{{ v }}", "{{ [v, v] }}", "{{ [v] }}"] {
        let template = Template::compile(&json!(text)).unwrap();
        let mut scope = TestScope::new(json!({"v": "a".repeat(1000)}));
        let error = (0..200).find_map(|_| match template.render(&scope) {
            Ok(grown) => scope.variables.insert("v".into(), Arc::new(grown)).and(None),
            Err(failure) => Some(failure.error),
        });
        assert!(matches!(error, Some(Error::Limit(_))), "{text} gave {error:?}");
    }
}

#[test]
fn a_spent_budget_stops_a_slow_glob() {
    let scope = TestScope::new(json!({"glob": format!("*{}b", "a".repeat(50_000)), "text": "a".repeat(100_000)}));
    scope.budget.spend(scope.budget.steps_left() - 50_000).unwrap();
    assert!(matches!(Query::compile("pattern_match(glob, text)").unwrap().search(&scope), Err(Error::Limit(_))));
    assert!(!glob_match(&format!("{}b", "a*".repeat(100)), &"a".repeat(1000)));
}

#[test]
fn deep_or_long_text_is_refused_without_exhausting_the_stack() {
    let nest = |open: &str, close: &str, levels| format!("{}a{}", open.repeat(levels), close.repeat(levels));
    for expression in [
        nest("(", ")", 5000),
        nest("!", "", 5000),
        nest("abs(", ")", 2000),
        nest("a[?", "]", 2000),
        nest("a.{a:", " }", 2000),
        nest("", "[*]", 2000),
        nest("", ".a", 5000),
        nest("", ".*.a", 2000),
        nest("", "[*].a", 2000),
        nest("a|a||a&&a==a[?", "]", 32),
        nest("(", &format!("{})", ".a".repeat(127)), 32),
        nest("(", &format!("{})", "[]".repeat(127)), 63),
        nest("{{ ", " }}", 20),
        format!("'{}'", "a".repeat(20_000)),
    ] {
        assert!(matches!(Query::compile(&expression), Err(Error::Limit(_))), "{expression:.40}");
    }
    assert!(search(&nest("not_null(", ")", 32), json!({"a": 1})).is_ok());
    assert!(Template::compile(&json!(nest("{", "}", 50_000))).is_err());
}

#[test]
fn references_cannot_multiply_a_policy() {
    let document = json!({"big": "a".repeat(100_000), "copies": "$(/big) ".repeat(1000)});
    assert!(matches!(Template::compile(&document).unwrap_err().error, Error::Limit(_)));
}

#[test]
fn a_large_foreach_fits() {
    let items: Vec<Value> = (0..1000).map(|n| json!({"metadata": {"name": format!("team-{n}")}})).collect();
    let scope = TestScope::new(json!({"items": items, "element": "team-7", "request": {"big": "a".repeat(1 << 20)}}));
    let template =
        Template::compile(&json!({"metadata": {"name": "{{ element }}-{{ random('[a-z]{8}') }}", "labels": {
            "known": "{{ items[?metadata.name == '{{ element }}'] | length(@) }}",
            "short": "{{ regex_replace_all('[^a-z]{1,63}', element, '') }}",
            "fields": "{{ length(request) }}",
        }}}));
    let template = template.unwrap();
    let before = scope.budget.steps_left();
    (0..20).for_each(|_| drop(template.render(&scope).unwrap()));
    // Cost is linear in the elements, so 20 of them show what 1,000 would take.
    assert!((before - scope.budget.steps_left()) * 50 < before);
}
