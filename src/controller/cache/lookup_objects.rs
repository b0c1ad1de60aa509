//! The objects that one watch on sources or lookups has shown, with as much of each as there is a use and room for.

use super::store::Store;
use crate::{
    api::{
        identity::Version,
        object::{Digest, take},
        raw::{Raw, TooDeep},
        resource::Text,
        selection::Selection,
    },
    policy::Projection,
};

/// A widened watch keeps some small objects that nothing reads yet, because the next trigger may.
const SMALL_OBJECT_BYTES: usize = 4 << 10;
const SPARE_BYTES: usize = 2 << 20;

/// A namespace and a name.
pub type Place = (Text, Text);

pub struct Found {
    pub content: Content,
    pub version: Version,
    /// Of everything but its version.
    digest: u64,
    /// It is kept although nothing read it.
    is_spare: bool,
}

pub enum Content {
    Json(Box<str>),
    TooDeep,
    /// It was left out, because nothing read it.
    Unread,
    /// There was no room for so many bytes.
    Evicted(usize),
}

#[derive(Clone, Copy, Default)]
pub struct Bytes {
    pub kept: usize,
    pub evicted: usize,
    spare: usize,
}

impl Found {
    fn unread(version: Version) -> Self {
        Self { content: Content::Unread, version, digest: 0, is_spare: false }
    }

    fn bytes(&self) -> Bytes {
        match &self.content {
            Content::Json(json) => {
                Bytes { kept: json.len(), evicted: 0, spare: if self.is_spare { json.len() } else { 0 } }
            }
            Content::Evicted(bytes) => Bytes { evicted: *bytes, ..Bytes::default() },
            Content::TooDeep | Content::Unread => Bytes::default(),
        }
    }

    fn evicted(&self) -> Self {
        let Bytes { kept, evicted, .. } = self.bytes();
        Self { content: Content::Evicted(kept + evicted), version: self.version, digest: 0, is_spare: false }
    }
}

impl Bytes {
    fn add(&mut self, other: Self) {
        self.kept += other.kept;
        self.evicted += other.evicted;
        self.spare += other.spare;
    }

    fn subtract(&mut self, other: Self) {
        self.kept -= other.kept;
        self.evicted -= other.evicted;
        self.spare -= other.spare;
    }
}

pub struct LookupObjects {
    selection: Selection,
    projection: Projection,
    /// Its selection is wider than any that was asked for, so it has objects that nothing reads.
    is_widened: bool,
    by_place: Store<Place, Found>,
    bytes: Bytes,
}

pub fn place_of(raw: &Raw) -> Place {
    (raw.namespace().into(), raw.name().into())
}

impl LookupObjects {
    pub fn new(selection: Selection, is_widened: bool) -> Self {
        let (projection, by_place, bytes) = (Projection::of_parts(&selection), Store::default(), Bytes::default());
        Self { selection, projection, is_widened, by_place, bytes }
    }

    pub fn is_widened(&self) -> bool {
        self.is_widened
    }

    pub fn bytes(&self) -> Bytes {
        self.bytes
    }

    /// A list is of no use in part, so it loses all its objects at once.
    pub fn is_evicted(&self) -> bool {
        !self.is_widened && self.bytes.evicted > 0
    }

    pub fn has(&self, place: &Place) -> bool {
        self.by_place.get(place).is_some()
    }

    pub fn within<'a>(&'a self, selection: &'a Selection) -> impl Iterator<Item = &'a Found> {
        let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
        let from = self.by_place.range((selection.namespace.clone(), selection.name.clone())..);
        let inside = from.take_while(move |((namespace, _), _)| fits(&selection.namespace, namespace));
        let candidates = inside.take(if selection.key().is_some() { 1 } else { usize::MAX });
        candidates.filter(move |((_, name), _)| fits(&selection.name, name)).map(|(_, found)| found)
    }

    fn read(&self, raw: &Raw) -> Found {
        let object = raw.parse(&self.selection.resource).map(|object| self.projection.keep(object));
        let content = match &object {
            Ok(object) => Content::Json(object.to_string().into()),
            Err(TooDeep) => Content::TooDeep,
        };
        let mut object = object.unwrap_or_default();
        take(&mut object, &["metadata", "resourceVersion"]);
        Found { content, version: raw.version(), digest: Digest::of(&object).short(), is_spare: false }
    }

