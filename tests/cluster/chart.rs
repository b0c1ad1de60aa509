//! `deploy/chart`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::fixtures::installs::*;
use crate::fixtures::*;
use crate::support::plane::Plane;
use crate::support::process::output_of;

/// Runs Helm with none of the user's settings, and with no cluster but that of `kubeconfig`.
fn helm(arguments: &[&str], kubeconfig: Option<&Path>) -> Result<String> {
    let home = tempfile::tempdir()?;
    let mut helm = tools::command("helm")?;
    helm.env_clear().env("HOME", home.path()).envs(kubeconfig.map(|path| ("KUBECONFIG", path)));
    output_of(helm.args(arguments).current_dir(project_path("deploy")))
}

fn template(namespace: &str, values: &Value) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, values.to_string())?;
    helm(
        &["template", "offshoot", "./chart", "--namespace", namespace, "--values", file.path().to_str().unwrap()],
        None,
    )
}

fn pod_template(objects: &Objects) -> &Value {
    &objects["Deployment/offshoot"]["spec"]["template"]
}

fn flags(objects: &Objects) -> Vec<&str> {
    let arguments = pod_template(objects)["spec"]["containers"][0]["args"].as_array().unwrap();
    let arguments: Vec<_> = arguments.iter().map(|argument| argument.as_str().unwrap()).collect();
    // The flags before `--help` are parsed, so one that the binary does not know fails here.
    let expanded = arguments.iter().map(|argument| argument.replace("$(POD_NAMESPACE)", "offshoot"));
    output_of(Command::new(env!("CARGO_BIN_EXE_offshoot")).args(expanded).arg("--help")).unwrap();
    arguments[3..].to_vec()
}

fn remove_helms_marks(object: &mut Value) {
    let metadata = object["metadata"].as_object_mut().unwrap();
    for label in ["helm.sh/chart", "app.kubernetes.io/managed-by", "app.kubernetes.io/instance"] {
        metadata["labels"].as_object_mut().unwrap().remove(label);
    }
    if metadata.get("annotations") == Some(&json!({"helm.sh/resource-policy": "keep"})) {
        metadata.remove("annotations");
    }
}

/// With [`trial_values`], this sets every value.
fn webhook_values() -> Value {
    let zone = json!({"key": "topology.kubernetes.io/zone", "operator": "Exists"});
    json!({
        "install": "webhook",
        "enabled": true,
        "crds": {"install": false},
        "serviceAccount": {"name": "generator", "annotations": {"example.com/role": "writer"}},
        "openShift": true,
        "podSecurityContext": {"fsGroup": 2000},
        "securityContext": {"runAsGroup": 2000},
        "env": [{"name": "SSL_CERT_DIR", "value": "/etc/trust"}],
        "settings": {"generateSuccessEvents": true, "webhooks": {"objectSelector": {}}, "resourceFilters": "[Node,*,*]"},
        "exceptionNamespace": "ops",
        "createNamespace": true,
        "image": {
            "repository": "registry.example.com/offshoot",
            "tag": "1.2.3",
            "digest": format!("sha256:{}", "0".repeat(64)),
            "pullPolicy": "Always",
            "pullSecrets": ["registry"],
        },
        "replicas": 3,
        "resources": {"requests": {"cpu": 0.5}, "limits": {"memory": "1Gi"}},
        "nodeSelector": {"pool": "system"},
        "tolerations": [{"key": "CriticalAddonsOnly", "operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [zone]}],
        }}},
        "topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
        "priorityClassName": "system-cluster-critical",
        "podLabels": {"team": "platform"},
        "podAnnotations": {"example.com/scrape": "true"},
        "podDisruptionBudget": {"enabled": true},
        "leaseName": "other",
        "massDeletion": {"limit": 2_000_000, "waitSeconds": 0, "requireApproval": true},
        "extraArgs": ["--exception-namespace=*"],
        "extraRules": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["get", "list", "watch"]}],
        "webhook": {
            "port": 10250,
            "url": "https://offshoot.example.com",
            "certificateSecret": "serving",
            "clientCAConfigMap": "api-server",
            "failClosed": true,
        },
        "tenancy": {
            "impersonate": true,
            "defaultServiceAccount": "policies",
            "serviceAccountNames": ["policies", "deployer"],
            "readPolicies": ["view"],
            "writePolicies": ["admin"],
        },
        "networkPolicy": {
            "enabled": true,
            "apiServerCIDRs": ["192.0.2.0/28", "2001:db8::/64"],
            "metricsFrom": [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}],
        },
        "monitoring": {"serviceMonitor": true, "prometheusRule": true, "dashboard": true, "labels": {"release": "main"}},
    })
}

