//! `offshoot test`.

use serde_json::json;

use super::*;

const OUT: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: out, namespace: team}, data: {a: 'yes'}}";
const PASSES: &str =
    "{policy: p, rule: r, kind: Namespace, resources: [team], generatedResource: out.yaml, result: pass}";
const SKIPS: &str = "{policy: p, rule: r, resources: [team], result: skip}";
const VALIDATE: &str = "{apiVersion: kyverno.io/v1, kind: ClusterPolicy, metadata: {name: v}, spec: {rules: [
    {name: r, match: {resources: {kinds: [Namespace]}}, validate: {deny: {}}}]}}";

fn manifest(fields: &str, results: &[&str]) -> String {
    format!(
        "apiVersion: cli.kyverno.io/v1alpha1\nkind: Test\npolicies: [policy.yaml]\nresources: [in.yaml]\n{fields}\nresults: [{}]\n",
        results.join(", ")
    )
}

/// Runs a test of `GENERATE` on `NAMESPACE`, unless `files` replaces those.
fn test(flags: &str, fields: &str, results: &[&str], files: &[(&str, &str)]) -> Outcome {
    let manifest = manifest(fields, results);
    let defaults =
        [("kyverno-test.yaml", &*manifest), ("policy.yaml", GENERATE), ("in.yaml", NAMESPACE), ("out.yaml", OUT)];
    let all: Vec<_> = files.iter().chain(&defaults).map(|(name, text)| (*name, text.as_bytes())).collect();
    run(&format!("test {flags}"), &all)
}

/// A rule that generates `OUT` if the expression comes to `yes`.
fn generating(context: &str, expression: &str) -> String {
    GENERATE
        .replace("    generate:", &format!("    context: [{context}]\n    generate:"))
        .replace("'yes'", &format!("'{{{{ {expression} }}}}'"))
}

fn config_map(name: &str, data: &str) -> String {
    format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: team}}, data: {{{data}}}}}")
}

fn policy_on_namespaces(rules: &[&str]) -> String {
    let rules = rules.iter().map(|rule| format!("{{match: {{resources: {{kinds: [Namespace]}}}}, {rule}}}"));
    policy_with_rules(&Vec::from_iter(rules))
}

/// The fields of a rule that sets `data.a` of a ConfigMap in the trigger.
fn patching(name: &str, target: &str, value: &str) -> String {
    format!(
        "name: {name}, mutate: {{patchStrategicMerge: {{data: {{a: '{value}'}}}}, targets: [
          {{apiVersion: v1, kind: ConfigMap, name: {target}, namespace: '{{{{ request.object.metadata.name }}}}'}}]}}"
    )
}

#[test]
fn a_generated_object_is_compared_field_by_field() {
    test("", "", &[PASSES], &[]).says(0, "PASS p/r on Namespace team");
    let altered = test("", "", &[PASSES], &[("out.yaml", &OUT.replace("'yes'", "'no', b.c: d"))]);
    for line in ["differs from ./out.yaml:1", "- data.a: \"no\"", "+ data.a: \"yes\"", "- data.\"b.c\": \"d\""] {
        altered.says(1, line);
    }
}

#[test]
fn what_render_prints_is_an_expected_file_with_or_without_bookkeeping() {
    for flags in ["render", "render --no-bookkeeping"] {
        let printed = run_on(flags, &[GENERATE, NAMESPACE]).stdout;
        test("", "", &[PASSES], &[("out.yaml", &printed)]).says(0, "1 passed");
    }
}

#[test]
fn an_empty_field_counts_as_absent_but_an_empty_element_does_not() {
    let policy = GENERATE.replace("v1\n      kind: ConfigMap", "networking.k8s.io/v1\n      kind: NetworkPolicy");
    let policy = policy.replace("{data: {a: 'yes'}}", "{spec: {podSelector: {}, egress: [{}]}}");
    let with = |spec: &str| {
        let out = format!(
            "{{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {{name: out, namespace: team}}, spec: {spec}}}"
        );
        test("", "", &[PASSES], &[("policy.yaml", &policy), ("out.yaml", &out)])
    };
    with("{egress: [{}], ingress: []}").says(0, "1 passed");
    with("{egress: []}").says(1, "+ spec.egress: [{}]");
    with("{egress: [{to: [{namespaceSelector: {}}]}]}").says(1, "- spec.egress[0].to: [{\"namespaceSelector\":{}}]");
}

