//! CEL's values. Cloning one shares its content.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::sync::Arc;

use super::Lookup;
use crate::expr::budget::MAX_VALUE_DEPTH;
use crate::expr::duration::Duration;
use crate::expr::functions::Image;
use crate::expr::moment::Moment;
use crate::expr::quantity::Quantity;
use crate::expr::{Budget, Error};

/// A place in a list or map, with the header of what it points to.
pub(super) const SLOT_BYTES: usize = 64;
pub(super) const TIMESTAMP_TYPE: &str = "google.protobuf.Timestamp";
pub(super) const DURATION_TYPE: &str = "google.protobuf.Duration";

#[derive(Debug, Clone)]
pub(super) enum Val {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    /// Not `Arc<str>`, so that text is moved in and not copied.
    String(Arc<String>),
    Bytes(Arc<Vec<u8>>),
    List(Arc<List>),
    Map(Arc<Map>),
    Optional(Option<Arc<Val>>),
    /// Always in UTC.
    Timestamp(Moment),
    Duration(Duration),
    Type(&'static str),
    Opaque(Arc<Opaque>),
    /// What a `resource.Get` that found nothing gives.
    Absent(Arc<Lookup>),
}

/// A library's own type, which only its methods look into.
#[derive(Debug)]
pub(super) enum Opaque {
    Quantity(Quantity),
    Semver(semver::Version),
    /// `Uri` gives `/` for a path that is empty.
    Url {
        uri: http::Uri,
        has_path: bool,
    },
    Ip(IpAddr),
    Cidr(ipnet::IpNet),
    Image(Image),
    Format(&'static str),
    HttpClient {
        ca_bundle: String,
    },
    Resource {
        api_version: String,
        plural: String,
    },
}

#[derive(Debug, Default)]
pub(super) struct List {
    items: Vec<Val>,
    deepest_item: usize,
    holds_absent: bool,
}

#[derive(Debug)]
pub(super) struct Map {
    /// Sorted by key.
    entries: Vec<(Val, Val)>,
    deepest_item: usize,
}

impl Val {
    pub fn text(text: impl Into<String>, budget: &Budget) -> Result<Self, Error> {
        let text = text.into();
        budget.allocate(text.len())?;
        Ok(text.into())
    }

    pub fn list(items: impl IntoIterator<Item = Self>, budget: &Budget) -> Result<Self, Error> {
        Self::try_list(items.into_iter().map(Ok), budget)
    }

    pub fn try_list(items: impl IntoIterator<Item = Result<Self, Error>>, budget: &Budget) -> Result<Self, Error> {
        let mut list = List::default();
        for item in items {
            list.push(item?, budget)?;
        }
        Ok(list.into())
    }

    /// Of two entries with one key, the later wins.
    pub fn map(mut entries: Vec<(Self, Self)>, budget: &Budget) -> Result<Self, Error> {
        budget.allocate((1 + 2 * entries.len()) * SLOT_BYTES)?;
        let mut deepest_item = 0;
        for (key, item) in &entries {
            match key.present()? {
                Self::String(text) => budget.spend(text.len() / 16)?,
                Self::Bool(_) | Self::Int(_) | Self::Uint(_) => {}
                other => return Err(Error::Type(format!("a map key cannot be of type {}", other.type_name()))),
            }
            deepest_item = deepest_item.max(item.present()?.depth_as_item()?);
        }
        entries.reverse();
        entries.sort_by(|(left, _), (right, _)| key_order(left, right));
        entries.dedup_by(|(left, _), (right, _)| key_order(left, right).is_eq());
        Ok(Self::Map(Arc::new(Map { entries, deepest_item })))
    }

    pub fn record<const N: usize>(fields: [(&str, Self); N], budget: &Budget) -> Result<Self, Error> {
        Self::map(fields.into_iter().map(|(name, item)| (name.to_owned().into(), item)).collect(), budget)
    }

    pub fn optional(content: Option<Self>) -> Result<Self, Error> {
        if let Some(content) = &content {
            content.present()?.depth_as_item()?;
        }
        Ok(Self::Optional(content.map(Arc::new)))
    }

    pub fn count(count: usize) -> Self {
        Self::Int(count.try_into().unwrap_or(i64::MAX))
    }

