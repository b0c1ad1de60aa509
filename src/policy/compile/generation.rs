//! A rule's `generate`, compiled.

use serde_json::{Value, json};

use crate::{
    api::{
        object::{Digest, items},
        policy::{self as api, Any},
    },
    expr::{Query, Reads, Template},
    policy::{
        context::{
            entry::{Entry, text_template},
            known::{Known, conditions},
        },
        document::problem::Problem,
        rule::model::{Content, Each, Output, Target},
    },
};

pub struct Generation<'a> {
    pub generate: &'a api::Generate,
    /// The rule as JSON, which `$( )` refers into.
    pub document: &'a Value,
}

impl Generation<'_> {
    pub fn outputs(&self) -> Result<Vec<Output>, Problem> {
        let (direct_target, entries) = (&self.generate.target, self.generate.foreach.as_deref().unwrap_or_default());
        if entries.is_empty() {
            let targets = self.targets(direct_target, &["generate"]).map_err(|problem| problem.under("generate"))?;
            return Ok(vec![Output { field: "generate".into(), each: None, targets }]);
        }
        if direct_target.data.is_some() || copies_one(direct_target).is_some() || copies_many(direct_target).is_some() {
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
                let prefix = data.as_ref().and_then(|data| data.0["metadata"]["generateName"].as_str());
                let prefix = prefix.filter(|_| target.name.as_deref().is_none_or(str::is_empty)).map(str::to_owned);
                let name = match &prefix {
                    Some(_) => required(&prefix, "data.metadata.generateName")?,
                    None => required(&target.name, "name")?,
                };
                Content::Data { name, is_prefix: prefix.is_some(), body: within(&["data"])? }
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

impl Output {
    /// Checks that every variable is defined where it is used, and adds what is read.
    pub fn check<'a>(&'a self, known: &Known<'a>, out: &mut Reads) -> Result<(), Problem> {
        let known = self.each.as_ref().map_or_else(|| known.clone(), |each| known.with_element(0, &each.context));
        known.check(&self.field, out, |reads| self.reads(reads))
    }

    fn reads(&self, out: &mut Reads) {
        if let Some(each) = &self.each {
            each.list.reads(out);
            each.preconditions.reads(out);
            each.context.iter().for_each(|entry| entry.reads(out));
        }
        for target in &self.targets {
            let content = match &target.content {
                Content::Data { name, body, .. } => vec![name, body],
                Content::Clone { name, source_namespace, source_name } => vec![name, source_namespace, source_name],
                Content::CloneList { source_namespace, selector } => vec![source_namespace, selector],
            };
            let templates = [&target.api_version, &target.kind, &target.namespace].into_iter().chain(content);
            templates.for_each(|template| template.reads(out));
        }
    }
}