#[test]
fn a_test_that_checks_nothing_fails() {
    let two = format!("{OUT}\n---\n{}", config_map("second", ""));
    let clone = GENERATE.replace("data: {data: {a: 'yes'}}", "clone: {namespace: default, name: absent}");
    let cases: [(&str, &[_], &str); 9] = [
        ("", &[], "results: the test checks nothing"),
        (&PASSES.replace("policy: p", "policy: other"), &[], "there is no policy other"),
        (&PASSES.replace("rule: r", "rule: other"), &[], "p has no rule other"),
        (&SKIPS.replace("[team]", "[other]"), &[], "the test has no resource or target other"),
        (&PASSES.replace("generatedResource", "patchedResources"), &[], "the rule does not mutate"),
        (PASSES, &[("out.yaml", "# nothing")], "out.yaml holds no object"),
        (PASSES, &[("out.yaml", &two)], "out.yaml:3 expects it, and p/r does not generate it"),
        (PASSES, &[("out.yaml", &config_map("second", ""))], "ConfigMap team/out is not in out.yaml"),
        (PASSES, &[("policy.yaml", &clone)], "nothing is generated"),
    ];
    for (result, files, message) in cases {
        test("", "", &[result], files).says(1, message);
    }
    test("-t policy=other", "", &[PASSES], &[]).says(1, "the selector matches no result");
    run("test .", &[("other.yaml", b"")]).says(1, "holds no kyverno-test.yaml");
}

#[test]
fn a_rule_has_not_skipped_a_trigger_that_is_listed_among_the_targets() {
    let (result, other) = (SKIPS.replace("team", "other"), NAMESPACE.replace("team", "other"));
    test("", "targetResources: [t.yaml]", &[&result], &[("t.yaml", &other)])
        .says(1, "Namespace other triggers nothing");
}

#[test]
fn every_copy_of_an_expected_object_is_compared() {
    let wrong = OUT.replace("'yes'", "'no'");
    for (first, second, code, said) in [
        (OUT, OUT, 0, "1 passed"),
        (OUT, &wrong, 1, "out.yaml:3 expects it, and p/r does not generate it that way"),
        (&wrong, OUT, 1, "out.yaml:1 expects it, and p/r does not generate it that way"),
    ] {
        test("", "", &[PASSES], &[("out.yaml", &format!("{first}\n---\n{second}"))]).says(code, said);
    }
}

#[test]
fn an_expected_object_is_known_by_its_file_and_content_however_they_are_written() {
    let on_one_line = format!("{{apiVersion: v1, kind: List, items: [{OUT}, {}]}}", config_map("second", ""));
    test("", "", &[PASSES], &[("out.yaml", &on_one_line)]).says(1, "does not generate it");

    let [resources, expected] = [NAMESPACE, OUT].map(|text| format!("{text}\n---\n{}", text.replace("team", "other")));
    let results = [PASSES, &PASSES.replace("team", "other").replace("out.yaml", "./out.yaml")];
    test("", "", &results, &[("in.yaml", &resources), ("out.yaml", &expected)]).says(0, "2 passed");

    test("", "", &[PASSES], &[("in.yaml", &resources), ("out.yaml", &expected)]).says(0, "1 passed");
    let altered = format!("{OUT}\n---\n{}", OUT.replace("team", "other").replace("'yes'", "b"));
    test("", "", &[PASSES], &[("in.yaml", &resources), ("out.yaml", &altered)])
        .says(1, "does not generate it that way");
}

#[test]
fn labels_that_are_not_text_and_a_budgets_empty_selector_are_compared() {
    let labelled = OUT.replace("name: out", "name: out, labels: {managed: true}");
    test("", "", &[PASSES], &[("out.yaml", &labelled)]).says(1, "- metadata.labels.managed: true");

    let as_budget = |text: &str| {
        text.replace("apiVersion: v1", "apiVersion: policy/v1").replace("ConfigMap", "PodDisruptionBudget")
    };
    let policy = as_budget(GENERATE).replace("data: {a: 'yes'}", "spec: {minAvailable: 1, selector: {}}");
    for (selector, code, said) in [("selector: {matchLabels: {}}", 0, "1 passed"), ("", 1, "+ spec.selector: {}")] {
        let out = as_budget(OUT).replace("data: {a: 'yes'}", &format!("spec: {{minAvailable: 1, {selector}}}"));
        test("", "", &[PASSES], &[("policy.yaml", &policy), ("out.yaml", &out)]).says(code, said);
    }
}

