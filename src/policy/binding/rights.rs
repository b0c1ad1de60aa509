//! The rights that a rule needs, as far as it spells out its kinds.

use std::{fmt, sync::Arc};

use super::{bind::literal, cel_rights};
use crate::{
    api::resource::{Resource, Text, is_namespace_name, well_known},
    policy::{
        access::{
            catalog::Catalog,
            place::{kinds_of, place_of},
            scope::Scope,
        },
        context::entry::{Entry, ReadOutline},
        rule::model::{Content, Rule, RuleAction},
    },
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Trigger,
    Lookup,
    Source,
    Downstream,
    Target,
    /// A POST to the API server.
    Call,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need {
    pub resource: Arc<Resource>,
    pub subresource: String,
    /// Empty for all of them.
    pub namespace: Text,
    pub purpose: Purpose,
    /// Without these the rule cannot work.
    pub verbs: Vec<&'static str>,
    /// Without these it polls, or misses what happened while the controller was down.
    pub helpful_verbs: &'static [&'static str],
}

#[derive(Debug, Default)]
pub struct Rights {
    pub needs: Vec<Need>,
    /// An expression chooses a kind that it writes, so `needs` is not all.
    pub writes_unnamed_kinds: bool,
    pub reads_unnamed_kinds: bool,
}

impl Rights {
    pub fn writing(&self) -> impl Iterator<Item = &Need> {
        self.needs.iter().filter(|need| matches!(need.purpose, Purpose::Downstream | Purpose::Target | Purpose::Call))
    }

    pub fn may_write_rbac(&self) -> bool {
        self.writes_unnamed_kinds || self.writing().any(|need| need.resource.group == well_known::ROLE_BINDING.group)
    }
}

impl Need {
    /// As an RBAC rule names it, such as `deployments/scale`.
    pub fn plural(&self) -> String {
        let separator = if self.subresource.is_empty() { "" } else { "/" };
        format!("{}{separator}{}", self.resource.plural, self.subresource)
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.resource.qualified_plural())?;
        for (lead, part) in [("/", self.subresource.as_str()), (" in namespace ", &self.namespace)] {
            if !part.is_empty() {
                write!(f, "{lead}{part}")?;
            }
        }
        Ok(())
    }
}

/// Collects the needs of one rule.
pub struct Survey<'a> {
    pub rule: &'a Rule,
    pub catalog: &'a Catalog,
    pub scope: &'a Scope,
    pub rights: Rights,
}

pub fn rights(rule: &Rule, catalog: &Catalog, scope: &Scope) -> Rights {
    let mut survey = Survey { rule, catalog, scope, rights: Rights::default() };
    survey.triggers();
    match &rule.action {
        RuleAction::Generate(_) => survey.outputs(),
        RuleAction::Patch(_) => survey.targets(),
        RuleAction::Cel(cel_rule) => cel_rights::survey(cel_rule, &mut survey),
    }
    rule.entries().into_iter().for_each(|entry| survey.entry(entry));
    let mut rights = survey.rights;
    rights.needs.sort();
    rights.needs.dedup();
    rights
}

