use serde_json::{Value, json};

use super::{CLUSTER, SECRET, TestHost, secret};
use crate::expr::Error;
use crate::expr::cel::{Activation, Uses, Variables, YamlTemplate};

fn render(text: &str, interpolate: bool) -> Result<Value, Error> {
    let variables = Variables::compile(&[("name", "object.metadata.name")], CLUSTER).unwrap();
    let template = YamlTemplate::compile(text, interpolate, &variables, CLUSTER)?;
    Activation::new(&variables, &TestHost::default()).render(&template).map(Value::from)
}

#[test]
fn placeholders() {
    let cases = [
        ("a: (( object.spec.replicas ))", json!(2)),
        ("a: (( object.spec.ports[0] ))", json!({"port": 80})),
        ("a: (( variables.name ))-(( 1 ))-((0.5))-(( true ))", json!("web-1-0.5-true")),
        ("a: (((1 + 2) * (3)))", json!(9)),
        (r#"a: (( '))' + "((" + r'\' ))"#, json!(r"))((\")),
        (r"a: \(( x )) (( 1 ))", json!("(( x )) 1")),
        ("a: |\n  x: (( 1 ))\n", json!("x: 1\n")),
        ("a: [on, 0755, 1.0]", json!(["on", 493, 1])),
        ("a:\n  <<: {b: 1}\n  c: (( 2 ))", json!({"b": 1, "c": 2})),
        // Data is neither evaluated nor parsed.
        ("a: (( object.data.code ))", json!("(( 1 + 1 ))")),
        ("a: x(( object.data.code ))(( object.data.yaml ))", json!("x(( 1 + 1 ))a\nb: c")),
    ];
    for (text, expected) in cases {
        assert_eq!(render(text, true), Ok(json!([{"a": expected}])), "{text}");
    }
    assert_eq!(render(r"(( k )): \(( v", false), Ok(json!([{"(( k ))": r"\(( v"}])));
}

#[test]
fn documents() {
    let text = "---\na: 1\n---\n# nothing\n---\n(( resource.List('v1', 'secrets', 'ns') ))\n---\n(( null ))\n---\n\
                \"(( [1, 2].map(n, {'n': n}) ))\"\n";
    assert_eq!(render(text, true), Ok(json!([{"a": 1}, secret("a"), secret("b"), {"n": 1}, {"n": 2}])));
    assert_eq!(render("", true), Ok(json!([])));
}

#[test]
fn errors_name_the_place() {
    let cases = [
        ("a: 1\nb: [", "the template is not valid YAML"),
        ("text", "document 1: a document must be an object"),
        ("a: 1\n---\nb:\n- (( nope ))", "document 2, b[0]: 1:1: unknown identifier nope"),
        ("a: (( 1 )", "document 1, a: (( has no closing ))"),
        ("(( 'k' )): 1", "a key cannot hold a placeholder"),
        ("a: x(( object.data ))", "document 1, a: a placeholder within text must give a string"),
        ("a: {b: (( object.x )) }", "document 1, a.b: no such key: object.x"),
        ("(( object.data.password ))", "a resource must be an object, not string"),
        ("(( resource.Get('v1', 'secrets', 'ns', 'absent') ))", "was not found"),
    ];
    for (text, cause) in cases {
        let message = render(text, true).expect_err(text).to_string();
        assert!(message.contains(cause) && !message.contains(SECRET), "{text} gave {message}");
    }
    let pending = render("a: (( resource.Get('v1', 'secrets', 'ns', 'pending') ))", true);
    assert_eq!(pending, Err(Error::Scope("no answer yet".into())));
}

#[test]
fn uses_cover_documents_and_placeholders() {
    let text = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: x-(( object.metadata.name ))\n---\n\
                kind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {}}";
    let (variables, mut uses) = (Variables::default(), Uses::default());
    YamlTemplate::compile(text, true, &variables, CLUSTER).unwrap().uses(&variables, &mut uses);
    assert_eq!(uses.kinds, [("v1".into(), "Pod".into()), ("v1".into(), "Secret".into())].into());
    assert_eq!(uses.reads.paths, [vec!["object".into(), "metadata".into(), "name".into()]].into());
}
