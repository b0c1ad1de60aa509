//! Compiles and validates a `ClusterPolicy` or `Policy`, as far as that needs no cluster.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    context::{Entry, text_template},
    matcher::Matcher,
    model::{Content, Each, Output, Policy, PolicyId, Problem, Rule, RuleId, Target},
    projection::Projection,
    selector::is_label_value,
};
use crate::{
    api::{
        object::{Digest, Object, items},
        policy::{self as api, Any, ApplyRules, PolicySpec, RuleCount},
    },
    expr::{Conditions, Query, Reads, Template},
};

const LABEL_RULE: &str = "it becomes a label value: use at most 63 letters, digits, '-', '_' and '.'";
const NEEDS_ADMISSION: &str = "it needs the admission request, which Offshoot does not see, so the rule does not run";
/// The fields of `request` that a watch can supply.
const REQUEST_FIELDS: [&str; 9] =
    ["object", "oldObject", "operation", "name", "namespace", "kind", "resource", "subResource", "dryRun"];

pub(super) fn parse_spec<T: DeserializeOwned>(object: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(&object["spec"])
        .map_err(|error| Problem::at(error.path().to_string().trim_matches('.'), error.inner()).under("spec"))
}

fn is_set(action: &Value) -> bool {
    action.as_object().is_some_and(|map| !map.is_empty()) || !items(action).is_empty()
}

pub fn count_rules(object: &Value) -> RuleCount {
    let count = |action: &str| items(&object["spec"]["rules"]).iter().map(|r| i64::from(is_set(&r[action]))).sum();
    RuleCount {
        validate: count("validate"),
        generate: count("generate"),
        mutate: count("mutate"),
        verifyimages: count("verifyImages"),
    }
}

pub fn compile(object: &Value) -> Result<Policy, Problem> {
    let id = PolicyId::new(object.meta("namespace"), object.meta("name"));
    let spec: PolicySpec = parse_spec(object)?;
    let documents = items(&object["spec"]["rules"]);
    let mut policy = Policy::default();
    if count_rules(object).generate > 0 {
        check_policy(&id, &spec)?;
    }
    if spec.generate_existing_on_policy_update.is_some() {
        let notice = "this old spelling works as generateExisting; rename it";
        policy.notices.push(Problem::at("spec.generateExistingOnPolicyUpdate", notice));
    }
    for (position, (rule, document)) in spec.rules.iter().zip(documents).enumerate() {
        let here = |problem: Problem| problem.in_rule(&rule.name);
        if let Some(twin) = documents.iter().take(position).find(|other| other["name"] == document["name"]) {
            if twin != document {
                return Err(here(Problem::at("name", "two different rules have this name: rename one")));
            }
            policy.notices.push(here(Problem::at("name", "the rule is listed twice, and runs once")));
            continue;
        }
        let actions: Vec<&str> =
            ["generate", "mutate", "validate", "verifyImages"].into_iter().filter(|a| is_set(&document[a])).collect();
        match (actions.as_slice(), &rule.generate) {
            (["generate"], Some(generate)) => {
                let earlier = if spec.apply_rules == Some(ApplyRules::One) { policy.rules.clone() } else { Vec::new() };
                let id = Arc::new(RuleId { policy: id.clone(), name: rule.name.as_str().into() });
                let source = RuleSource { id, position, spec: &spec, rule, generate, document };
                match source.compile(earlier).map_err(here)? {
                    Compiled::NeedsAdmission(field) => policy.suspended.push(here(Problem::at(field, NEEDS_ADMISSION))),
                    Compiled::Runs(_) if spec.apply_rules == Some(ApplyRules::One) && !policy.suspended.is_empty() => {
                        let message = "with One, it depends on an earlier rule that does not run";
                        policy.suspended.push(here(Problem::at("spec.applyRules", message)));
                    }
                    Compiled::Runs(rule) => policy.rules.push(rule),
                }
            }
            (["mutate"], _) if is_set(&document["mutate"]["targets"]) => {
                return Err(here(Problem::at("mutate.targets", "patching existing resources is not supported")));
            }
            ([action], _) => {
                policy.notices.push(here(Problem::at(*action, "nothing enforces this rule: it needs Kyverno")));
            }
            _ => return Err(here(Problem::at("", "give exactly one of generate, mutate, validate and verifyImages"))),
        }
    }
    Ok(policy)
}

