//! Compiles the settings `webhooks` and `matchConditions`, which say what Kyverno's webhooks are told of.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, de::DeserializeOwned};

use super::cel::{Compiler, Subject};
use crate::{
    api::cel_policy::{Common, Named},
    expr::cel::Dialect,
    policy::{
        document::problem::Problem,
        matching::{
            admission::admission_variable,
            exception::{Exception, Terms},
            projection::Projection,
            selector::Selector,
            settings::Settings,
            webhook_filter::WebhookFilter,
        },
    },
};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Selectors {
    namespace_selector: Option<LabelSelector>,
    object_selector: Option<LabelSelector>,
}

/// Kyverno's older charts write a list, of which the first entry counts.
#[derive(Deserialize)]
#[serde(untagged)]
enum Webhooks {
    List(Vec<Selectors>),
    One(Selectors),
}

fn parse<T: DeserializeOwned>(text: &str, field: &str, example: &str) -> Result<Option<T>, Problem> {
    let parsed = serde_json::from_str(if text.is_empty() { "null" } else { text });
    parsed.map_err(|_| Problem::at(field, format!("it must be JSON such as {example}")))
}

impl Exception {
    /// What the settings leave out is spared by every rule, as if one exception named them all.
    pub fn of_settings(settings: &Settings) -> Result<Option<Self>, Problem> {
        let selectors = match parse(&settings.webhooks, "webhooks", r#"{"namespaceSelector": {"matchLabels": {}}}"#)? {
            Some(Webhooks::One(selectors)) => selectors,
            Some(Webhooks::List(list)) => list.into_iter().next().unwrap_or_default(),
            None => Selectors::default(),
        };
        let compile = |selector: Option<LabelSelector>, field| {
            Selector::compile(&selector.unwrap_or_default()).map_err(|problem| problem.under(field))
        };
        let mut filter = WebhookFilter {
            namespaces: compile(selectors.namespace_selector, "webhooks.namespaceSelector")?,
            objects: compile(selectors.object_selector, "webhooks.objectSelector")?,
            conditions: Vec::new(),
        };
        let mut projection = Projection::default();
        if filter.tests_namespace_labels() || !filter.objects.is_empty() {
            projection.add(&["metadata", "labels"]);
        }
        let example = r#"[{"name": "some-name", "expression": "true"}]"#;
        let conditions: Vec<Named> = parse(&settings.match_conditions, "matchConditions", example)?.unwrap_or_default();
        // A watch does not show who asked, so conditions on that are left to the webhook that does see it.
        for condition in conditions.iter().filter(|condition| !condition.expression.contains("authorizer.")) {
            let mut compiler = Compiler::new(&Common::default(), Dialect::default())?;
            let field = format!("matchConditions {:?}", condition.name);
            let compiled = compiler.program(&condition.expression, field, Subject::Trigger)?;
            if admission_variable(&compiler.of_trigger).is_none() {
                projection.add_reads(&compiler.of_trigger);
                filter.conditions.push(compiled);
            }
        }
        let is_empty = filter.namespaces.is_empty() && filter.objects.is_empty() && filter.conditions.is_empty();
        Ok((!is_empty).then(|| Self { name: String::new(), terms: Terms::Webhooks(filter), projection }))
    }
}
