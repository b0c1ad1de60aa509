//! What a user has asked of a policy with waves, and what may therefore happen to each namespace.
//!
//! Each downstream's value is `EDIT-SOURCE`, so it says which revision wrote it.

use serde_json::{Value, json};

use crate::simulation::{chance::below, scenarios::stage::*};

/// It comes last by name, so only the last wave reaches it.
pub const LAST: &str = "team-z";
/// An edit may stop matching it.
pub const OPTIONAL: &str = "team-d";
pub const CANARY: &str = "team-c";
pub const NAMES: [&str; 2] = ["one", "two"];

#[derive(Debug, Clone, Copy)]
pub struct Edit {
    pub has_two: bool,
    pub skips_optional: bool,
    pub fails_check: bool,
    /// Someone has promoted since it was first made.
    pub may_be_promoted: bool,
}

impl Edit {
    pub fn wants(self, namespace: &str, name: &str) -> bool {
        (name == "one" || self.has_two) && !(namespace == OPTIONAL && self.skips_optional)
    }
}

#[derive(Debug)]
pub struct Model {
    is_classic: bool,
    waves: Value,
    /// The first wave has some of these, and no others.
    pub first_wave: &'static [&'static str],
    pub has_check: bool,
    undoes: bool,
    pub edits: Vec<Edit>,
    /// For each value of the source, whether someone has promoted since it was first set.
    pub sources: Vec<bool>,
    pub edit: usize,
    pub source: usize,
}

impl Model {
    pub fn draw() -> Self {
        let (size, first_wave): (_, &[_]) = match below(4) {
            0 => (json!({"count": 1}), &["team-a"]),
            1 => (json!({"count": 2}), &["team-a", "team-b"]),
            2 => (json!({"percent": 20}), &["team-a", "team-b"]),
            _ => (json!({"namespaceSelector": {"matchLabels": {"canary": "yes"}}}), &[CANARY]),
        };
        let paused = |wave| match below(4) {
            0 => wave,
            1 => with(wave, [("/wait", json!("4s"))]),
            _ => with(wave, [("/approval", json!(true))]),
        };
        let waves = [size, json!({"count": 1})].into_iter().take(1 + below(2)).map(paused).collect();
        let first = Edit { has_two: below(2) == 0, skips_optional: false, fails_check: false, may_be_promoted: true };
        Self {
            is_classic: below(2) == 0,
            waves,
            first_wave,
            has_check: below(2) == 0,
            undoes: below(2) == 0,
            edits: vec![first],
            sources: vec![true],
            edit: 0,
            source: 0,
        }
    }

    pub fn key(&self) -> Key {
        if self.is_classic { cluster_policy("policy") } else { generating_policy() }
    }

    pub fn annotations(&self) -> Value {
        let when_checked = |value: &str| self.has_check.then(|| value.to_owned());
        json!({"metadata": {"annotations": {
            "offshoot.dev/waves": self.waves.to_string(),
            "offshoot.dev/undo-on-halt": self.undoes.to_string(),
            "offshoot.dev/wave-check": when_checked("object.data.health == 'good'"),
            "offshoot.dev/wave-check-deadline": when_checked("3s"),
        }}})
    }

    pub fn spec(&self) -> Value {
        let (number, edit) = (self.edit, self.edits[self.edit]);
        let health = if edit.fails_check { "bad" } else { "good" };
        let names = NAMES.into_iter().filter(|name| edit.wants("", name));
        if self.is_classic {
            let rule = |name| {
                let data = json!({"value": format!("{number}-{{{{ source.data.value }}}}"), "health": health});
                let context = json!([{"name": "source", "configMap": {"namespace": "default", "name": "source"}}]);
                let mut rule =
                    with(generate_rule(name, for_teams()), [("/generate/data/data", data), ("/context", context)]);
                if edit.skips_optional {
                    rule["exclude"] = json!({"any": [{"resources": {"names": [OPTIONAL]}}]});
                }
                rule
            };
            return json!({"spec": {"rules": Value::from_iter(names.map(rule))}});
        }
        let value = format!("'{number}-' + resource.Get('v1', 'configmaps', 'default', 'source').data.value");
        let data = format!("{{'value': {value}, 'health': '{health}'}}");
        let object = |name| {
            format!("{{'apiVersion': 'v1', 'kind': 'ConfigMap', 'metadata': {{'name': '{name}'}}, 'data': {data}}}")
        };
        let apply =
            format!("generator.Apply(object.metadata.name, [{}])", Vec::from_iter(names.map(object)).join(", "));
        let skipped = if edit.skips_optional { OPTIONAL } else { "" };
        let condition = format!("object.metadata.name.startsWith('team-') && object.metadata.name != '{skipped}'");
        let conditions = json!([{"name": "team", "expression": condition}]);
        with(generating(), [("/spec/generate", json!([{"expression": apply}])), ("/spec/matchConditions", conditions)])
    }

    pub fn latest(&self) -> (usize, usize) {
        (self.edit, self.source)
    }

    pub fn needs_approval(&self) -> bool {
        self.waves.as_array().unwrap().iter().any(|wave| wave["approval"] == true)
    }

    pub fn fails_check(&self, edit: usize) -> bool {
        self.has_check && self.edits[edit].fails_check
    }

    pub fn note_promotion(&mut self) {
        self.edits.iter_mut().for_each(|edit| edit.may_be_promoted = true);
        self.sources.fill(true);
    }

    /// Whether anything has let this revision past the first wave.
    pub fn may_spread(&self, (edit, source): (usize, usize)) -> bool {
        let is_gated = self.waves[0]["approval"] == true || self.fails_check(edit);
        !is_gated || (self.edits[edit].may_be_promoted && self.sources[source])
    }
}

/// The edit and the source that a downstream has. `None` if a user has overwritten it.
pub fn revision_of(downstream: &Value) -> Option<(usize, usize)> {
    let (edit, source) = downstream["data"]["value"].as_str()?.split_once('-')?;
    Some((edit.parse().ok()?, source.parse().ok()?))
}
