//! The policies that histories apply, in a form that the model can read, and the objects that they become.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The namespace of sources, exceptions and the downstreams that all teams share.
pub const HUB: &str = "hub";
/// The annotation in which a policy carries its [`PolicySpec`].
pub const SPEC: &str = "simulation/spec";
/// The ConfigMaps that rules look up, and that they patch.
pub const SETTINGS: &str = "settings";
pub const JOURNAL: &str = "journal";
pub const SOURCE: &str = "source";
/// Both define the kind Widget.
pub const WIDGET_GROUPS: [&str; 2] = ["a.example", "b.example"];
/// A namespaced policy of this name acts as a ServiceAccount.
pub const ACTING: &str = "acting";
pub const EXCLUDED_TEAM: &str = "team-b";

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Language {
    Classic,
    Generating,
    Mutating,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PolicyName {
    pub language: Language,
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: String,
    pub name: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicySpec {
    pub rules: Vec<RuleSpec>,
    /// An expression of its first rule does not compile.
    #[serde(skip_serializing_if = "is_default")]
    pub is_invalid: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RuleSpec {
    pub name: String,
    pub trigger: TriggerKind,
    #[serde(skip_serializing_if = "is_default")]
    pub select: Select,
    #[serde(skip_serializing_if = "is_default")]
    pub excludes_team: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub on_delete: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub condition: Condition,
    #[serde(skip_serializing_if = "is_default")]
    pub existing: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub synchronize: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub orphan: Option<bool>,
    pub body: Body,
    #[serde(skip_serializing_if = "is_default")]
    pub target: Target,
    /// Only changes the content.
    #[serde(skip_serializing_if = "is_default")]
    pub value: u8,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum TriggerKind {
    #[default]
    Namespace,
    ServiceAccount,
    Widget,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Select {
    #[default]
    All,
    /// By the trigger's label `on`.
    Labelled,
    /// By the trigger's not having that label.
    Unlabelled,
    NamespaceLabelled,
    /// By a name that nothing has.
    Mistyped,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    #[default]
    Always,
    /// The trigger has the label `gold`.
    Gold,
    /// The settings in the trigger's namespace say so. Without them the rule fails.
    Enabled,
    /// No object has the downstream's name.
    UnlessExists,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum Body {
    #[default]
    Plain,
    /// It holds a value of the settings in the trigger's namespace.
    LookedUp,
    Password,
    Immutable,
    Clone,
    /// The rule generates nothing, but appends to the journal in the trigger's namespace.
    Patch,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    #[serde(skip_serializing_if = "is_default")]
    pub is_secret: bool,
    /// Its name starts with `two`, not `one`.
    #[serde(skip_serializing_if = "is_default")]
    pub is_second: bool,
    /// Its name ends with the trigger's.
    #[serde(skip_serializing_if = "is_default")]
    pub per_trigger: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub in_hub: bool,
}

impl Target {
    pub fn stem(self) -> &'static str {
        if self.is_second { "two" } else { "one" }
    }

    pub fn resource(self) -> &'static str {
        if self.is_secret { "secrets" } else { "configmaps" }
    }

    fn kind(self) -> &'static str {
        if self.is_secret { "Secret" } else { "ConfigMap" }
    }

    fn data_field(self) -> &'static str {
        if self.is_secret { "stringData" } else { "data" }
    }
}

impl PolicyName {
    pub fn is_tenants(&self) -> bool {
        !self.namespace.is_empty()
    }

    pub fn acts_as_account(&self) -> bool {
        self.is_tenants() && self.name == ACTING
    }

    pub fn resource(&self) -> &'static str {
        match (self.language, self.is_tenants()) {
            (Language::Classic, false) => "clusterpolicies.kyverno.io",
            (Language::Classic, true) => "policies.kyverno.io",
            (Language::Generating, false) => "generatingpolicies.policies.kyverno.io",
            (Language::Generating, true) => "namespacedgeneratingpolicies.policies.kyverno.io",
            (Language::Mutating, false) => "mutatingpolicies.policies.kyverno.io",
            (Language::Mutating, true) => "namespacedmutatingpolicies.policies.kyverno.io",
        }
    }

    /// An exception for the triggers of one team. One of a MutatingPolicy is for its targets there.
    pub fn exception(&self, team: &str) -> Value {
        let metadata = json!({"name": self.exception_name(team)});
        if self.language == Language::Classic {
            let name = format!("{}/{}", self.namespace, self.name);
            let filters = [json!({"namespaces": [team]}), json!({"kinds": ["Namespace"], "names": [team]})];
            let spec = json!({
                "exceptions": [{"policyName": name.trim_start_matches('/'), "ruleNames": ["*"]}],
                "match": {"any": filters.map(|resources| json!({"resources": resources}))},
            });
            return json!({"metadata": metadata, "spec": spec});
        }
        let expression = format!("request.namespace == '{team}'");
        let spec = json!({
            "policyRefs": [{"name": self.name, "kind": format!("{:?}Policy", self.language)}],
            "matchConditions": [{"name": "team", "expression": expression}],
        });
        json!({"metadata": metadata, "spec": spec})
    }

    pub fn exception_name(&self, team: &str) -> String {
        format!("{:?}.{}.{}.{team}", self.language, self.namespace, self.name).to_lowercase()
    }

    pub fn exception_resource(&self) -> &'static str {
        if self.language == Language::Classic {
            "policyexceptions.kyverno.io"
        } else {
            "policyexceptions.policies.kyverno.io"
        }
    }
}

