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
    assert!(Command::new(BINARY).args(["check", "--strict", "-f", examples]).output().unwrap().status.success());
}

#[test]
fn a_warning_fails_only_a_strict_check() {
    let policy = GENERATE.replace("[Namespace]", "[Widget]");
    run_on("check", &[&policy]).says(0, "errors: 0, warnings: 1");
    run_on("check --strict", &[&policy]).says(1, "errors: 0, warnings: 1");
    run_on("check --strict", &[GENERATE]).says(0, "warnings: 0");
}

#[test]
fn annotations_have_file_and_line_and_keep_a_policys_text_as_text() {
    let odd = GENERATE.replace("name: out", "name: out\n      \"100%\\r\\n::notice::x\": 1");
    let unknown = GENERATE.replace("[Namespace]", "[Widget]");
    let files = [("a,b:c.yaml", odd.as_bytes()), ("b.yaml", unknown.as_bytes()), ("c.yaml", b"a: b\n  c: d")];
    let outcome = run("check -f . -o github", &files);
    let starts = [
        "::error file=a%2Cb%3Ac.yaml,line=13::ClusterPolicy p: spec.rules[0].generate.100%25%0D%0A::notice::x: unknown",
        "::warning file=b.yaml,line=8::ClusterPolicy p: rule r: match.resources.kinds: ",
        "::error file=c.yaml,line=2::",
        "checked: 2, errors: 2, warnings: 1",
    ];
    let lines: Vec<_> = outcome.stdout.lines().collect();
    assert!(lines.len() == 4 && lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:#?}");
    assert_eq!(outcome.code, 1);
}

#[test]
fn a_near_miss_of_kyvernos_group_is_an_error_beside_a_sound_policy() {
    for api_version in ["kyverno.oi/v1", "Kyverno.io/v1", "kyverno/v1", "kyverno.io", "v1", "policy.kyverno.io/v1"] {
        let documents = [GENERATE, &GENERATE.replace("kyverno.io/v1", api_version), NAMESPACE];
        for command in ["check", "render", "rbac"] {
            run_on(command, &documents).says(1, "so nothing would run it: write kyverno.io/v1");
        }
    }
    for (api_version, kind) in [("nvidia.com/v1", "ClusterPolicy"), ("cli.kyverno.io/v1alpha1", "Test")] {
        let other = format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}}}");
        run_on("check --strict", &[GENERATE, &other]).says(0, "checked: 1, errors: 0");
    }
}
