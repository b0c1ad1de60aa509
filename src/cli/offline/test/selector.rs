//! `--test-case-selector`: which results are checked.

use std::str::FromStr;

use super::manifest::Expectation;
use crate::{api::resource::ObjectKey, expr::glob_match};

/// Globs, all of which must match.
#[derive(Clone, Default)]
pub struct Selector {
    policies: Vec<String>,
    rules: Vec<String>,
    resources: Vec<String>,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut selector = Self::default();
        for term in text.split(',').filter(|term| !term.trim().is_empty()) {
            let (list, glob) = match term.split_once('=').map(|(key, glob)| (key.trim(), glob.trim())) {
                Some(("policy", glob)) => (&mut selector.policies, glob),
                Some(("rule", glob)) => (&mut selector.rules, glob),
                Some(("resource", glob)) => (&mut selector.resources, glob),
                _ => return Err(format!("{term:?} is not policy=GLOB, rule=GLOB or resource=GLOB")),
            };
            list.extend((glob != "*").then(|| glob.to_owned()));
        }
        Ok(selector)
    }
}

fn each_fits(globs: &[String], names: &[&str]) -> bool {
    globs.iter().all(|glob| names.iter().any(|name| glob_match(glob, name)))
}

impl Selector {
    /// As in Kyverno, a result that names no rule or no resource is not left out for that.
    pub fn takes(&self, result: &Expectation) -> bool {
        let resources: Vec<&str> = result.resources.iter().flat_map(|name| [name, last_part(name)]).collect();
        each_fits(&self.policies, &[&result.policy, last_part(&result.policy)])
            && (result.rule.is_empty() || each_fits(&self.rules, &[&result.rule]))
            // Only a run tells which namespace a bare name is in.
            && (resources.is_empty() || each_fits(&self.resources, &resources) || self.names_namespace())
    }

    fn names_namespace(&self) -> bool {
        self.resources.iter().any(|glob| glob.contains('/'))
    }

    pub fn takes_object(&self, key: &ObjectKey) -> bool {
        each_fits(&self.resources, &[&key.name, &format!("{}/{}", key.namespace, key.name)])
    }

    pub fn takes_every_object(&self) -> bool {
        self.resources.is_empty()
    }
}

fn last_part(name: &str) -> &str {
    name.rsplit('/').next().unwrap_or(name)
}
