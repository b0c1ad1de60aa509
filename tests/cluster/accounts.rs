//! A policy that acts as a ServiceAccount can do nothing that the account cannot. The webhook is off throughout.

use crate::fixtures::*;

const TEAM: &str = "tenant";
const PRIVATE: &str = "for-the-controller-only";
const READ: &[&str] = &["get", "list"];
const ROLE: Kind = Kind::new("rbac.authorization.k8s.io/v1", "Role", "roles");

/// The controller may do everything that the tests' policies ask for. The account `policies` may only list triggers.
fn with_default_account() -> Cluster {
    let mut cluster = installed();
    cluster.launch.flags.push("--default-service-account=policies".into());
    cluster.grant(SECRET, READ_AND_WRITE);
    cluster.grant(SERVICE_ACCOUNT, &["impersonate"]);
    cluster.start();
    cluster.namespace(TEAM, &[]);
    cluster.api.create(&SERVICE_ACCOUNT.at(TEAM, "app"), json!({}));
    cluster.api.create(&SECRET.at(TEAM, "private"), json!({"stringData": {"value": PRIVATE}}));
    allow(&cluster, "policies", SERVICE_ACCOUNT, &["list"]);
    cluster
}

/// Returns the binding, whose deletion takes the rights away again.
fn allow(cluster: &Cluster, account: &str, kind: Kind, verbs: &[&str]) -> Address {
    let name = format!("{account}-{}-{}", kind.plural, verbs.join("-"));
    let rule = json!({"apiGroups": [kind.group()], "resources": [kind.plural], "verbs": verbs});
    cluster.api.create(&ROLE.at(TEAM, &name), json!({"rules": [rule]}));
    let subject = json!({"kind": "ServiceAccount", "namespace": TEAM, "name": account});
    let binding = ROLE_BINDING.at(TEAM, &name);
    cluster.api.create(&binding, json!({"roleRef": {"kind": "Role", "name": name}, "subjects": [subject]}));
    binding
}

fn for_app() -> Value {
    json!({"kinds": ["ServiceAccount"], "names": ["app"]})
}

fn tenant_policy(cluster: &Cluster, name: &str, rule: Rule) -> Address {
    let spec = json!({"rules": [rule.json], "generateExisting": true, "mutateExistingOnPolicyUpdate": true});
    cluster.submit(POLICY.at(TEAM, name), spec)
}

fn retry(cluster: &Cluster, policy: &Address) {
    cluster.annotate(policy, "offshoot.dev/retry", &cluster.api.field(policy, "/metadata/resourceVersion").to_string());
}

#[test]
fn it_generates_only_what_its_account_may_write_and_grant() {
    let cluster = with_default_account();
    cluster.grant(CLUSTER_ROLE, &["bind"]);
    let body = json!({"roleRef": {"kind": "ClusterRole", "name": "edit"}, "subjects": [{"kind": "User", "name": "colleague"}]});
    let binding =
        tenant_policy(&cluster, "binding", Rule::for_objects("rule", for_app()).data(ROLE_BINDING, "edit", body));
    let plain = tenant_policy(&cluster, "plain", Rule::for_objects("rule", for_app()).config_map("plain", "ours"));
    cluster
        .await_failure(&binding, &["tenant:policies", "grant create on rolebindings to the policy's ServiceAccount"]);
    cluster.await_failure(&plain, &["cannot create resource \"configmaps\""]);

    allow(&cluster, "policies", ROLE_BINDING, READ_AND_WRITE);
    allow(&cluster, "policies", CONFIG_MAP, READ_AND_WRITE);
    cluster.await_value(&CONFIG_MAP.at(TEAM, "plain"), "ours");
    cluster.await_failure(&binding, &["attempting to grant RBAC permissions"]);
    assert!(!cluster.api.exists(&ROLE_BINDING.at(TEAM, "edit")));
}