impl PolicySpec {
    pub fn to_json(&self, policy: &PolicyName) -> Value {
        if policy.language == Language::Classic {
            let mut rules: Vec<Value> = self.rules.iter().map(|rule| rule.to_classic(policy)).collect();
            if let Some(first) = rules.first_mut().filter(|_| self.is_invalid) {
                first["preconditions"] = json!({"all": [{"key": "{{ ][ }}", "operator": "Equals", "value": ""}]});
            }
            return json!({"rules": rules});
        }
        let mut spec = self.rules[0].to_cel(policy);
        if self.is_invalid {
            spec["matchConditions"] = json!([{"name": "broken", "expression": "]["}]);
        }
        spec
    }
}

impl RuleSpec {
    pub fn patches(&self) -> bool {
        self.body == Body::Patch
    }

    pub fn runs_once(&self) -> bool {
        !self.synchronize || self.on_delete
    }

    fn selector(&self) -> Value {
        match self.select {
            Select::Unlabelled => json!({"matchExpressions": [{"key": "on", "operator": "DoesNotExist"}]}),
            _ => json!({"matchLabels": {"on": "yes"}}),
        }
    }

    fn to_classic(&self, policy: &PolicyName) -> Value {
        let mut resources = json!({"kinds": [format!("{:?}", self.trigger)]});
        if self.trigger == TriggerKind::Namespace {
            resources["names"] = json!(["team-*"]);
        }
        match self.select {
            Select::All => {}
            Select::Labelled | Select::Unlabelled => resources["selector"] = self.selector(),
            Select::NamespaceLabelled => resources["namespaceSelector"] = self.selector(),
            Select::Mistyped => resources["names"] = json!(["nobody"]),
        }
        if self.on_delete {
            resources["operations"] = json!(["DELETE"]);
        }
        let mut rule = json!({"name": self.name, "match": {"any": [{"resources": resources}]}});
        if self.excludes_team {
            let field = if self.trigger == TriggerKind::Namespace { "names" } else { "namespaces" };
            rule["exclude"] = json!({"any": [{"resources": {field: [EXCLUDED_TEAM]}}]});
        }

        let Self { target, .. } = *self;
        let name = format!("{}{}", target.stem(), if target.per_trigger { "-{{request.name}}" } else { "" });
        let place = if target.in_hub { HUB } else { "{{request.namespace}}" };
        let present = format!("/api/v1/namespaces/{place}/{}", target.resource());
        rule["context"] = json!([
            {"name": "settings", "configMap": {"name": SETTINGS, "namespace": "{{request.namespace}}"}},
        ]);
        let (key, operator, value) = match self.condition {
            Condition::Always => ("yes", "Equals", "yes"),
            Condition::Gold => ("{{request.object.metadata.labels.gold || ''}}", "Equals", "yes"),
            Condition::Enabled => ("{{settings.data.enabled}}", "Equals", "yes"),
            Condition::UnlessExists => {
                let call =
                    json!({"name": "present", "apiCall": {"urlPath": present, "jmesPath": "items[].metadata.name"}});
                rule["context"].as_array_mut().unwrap().push(call);
                (name.as_str(), "AllNotIn", "{{present}}")
            }
        };
        rule["preconditions"] = json!({"all": [{"key": key, "operator": operator, "value": value}]});

        if self.patches() {
            let entry =
                format!("{{{{target.data.log}}}} {}{{{{request.object.metadata.uid}}}}", self.signature(policy));
            rule["mutate"] = json!({
                "mutateExistingOnPolicyUpdate": self.existing,
                "targets": [{"apiVersion": "v1", "kind": "ConfigMap", "namespace": "{{request.namespace}}", "name": JOURNAL}],
                "patchStrategicMerge": {"data": {"log": entry}},
            });
            return rule;
        }
        // A trigger with the label `away` makes a tenant's rule aim outside its namespace.
        let escaping = "{{(request.object.metadata.labels.away || '') == 'yes' && 'hub' || request.namespace}}";
        let mut generate = json!({
            "apiVersion": "v1",
            "kind": target.kind(),
            "name": name,
            "namespace": if policy.is_tenants() { escaping } else { place },
            "synchronize": self.synchronize,
            "generateExisting": self.existing,
        });
        if let Some(orphan) = self.orphan {
            generate["orphanDownstreamOnPolicyDelete"] = orphan.into();
        }
        let mut data = json!({"value": format!("v{}", self.value)});
        match self.body {
            Body::LookedUp => data["looked"] = "{{settings.data.value}}".into(),
            Body::Password => data["password"] = "{{random('[a-z]{8}')}}".into(),
            Body::Immutable => generate["data"]["immutable"] = true.into(),
            Body::Plain | Body::Clone | Body::Patch => {}
        }
        if self.body == Body::Clone {
            generate["clone"] = json!({"namespace": HUB, "name": SOURCE});
        } else {
            generate["data"][target.data_field()] = data;
        }
        rule["generate"] = generate;
        rule
    }

