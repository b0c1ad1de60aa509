//! What merging needs to know about a kind: which lists have keys, what is atomic, and which fields exist.

mod built_in;
mod openapi;

use std::collections::BTreeMap;

use self::built_in::Place;
use super::Error;
use super::keys::Key;
use crate::api::resource::Resource;

/// Ends a cycle of schemas that only refer to each other.
const MAX_REFERENCE_HOPS: usize = 8;

/// The kinds of one group and version. The default knows none.
#[derive(Debug, Default)]
pub struct Schemas {
    nodes: Vec<Node>,
    /// The node of each group, version and kind.
    kinds: BTreeMap<(String, String, String), usize>,
    uses_built_in_table: bool,
}

/// One schema. Others are named by their index, so recursive schemas take no more room than others.
#[derive(Debug, Default, PartialEq)]
struct Node {
    /// The schema that this one refers to, and adds to.
    base: Option<usize>,
    /// Sorted by name. A field without a node has nothing to say about merging.
    fields: Box<[(Box<str>, Option<usize>)]>,
    other_fields: Option<usize>,
    is_closed: bool,
    is_atomic_map: bool,
    list: Option<Box<List>>,
    default: Option<Box<str>>,
}

#[derive(Debug, PartialEq)]
struct List {
    items: Option<usize>,
    keys: Vec<String>,
    patch_merge_key: Option<String>,
    is_set: bool,
    is_atomic: bool,
}

impl Schemas {
    /// Reads an OpenAPI v3 document, as served at `/openapi/v3/api/v1` and `/openapi/v3/apis/GROUP/VERSION`.
    pub fn from_openapi(json: &[u8]) -> Result<Schemas, Error> {
        openapi::read(json)
    }

    /// Knows the keyed lists of the built-in kinds by their field names, for use without a cluster.
    pub fn built_in() -> Schemas {
        Self { uses_built_in_table: true, ..Self::default() }
    }

    pub fn shape(&self, resource: &Resource) -> Shape<'_> {
        if self.uses_built_in_table {
            return Shape(Source::Table(Place::root_of(resource)));
        }
        let kind = (resource.group.clone(), resource.version.clone(), resource.kind.clone());
        self.kinds.get(&kind).map_or(Shape::UNKNOWN, |node| self.at(Some(*node)))
    }

    fn at(&self, node: Option<usize>) -> Shape<'_> {
        let node = node.and_then(|node| self.nodes.get(node));
        Shape(node.map_or(Source::Table(Place::Opaque), |node| Source::Document(self, node)))
    }

    /// The node and those that it refers to, nearest first.
    fn lineage<'s>(&'s self, node: &'s Node) -> impl Iterator<Item = &'s Node> {
        std::iter::successors(Some(node), |node| self.nodes.get(node.base?)).take(MAX_REFERENCE_HOPS)
    }
}

impl Node {
    fn field(&self, name: &str) -> Option<Option<usize>> {
        let position = self.fields.binary_search_by(|(known, _)| (**known).cmp(name)).ok()?;
        self.fields.get(position).map(|(_, node)| *node)
    }
}

/// What is known about one place in an object.
#[derive(Debug, Clone, Copy)]
pub struct Shape<'s>(Source<'s>);

#[derive(Debug, Clone, Copy)]
enum Source<'s> {
    Document(&'s Schemas, &'s Node),
    Table(Place),
}

/// How a strategic patch combines two lists.
pub enum Merging<'s> {
    Replace,
    Unite,
    ByKey(Vec<Key<'s>>),
}

impl<'s> Shape<'s> {
    /// An object of which only the lists in `metadata` are known.
    pub const UNKNOWN: Shape<'static> = Shape(Source::Table(Place::UnknownRoot));

    pub fn field(self, name: &str) -> Self {
        match self.0 {
            Source::Table(place) => Self(Source::Table(place.field(name))),
            Source::Document(schemas, node) => {
                let declared = schemas.lineage(node).find_map(|node| node.field(name));
                schemas.at(declared.unwrap_or_else(|| schemas.lineage(node).find_map(|node| node.other_fields)))
            }
        }
    }

    pub fn item(self) -> Self {
        match self.0 {
            Source::Table(place) => Self(Source::Table(place.item())),
            Source::Document(schemas, _) => schemas.at(self.list().and_then(|list| list.items)),
        }
    }

    pub(super) fn allows_field(self, name: &str) -> bool {
        self.nodes().all(|node| !node.is_closed) || self.nodes().any(|node| node.field(name).is_some())
    }

    pub(super) fn is_atomic_map(self) -> bool {
        self.nodes().any(|node| node.is_atomic_map)
    }

    /// Whether the list is known to be one value, which is more than not being known to merge.
    pub fn is_atomic_list(self) -> bool {
        match self.0 {
            Source::Table(place) => place.is_atomic_list(),
            Source::Document(..) => self.list().is_some_and(|list| list.is_atomic),
        }
    }

    pub fn merging(self) -> Merging<'s> {
        match (self.0, self.list()) {
            (Source::Table(place), _) => place.merging(),
            (_, Some(list)) if !list.keys.is_empty() => {
                Merging::ByKey(list.keys.iter().map(|name| self.key(list, name)).collect())
            }
            (_, Some(list)) if list.is_set => Merging::Unite,
            _ => Merging::Replace,
        }
    }

    fn key(self, list: &List, name: &'s str) -> Key<'s> {
        let default = self.item().field(name).nodes().find_map(|node| node.default.as_deref());
        // A patch must always give the merge key, though some have the default "".
        Key { name, default: default.filter(|_| list.patch_merge_key.as_deref() != Some(name)) }
    }

    fn list(self) -> Option<&'s List> {
        self.nodes().find_map(|node| node.list.as_deref())
    }

    fn nodes(self) -> impl Iterator<Item = &'s Node> {
        let lineage = match self.0 {
            Source::Document(schemas, node) => Some(schemas.lineage(node)),
            Source::Table(_) => None,
        };
        lineage.into_iter().flatten()
    }
}
