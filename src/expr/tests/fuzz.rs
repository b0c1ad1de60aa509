//! Grammar-based fuzzing, which gets past the parsers, and notations checked against independent models.
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or different run.

use jiff::{Timestamp, tz::Offset};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::properties::{argument, config, syntax};
use super::{TestScope, search};
use crate::expr::duration::Duration;
use crate::expr::functions::Function;
use crate::expr::quantity::Quantity;
use crate::expr::{Conditions, Query, Template, layout};

/// Stands for a Secret's content, which no message may repeat.
const SECRET: &str = "hunter2";

/// Calls of every function, nested with JMESPath's own forms.
fn expression() -> impl Strategy<Value = String> {
    #[rustfmt::skip]
    const LEAVES: &[&str] = &[
        "a", "b", "secret", "secrets", "rows", "@", "k", "`0`", "`-1`", "`2.5`", "`1e308`", "''", "'é'", "'1h'", "'2Gi'",
        "'.*'", "'(a)|'", "'1.2.3'", "'2024-02-29T00:00:00+24:00'", "`[]`", "`{}`", "`[[1], [2]]`",
    ];
    #[rustfmt::skip]
    const FORMS: &[&str] = &[
        "X[?Y]", "X[*].[Y]", "X[]", "X.*", "X | Y", "X || Y", "X < Y", "[X, Y]", "{k: X, l: Y }", "X[-1]", "X[::-1]",
        "X[2147483647:-2147483647:-2147483647]", "X[1::2147483647]", "sort_by(X, &Y)", "max_by(X, &Y)", "map(&Y, X)",
        "{{ X }}", "'{{ X }}'", "`{{ X }}`", "X.\"{{ Y }}\"", "X.{{ Y }}", "X[{{ Y }}]", "X[{{ Y }}:]",
    ];
    let functions: Vec<_> = Function::all().map(|function| (function.name, function.arguments)).collect();
    select(LEAVES).prop_map(str::to_owned).prop_recursive(3, 16, 3, move |inner| {
        let call = (select(functions.clone()), prop::array::uniform4(inner.clone()))
            .prop_map(|((name, count), arguments)| format!("{name}({})", arguments[..count].join(", ")));
        let form = (select(FORMS), inner.clone(), inner)
            .prop_map(|(form, x, y)| form.split('X').map(|part| part.replace('Y', &y)).collect::<Vec<_>>().join(&x));
        prop_oneof![call, form]
    })
}

/// Now and then, replaces a few characters with a piece of syntax.
fn damaged(text: impl Strategy<Value = String>) -> impl Strategy<Value = String> {
    (text, prop::option::weighted(0.25, (any::<Index>(), 0..3_usize, syntax()))).prop_map(|(text, damage)| {
        let Some((place, removed, inserted)) = damage else { return text };
        let at = place.index(text.chars().count() + 1);
        text.chars().take(at).chain(inserted.chars().take(3)).chain(text.chars().skip(at + removed)).collect()
    })
}

fn scope(a: Value, b: Value) -> TestScope {
    let rows = json!([{"k": SECRET, SECRET: 1}, {"k": 2}, {"k": a}]);
    TestScope::new(json!({"a": a, "b": b, "secret": SECRET, "secrets": [SECRET, format!("[{SECRET}(")], "rows": rows}))
}

fn quantity() -> impl Strategy<Value = String> {
    "[-+]?[0-9]{0,20}(\\.[0-9]{0,12})?(|n|u|m|k|G|E|Ki|Gi|Ei|[eE][-+]?[0-9]{1,2}|e-?214748364[78])"
}

fn duration() -> impl Strategy<Value = String> {
    "[-+]?([0-9]{0,19}(\\.[0-9]{0,22})?(ns|µs|ms|s|m|h)){1,3}"
}

fn operand() -> impl Strategy<Value = Value> {
    prop_oneof![quantity().prop_map(Value::from), duration().prop_map(Value::from), argument()]
}

fn holds(key: &Value, operator: &str, value: &Value) -> bool {
    let document = json!([{"key": "{{ key }}", "operator": operator, "value": "{{ value }}"}]);
    Conditions::compile(&document).unwrap().holds(&TestScope::new(json!({"key": key, "value": value}))).unwrap()
}

