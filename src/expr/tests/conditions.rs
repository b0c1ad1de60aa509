use serde_json::{Value, json};

use super::{TestScope, dotted_paths};
use crate::expr::{Conditions, FieldError};

fn holds(document: Value) -> Result<bool, FieldError> {
    Conditions::compile(&document)?.holds(&TestScope::new(json!({"nothing": null})))
}

/// Each case is `key operator value`, with both operands in JSON without spaces.
fn check(expected: bool, cases: &[&str]) {
    for case in cases {
        let [key, operator, value] = case.split(' ').collect::<Vec<_>>().try_into().unwrap();
        let [key, value] = [key, value].map(|operand| serde_json::from_str::<Value>(operand).unwrap());
        assert_eq!(holds(json!([{"key": key, "operator": operator, "value": value}])), Ok(expected), "{case}");
    }
}

#[test]
fn comparisons_that_hold() {
    check(
        true,
        &[
            r#"1 Equals "1""#,
            r#""1" Equal "1.0""#,
            r#""1Gi" Equals "1024Mi""#,
            r#""1m" Equals 60"#,
            r#""ab" Equals "a*""#,
            r#"{"a":[1]} Equals {"a":[1.0]}"#,
            r#""true" NotEquals true"#,
            r#""1" NotEqual "a""#,
            r#""500m" GreaterThan 1"#,
            r#""2Gi" GreaterThanOrEquals "2G""#,
            r#""5" LessThanOrEquals "1h""#,
            r#""1.2.3" LessThan "1.10.0""#,
            r#""1h" DurationGreaterThan 60"#,
            r#"60 DurationLessThanOrEquals "1m""#,
            r#""ab" AnyIn ["x","a*"]"#,
            r#""*" AnyIn ["a"]"#,
            r#"[1,5] AllIn "1-10""#,
            r#""1Gi" AnyIn "1Mi-2Gi""#,
            r#""1m" AnyIn "1s-2h""#,
            r#"["ab"] AllIn "[\"a*\"]""#,
            r#"[1,5] AnyIn 5"#,
            r#"1000000 AnyIn ["1000000"]"#,
            r#"["a","c"] AnyNotIn ["a"]"#,
            r#""a" AllNotIn "b""#,
            r#"[] AllIn ["a"]"#,
            r#"["a"] In ["a","b"]"#,
            r#"["ab"] NotIn ["a*"]"#,
        ],
    );
}

#[test]
fn comparisons_that_do_not_hold() {
    check(
        false,
        &[
            r#""1" Equals 1"#,
            r#""1" Equals "*""#,
            r#""a*" Equals "ab""#,
            r#""{{nothing}}" NotEquals "a""#,
            r#""{{nothing}}" AllNotIn ["a"]"#,
            r#""a" AllNotIn "{{nothing}}""#,
            r#""2Gi" GreaterThan 5"#,
            r#""500m" GreaterThan "1""#,
            r#""v2.0.0" GreaterThan "v1.0.0""#,
            r#""5" DurationGreaterThan 1"#,
            r#"5 AnyIn ["1-10"]"#,
            r#""ab" AnyIn "[\"a*\"]""#,
            r#""a" AnyNotIn "5""#,
            r#"[5] AllIn 5"#,
            r#"[] AnyNotIn ["a"]"#,
            r#"{"a":1} AnyNotIn ["a"]"#,
            r#""a" NotIn "b""#,
        ],
    );
}

#[test]
fn groups_combine_and_stop_early() {
    let [yes, no, fails] =
        ["a", "b", "{{ broken }}"].map(|key| json!({"key": key, "operator": "Equals", "value": "a"}));
    for (document, expected) in [
        (json!(null), true),
        (json!({}), true),
        (json!({"all": [], "any": null}), true),
        (json!({"any": []}), false),
        (json!([yes, no, fails]), false),
        (json!({"any": [no, yes, fails], "all": [yes]}), true),
        (json!({"any": [no], "all": [fails]}), false),
    ] {
        assert_eq!(holds(document.clone()), Ok(expected), "{document}");
    }
    assert_eq!(holds(json!({"all": [yes, fails]})).unwrap_err().to_string(), "all[1].key: the lookup failed");
}

#[test]
fn invalid_conditions_name_their_field() {
    for (document, field) in [
        (json!("text"), ""),
        (json!({"none": []}), "none"),
        (json!({"any": {}}), "any"),
        (json!([1]), "[0]"),
        (json!([{"key": 1, "operator": "equals", "value": 1}]), "[0].operator"),
        (json!([{"operator": "Equals", "value": 1}]), "[0].key"),
        (json!({"all": [{"key": 1, "operator": "Equals"}]}), "all[0].value"),
        (json!([{"key": 1, "operator": "AnyIn", "value": ["{{ nope() }}"]}]), "[0].value[0]"),
        (json!([{"key": "{{ request.operation }}", "operator": "AnyIn", "value": ["CREATE", "Update"]}]), "[0].value"),
    ] {
        assert_eq!(Conditions::compile(&document).unwrap_err().field, field, "{document}");
    }
}

#[test]
fn reads_cover_keys_and_values() {
    let conditions =
        Conditions::compile(&json!([{"key": "{{ a.b }}", "operator": "In", "value": ["{{ c }}"]}])).unwrap();
    assert_eq!(dotted_paths(|out| conditions.reads(out)), ["a.b", "c"]);
}