#[test]
fn it_clones_and_looks_up_only_what_its_account_may_read_although_the_cache_has_it() {
    let cluster = with_default_account();
    allow(&cluster, "policies", CONFIG_MAP, READ_AND_WRITE);
    allow(&cluster, "policies", SECRET, &["create"]);
    let (source, path) = (SECRET.at(TEAM, "private"), SECRET.path(TEAM));
    let cloning = |name: &str| Rule::for_objects("rule", for_app()).clone_of(&source).generate("name", name);
    let looking_up = |name: &str, path: String| {
        let context = json!([{"name": "found", "apiCall": {"urlPath": path, "default": "none"}}]);
        Rule::for_objects("rule", for_app()).with("context", context).config_map(name, "{{ to_string(found) }}")
    };
    cluster.policy("platform", [cloning("of-platform").generate_existing()]);
    cluster.api.await_object(&SECRET.at(TEAM, "of-platform"));

    let on_secrets = Rule::for_objects("rule", json!({"kinds": ["Secret"], "names": ["private"]}));
    let cases = [
        ("clone", cloning("clone"), "may not get secrets named private"),
        ("get", looking_up("get", format!("{path}/private")), "may not get secrets named private"),
        ("list", looking_up("list", path.clone()), "may not list secrets"),
        ("call", looking_up("call", format!("{path}?limit=5")), "cannot list resource \"secrets\""),
        (
            "trigger",
            on_secrets.config_map("trigger", "{{ request.object.data.value }}"),
            "may not list secrets in tenant",
        ),
    ];
    let policies = cases.map(|(name, rule, refusal)| (tenant_policy(&cluster, name, rule), refusal));
    for (policy, refusal) in &policies {
        cluster.await_failure(policy, &[refusal]);
        assert!(
            !cluster.api.exists(&CONFIG_MAP.at(TEAM, &policy.name))
                && !cluster.api.exists(&SECRET.at(TEAM, &policy.name))
        );
    }

    allow(&cluster, "policies", SECRET, READ);
    for (policy, _) in &policies {
        retry(&cluster, policy);
        cluster.api.await_object(&if policy.name == "clone" { SECRET } else { CONFIG_MAP }.at(TEAM, &policy.name));
    }
}

#[test]
fn it_patches_only_what_its_account_may_read_and_update() {
    let cluster = with_default_account();
    let target = cluster.config_map(TEAM, "target", "-");
    let context = json!([{"name": "found", "apiCall": {"urlPath": SECRET.at(TEAM, "private").path()}}]);
    let rule =
        Rule::patching("rule", for_app(), target.as_target()).with("context", context).append("{{ found.type }}");
    let policy = tenant_policy(&cluster, "patch", rule);

    let steps = [(CONFIG_MAP, "get"), (SECRET, "get"), (CONFIG_MAP, "update")];
    for (kind, verb) in steps {
        cluster.await_failure(&policy, &[&format!("cannot {verb} resource \"{}\"", kind.plural), "tenant:policies"]);
        assert_eq!(cluster.api.field(&target, "/data/value"), "-");
        allow(&cluster, "policies", kind, &[verb]);
        retry(&cluster, &policy);
    }
    cluster.await_value(&target, "-Opaque");
}

#[test]
fn it_cleans_up_only_what_its_account_may_delete_also_after_a_restart_without_the_flag() {
    let mut cluster = with_default_account();
    let binding = allow(&cluster, "policies", CONFIG_MAP, READ_AND_WRITE);
    let policy = tenant_policy(&cluster, "plain", Rule::for_objects("rule", for_app()).config_map("plain", "ours"));
    let downstream = CONFIG_MAP.at(TEAM, "plain");
    cluster.api.await_object(&downstream);
    let mut ledgers = cluster.api.list(CONFIG_MAP, OWN_NAMESPACE);
    ledgers.retain(|ledger| ledger["data"]["policy"] == "tenant/plain");
    assert_eq!(
        ledgers[0]["metadata"]["labels"]["offshoot.dev/ledger"], "v2",
        "the first release leaves this format alone"
    );

    cluster.stop();
    cluster.api.delete(&binding);
    cluster.api.delete(&policy);
    cluster.launch.flags.clear();
    cluster.start();
    eventually("the tenant is told why it stays", || {
        cluster.events(&downstream).iter().any(|event| event["note"].to_string().contains("grant delete on configmaps"))
    });
    assert!(cluster.api.exists(&downstream));

    allow(&cluster, "policies", CONFIG_MAP, &["delete"]);
    cluster.api.await_gone(&downstream);
}

