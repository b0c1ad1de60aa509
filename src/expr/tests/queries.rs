use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::json;

use super::{FAILS, TestScope, check, dotted_paths, search};
use crate::expr::{Conditions, Error, Query, Template};

#[test]
fn compiled_types_can_be_shared() {
    fn shareable<T: Send + Sync + Clone + std::fmt::Debug>() {}
    shareable::<(Query, Template, Conditions)>();
}

#[test]
fn mistakes_show_when_compiling() {
    for (expression, message) in [
        ("nope(a)", "unknown function nope() in `nope(a)`"),
        ("length(a, b)", "length() takes 1 argument, not 2"),
        ("merge()", "merge() takes at least 1 argument, not 0"),
        ("sort_by(a, b)", "sort_by() takes an array and an &expression"),
        ("length(&a)", "take an &expression"),
        ("is_external_url('x')", "needs DNS"),
        ("a[::0]", "step cannot be 0"),
        ("a.b-c", "invalid JMESPath"),
        ("", "invalid JMESPath"),
        ("nope('{{ a }}')", "unknown function nope()"),
        ("{{ a }}(b)", "unknown function {{...}}()"),
        ("a.\"{{ @ }}\"", "uses all variables as one value"),
    ] {
        let error = Query::compile(expression).unwrap_err();
        assert!(matches!(&error, Error::Syntax(found) if found.contains(message)), "{expression}: {error}");
    }
}

#[test]
fn variables_load_once_and_only_when_reached() {
    let scope = TestScope::new(json!({"a": {"x": 1, "y": 2}}));
    assert_eq!(Query::compile("[a.x, @.a.y] || broken").unwrap().search(&scope), Ok(json!([1, 2])));
    assert_eq!(*scope.asked.borrow(), ["a"]);
}

#[test]
fn nothing_catches_a_failed_lookup() {
    for expression in [
        "broken || 'd'",
        "broken[]",
        "broken[?a]",
        "broken.*",
        "not_null(broken)",
        "!broken",
        "[broken]",
        "broken | 'x'",
    ] {
        assert_eq!(search(expression, json!({})), Err(Error::Scope("the lookup failed".into())), "{expression}");
    }
}

#[test]
fn search_in_takes_names_from_the_data_and_placeholders_from_the_scope() {
    let query = Query::compile("@[?name=='{{ wanted.name }}'].size | [0]").unwrap();
    let data = json!([{"name": "a", "size": 1}, {"name": "b", "size": 2.0}]);
    let scope = TestScope::new(json!({"wanted": {"name": "b"}}));
    assert_eq!(query.search_in(&data, &scope), Ok(json!(2)));
    assert_eq!(dotted_paths(|out| query.placeholder_reads(out)), ["wanted.name"]);
    assert!(matches!(query.search(&scope), Err(Error::Syntax(_))));
}