    /// Returns whether it differs from what was there, to a reader.
    fn put(&mut self, place: Place, found: Found) -> bool {
        let digest = found.digest;
        self.bytes.add(found.bytes());
        let old = self.by_place.insert(place, found);
        old.inspect(|old| self.bytes.subtract(old.bytes())).is_none_or(|old| old.digest != digest)
    }

    pub fn begin_list(&mut self) {
        self.by_place.begin_list();
    }

    /// Returns whether the object has changed, to a reader.
    pub fn see(&mut self, raw: &Raw, is_read: impl FnOnce() -> bool) -> bool {
        let size = raw.json().len();
        let found = if self.is_evicted() {
            self.read(raw).evicted()
        } else if !self.is_widened || is_read() {
            self.read(raw)
        } else if size <= SMALL_OBJECT_BYTES && self.bytes.spare + size <= SPARE_BYTES {
            Found { is_spare: true, ..self.read(raw) }
        } else {
            Found::unread(raw.version())
        };
        self.put(place_of(raw), found)
    }

    /// Only the version that the watch has shown is taken, so that a read and an event cannot overtake each other.
    pub fn fill_in(&mut self, raw: &Raw) {
        let read = self.read(raw);
        if let Some(found) = self.by_place.get_mut(&place_of(raw)).filter(|found| found.version == raw.version()) {
            self.bytes.add(read.bytes());
            self.bytes.subtract(std::mem::replace(found, read).bytes());
        }
    }

    pub fn remove(&mut self, place: &Place) -> bool {
        self.by_place.remove(place).map(|old| self.bytes.subtract(old.bytes())).is_some()
    }

    /// Returns the objects that the list has left out.
    pub fn end_list(&mut self) -> Vec<Place> {
        let gone = self.by_place.end_list();
        gone.iter().for_each(|(_, old)| self.bytes.subtract(old.bytes()));
        gone.into_iter().map(|(place, _)| place).collect()
    }

    /// Drops the content of the objects that are chosen, if it is widened. Returns a selection of each.
    fn leave_out(&mut self, mut is_chosen: impl FnMut(&Selection, Bytes) -> bool) -> Vec<Selection> {
        let mut chosen = Vec::new();
        for ((namespace, name), found) in self.by_place.iter_mut().filter(|_| self.is_widened) {
            let object = self.selection.clone().within(namespace.clone()).named(name.clone());
            if is_chosen(&object, found.bytes()) {
                self.bytes.subtract(std::mem::replace(found, Found::unread(found.version)).bytes());
                chosen.push(object);
            }
        }
        chosen
    }

    pub fn release_unread(&mut self, is_read: impl Fn(&Selection) -> bool) {
        self.leave_out(|object, bytes| bytes.kept + bytes.evicted > 0 && !is_read(object));
    }

    /// The evicted objects for which there is room are fetched when they are next read.
    pub fn readmit(&mut self, mut take_room: impl FnMut(usize) -> bool) -> Vec<Selection> {
        self.leave_out(|_, bytes| bytes.evicted > 0 && take_room(bytes.evicted))
    }

    /// Gives up all objects, or only the largest where they have different readers. Returns a selection of them.
    pub fn evict(&mut self) -> Selection {
        let largest =
            || self.by_place.iter().max_by_key(|(_, found)| found.bytes().kept).map(|(place, _)| place.clone());
        let only = if self.is_widened { largest() } else { None };
        let mut evict = |found: &mut Found| {
            let evicted = found.evicted();
            self.bytes.add(evicted.bytes());
            self.bytes.subtract(std::mem::replace(found, evicted).bytes());
        };
        let Some(place) = only else {
            self.by_place.values_mut().for_each(evict);
            return self.selection.clone();
        };
        self.by_place.get_mut(&place).into_iter().for_each(&mut evict);
        self.selection.clone().within(place.0).named(place.1)
    }
}