fn check_policy(id: &PolicyId, spec: &PolicySpec) -> Result<(), Problem> {
    if !is_label_value(&id.name) {
        Err(Problem::at("metadata.name", LABEL_RULE))
    } else if spec.admission == Some(false) {
        Err(Problem::at("spec.admission", "a policy that generates cannot set it to false: remove it"))
    } else if spec.webhook_configuration.as_ref().is_some_and(|webhook| is_set(&webhook.0["matchConditions"])) {
        Err(Problem::at("spec.webhookConfiguration.matchConditions", "CEL is not supported: use preconditions"))
    } else {
        Ok(())
    }
}

enum Compiled {
    Runs(Arc<Rule>),
    NeedsAdmission(String),
}

struct RuleSource<'a> {
    id: Arc<RuleId>,
    position: usize,
    spec: &'a PolicySpec,
    rule: &'a api::Rule,
    generate: &'a api::Generate,
    /// The rule as JSON, which `$( )` refers into.
    document: &'a Value,
}

impl RuleSource<'_> {
    fn compile(self, yields_to: Vec<Arc<Rule>>) -> Result<Compiled, Problem> {
        let Self { spec, rule, generate, document, .. } = self;
        if !is_label_value(&rule.name) {
            return Err(Problem::at("name", LABEL_RULE));
        }
        if is_set(&document["celPreconditions"]) {
            return Err(Problem::at("celPreconditions", "a generate rule cannot have them: use preconditions"));
        }
        let matcher = Matcher::compile(&rule.r#match, rule.exclude.as_ref(), &self.id.policy.namespace)?;
        matcher.validate_for_rule()?;
        let context = Entry::compile_all(rule.context.as_deref())?;
        let preconditions = conditions(rule.preconditions.as_ref())?;
        let outputs = self.outputs()?;

        let mut reads = Reads::default();
        let mut known: Vec<&str> = vec!["request"];
        preconditions.reads(&mut reads);
        context.iter().for_each(|entry| entry.reads(&mut reads));
        known.extend(context.iter().map(|entry| entry.name.as_str()));
        check_variables(&reads, &known).map_err(|problem| problem.under("context or preconditions"))?;
        for output in &outputs {
            let (mut own, mut known) = (Reads::default(), known.clone());
            output.reads(&mut own);
            if let Some(each) = &output.each {
                known.extend(["element", "element0", "elementIndex", "elementIndex0"]);
                known.extend(each.context.iter().map(|entry| entry.name.as_str()));
            }
            check_variables(&own, &known).map_err(|problem| problem.under(&output.field))?;
            reads.paths.extend(own.paths);
        }
        if let Some(field) = matcher.admission_field().or_else(|| admission_variable(&reads)) {
            return Ok(Compiled::NeedsAdmission(field));
        }

        let mut projection = Projection::default();
        projection.add_reads(&reads);
        matcher.add_reads(&mut projection);
        yields_to.iter().for_each(|earlier| projection.merge(&earlier.projection));
        let reads_field =
            |field: &str| reads.paths.iter().any(|path| path.starts_with(&["request".into(), field.into()]));
        let origins: Vec<u64> = outputs.iter().flat_map(|output| &output.targets).map(|t| t.origin).collect();
        Ok(Compiled::Runs(Arc::new(Rule {
            reach: Digest::of(&(&document["match"], &document["exclude"], &document["preconditions"], origins)).short(),
            reads_operation: reads_field("operation") || yields_to.iter().any(|earlier| earlier.reads_operation),
            reads_old_object: reads_field("oldObject") || yields_to.iter().any(|earlier| earlier.reads_old_object),
            synchronize: generate.synchronize.unwrap_or(false),
            generate_existing: (generate.generate_existing.or(spec.generate_existing))
                .or(spec.generate_existing_on_policy_update)
                .unwrap_or(false),
            orphan: generate.orphan_downstream_on_policy_delete,
            server_side_apply: spec.use_server_side_apply.unwrap_or(false),
            skip_generated_triggers: rule.skip_background_requests.unwrap_or(true),
            id: self.id,
            position: self.position,
            matcher,
            context,
            preconditions,
            outputs,
            yields_to,
            projection,
        })))
    }

    fn outputs(&self) -> Result<Vec<Output>, Problem> {
        let (own, entries) = (&self.generate.target, self.generate.foreach.as_deref().unwrap_or_default());
        if entries.is_empty() {
            let targets = self.targets(own, &["generate"]).map_err(|problem| problem.under("generate"))?;
            return Ok(vec![Output { field: "generate".into(), each: None, targets }]);
        }
        if own.data.is_some() || copies_one(own).is_some() || copies_many(own).is_some() {
            return Err(Problem::at("generate", "use only one of data, clone, cloneList and foreach"));
        }
        let compile = |index: usize, entry: &api::ForEach| -> Result<_, Problem> {
            let list = entry.list.as_deref().ok_or_else(|| Problem::at("list", "it is required"))?;
            let each = Each {
                list: Query::compile(list).map_err(|error| Problem::at("list", error))?,
                context: Entry::compile_all(entry.context.as_deref())?,
                preconditions: conditions(entry.preconditions.as_ref())?,
            };
            Ok((each, self.targets(&entry.target, &["generate", "foreach", &index.to_string()])?))
        };
        let output = |(index, entry)| {
            let field = format!("generate.foreach[{index}]");
            let (each, targets) = compile(index, entry).map_err(|problem| problem.under(&field))?;
            Ok(Output { field, each: Some(each), targets })
        };
        entries.iter().enumerate().map(output).collect()
    }

    fn targets(&self, target: &api::Target, path: &[&str]) -> Result<Vec<Target>, Problem> {
        let required = |text: &Option<String>, field: &str| match text.as_deref() {
            None | Some("") => Err(Problem::at(field, "it is required")),
            text => text_template(text, field),
        };
        let within = |field: &[&str]| {
            let compiled = Template::compile_within(self.document, &[path, field].concat());
            compiled.map_err(|failure| Problem::from(failure).under(&field.join(".")))
        };
        let namespace = text_template(target.namespace.as_deref(), "namespace")?;
        let content = match (&target.data, copies_one(target), copies_many(target)) {
            (data, None, None) => {
                check_data(data.as_ref())?;
                Content::Data { name: required(&target.name, "name")?, body: within(&["data"])? }
            }
            (None, Some(source), None) => Content::Clone {
                name: required(&target.name, "name")?,
                source_namespace: text_template(source.namespace.as_deref(), "clone.namespace")?,
                source_name: required(&source.name, "clone.name")?,
            },
            (None, None, Some(list)) => {
                let of_kind = |spelling: &String| {
                    let (api_version, kind) = spelling.rsplit_once('/').unwrap_or(("", spelling));
                    Ok(Target {
                        api_version: text_template(Some(api_version), "cloneList.kinds")?,
                        kind: text_template(Some(kind), "cloneList.kinds")?,
                        namespace: namespace.clone(),
                        content: Content::CloneList {
                            source_namespace: text_template(list.namespace.as_deref(), "cloneList.namespace")?,
                            selector: within(&["cloneList", "selector"])?,
                        },
                        origin: Digest::of(&(kind, &target.namespace, &list.namespace, &list.selector)).short(),
                    })
                };
                return match list.kinds.as_deref() {
                    None | Some([]) => Err(Problem::at("cloneList.kinds", "it is required")),
                    Some(kinds) => kinds.iter().map(of_kind).collect(),
                };
            }
            _ => return Err(Problem::at("", "use only one of data, clone, cloneList and foreach")),
        };
        let source = copies_one(target).map(|source| json!([source.namespace, source.name]));
        Ok(vec![Target {
            api_version: required(&target.api_version, "apiVersion")?,
            kind: required(&target.kind, "kind")?,
            origin: Digest::of(&(&target.kind, &target.namespace, &target.name, source)).short(),
            namespace,
            content,
        }])
    }
}