fn trial_values() -> Value {
    json!({
        "install": "kyverno",
        "dryRun": true,
        "crds": {"supply": ["clusterpolicies", "policies"]},
        "kyverno": {"namespace": "policy", "createServiceAccount": true},
        "networkPolicy": {"enabled": true},
        "monitoring": {"prometheusRule": true},
    })
}

#[test]
fn each_install_equals_its_kustomization() {
    for (install, folder, namespace) in INSTALLS {
        let values = json!({"install": install, "createNamespace": install != "kyverno"});
        let mut objects = parse_objects(&template(namespace, &values).unwrap());
        objects.values_mut().for_each(remove_helms_marks);

        assert_equals_kustomization(&objects, folder);
    }
    assert_eq!(read_yaml("deploy/chart/Chart.yaml")["version"], env!("CARGO_PKG_VERSION"));
}

/// Flux and `helm package` take a chart without what lies outside its folder, so it has copies.
#[test]
fn the_charts_copies_are_current() {
    let mut count = 0;
    for (copies, originals) in
        [("crds", "crds"), ("base", "deploy/base"), ("webhook", "deploy/webhook"), ("monitoring", "deploy/monitoring")]
    {
        for copy in fs::read_dir(project_path(&format!("deploy/chart/files/{copies}"))).unwrap().map(Result::unwrap) {
            let original = fs::read(Path::new(&project_path(originals)).join(copy.file_name())).unwrap();
            if std::env::var_os("UPDATE_CHART").is_some() {
                fs::write(copy.path(), &original).unwrap();
            }
            let remedy = "run UPDATE_CHART=1 cargo test --test cluster copies";
            assert!(copy.file_type().unwrap().is_file(), "{:?} is a link", copy.path());
            assert!(fs::read(copy.path()).unwrap() == original, "{:?} is out of date: {remedy}", copy.path());
            count += 1;
        }
    }
    assert!(count > 0);
}

#[test]
fn misspelt_and_contradictory_values_are_refused() {
    for (values, cause) in [
        (json!({"replica": 1}), "replica"),
        (json!({"massDeletion": {"requireAproval": true}}), "requireAproval"),
        (json!({"resources": {"limit": {}}}), "limit"),
        (json!({"install": "kyverno-beside"}), "install"),
        (json!({"install": "webhook", "networkPolicy": {"apiServerCIDRs": ["192.0.2.1"]}}), "apiServerCIDRs"),
        (json!({"webhook": {"certificateSecret": "serving"}}), "needs install=webhook"),
        (json!({"kyverno": {"createServiceAccount": true}}), "needs install=kyverno"),
        (json!({"crds": {"supply": ["clusterpolicies", "policies"]}}), "needs install=kyverno"),
        (json!({"install": "kyverno", "createNamespace": true}), "belongs to Kyverno"),
        (json!({"podLabels": {"app.kubernetes.io/name": "other"}}), "selects the Pods"),
        (json!({"install": "webhook", "dryRun": true}), "serves no webhook"),
        (json!({"webhook": {"failClosed": true}}), "needs install=webhook"),
        (json!({"tenancy": {"writePolicies": ["edit"]}}), "lend the controller's rights"),
        (json!({"tenancy": {"defaultServiceAccount": "a", "writePolicies": ["view"]}}), "writePolicies"),
        (json!({"tenancy": {"defaultServiceAccount": "a", "serviceAccountNames": ["b"]}}), "add it to"),
    ] {
        let error = template("offshoot", &values).expect_err(cause).to_string();
        assert!(error.split_once(" failed: ").unwrap().1.contains(cause), "{error}");
    }
}

#[test]
fn every_value_is_tested_and_every_group_of_values_is_closed() {
    let (schema, tested) = (read_yaml("deploy/chart/values.schema.json"), [webhook_values(), trial_values()]);
    let mut groups = vec![(String::new(), &schema)];
    while let Some((path, group)) = groups.pop() {
        assert_eq!(group["additionalProperties"], false, "{path} is open");
        // Helm passes `global` to every chart that is another's dependency.
        for (name, value) in group["properties"].as_object().unwrap().iter().filter(|(name, _)| *name != "global") {
            let path = format!("{path}/{name}");
            assert!(tested.iter().any(|values| values.pointer(&path).is_some()), "no test sets {path}");
            groups.extend(value.get("properties").map(|_| (path, value)));
        }
    }
}