#[test]
fn a_target_is_not_skipped_if_its_patch_fails_or_one_of_its_copies_differs() {
    let with = |value: &str, rest: &str| {
        let patch = policy(&format!(
            "match: {{resources: {{kinds: [Namespace]}}}},
             mutate: {{targets: [{{apiVersion: v1, kind: ConfigMap}}], patchStrategicMerge: {{data: {{a: '{value}'}}}}}}"
        ));
        let result = format!("{{policy: p, rule: r, resources: [out], {rest}}}");
        let copies = format!("{OUT}\n---\n{}", config_map("out", "a: b"));
        test("", "targetResources: [out.yaml]", &[&result], &[("policy.yaml", &patch), ("copies.yaml", &copies)])
    };
    with("yes", "result: skip").says(0, "1 passed");
    with("yes", "patchedResources: copies.yaml, result: skip").says(1, "does not patch it that way");
    with("{{ request.object.absent }}", "result: skip").says(1, "expected skip, and got error");
    with("{{ request.object.absent }}", "result: error").says(0, "1 passed");
}

#[test]
fn each_target_has_a_status_of_its_own() {
    let patch = policy(
        "match: {resources: {kinds: [Namespace]}},
         mutate: {targets: [{apiVersion: v1, kind: ConfigMap, name: 'o*'}], patchStrategicMerge: {data: {a: '{{ target.data.a }}s'}}}",
    );
    let targets = [config_map("out", "a: ye"), config_map("odd", ""), config_map("bystander", "")].join("\n---\n");
    let patched = config_map("bystander", "a: b");
    let cases = [
        ("out", "patchedResources: out.yaml, result: pass", 0, "1 passed"),
        ("out", "result: error", 1, "expected error, and got pass"),
        ("odd", "result: error", 0, "1 passed"),
        ("team", "result: error", 0, "1 passed"),
        ("team", "result: pass", 1, "expected pass, and got error"),
        ("bystander", "result: skip", 0, "1 passed"),
        ("bystander", "result: error", 1, "expected error, and got skip"),
        ("bystander", "patchedResources: patched.yaml, result: skip", 1, "- data.a: \"b\""),
    ];
    for (name, rest, code, said) in cases {
        let result = format!("{{policy: p, rule: r, resources: [{name}], {rest}}}");
        let files = [("policy.yaml", &*patch), ("t.yaml", &targets), ("patched.yaml", &patched)];
        test("", "targetResources: [t.yaml]", &[&result], &files).says(code, said);
    }
    let broken = patch.replace("'o*'", "'{{ request.object.absent }}'");
    let files = [("policy.yaml", &*broken), ("t.yaml", &targets)];
    test("", "targetResources: [t.yaml]", &[&SKIPS.replace("team", "out")], &files).says(1, "got error");
}

#[test]
fn an_expected_file_may_hold_what_another_rule_of_the_policy_does() {
    let policy = policy_on_namespaces(&[&patching("r", "out", "yes"), &patching("s", "second", "yes")]);
    let targets = ["out", "second"].map(|name| config_map(name, "")).join("\n---\n");
    let result = PASSES.replace("generatedResource", "patchedResources");
    for (data, code, said) in [("a: 'yes'", 0, "1 passed"), ("a: b", 1, "does not patch it")] {
        let expected = format!("{OUT}\n---\n{}", config_map("second", data));
        let files = [("policy.yaml", &*policy), ("t.yaml", &targets), ("out.yaml", &expected)];
        test("", "targetResources: [t.yaml]", &[&result], &files).says(code, said);
    }
}