// Kyverno's own tools write `clone: {}` and `cloneList: {}` into rules that have neither.
fn copies_one(target: &api::Target) -> Option<&api::ObjectName> {
    target.clone.as_ref().filter(|source| source.name.is_some() || source.namespace.is_some())
}

fn copies_many(target: &api::Target) -> Option<&api::CloneList> {
    target
        .clone_list
        .as_ref()
        .filter(|list| list.kinds.is_some() || list.namespace.is_some() || list.selector.is_some())
}

fn conditions(document: Option<&Any>) -> Result<Conditions, Problem> {
    let compiled = Conditions::compile(document.map_or(&Value::Null, |document| &document.0));
    compiled.map_err(|failure| Problem::from(failure).under("preconditions"))
}

fn check_data(data: Option<&Any>) -> Result<(), Problem> {
    fn anchor(value: &Value) -> Option<&String> {
        let is_anchor =
            |key: &str| key.ends_with(')') && key.trim_start_matches(['+', '<', '=', '^', 'X']).starts_with('(');
        match value {
            Value::Object(map) => map.iter().find_map(|(key, v)| if is_anchor(key) { Some(key) } else { anchor(v) }),
            _ => items(value).iter().find_map(anchor),
        }
    }
    match data.map(|data| &data.0) {
        None | Some(Value::String(_)) => Ok(()),
        Some(data @ Value::Object(_)) => anchor(data).map_or(Ok(()), |key| {
            Err(Problem::at("data", format!("{key} is an anchor, which only patterns can have")))
        }),
        Some(_) => Err(Problem::at("data", "it must be a map: the body of the object")),
    }
}

