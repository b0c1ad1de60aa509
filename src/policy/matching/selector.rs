//! Label selectors. As in Kyverno, `matchLabels` may use globs and `matchExpressions` may not.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::{
    api::{
        labels::{is_label_key, is_label_value},
        selection::{equality, terms},
    },
    expr::glob_match,
    message::{Draft, draft},
    policy::document::problem::Problem,
};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Selector(Vec<Requirement>);

#[derive(Debug, Clone, PartialEq)]
enum Requirement {
    Glob { key: String, value: String },
    In { key: String, values: Vec<String> },
    NotIn { key: String, values: Vec<String> },
    Exists(String),
    Absent(String),
    Above { key: String, bound: i64 },
    Below { key: String, bound: i64 },
}

impl Requirement {
    fn parse(term: &str) -> Option<Self> {
        let key_of = |text: &str| {
            let key = text.trim();
            let is_key = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
            is_key.then(|| key.to_owned())
        };
        if let Some((head, set)) = term.split_once('(') {
            let (key, operator) = head.trim().split_once(' ')?;
            let key = key_of(key)?;
            let values = set.strip_suffix(')')?.split(',').map(|value| value.trim().to_owned()).collect();
            match operator.trim() {
                "in" => Some(Self::In { key, values }),
                "notin" => Some(Self::NotIn { key, values }),
                _ => None,
            }
        } else if let Some((key, is_equal, value)) = equality(term) {
            let key = key_of(key)?;
            let values = vec![value.to_owned()];
            Some(if is_equal { Self::In { key, values } } else { Self::NotIn { key, values } })
        } else if let Some((key, bound)) = term.split_once(['<', '>']) {
            let key = key_of(key)?;
            let bound = bound.trim().parse().ok()?;
            Some(if term.contains('<') { Self::Below { key, bound } } else { Self::Above { key, bound } })
        } else if let Some(key) = term.strip_prefix('!') {
            key_of(key).map(Self::Absent)
        } else {
            key_of(term).map(Self::Exists)
        }
    }
}

impl Selector {
    pub fn compile(selector: &LabelSelector) -> Result<Self, Problem> {
        let mut requirements = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            if key.contains(['*', '?']) || value.contains(['*', '?']) {
                requirements.push(Requirement::Glob { key: key.clone(), value: value.clone() });
            } else {
                let values = vec![value.clone()];
                check(key, &values).map_err(|message| Problem::at("matchLabels", message))?;
                requirements.push(Requirement::In { key: key.clone(), values });
            }
        }
        for (index, expression) in selector.match_expressions.iter().flatten().enumerate() {
            let problem = |message: Draft| Problem::at(format!("matchExpressions[{index}]"), message);
            let (key, values) = (expression.key.clone(), expression.values.clone().unwrap_or_default());
            check(&key, &values).map_err(problem)?;
            requirements.push(match (expression.operator.as_str(), values.is_empty()) {
                ("In", false) => Requirement::In { key, values },
                ("NotIn", false) => Requirement::NotIn { key, values },
                ("Exists", true) => Requirement::Exists(key),
                ("DoesNotExist", true) => Requirement::Absent(key),
                _ => return Err(problem("use In or NotIn with values, or Exists or DoesNotExist without".into())),
            });
        }
        Ok(Self(requirements))
    }

    /// Reads a selector as a URL holds it, which has no globs. `None` if it is not valid.
    pub fn parse(query: &str) -> Option<Self> {
        terms(query).map(Requirement::parse).collect::<Option<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn tests_only(&self, label: &str) -> bool {
        self.0.iter().all(|requirement| {
            matches!(requirement, Requirement::In { key, .. } | Requirement::NotIn { key, .. } if key == label)
        })
    }

    /// The values that it lists for a label to have.
    pub fn values_of(&self, label: &str) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(move |requirement| match requirement {
            Requirement::In { key, values } if key == label => values.as_slice(),
            _ => &[],
        })
    }

    pub fn has_globs(&self) -> bool {
        self.0.iter().any(|requirement| matches!(requirement, Requirement::Glob { .. }))
    }

    pub fn matches<'a>(&self, labels: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> bool {
        let get = |wanted: &str| labels.clone().find(|(key, _)| *key == wanted).map(|(_, value)| value);
        let is_in = |key: &str, values: &[String]| get(key).is_some_and(|value| values.iter().any(|v| v == value));
        let number = |key: &str| get(key)?.parse::<i64>().ok();
        self.0.iter().all(|requirement| match requirement {
            Requirement::Glob { key, value } => labels.clone().any(|(k, v)| glob_match(key, k) && glob_match(value, v)),
            Requirement::In { key, values } => is_in(key, values),
            Requirement::NotIn { key, values } => !is_in(key, values),
            Requirement::Exists(key) => get(key).is_some(),
            Requirement::Absent(key) => get(key).is_none(),
            Requirement::Above { key, bound } => number(key).is_some_and(|number| number > *bound),
            Requirement::Below { key, bound } => number(key).is_some_and(|number| number < *bound),
        })
    }

    /// The part that the API server can test, as in a URL. It selects at least what `matches` does.
    pub fn query(&self) -> String {
        let terms = self.0.iter().filter_map(|requirement| match requirement {
            Requirement::Glob { key, .. } => is_label_key(key).then(|| key.clone()),
            Requirement::In { key, values } if values.len() == 1 => Some(format!("{key}={}", values.concat())),
            Requirement::In { key, values } => Some(format!("{key} in ({})", values.join(","))),
            Requirement::NotIn { key, values } => Some(format!("{key} notin ({})", values.join(","))),
            Requirement::Exists(key) => Some(key.clone()),
            Requirement::Absent(key) => Some(format!("!{key}")),
            Requirement::Above { key, bound } => Some(format!("{key}>{bound}")),
            Requirement::Below { key, bound } => Some(format!("{key}<{bound}")),
        });
        terms.collect::<Vec<_>>().join(",")
    }
}

/// Valid keys and values hold no character that means something in a selector's text.
fn check(key: &str, values: &[String]) -> Result<(), Draft> {
    const RULE: &str = "at most 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";
    if !is_label_key(key) {
        Err(draft!["a label key is not valid: after an optional prefix and '/', use ", RULE])
    } else if !values.iter().all(|value| is_label_value(value)) {
        Err(draft!["a value for ", key.to_owned(), " is not a valid label value: use ", RULE])
    } else {
        Ok(())
    }
}