impl Survey<'_> {
    /// A `namespace` that is not a name stands for any that the scope reaches.
    pub fn add(
        &mut self,
        purpose: Purpose,
        resource: &Arc<Resource>,
        part: &str,
        namespace: &str,
        verbs: &[&'static str],
    ) {
        let namespace = if is_namespace_name(namespace) { namespace } else { self.scope.tenant().unwrap_or_default() };
        let is_followed = part.is_empty()
            && match purpose {
                Purpose::Trigger | Purpose::Source | Purpose::Downstream => true,
                Purpose::Lookup => !self.rule.patches(),
                Purpose::Target | Purpose::Call => false,
            };
        self.rights.needs.push(Need {
            namespace: if resource.namespaced { namespace.into() } else { Text::default() },
            helpful_verbs: if is_followed { &["get", "list", "watch"] } else { &[] },
            resource: resource.clone(),
            subresource: part.into(),
            verbs: verbs.to_vec(),
            purpose,
        });
    }

    pub fn downstream(&mut self, resource: &Arc<Resource>, namespace: &str) {
        let mut verbs = vec!["get", "create"];
        match (self.rule.server_side_apply, self.rule.synchronize) {
            (true, true) => verbs.extend(["update", "patch", "delete"]),
            (true, false) => verbs.push("patch"),
            (false, true) => verbs.extend(["update", "delete"]),
            (false, false) => verbs.extend(self.rule.is_cel().then_some("update")),
        }
        self.add(Purpose::Downstream, resource, "", namespace, &verbs);
    }

    pub fn target(&mut self, resource: &Arc<Resource>, part: &str, namespace: &str, is_named: bool) {
        self.add(Purpose::Target, resource, "", namespace, if is_named { &["get"] } else { &["get", "list"] });
        self.add(
            Purpose::Target,
            resource,
            part,
            namespace,
            if part == "scale" { &["get", "update"] } else { &["update"] },
        );
    }

    fn entry(&mut self, entry: &Entry) {
        match entry.outline() {
            None => {}
            Some(ReadOutline::GlobalContext) => self.rights.reads_unnamed_kinds = true,
            Some(ReadOutline::Path { path, posts }) => self.path(&path, posts),
            Some(ReadOutline::ConfigMap { namespace }) => {
                self.add(Purpose::Lookup, &well_known::CONFIG_MAP, "", &namespace, &["get"]);
            }
        }
    }

    fn triggers(&mut self) {
        for (_, pattern) in self.rule.matcher.kinds() {
            for resource in self.catalog.matching(&pattern.parent()) {
                let namespace = self.rule.matcher.selection(&resource, false).namespace;
                self.add(
                    Purpose::Trigger,
                    &resource,
                    "",
                    &namespace,
                    &[if pattern.is_watched() { "list" } else { "get" }],
                );
            }
        }
    }

    fn outputs(&mut self) {
        for target in self.rule.outputs().iter().flat_map(|output| &output.targets) {
            let Some((api_version, kind)) = literal(&target.api_version).zip(literal(&target.kind)) else {
                self.rights.writes_unnamed_kinds = true;
                continue;
            };
            let Ok(resource) = self.catalog.target(api_version, kind) else { continue };
            self.downstream(&resource, literal(&target.namespace).unwrap_or_default());
            let (from, verb) = match &target.content {
                Content::Data { .. } => continue,
                Content::Clone { source_namespace, .. } => (source_namespace, "get"),
                Content::CloneList { source_namespace, .. } => (source_namespace, "list"),
            };
            self.add(Purpose::Source, &resource, "", literal(from).unwrap_or_default(), &[verb]);
        }
    }

    fn targets(&mut self) {
        let RuleAction::Patch(mutation) = &self.rule.action else { return };
        for target in &mutation.targets {
            let Some((api_version, kind)) = literal(&target.api_version).zip(literal(&target.kind)) else {
                self.rights.writes_unnamed_kinds = true;
                continue;
            };
            let Ok((kinds, part)) = kinds_of(api_version, kind, self.catalog, self.scope) else { continue };
            let is_exact =
                |template| literal(template).is_none_or(|text| !text.is_empty() && !text.contains(['*', '?']));
            for resource in kinds {
                let is_placed = !resource.namespaced || self.scope.tenant().is_some() || is_exact(&target.namespace);
                let place = place_of(&resource, literal(&target.namespace).unwrap_or_default(), self.scope);
                self.target(&resource, &part, place.unwrap_or_default(), is_placed && is_exact(&target.name));
            }
        }
    }

    /// `path` has `*` where an expression stands.
    fn path(&mut self, path: &str, posts: bool) {
        let segments: Vec<&str> =
            path.split('?').next().unwrap_or_default().split('/').filter(|segment| !segment.is_empty()).collect();
        let (group, version, rest) = match *segments.as_slice() {
            ["api", version, ref rest @ ..] => ("", version, rest),
            ["apis", group, version, ref rest @ ..] => (group, version, rest),
            _ => ("", "", [].as_slice()),
        };
        let (namespace, plural, rest) = match *rest {
            ["namespaces", namespace, plural, ref rest @ ..] if plural != "status" => (namespace, plural, rest),
            [plural, ref rest @ ..] => ("", plural, rest),
            [] => ("", "", [].as_slice()),
        };
        let (purpose, verb) = if posts {
            (Purpose::Call, "create")
        } else {
            (Purpose::Lookup, if rest.is_empty() { "list" } else { "get" })
        };
        match self.catalog.by_plural(group, version, plural) {
            Some(resource) => self.add(purpose, resource, rest.get(1).unwrap_or(&""), namespace, &[verb]),
            None if posts => self.rights.writes_unnamed_kinds |= path.contains('*'),
            None => self.rights.reads_unnamed_kinds |= path.contains('*'),
        }
    }
}