#[test]
fn what_another_rule_patches_does_not_count_as_generated() {
    let generating = "name: r, generate: {apiVersion: v1, kind: ConfigMap, name: out, namespace: team,
        data: {data: {a: 'yes'}}}";
    let policy = policy_on_namespaces(&[generating, &patching("s", "second", "yes")]);
    let expected = format!("{OUT}\n---\n{}", config_map("second", "a: 'yes'"));
    let files = [("policy.yaml", &*policy), ("t.yaml", &config_map("second", "")), ("out.yaml", &expected)];
    test("", "targetResources: [t.yaml]", &[PASSES], &files).says(1, "does not generate it");
}

#[test]
fn an_unpatched_copy_is_right_only_where_the_named_trigger_leaves_it_alone() {
    let policy = policy_on_namespaces(&[&patching("idle", "out", "old"), &patching("r", "out", "yes")]);
    let own = config_map("out", "a: old");
    let neighbours = own.replace("team", "other");
    let namespaces = format!("{NAMESPACE}\n---\n{}", NAMESPACE.replace("team", "other"));
    let targets = format!("{own}\n---\n{neighbours}");
    let result = PASSES.replace("generatedResource", "patchedResources");
    for (copy, code, said) in [(&neighbours, 0, "1 passed"), (&own, 1, "does not patch it that way")] {
        let expected = format!("{OUT}\n---\n{copy}");
        let files =
            [("policy.yaml", &*policy), ("in.yaml", &namespaces), ("t.yaml", &targets), ("out.yaml", &expected)];
        test("", "targetResources: [t.yaml]", &[&result], &files).says(code, said);
    }
}

#[test]
fn a_kind_that_is_neither_the_triggers_nor_the_generated_objects_gets_a_warning() {
    for (kind, is_wrong) in [("Namespace", false), ("v1/Namespace", false), ("ConfigMap", false), ("Pod", true)] {
        let outcome = test("", "", &[&PASSES.replace("Namespace", kind)], &[]);
        outcome.says(0, "1 passed");
        assert_eq!(outcome.stderr.contains("results[0].kind: no resource"), is_wrong, "{kind}: {}", outcome.stderr);
    }
}

#[test]
fn the_status_must_be_the_expected_one() {
    test("", "", &[SKIPS], &[]).says(1, "expected skip, and got pass");
    let unmatched = GENERATE.replace("[Namespace]", "[Namespace], names: [other]");
    test("", "", &[SKIPS], &[("policy.yaml", &unmatched)]).says(0, "1 passed");
    test("", "", &[PASSES], &[("policy.yaml", &unmatched)]).says(1, "expected pass, and got skip: ");
    let failing = generating("", "request.object.spec.absent");
    test("", "", &[&SKIPS.replace("skip", "error")], &[("policy.yaml", &failing)]).says(0, "1 passed");
    test("", "", &[PASSES], &[("policy.yaml", &failing)]).says(1, "expected pass, and got error: ");
}

#[test]
fn a_uid_is_made_up_unless_the_error_of_reading_it_is_expected() {
    let policy = generating("", "request.object.metadata.uid");
    let results = ["pass", "error"].map(|status| SKIPS.replace("skip", status));
    test("", "", &[&results[0], &results[1]], &[("policy.yaml", &policy)]).says(0, "2 passed");
}

#[test]
fn an_expected_file_makes_its_kind_known() {
    let [policy, out] = [GENERATE, OUT].map(|text| text.replace(": v1", ": made-up/v1").replace("ConfigMap", "Thing"));
    test("", "", &[PASSES], &[("policy.yaml", &policy), ("out.yaml", &out)]).says(0, "1 passed");
}

#[test]
fn validate_results_are_skipped_and_are_not_enough_to_pass() {
    let (result, policies) = ("{policy: v, rule: r, result: fail}", format!("{GENERATE}---\n{VALIDATE}"));
    test("", "", &[PASSES, result], &[("policy.yaml", &policies)]).says(0, "Results: 1 passed, 0 failed, 1 skipped");
    test("", "", &[result], &[("policy.yaml", &policies)]).says(1, "every result was skipped");
}

