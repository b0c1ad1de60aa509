use super::*;

#[test]
fn a_finding_has_its_line_and_remedy() {
    let cases = [
        ("name: out", "name: out", 0, "checked: 1, errors: 0, warnings: 0"),
        (
            "name: out",
            "nmae: out",
            1,
            "in.yaml:12: error: ClusterPolicy p: spec.rules[0].generate.nmae: unknown field: did you mean name?",
        ),
        ("name: out", "name: no", 1, "it must be text: quote it"),
        ("request.name", "request.[", 1, "in.yaml:13: error: ClusterPolicy p: rule r: generate.namespace"),
        ("kyverno.io/v1", "kyverno.io/v9", 1, "in.yaml:1: error: ClusterPolicy p: apiVersion: it is not served"),
        ("kind: ClusterPolicy", "kind: Policy", 1, "in.yaml:8: error: Policy p: rule r: match.resources.kinds"),
        ("kind: ClusterPolicy", "kind: clusterpolicy", 1, "Kyverno has no such kind"),
        ("[Namespace]", "[namespace]", 0, "did you mean \"v1/Namespace\"?"),
    ];
    for (old, new, code, text) in cases {
        run_on("check", &[&GENERATE.replace(old, new)]).says(code, text);
    }
}

#[test]
fn a_broken_file_does_not_hide_the_others() {
    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e}, spec: {bogus: 1}}";
    let outcome = run("check -f . -o json", &[("a.yaml", b"a: b\n  c: d"), ("b.yaml", exception.as_bytes())]);
    outcome.says(1, "spec.bogus");
    assert_eq!(outcome.json()["findings"][0]["file"], "./a.yaml");
}

#[test]
fn the_examples_pass() {
    let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples");
    assert!(Command::new(BINARY).args(["check", "-f", examples]).output().unwrap().status.success());
}