#[test]
fn cel_policies_read_generate_and_patch_only_as_their_account_may() {
    let cluster = with_default_account();
    let target = cluster.config_map(TEAM, "target", "-");
    let value = "resource.Get('v1', 'secrets', 'private').type";
    let mut rule = resource_rule(SERVICE_ACCOUNT, &["CREATE", "UPDATE"]);
    rule["resourceNames"] = json!(["app"]);
    let generating = json!({
        "evaluation": {"generateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [rule]},
        "generate": [{"expression": format!("generator.Apply([{}])", cel_config_map("made", value))}],
    });
    let patch = format!("[JSONPatch{{op: 'replace', path: '/data/value', value: {value}}}]");
    let mutating = json!({
        "evaluation": {"mutateExisting": {"enabled": true}},
        "matchConstraints": {"resourceRules": [rule]},
        "targetMatchConstraints": {"expression": "resource.Get('v1', 'configmaps', 'target')"},
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": patch}}],
    });
    allow(&cluster, "policies", CONFIG_MAP, &["get"]);
    let policies = [
        ("NamespacedGeneratingPolicy", "namespacedgeneratingpolicies", generating),
        ("NamespacedMutatingPolicy", "namespacedmutatingpolicies", mutating),
    ]
    .map(|(kind, plural, spec)| {
        cluster.submit(Kind::new(GENERATING_POLICY.api_version, kind, plural).at(TEAM, plural), spec)
    });

    policies.iter().for_each(|policy| cluster.await_message(policy, &["policies", "get", "secrets"]));
    allow(&cluster, "policies", SECRET, &["get"]);
    for (policy, verb) in policies.iter().zip(["create", "update"]) {
        retry(&cluster, policy);
        cluster.await_message(policy, &[&format!("cannot {verb} resource \"configmaps\"")]);
    }
    assert!(!cluster.api.exists(&CONFIG_MAP.at(TEAM, "made")) && cluster.api.field(&target, "/data/value") == "-");

    allow(&cluster, "policies", CONFIG_MAP, &["create", "update"]);
    policies.iter().for_each(|policy| retry(&cluster, policy));
    cluster.await_value(&CONFIG_MAP.at(TEAM, "made"), "Opaque");
    cluster.await_value(&target, "Opaque");
}

#[test]
fn without_the_flag_a_policy_that_writes_rbac_is_warned_of_until_it_names_an_account() {
    let cluster = running();
    cluster.namespace(TEAM, &[]);
    cluster.api.create(&SERVICE_ACCOUNT.at(TEAM, "app"), json!({}));
    let policy = tenant_policy(&cluster, "role", Rule::for_objects("rule", for_app()).data(ROLE, "empty", json!({})));
    cluster.await_message(&policy, &["can write RBAC with the controller's rights", "--default-service-account"]);

    cluster.annotate(&policy, "offshoot.dev/service-account", "deployer");
    cluster.await_failure(
        &policy,
        &["cannot act as ServiceAccount tenant/deployer", "grant impersonate on serviceaccounts"],
    );
    allow(&cluster, "deployer", SERVICE_ACCOUNT, &["list"]);
    cluster.grant(SERVICE_ACCOUNT, &["impersonate"]);
    retry(&cluster, &policy);
    cluster.await_healthy(&policy);
}