#[test]
fn a_field_that_is_not_supported_is_refused_by_name() {
    let context = "{apiVersion: cli.kyverno.io/v1alpha1, kind: Context, spec: {images: [{image: a}]}}";
    let cases = [
        ("resorces: []", "kyverno-test.yaml:5: resorces: unknown field: did you mean resources?"),
        ("paramResources: [in.yaml]", "kyverno-test.yaml:5: paramResources: it is not supported"),
        ("values: {globalValue: {}}", "values.globalValue: unknown field"),
        ("context: context.yaml", "context.yaml:1: spec.images: it is not supported"),
        ("exceptions: [absent.yaml]", "exceptions: cannot read ./absent.yaml"),
    ];
    for (field, message) in cases {
        test("", field, &[PASSES], &[("context.yaml", context)]).says(1, message);
    }
    test("", "", &[&PASSES.replace("kind", "knid")], &[]).says(1, "results[0].knid: unknown field");
    test("", "", &[&PASSES.replace("generatedResource", "GeneratedRESOURCE")], &[]).says(0, "1 passed");
    test("", "", &[&PASSES.replace("kind", "Rule")], &[]).says(1, "results[0].Rule: unknown field");
}

#[test]
fn values_stand_in_for_lookups_and_for_the_request() {
    let lookup = generating("{name: found, configMap: {name: absent}}", "found.data.a");
    let annotated = generating("", "request.object.metadata.annotations.\"x.y/z\"");
    let cases = [
        (&lookup, "globalValues: {found.data.a: 'yes'}"),
        (
            &lookup,
            "globalValues: {found.data.a: 'no'}, policies: [{name: p, resources: [{name: team, values: {found.data.a: 'yes'}}]}]",
        ),
        (&lookup, "policies: [{name: p, rules: [{name: r, values: {found: {data: {a: 'yes'}}}}]}]"),
        (&annotated, "globalValues: {'request.object.metadata.annotations.\"x.y/z\"': 'yes'}"),
    ];
    for (policy, values) in cases {
        test("", &format!("values: {{{values}}}"), &[PASSES], &[("policy.yaml", policy)]).says(0, "1 passed");
        let file = format!("{{apiVersion: cli.kyverno.io/v1alpha1, kind: Values, {values}}}");
        test("", "variables: v.yaml", &[PASSES], &[("policy.yaml", policy), ("v.yaml", &file)]).says(0, "1 passed");
        test("", "", &[PASSES], &[("policy.yaml", policy)]).says(1, "got error");
    }
    let of_deletion = GENERATE.replace("[Namespace]", "[Namespace], operations: [DELETE]");
    let files = [("policy.yaml", &*of_deletion)];
    test("", "values: {globalValues: {request.operation: DELETE}}", &[PASSES], &files).says(0, "1 passed");
    test("", "", &[SKIPS, &PASSES.replace("result:", "operation: DELETE, result:")], &files).says(0, "2 passed");
}

#[test]
fn lookups_are_answered_from_objects_and_from_mocks() {
    let embedded = |kind| {
        format!(
            "{{apiVersion: cli.kyverno.io/v1alpha1, kind: {kind}, spec: {{resources: [{}]}}}}",
            config_map("m", "a: 'yes'")
        )
    };
    let reply = "response: {body: {data: {a: 'yes'}}}";
    let cases = [
        ("configMap: {name: m, namespace: team}", "context: context.yaml".to_owned()),
        ("configMap: {name: m, namespace: team}", "clusterResources: [cluster.yaml]".into()),
        (
            "apiCall: {urlPath: /api/v1/namespaces/a/configmaps/b}",
            format!("apiCallResponses: [{{urlPath: /api/v1/namespaces/a/configmaps/b, {reply}}}]"),
        ),
        ("apiCall: {urlPath: /version}", format!("apiCallResponses: [{{urlPath: /version, {reply}}}]")),
        (
            "apiCall: {method: POST, service: {url: 'https://a.example/b'}}",
            format!("apiCallResponses: [{{url: 'https://a.example/b', method: POST, {reply}}}]"),
        ),
        (
            "globalReference: {name: g}",
            "globalContextEntries: [{name: g, data: {x: {a: 'yes'}}, projections: [{name: data, path: x}]}]".into(),
        ),
    ];
    for (entry, field) in cases {
        let policy = generating(&format!("{{name: found, {entry}}}"), "found.data.a");
        let files = [
            ("policy.yaml", &*policy),
            ("context.yaml", &embedded("Context")),
            ("cluster.yaml", &embedded("ClusterResource")),
        ];
        test("", &field, &[PASSES], &files).says(0, "1 passed");
        test("", "", &[PASSES], &files).says(1, "got error");
    }
}