    /// What a patch appends, before its trigger's UID.
    pub fn signature(&self, policy: &PolicyName) -> String {
        format!("{:?}/{}/{}/{}/", policy.language, policy.namespace, policy.name, self.name)
    }

    fn to_cel(&self, policy: &PolicyName) -> Value {
        let group = if self.trigger == TriggerKind::Widget { "*" } else { "" };
        let mut rule = json!({
            "apiGroups": [group],
            "apiVersions": ["*"],
            "resources": [format!("{:?}s", self.trigger).to_lowercase()],
            "operations": if self.on_delete { json!(["DELETE"]) } else { json!(["CREATE", "UPDATE"]) },
        });
        let mut constraints = json!({});
        match self.select {
            Select::All => {}
            Select::Labelled | Select::Unlabelled => constraints["objectSelector"] = self.selector(),
            Select::NamespaceLabelled => constraints["namespaceSelector"] = self.selector(),
            Select::Mistyped => rule["resourceNames"] = json!(["nobody"]),
        }
        constraints["resourceRules"] = json!([rule]);

        let Self { target, .. } = *self;
        // A namespaced policy's functions take no namespace.
        let within = |namespace: &str| if policy.is_tenants() { String::new() } else { format!(", {namespace}") };
        let place = within(if target.in_hub { "'hub'" } else { "request.namespace" });
        let config_map =
            |name: &str| format!("resource.Get('v1', 'configmaps'{}, '{name}')", within("request.namespace"));
        let name = format!("'{}'{}", target.stem(), if target.per_trigger { " + '-' + request.name" } else { "" });
        let conditions = [
            "request.namespace.startsWith('team-')".to_owned(),
            format!("request.namespace != '{}'", if self.excludes_team { EXCLUDED_TEAM } else { "" }),
            match self.condition {
                Condition::Always => "true".into(),
                Condition::Gold => "'gold' in object.metadata.labels".into(),
                Condition::Enabled => format!("{}.data.enabled == 'yes'", config_map(SETTINGS)),
                Condition::UnlessExists => {
                    format!(
                        "!resource.List('v1', '{}'{place}).items.exists(o, o.metadata.name == {name})",
                        target.resource()
                    )
                }
            },
        ];
        let named = |(index, expression)| json!({"name": format!("c{index}"), "expression": expression});
        let conditions: Value = conditions.into_iter().enumerate().map(named).collect();
        let mut spec = json!({"matchConstraints": constraints, "matchConditions": conditions});

        if self.patches() {
            let entry = format!("object.data.log + ' {}' + request.object.metadata.uid", self.signature(policy));
            let expression = format!("[JSONPatch{{op: 'replace', path: '/data/log', value: {entry}}}]");
            spec["evaluation"] = json!({"mutateExisting": {"enabled": true}});
            spec["targetMatchConstraints"] = json!({"expression": config_map(JOURNAL)});
            spec["mutations"] = json!([{"patchType": "JSONPatch", "jsonPatch": {"expression": expression}}]);
            return spec;
        }
        let switch = |enabled: Option<bool>| json!({"enabled": enabled});
        spec["evaluation"] = json!({
            "synchronize": switch(Some(self.synchronize)),
            "generateExisting": switch(Some(self.existing)),
            "orphanDownstreamOnPolicyDelete": switch(self.orphan),
        });
        let (more_data, more_fields) = match self.body {
            Body::LookedUp => (format!(", 'looked': {}.data.value", config_map(SETTINGS)), ""),
            Body::Password => (", 'password': random('[a-z]{8}')".into(), ""),
            Body::Immutable => (String::new(), ", 'immutable': dyn(true)"),
            Body::Plain | Body::Clone | Body::Patch => (String::new(), ""),
        };
        let object = format!(
            "{{'apiVersion': dyn('v1'), 'kind': dyn('{}'), 'metadata': dyn({{'name': {name}}}), \
             '{}': dyn({{'value': 'v{}'{more_data}}}){more_fields}}}",
            target.kind(),
            target.data_field(),
            self.value,
        );
        let arguments = format!("{place}, [{object}]");
        spec["generate"] = json!([{"expression": format!("generator.Apply({})", arguments.trim_start_matches(", "))}]);
        spec
    }
}