#[test]
fn inserted_values_fit_where_they_land() {
    check(&[
        ("a.{{ 's' }}", r#""str""#),
        ("a.{{ 'm.p' }}.k", "1"),
        ("a.l{{ 'l' }}[{{ a.n }}]", "[3]"),
        ("a.ll[0][{{ `-1` }}:]", "[2]"),
        ("add(`{{ '2' }}`, {{ a.n }})", "3"),
        ("length({{ a.l }})", "3"),
        (r#"`{"k": "<{{ a.s }}>", "m": {{ a.m.p }} }`"#, r#"{"k": "<str>", "m": {"k": 1}}"#),
        (r"'it\'s \d `{{ a.n }}`'", r#""it's \\d `1`""#),
        (r"'\{{ a }}'", r#""{{ a }}""#),
        ("a.{{ 's || a' }}", FAILS),
        ("a.l[{{ '*' }}]", FAILS),
        ("`[{{ '1, 2' }}]`", FAILS),
        ("a.{{ a.x }} || 'd'", FAILS),
    ]);
}

#[test]
fn messages_never_quote_data() {
    for expression in [
        "a.\"{{ s }}\"",
        "a.{{ s }}",
        "a.{{ t }}",
        "a[{{ s }}]",
        "`{{ s }}`",
        "'{{ s }}' | abs(@)",
        "parse_json(s)",
        "parse_yaml(join('', ['*', s]))",
        "regex_match(t, s)",
        "random(t)",
        "time_parse(s, t)",
        "add(s, s)",
        "semver_compare(s, s)",
    ] {
        let error = search(expression, json!({"a": {}, "s": "hunter2", "t": "(hunter2"})).unwrap_err();
        assert!(!error.to_string().contains("hunter2"), "{expression}: {error}");
    }
    assert_eq!(search("a.b.c", json!({"a": {}})).unwrap_err().to_string(), "unknown key \"b\" in `a.b.c`");
}

#[test]
fn reads_are_narrow() {
    for (expression, expected) in [
        ("a.b.c || d", &["a.b.c", "d"][..]),
        ("a.b[0].c", &["a.b"]),
        ("a.b[?c == d].e", &["a.b"]),
        ("a | b | length(c)", &["a.b.c"]),
        ("a.{x: b, y: c.d}", &["a.b", "a.c.d"]),
        ("a.b.{x: 'fixed'}", &["a.b"]),
        ("(a || b).c", &["a", "b.c"]),
        ("a.b.\"{{ c }}\".d", &["a.b", "c"]),
        ("a.b == '{{ c.d }}'", &["a.b", "c.d"]),
        ("{{ a }}.b", &["", "a"]),
        ("time_now()", &[]),
    ] {
        assert_eq!(dotted_paths(|out| Query::compile(expression).unwrap().reads(out)), expected, "{expression}");
    }
}

#[test]
fn the_clock_is_the_scopes() {
    check(&[
        ("time_now_utc()", r#""2030-01-02T03:04:05Z""#),
        ("time_since('', '2030-01-02T03:00:00Z', '')", r#""4m5.678s""#),
    ]);
}

#[test]
fn random_depends_only_on_seed_and_pattern() {
    let draw = |pattern: &str, seed| {
        let scope = TestScope { seed, ..TestScope::new(json!({"pattern": pattern})) };
        Query::compile("random(pattern)").unwrap().search(&scope).unwrap().as_str().unwrap().to_owned()
    };
    // Pinned, because a dependency that drew differently would change what a seed stands for.
    assert_eq!(draw("[a-z0-9]{12}", 1), "4r4nspq7ip7r");
    assert_ne!(draw("[a-z0-9]{12}", 1), draw("[a-z0-9]{12}", 2));
    assert!(draw(r"^.{20}[^a]\w+\d*$", 1).chars().all(|char| char.is_ascii_graphic()));
}

#[test]
fn deliberately_differs_from_kyverno() {
    check(&[
        ("a.m.*.k.z", "[]"),
        ("contains(a.ll, `[3]`)", "true"),
        ("base64_decode('/w==')", FAILS),
        ("regex_replace_all('x', `16777217`, '')", r#""16777217""#),
        ("semver_compare('1.3.0', '!=1.2.x')", "true"),
        ("divide('1Pi', `7`)", r#""160842843834660""#),
    ]);
}

#[test]
fn decodes_certificates_and_requests() {
    let mut params = CertificateParams::new(["web.test".to_owned(), "192.0.2.1".to_owned()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "web");
    params.distinguished_name.push(DnType::OrganizationName, "Acme");
    params.not_after = rcgen::date_time_ymd(9999, 12, 31);
    let key = KeyPair::generate().unwrap();
    let fields = "x509_decode(pem).[Subject.CommonName, Subject.Organization, DNSNames, IPAddresses, NotAfter]";
    for (pem, not_after) in [
        (params.self_signed(&key).unwrap().pem(), json!("9999-12-31T00:00:00Z")),
        (params.serialize_request(&key).unwrap().pem().unwrap(), json!(null)),
    ] {
        let expected = json!(["web", ["Acme"], ["web.test"], ["192.0.2.1"], not_after]);
        assert_eq!(search(fields, json!({"pem": pem})), Ok(expected));
    }
}

#[test]
fn what_is_read_of_the_objects_in_a_list() {
    let cases = [
        ("length(items)", Some("metadata.name")),
        ("items[?spec.paused].metadata.uid | join(',', @)", Some("metadata.name metadata.uid spec.paused")),
        ("items[?spec.a == '{{ x }}'] | length(@)", Some("metadata.name spec.a")),
        ("items[?spec.a] | [0].status.b", Some("metadata.name spec.a status.b")),
        ("items[:2].{a: spec.ports[].port, b: length(data)}", Some("data metadata.name spec.ports")),
        ("items[].metadata.{{ x }}", Some("metadata metadata.name")),
        ("items", None),
        ("@", None),
        ("items[0]", None),
        ("items[?spec.a]", None),
        ("items[?spec.a] || `[]`", None),
        ("items[].keys(@)", None),
        ("items[].{{ x }}", None),
        ("*[].spec", None),
        ("sort_by(items, &spec.a)[0].spec.b", None),
    ];
    for (text, expected) in cases {
        let paths = super::Query::compile(text).unwrap().item_reads();
        let paths = paths.map(|paths| paths.iter().map(|path| path.join(".")).collect::<Vec<_>>().join(" "));
        assert_eq!(paths.as_deref(), expected, "{text}");
    }
}