    /// Guards every use of a value other than passing it on.
    pub fn present(&self) -> Result<&Self, Error> {
        match self {
            Self::Absent(_) => Err(not_found()),
            Self::List(list) if list.holds_absent => Err(not_found()),
            _ => Ok(self),
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// What comparing it has to read, if it is not a container.
    pub fn scalar_bytes(&self) -> usize {
        match self {
            Self::String(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            _ => 0,
        }
    }

    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::String(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) => "list",
            Self::Map(_) | Self::Absent(_) => "map",
            Self::Optional(_) => "optional_type",
            Self::Timestamp(_) => TIMESTAMP_TYPE,
            Self::Duration(_) => DURATION_TYPE,
            Self::Type(_) => "type",
            Self::Opaque(opaque) => match **opaque {
                Opaque::Quantity(_) => "kubernetes.Quantity",
                Opaque::Semver(_) => "kubernetes.Semver",
                Opaque::Url { .. } => "kubernetes.URL",
                Opaque::Ip(_) => "net.IP",
                Opaque::Cidr(_) => "net.CIDR",
                Opaque::Image(_) => "kyverno.image",
                Opaque::Format(_) => "kubernetes.NamedFormat",
                Opaque::HttpClient { .. } => "http.Context",
                Opaque::Resource { .. } => "schema.GroupVersionResource",
            },
        }
    }

    /// The order of two values of one type, or of two numbers.
    pub fn order(&self, other: &Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Bool(left), Self::Bool(right)) => Some(left.cmp(right)),
            (Self::String(left), Self::String(right)) => Some(left.cmp(right)),
            (Self::Bytes(left), Self::Bytes(right)) => Some(left.cmp(right)),
            (Self::Timestamp(left), Self::Timestamp(right)) => Some(left.local.cmp(&right.local)),
            (Self::Duration(left), Self::Duration(right)) => Some(left.cmp(right)),
            _ => self.as_number()?.partial_cmp(&other.as_number()?),
        }
    }

    /// The integer part settles ties between numbers that are too large for a float to tell apart.
    pub fn as_number(&self) -> Option<(f64, i128)> {
        match *self {
            Self::Int(int) => Some((int as f64, int.into())),
            Self::Uint(uint) => Some((uint as f64, uint.into())),
            Self::Double(double) => Some((double, double as i128)),
            _ => None,
        }
    }

    fn depth(&self) -> usize {
        match self {
            Self::List(list) => 1 + list.deepest_item,
            Self::Map(map) => 1 + map.deepest_item,
            Self::Optional(Some(content)) => 1 + content.depth(),
            _ => 0,
        }
    }

    /// Values are compared, converted and dropped recursively, so no container may grow too deep.
    fn depth_as_item(&self) -> Result<usize, Error> {
        Some(self.depth())
            .filter(|depth| *depth < MAX_VALUE_DEPTH)
            .ok_or_else(|| Error::Limit(format!("a value is nested more than {MAX_VALUE_DEPTH} levels deep")))
    }
}

pub(super) fn not_found() -> Error {
    Error::UnknownKey("the object that resource.Get asked for was not found".into())
}

fn key_order(left: &Val, right: &Val) -> Ordering {
    let rank = |key: &Val| match key {
        Val::Bool(_) => 0,
        Val::Int(_) | Val::Uint(_) | Val::Double(_) => 1,
        Val::String(_) => 2,
        _ => 3,
    };
    // NaN equals no key.
    rank(left).cmp(&rank(right)).then_with(|| left.order(right).unwrap_or(Ordering::Less))
}

impl List {
    pub fn push(&mut self, item: Val, budget: &Budget) -> Result<(), Error> {
        budget.allocate(SLOT_BYTES)?;
        self.deepest_item = self.deepest_item.max(item.depth_as_item()?);
        self.holds_absent |= item.present().is_err();
        self.items.push(item);
        Ok(())
    }

    pub fn items(&self) -> &[Val] {
        &self.items
    }
}

impl Map {
    pub fn get(&self, key: &Val) -> Option<&Val> {
        let position = self.entries.binary_search_by(|(known, _)| key_order(known, key)).ok()?;
        self.entries.get(position).map(|(_, item)| item)
    }

    pub fn entries(&self) -> &[(Val, Val)] {
        &self.entries
    }
}

/// For text that is already charged.
impl From<String> for Val {
    fn from(text: String) -> Self {
        Self::String(Arc::new(text))
    }
}

impl From<bool> for Val {
    fn from(flag: bool) -> Self {
        Self::Bool(flag)
    }
}

impl From<List> for Val {
    fn from(list: List) -> Self {
        Self::List(Arc::new(list))
    }
}