#[test]
fn values_reach_the_flags_and_objects() {
    let objects = parse_objects(&template("platform", &webhook_values()).unwrap());

    let wanted = [
        "--webhook-listen=:10250",
        "--webhook-url=https://offshoot.example.com",
        "--webhook-cert-dir=/etc/offshoot/certificate",
        "--webhook-fail-closed",
        "--webhook-client-ca=/etc/offshoot/client-ca/ca.crt",
        "--lease-name=other",
        "--exception-namespace=ops",
        "--config-map=offshoot",
        "--default-service-account=policies",
        "--mass-deletion-limit=2000000",
        "--mass-deletion-wait=0",
        "--require-approval",
        "--exception-namespace=*",
    ];
    assert_eq!(flags(&objects), wanted);
    let pod = &pod_template(&objects)["spec"];
    let without_ids = json!({"fsGroup": 2000, "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    assert_eq!((&pod["securityContext"], &pod["serviceAccountName"]), (&without_ids, &json!("generator")));
    let container = &pod["containers"][0];
    assert_eq!(
        (&container["securityContext"]["runAsGroup"], &container["env"][1]["value"]),
        (&json!(2000), &json!("/etc/trust"))
    );
    assert_eq!(objects["ServiceAccount/generator"]["metadata"]["annotations"]["example.com/role"], "writer");
    let settings = json!({"generateSuccessEvents": "true", "webhooks": r#"{"objectSelector":{}}"#, "resourceFilters": "[Node,*,*]"});
    assert_eq!(objects["ConfigMap/offshoot"]["data"], settings);
    assert!(objects.values().all(|object| object["kind"] != "CustomResourceDefinition"));
    let api_servers = json!([{"ipBlock": {"cidr": "192.0.2.0/28"}}, {"ipBlock": {"cidr": "2001:db8::/64"}}]);
    let to_webhook = json!({"ports": [{"port": 10250, "protocol": "TCP"}], "from": api_servers});
    assert_eq!(objects["NetworkPolicy/offshoot"]["spec"]["ingress"][1], to_webhook);
    assert_eq!(objects["ClusterRoleBinding/offshoot:webhook"]["subjects"][0]["namespace"], "platform");
    assert_eq!(
        objects["ClusterRole/offshoot:impersonate"]["rules"][0]["resourceNames"],
        json!(["policies", "deployer"])
    );
    assert_eq!(objects["ClusterRoleBinding/offshoot:impersonate"]["subjects"][0]["namespace"], "platform");
    for (name, role, may_create) in [("read", "view", false), ("write", "admin", true)] {
        let aggregated = &objects[&format!("ClusterRole/offshoot:{name}-policies")];
        assert_eq!(aggregated["metadata"]["labels"][format!("rbac.authorization.k8s.io/aggregate-to-{role}")], "true");
        assert_eq!(aggregated["rules"][0]["verbs"].as_array().unwrap().contains(&json!("create")), may_create);
    }
    assert_eq!(objects["PrometheusRule/offshoot"]["spec"], read_yaml("deploy/monitoring/alerts.yaml"));
    let dashboard = fs::read_to_string(project_path("deploy/monitoring/dashboard.json")).unwrap();
    assert_eq!(objects["ConfigMap/offshoot-dashboard"]["data"]["offshoot.json"], dashboard);
    let job_label = objects["ServiceMonitor/offshoot"]["spec"]["jobLabel"].as_str().unwrap();
    assert_eq!(objects["Service/offshoot-metrics"]["metadata"]["labels"][job_label], prometheus::JOB);
}

#[test]
fn a_trial_leaves_kyverno_its_lease_and_does_not_alert_on_it() {
    let objects = parse_objects(&template("kyverno", &trial_values()).unwrap());

    assert_eq!(flags(&objects), ["--kyverno-namespace=policy", "--dry-run"]);
    assert!(objects.contains_key("ServiceAccount/kyverno-background-controller"));
    let supplied = objects.values().filter(|object| object["metadata"]["labels"]["offshoot.dev/supplied"] == "true");
    let supplied: Vec<_> = supplied.map(|crd| &crd["spec"]["names"]["kind"]).collect();
    assert_eq!(supplied, ["ClusterPolicy", "Policy"]);
    let alerts = objects["PrometheusRule/offshoot"]["spec"].to_string();
    assert!(alerts.contains("OffshootDown") && !alerts.contains("OffshootKyvernoActive"), "{alerts}");
}

/// Stands in for the Prometheus operator's CRD, and checks nothing inside `spec`.
fn define_monitoring_kind(cluster: &Cluster, kind: &str) {
    let (group, plural) = ("monitoring.coreos.com", format!("{}s", kind.to_lowercase()));
    let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": open}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    cluster.api.create(&CRD.named(&format!("{plural}.{group}")), json!({"spec": spec}));
    cluster.await_crds();
}

fn assert_every_option_is_accepted(cluster: &Cluster) {
    define_monitoring_kind(cluster, "ServiceMonitor");
    define_monitoring_kind(cluster, "PrometheusRule");
    cluster.namespace("kyverno", &[]);
    for (namespace, values) in [("kyverno", trial_values()), (OWN_NAMESPACE, webhook_values())] {
        let (rendered, file) = (template(namespace, &values).unwrap(), cluster.plane.directory().join("chart.yaml"));
        fs::write(&file, &rendered).unwrap();
        let strictly = ["apply", "--server-side", "--force-conflicts", "--dry-run=server", "--validate=strict"];
        cluster.plane.kubectl(&[&strictly[..], &["--filename", file.to_str().unwrap()]].concat()).unwrap();

        // Admission sees a Deployment's Pod only when it is made.
        let mut pod = pod_template(&parse_objects(&rendered)).clone();
        pod["spec"]["serviceAccountName"] = json!("offshoot");
        let address = Kind::new("v1", "Pod", "pods").at(OWN_NAMESPACE, "offshoot");
        cluster.api.try_create(&address, "?dryRun=All", pod).accepted();
    }
}

#[test]
fn a_release_installs_upgrades_and_uninstalls_without_deleting_a_downstream() {
    let plane = Plane::start().unwrap();
    let kubeconfig = plane.kubeconfig.clone();
    let release = |arguments: &[&str]| {
        helm(&[arguments, &["--namespace", OWN_NAMESPACE]].concat(), Some(&kubeconfig)).unwrap();
    };
    release(&["install", "offshoot", "./chart", "--create-namespace"]);
    let mut cluster = Cluster::on(plane, env!("CARGO_BIN_EXE_offshoot")).unwrap();
    cluster.set_label(&NAMESPACE.named(OWN_NAMESPACE), "pod-security.kubernetes.io/enforce", "restricted");
    assert_every_option_is_accepted(&cluster);

    let crd = CRD.named("globalcontextentries.kyverno.io");
    cluster.api.delete(&crd);
    cluster.api.await_gone(&crd);
    let extra_rules = format!("extraRules={}", webhook_values()["extraRules"]);
    release(&["upgrade", "offshoot", "./chart", "--set", "install=webhook", "--set-json", &extra_rules]);
    assert!(cluster.api.exists(&crd), "an upgrade applies the CRDs");
    cluster.await_right("watch", "", "secrets");

    start_with_webhook(&mut cluster);
    cluster.policy("settings", [Rule::for_namespaces("defaults", "team").config_map("settings", "ours")]);
    cluster.namespace("shop", &["team"]);
    let downstream = CONFIG_MAP.at("shop", "settings");
    cluster.await_value(&downstream, "ours");
    let uid = cluster.api.uid(&downstream);

    release(&["uninstall", "offshoot"]);

    assert!(!cluster.api.exists(&DEPLOYMENT.at(OWN_NAMESPACE, "offshoot")));
    assert!(!cluster.api.exists(&WEBHOOKS.named("offshoot")), "the controller made its configuration again");
    assert!(cluster.api.field(&CRD.named("clusterpolicies.kyverno.io"), "/metadata/deletionTimestamp").is_null());
    assert!(cluster.api.exists(&CLUSTER_POLICY.named("settings")));
    assert!(cluster.api.exists(&SECRET.at(OWN_NAMESPACE, "offshoot-key")));
    let role = cluster.api.field(&CLUSTER_ROLE.named("offshoot"), "/metadata/labels");
    assert_eq!(role["app.kubernetes.io/managed-by"], "Helm", "deleted, it could come back as nobody's");
    let reads_namespaces = json!({"verb": "list", "resource": "namespaces"});
    eventually("the controller has no rights left", || !cluster.controller_may(reads_namespaces.clone()));
    assert_eq!(cluster.api.uid(&downstream), uid);

    release(&["install", "offshoot", "./chart"]);
    assert_eq!(cluster.api.uid(&downstream), uid, "a new release adopts the CRDs that were kept");
}