#[test]
fn the_requester_and_exceptions_decide_whether_a_rule_runs() {
    let policy = GENERATE.replace("[Namespace]}", "[Namespace]}, clusterRoles: [admin]");
    for (role, result) in [("admin", PASSES), ("view", SKIPS)] {
        let user = format!(
            "{{apiVersion: cli.kyverno.io/v1alpha1, kind: UserInfo, clusterRoles: [{role}], userInfo: {{username: u}}}}"
        );
        test("", "userinfo: u.yaml", &[result], &[("policy.yaml", &policy), ("u.yaml", &user)]).says(0, "1 passed");
    }
    test("", "", &[PASSES], &[("policy.yaml", &policy)]).says(0, "1 passed");

    let exception = "{apiVersion: kyverno.io/v2, kind: PolicyException, metadata: {name: e}, spec: {
        exceptions: [{policyName: p, ruleNames: [r]}], match: {any: [{resources: {kinds: [Namespace]}}]}}}";
    test("", "exceptions: [e.yaml]", &[SKIPS], &[("e.yaml", exception)]).says(0, "1 passed");
}

#[test]
fn a_subresource_is_a_request_for_its_parent() {
    let policy = generating("", "request.object.target.name").replace("[Namespace]", "[Pod/binding]");
    let binding = "{apiVersion: v1, kind: Binding, metadata: {name: team, namespace: team}, target: {name: 'yes'}}";
    let values = "values: {subresources: [{subresource: {name: pods/binding, kind: Binding, version: v1},
        parentResource: {name: pods, kind: Pod, version: v1}}]}";
    test("", values, &[PASSES], &[("policy.yaml", &policy), ("in.yaml", binding)]).says(0, "1 passed");
}

#[test]
fn each_result_has_its_own_clone_source() {
    let policy = GENERATE.replace("data: {data: {a: 'yes'}}", "clone: {namespace: team, name: source}");
    let result =
        |file: &str| PASSES.replace("out.yaml", &format!("out{file}.yaml, cloneSourceResource: source{file}.yaml"));
    let files = [
        ("policy.yaml", &*policy),
        ("source.yaml", &config_map("source", "a: 'yes'")),
        ("source2.yaml", &config_map("source", "a: b")),
        ("out2.yaml", &config_map("out", "a: b")),
    ];
    test("", "", &[&result(""), &result("2")], &files).says(0, "2 passed");
}

#[test]
fn a_patched_target_is_compared_whether_it_or_its_trigger_is_named() {
    let patch = policy(
        "match: {resources: {kinds: [Namespace]}},
         mutate: {targets: [{apiVersion: v1, kind: ConfigMap, name: 'ou*'}], patchStrategicMerge: {data: {a: 'yes'}}}",
    );
    let targets = format!("{}\n---\n{}", config_map("out", "a: old"), config_map("bystander", ""));
    let with = |names: &str, expected: &str| {
        let result = format!("{{policy: p, rule: r, resources: [{names}], patchedResources: out.yaml, result: pass}}");
        test(
            "",
            "targetResources: [t.yaml]",
            &[&result],
            &[("policy.yaml", &patch), ("t.yaml", &targets), ("out.yaml", expected)],
        )
    };
    for names in ["", "team", "out", "team/out"] {
        with(names, OUT).says(0, "PASS p/r on ConfigMap team/out, for Namespace team");
        with(names, &OUT.replace("'yes'", "old")).says(1, "+ data.a: \"yes\"");
        with(names, &OUT.replace("out", "renamed")).says(1, "is not in out.yaml");
    }
    with("out", &format!("{OUT}\n---\n{}", config_map("out", "a: b"))).says(1, "does not patch it that way");
    with("team", &format!("{OUT}\n---\n{}", config_map("bystander", "a: b"))).says(1, "does not patch it");
    with("out", &format!("{OUT}\n---\n{}", config_map("out", "a: old"))).says(1, "does not patch it that way");
    with("bystander", OUT).says(1, "no resource makes the rule act on it");
    with("", &format!("{OUT}\n---\n{}", config_map("bystander", "a: b"))).says(1, "does not patch it");
}