fn check_variables(reads: &Reads, known: &[&str]) -> Result<(), Problem> {
    let mut roots = reads.paths.iter().filter_map(|path| path.first());
    match roots.find(|root| !known.contains(&root.as_str()) && !root.starts_with("serviceAccountName")) {
        None => Ok(()),
        Some(root) if root == "images" => Err(Problem::at("", "the images variable is not supported")),
        Some(root) => Err(Problem::at("", format!("there is no variable {root:?}: add it to context, or quote it"))),
    }
}

fn admission_variable(reads: &Reads) -> Option<String> {
    reads.paths.iter().find_map(|path| match path.as_slice() {
        [root, ..] if root == "serviceAccountName" || root == "serviceAccountNamespace" => Some(root.clone()),
        [root, field, ..] if root == "request" && !REQUEST_FIELDS.contains(&field.as_str()) => {
            Some(format!("request.{field}"))
        }
        _ => None,
    })
}

impl Output {
    fn reads(&self, out: &mut Reads) {
        if let Some(each) = &self.each {
            each.list.reads(out);
            each.preconditions.reads(out);
            each.context.iter().for_each(|entry| entry.reads(out));
        }
        for target in &self.targets {
            let content = match &target.content {
                Content::Data { name, body } => vec![name, body],
                Content::Clone { name, source_namespace, source_name } => vec![name, source_namespace, source_name],
                Content::CloneList { source_namespace, selector } => vec![source_namespace, selector],
            };
            let templates = [&target.api_version, &target.kind, &target.namespace].into_iter().chain(content);
            templates.for_each(|template| template.reads(out));
        }
    }
}
