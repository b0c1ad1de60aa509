//! What the real API server quotes of a Secret's data reaches no report and no command's output.

use crate::fixtures::*;

const MARKER: &str = "zqmarkerzq";
/// The start of the marker in base64.
const ENCODED: &str = "enFtYXJrZXJ6";

#[test]
fn reports_and_commands_keep_the_object_the_field_and_the_reason_and_nothing_of_a_secret() {
    let cluster = running_with(&[SECRET]);
    cluster.namespace("shop", &["team"]);
    let login = SECRET.at("shop", "login");
    cluster.api.create(&login, json!({"stringData": {"plain": MARKER, "odd": format!("{MARKER} !")}}));
    let (plain, odd) = ("{{ base64_decode(login.data.plain) }}", "{{ base64_decode(login.data.odd) }}");
    let context = json!([{"name": "login", "apiCall": {"urlPath": login.path()}}]);
    let making = |name: &str, body| {
        Rule::for_namespaces("rule", "team")
            .with("context", context.clone())
            .data(CONFIG_MAP, name, body)
            .generate_existing()
    };
    let cases = [
        (
            "key",
            making("key", json!({"data": {odd: "x"}})),
            "ConfigMap shop/key: the API server answered 422 Unprocessable Entity: data[(hidden)]: Invalid value",
        ),
        ("label", making("label", json!({"metadata": {"labels": {"a": odd}}})), "metadata.labels: Invalid value"),
        ("field", making("field", json!({plain: "x"})), "unknown field \"(hidden)\""),
        ("name", making(odd, json!({})), "cannot create ConfigMap shop/(hidden)"),
    ];
    let policies = cases.map(|(name, rule, words)| (cluster.policy(name, [rule]), words));
    policies.iter().for_each(|(policy, words)| cluster.await_failure(policy, &[words]));
    eventually("the tenant is told", || !cluster.events(&CONFIG_MAP.at("shop", "label")).is_empty());

    let proposed = making(plain, json!({"data": {plain: odd, "encoded": "{{ login.data.plain }}"}}));
    let file = cluster.save_policy(&CLUSTER_POLICY.named("proposed"), &json!({"rules": [proposed.json]}));
    let (_, planned) = cluster.offshoot(&["plan", "-f", &file]);
    assert!(
        planned.contains("create 1 ConfigMap: shop/(hidden)") && planned.contains("+ /data/encoded: ***"),
        "{planned}"
    );
    let answers = [&["explain", "ns/shop"][..], &["status"]].map(|command| cluster.offshoot(command).1);
    for output in answers.into_iter().chain([planned, cluster.everything_reported()]) {
        assert!(output.contains("(hidden)") && !output.contains(MARKER) && !output.contains(ENCODED), "{output}");
    }
}
