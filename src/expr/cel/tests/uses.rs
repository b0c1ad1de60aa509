use super::{CLUSTER, NAMESPACED};
use crate::expr::cel::{Dialect, Lookup, Program, Uses, Variables};

fn uses(text: &str, dialect: Dialect) -> Uses {
    let entries = [
        ("meta", "object.metadata"),
        ("name", "variables.meta.name + '-x'"),
        ("unused", "http.Get(request.name)"),
        ("source", "'default'"),
    ];
    let variables = Variables::compile(&entries, dialect).unwrap();
    let mut uses = Uses::default();
    Program::compile(text, &variables, dialect).unwrap().uses(&variables, &mut uses);
    uses
}

#[test]
fn reads_are_narrow() {
    let cases: &[(&str, &[&str])] = &[
        ("1", &[]),
        ("object", &["object"]),
        ("dyn(object).?spec['a'][?'b'].orValue(request.name)", &["object.spec.a.b", "request.name"]),
        ("has(object.spec) && object.spec.a == 1", &["object.spec.a"]),
        ("has(object.spec)", &["object.spec"]),
        ("size(object.spec) > object.spec.a", &["object.spec", "object.spec.a"]),
        ("oldObject != null && 'a' in oldObject.data", &["oldObject.data.a"]),
        ("object.data[request.name].x", &["object.data", "request.name"]),
        ("object.spec.ports.all(object, object.port > 0)", &["object.spec.ports"]),
        ("variables.name + variables.meta.uid", &["object.metadata.name", "object.metadata.uid"]),
        ("[variables.meta]", &["object.metadata"]),
        ("(true ? namespaceObject.a : exceptions.b).c", &["exceptions.b", "namespaceObject.a"]),
    ];
    for (text, expected) in cases {
        let paths: Vec<_> = uses(text, CLUSTER).reads.paths.iter().map(|path| path.join(".")).collect();
        assert_eq!(&paths, expected, "{text}");
    }
}

#[test]
fn kinds_need_metadata() {
    let text = "[{'apiVersion': dyn('v1'), 'kind': dyn('Secret'), 'metadata': dyn({'ownerReferences': \
                [{'apiVersion': 'v1', 'kind': 'Pod'}]})}, {'apiVersion': 'v1', 'kind': object.kind, 'metadata': {}}]";
    assert_eq!(uses(text, CLUSTER).kinds, [("v1".into(), "Secret".into())].into());
}

#[test]
fn lookups_say_whether_they_are_fixed() {
    let lookup = |namespace: Option<&str>, name: Option<&str>| Lookup {
        api_version: "v1".into(),
        plural: "secrets".into(),
        namespace: namespace.map(Into::into),
        name: name.map(Into::into),
        ..Lookup::default()
    };
    let labelled = Lookup { labels: [("a".into(), "b".into())].into(), ..lookup(None, None) };
    let cases = [
        (CLUSTER, "resource.Get('v1', 'secrets', variables.source, 'a')", (lookup(Some("default"), Some("a")), true)),
        (CLUSTER, "resource.get('v1', 'secrets', 'ns', variables.name)", (lookup(Some("ns"), Some("")), false)),
        (CLUSTER, "resource.List('v1', 'secrets', 'ns', {'a': variables.name})", (lookup(Some("ns"), None), false)),
        (NAMESPACED, "resource.List('v1', 'secrets', {'a': 'b'})", (labelled, true)),
    ];
    for (dialect, text, expected) in cases {
        assert_eq!(uses(text, dialect).lookups, [expected], "{text}");
    }
    assert_eq!(uses("resource.List('v1', variables.name, '')", CLUSTER).lookups, []);
}

#[test]
fn outside_calls_are_noted() {
    let flags = |text| Some(uses(text, CLUSTER)).map(|uses| (uses.calls_http, uses.reads_global_context)).unwrap();
    assert_eq!(flags("variables.name"), (false, false));
    assert_eq!(flags("variables.unused"), (true, false));
    assert_eq!(flags("http.Client('').Get(globalContext.get('a'))"), (true, true));
}