/// Go's spelling of each field of a time, and strftime's.
const TIME_FIELDS: [&[(&str, &str)]; 7] = [
    &[("2006", "%Y")],
    &[("01 02", "%m %d"), ("Jan _2", "%b %e"), ("2 January", "%-d %B"), ("Mon 1/2", "%a %-m/%-d"), ("002", "%j")],
    &[("15", "%H"), ("03PM", "%I%p"), ("3 pm", "%-I %P")],
    &[("04", "%M"), ("4", "%-M")],
    &[("05", "%S"), ("5", "%-S"), ("05.000", "%S.000"), ("05.999", "%S")],
    &[("-07:00", "%:z"), ("-0700", "%z"), ("Z07:00:00", "%::z")],
    &[("Monday", "%A"), ("é", "é")],
];

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn expressions_never_panic_or_quote_data(text in damaged(expression()), a in operand(), b in argument()) {
        let scope = scope(a, b);
        let searched = Query::compile(&text).and_then(|query| query.search(&scope));
        let document = json!({format!("{{{{ {text} }}}}"): [format!("x{{{{ {text} }}}}"), "$(../0)"]});
        let rendered = Template::compile(&document).and_then(|template| template.render(&scope));
        let messages = format!("{:?} {:?}", searched.err(), rendered.err());
        prop_assert!(!messages.contains(SECRET), "{messages}");
    }

    #[test]
    fn a_lone_placeholder_gives_what_its_query_does(text in expression(), a in argument(), b in argument()) {
        // In a template, `@` is the placeholder's own place in the document.
        let text = text.replace('@', "a");
        // Braces nested two deep make it plain text.
        if text.matches("{k:").chain(text.matches("`{}`")).count() > 1 {
            return Ok(());
        }
        let Ok(found) = Query::compile(&text).and_then(|query| query.search(&scope(a.clone(), b.clone()))) else {
            return Ok(());
        };
        let template = Template::compile(&json!(format!("{{{{ {text} }}}}")));
        prop_assert_eq!(template.and_then(|template| template.render(&scope(a, b))), Ok(found));
    }

    #[test]
    fn arithmetic_never_panics(a in operand(), b in operand()) {
        for function in ["add", "subtract", "multiply", "divide", "modulo", "round"] {
            let _ = search(&format!("{function}(a, b)"), json!({"a": a, "b": b}));
        }
        let _ = search("sum([a, b, a])", json!({"a": a, "b": b}));
    }

    #[test]
    fn any_quantity_or_duration_reads_back_as_printed(quantity in damaged(quantity()), duration in damaged(duration())) {
        if let Some(parsed) = Quantity::parse(&quantity) {
            prop_assert_eq!(Quantity::parse(&parsed.to_string()).map(|read| read.nanos), Some(parsed.nanos));
        }
        if let Some(parsed) = Duration::parse(&duration) {
            prop_assert_eq!(Duration::parse(&parsed.to_string()), Some(parsed));
        }
    }

    #[test]
    fn orderings_are_consistent(a in operand(), b in operand()) {
        for family in ["", "Duration"] {
            let is = |left, operator: &str, right| holds(left, &format!("{family}{operator}"), right);
            prop_assert!(!(is(&a, "GreaterThan", &b) && is(&b, "GreaterThan", &a)));
            prop_assert!(!(is(&a, "GreaterThan", &b) && is(&a, "LessThanOrEquals", &b)));
        }
        prop_assert!(!(holds(&a, "AllIn", &b) && holds(&a, "AnyNotIn", &b)));
        prop_assert!(!(holds(&a, "AnyIn", &b) && holds(&a, "AllNotIn", &b)));
    }

    #[test]
    fn a_time_written_by_strftime_reads_back(
        seconds in -60_000_000_000..250_000_000_000_i64,
        offset_minutes in -1439..1440,
        fields in TIME_FIELDS.map(select).prop_map(Vec::from).prop_shuffle(),
        separator in select(&[" ", "|", ", ", " T "][..]),
    ) {
        let (layout, format): (Vec<_>, Vec<_>) = fields.into_iter().unzip();
        let zone = Offset::from_seconds(offset_minutes * 60).unwrap().to_time_zone();
        let time = Timestamp::from_second(seconds).unwrap().to_zoned(zone);
        let text = time.strftime(&format.join(separator)).to_string();
        let read = layout::parse(&layout.join(separator), &text).map(|moment| (moment.local, moment.offset_seconds));
        prop_assert_eq!(read, Some((time.datetime(), offset_minutes * 60)), "{}", text);
    }

    #[test]
    fn a_time_that_was_read_can_be_read_again(
        text in damaged("(0000|0001|1970|9999)-(01|02|12)-(01|29|31)T(00|23):(00|59):(00|59)(\\.9{1,12})?(Z|[-+](00|23|24):(00|59|60))"),
        step in duration(),
    ) {
        for expression in ["time_utc(t)", "time_add(t, d)", "time_truncate(t, d)"] {
            let Ok(Value::String(written)) = search(expression, json!({"t": text, "d": step})) else { continue };
            let read = layout::parse(layout::RFC_3339, &written).map(|moment| moment.to_string());
            prop_assert_eq!(read, Some(written), "{}", expression);
        }
    }

    #[test]
    fn semver_ranges_agree_with_comparing_numbers(
        version in [0..3_u8, 0..3, 0..3],
        alternatives in prop::collection::vec(prop::collection::vec(
            (select(&["", "=", "!=", "<", "<=", ">", ">= "][..]), prop::collection::vec(0..3_u8, 1..=3)), 1..3), 1..3),
    ) {
        let dotted = |numbers: &[u8]| {
            (0..3).map(|at| numbers.get(at).map_or("x".into(), u8::to_string)).collect::<Vec<_>>().join(".")
        };
        let satisfies = |(operator, bound): &(&str, Vec<u8>)| {
            let order = version[..bound.len()].cmp(bound);
            match *operator {
                "" | "=" => order.is_eq(),
                "!=" => order.is_ne(),
                "<" => order.is_lt(),
                "<=" => order.is_le(),
                ">" => order.is_gt(),
                _ => order.is_ge(),
            }
        };
        let written = |terms: &Vec<(&str, Vec<u8>)>| {
            terms.iter().map(|(operator, bound)| format!("{operator}{}", dotted(bound))).collect::<Vec<_>>().join(" ")
        };
        let range = alternatives.iter().map(written).collect::<Vec<_>>().join(" || ");
        let expected = alternatives.iter().any(|terms| terms.iter().all(satisfies));
        let found = search("semver_compare(v, r)", json!({"v": dotted(&version), "r": range}));
        prop_assert_eq!(found, Ok(expected.into()), "{}", range);
    }
}