#[test]
fn a_mutation_at_admission_is_checked_except_where_it_needs_autogen() {
    let policy =
        policy("match: {resources: {kinds: [Pod]}}, mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}");
    let pod = "{apiVersion: v1, kind: Pod, metadata: {name: web}}";
    let resources = format!("{pod}\n---\n{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}}}");
    let results = ["Pod", "Deployment"].map(|kind| {
        format!("{{policy: p, rule: r, kind: {kind}, resources: [web], patchedResources: out.yaml, result: pass}}")
    });
    let files =
        [("policy.yaml", &*policy), ("in.yaml", &resources), ("out.yaml", &pod.replace("web", "web, labels: {a: b}"))];
    test("", "", &[&results[0], &results[1]], &files).says(0, "Results: 1 passed, 0 failed, 1 skipped");
}

#[test]
fn the_selector_picks_results_and_resources() {
    let resources = format!("{NAMESPACE}\n---\n{}", NAMESPACE.replace("team", "other"));
    let (results, files) = ([PASSES, &SKIPS.replace("team", "other")], [("in.yaml", &*resources)]);
    test("", "", &results, &files).says(1, "Results: 1 passed, 1 failed");
    test("-t policy=p,rule=?,resource=te*", "", &results, &files).says(0, "Results: 1 passed, 0 failed");
    test("-t kind=Pod", "", &results, &files).says(2, "is not policy=GLOB");
}

#[test]
fn tests_are_found_at_any_depth_and_a_broken_one_hides_no_other() {
    let sound = manifest("", &[PASSES]).replace("policy.yaml", "../../policy.yaml").replace("in.yaml", "../../in.yaml");
    let files = [("a/kyverno-test.yaml", "a: b\n  c: d"), ("b/c/kyverno-test.yaml", &sound), ("b/c/out.yaml", OUT)];
    test("", "", &[PASSES], &files).says(1, "Tests:   2 passed, 1 failed");
    test("b", "", &[PASSES], &files).says(0, "Tests:   1 passed");
    test("-f other.yaml", "", &[], &[("other.yaml", &manifest("", &[PASSES]))]).says(0, "Tests:   1 passed");
}

#[test]
fn files_as_windows_saves_them_give_the_same_result() {
    let manifest = manifest("", &[PASSES]);
    let files =
        [("kyverno-test.yaml", &*manifest), ("policy.yaml", GENERATE), ("in.yaml", NAMESPACE), ("out.yaml", OUT)];
    let encodings: [fn(String) -> Vec<u8>; 2] =
        [String::into_bytes, |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect()];
    for encode in encodings {
        let saved = files.map(|(name, text)| (name, encode(format!("\u{feff}{}", text.replace('\n', "\r\n")))));
        run("test", &saved.each_ref().map(|(name, bytes)| (*name, bytes.as_slice()))).says(0, "1 passed");
    }
}

#[test]
fn junit_is_escaped_and_json_has_the_counts() {
    let results = [PASSES, r#"{policy: "<a&\"b\u0001>", result: pass}"#];
    let junit = test("-o junit", "", &results, &[]);
    assert!(junit.stdout.starts_with("<?xml") && junit.stdout.ends_with("</testsuites>\n"), "{}", junit.stdout);
    junit.says(1, "<testsuites tests=\"2\" failures=\"1\" errors=\"0\" skipped=\"0\">");
    junit.says(1, "name=\"&lt;a&amp;&quot;b\u{fffd}&gt;\">");
    let summary = &test("-o json", "", &results, &[]).json()["summary"];
    assert_eq!(summary["results"], json!({"passed": 1, "failed": 1, "skipped": 0}));
}

#[test]
fn an_object_with_only_a_generated_name_meets_its_expected_file() {
    let mutate = policy("match: {resources: {kinds: [ConfigMap]}}, mutate: {patchStrategicMerge: {data: {a: b}}}");
    let object =
        |data| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{generateName: job-}}, data: {{a: {data}}}}}");
    let result = "{policy: p, rule: r, patchedResources: out.yaml, result: pass}";
    for (expected, code, said) in [("b", 0, "1 passed"), ("c", 1, "+ data.a: \"b\"")] {
        let files = [("policy.yaml", &*mutate), ("in.yaml", &*object("x")), ("out.yaml", &*object(expected))];
        test("", "", &[result], &files).says(code, said);
    }
}
