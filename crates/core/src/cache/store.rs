//! The cache's data. Lists, watch events and our own writes arrive in any order; the newest wins.
//! A list is the truth for everything up to its revision, even if a restore has made an object older.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Key;

/// One object's state before and after. It may have been deleted and created again in between.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change<T> {
    /// Which object.
    pub key: Key,
    /// `None` if it did not exist, or could not be decoded.
    pub old: Option<Arc<T>>,
    /// `None` if it no longer exists, or cannot be decoded.
    pub new: Option<Arc<T>>,
}

impl<T> Clone for Change<T> {
    fn clone(&self) -> Self {
        Self { key: self.key.clone(), old: self.old.clone(), new: self.new.clone() }
    }
}

/// A snapshot of a collection, ordered by namespace and name.
#[derive(Debug)]
pub struct Objects<T> {
    by_namespace: BTreeMap<String, BTreeMap<Arc<str>, Entry<T>>>,
}

#[derive(Debug)]
struct Entry<T> {
    version: u64,
    object: Option<Arc<T>>,
}

impl<T> Clone for Entry<T> {
    fn clone(&self) -> Self {
        Self { version: self.version, object: self.object.clone() }
    }
}

impl<T> Clone for Objects<T> {
    fn clone(&self) -> Self {
        Self { by_namespace: self.by_namespace.clone() }
    }
}

impl<T> Default for Objects<T> {
    fn default() -> Self {
        Self { by_namespace: BTreeMap::new() }
    }
}

/// For tests and dry runs, which have no cache.
impl<T> FromIterator<(Key, T)> for Objects<T> {
    fn from_iter<I: IntoIterator<Item = (Key, T)>>(items: I) -> Self {
        let mut objects = Self::default();
        objects.extend(items);
        objects
    }
}

/// Likewise. An object replaces any with its key.
impl<T> Extend<(Key, T)> for Objects<T> {
    fn extend<I: IntoIterator<Item = (Key, T)>>(&mut self, items: I) {
        for (key, object) in items {
            self.insert(&key, Entry { version: 0, object: Some(Arc::new(object)) });
        }
    }
}

impl<T> Objects<T> {
    /// A cluster-scoped object.
    pub fn get(&self, name: &str) -> Option<&Arc<T>> {
        self.get_in("", name)
    }

    /// A namespaced object.
    pub fn get_in(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.by_namespace.get(namespace)?.get(name)?.object.as_ref()
    }

    /// Every object that could be decoded.
    pub fn values(&self) -> impl Iterator<Item = &Arc<T>> {
        self.by_namespace
            .values()
            .flat_map(BTreeMap::values)
            .filter_map(|entry| entry.object.as_ref())
    }

    /// How many objects exist.
    pub fn len(&self) -> usize {
        self.by_namespace.values().map(BTreeMap::len).sum()
    }

    /// Whether none exists.
    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }

    fn entries(&self) -> impl Iterator<Item = (Key, &Entry<T>)> {
        self.by_namespace.iter().flat_map(|(namespace, entries)| {
            entries.iter().map(|(name, entry)| {
                (Key { namespace: namespace.clone(), name: name.to_string() }, entry)
            })
        })
    }

    fn entry(&self, key: &Key) -> Option<&Entry<T>> {
        self.by_namespace.get(&key.namespace)?.get(key.name.as_str())
    }

    fn insert(&mut self, key: &Key, entry: Entry<T>) -> Option<Entry<T>> {
        self.by_namespace
            .entry(key.namespace.clone())
            .or_default()
            .insert(key.name.as_str().into(), entry)
    }

    fn remove(&mut self, key: &Key) -> Option<Entry<T>> {
        let entries = self.by_namespace.get_mut(&key.namespace)?;
        let removed = entries.remove(key.name.as_str());
        if entries.is_empty() {
            self.by_namespace.remove(&key.namespace);
        }
        removed
    }
}

/// An object as the server showed it at one resourceVersion.
pub(super) struct Observed<T> {
    pub(super) key: Key,
    pub(super) version: u64,
    pub(super) object: Option<Arc<T>>,
}

/// The key and resourceVersion of any object. Versions of one collection are ordered integers.
pub(super) fn identify(json: &str) -> Option<(Key, u64)> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Identity,
    }
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Identity {
        namespace: String,
        name: String,
        resource_version: String,
    }
    let Identity { namespace, name, resource_version } =
        serde_json::from_str::<Object>(json).ok()?.metadata;
    Some((Key { namespace, name }, resource_version.parse().ok()?))
}

impl<T: DeserializeOwned> Observed<T> {
    pub(super) fn decode(json: &str) -> Option<Self> {
        let (key, version) = identify(json)?;
        Some(Self { key, version, object: serde_json::from_str(json).ok().map(Arc::new) })
    }
}

pub(super) struct Store<T> {
    objects: Arc<Objects<T>>,
    /// Everything up to this resourceVersion is reflected.
    complete_to: u64,
    compare: fn(Option<&T>, &mut T),
}

impl<T> Store<T> {
    pub(super) fn comparing(compare: fn(Option<&T>, &mut T)) -> Self {
        Self { objects: Arc::default(), complete_to: 0, compare }
    }

    pub(super) fn snapshot(&self) -> Arc<Objects<T>> {
        self.objects.clone()
    }

    pub(super) fn as_additions(&self) -> impl Iterator<Item = Change<T>> {
        self.objects.entries().map(|(key, entry)| Change {
            key,
            old: None,
            new: entry.object.clone(),
        })
    }

    /// The object, if we hold it at exactly this version: a relist need not decode it again.
    pub(super) fn held_at(&self, key: &Key, version: u64) -> Option<Observed<T>> {
        let entry = self.objects.entry(key).filter(|entry| entry.version == version)?;
        Some(Observed { key: key.clone(), version, object: entry.object.clone() })
    }

    /// The answer to our own write. If the watch is past it, the object may be deleted by now.
    pub(super) fn record(&mut self, observed: Observed<T>) -> Option<Change<T>> {
        let held = self.objects.entry(&observed.key).map_or(0, |entry| entry.version);
        (observed.version > held.max(self.complete_to)).then(|| self.put(observed))
    }

    pub(super) fn watched(&mut self, observed: Observed<T>) -> Option<Change<T>> {
        let version = observed.version;
        let change = self.record(observed);
        self.complete_to = self.complete_to.max(version);
        change
    }

    pub(super) fn deleted(&mut self, key: Key, version: u64) -> Option<Change<T>> {
        self.complete_to = self.complete_to.max(version);
        self.objects.entry(&key).filter(|entry| entry.version <= version)?;
        let old = Arc::make_mut(&mut self.objects).remove(&key)?.object;
        Some(Change { key, old, new: None })
    }

    pub(super) fn listed(&mut self, items: Vec<Observed<T>>, version: u64) -> Vec<Change<T>> {
        if version < self.complete_to {
            return Vec::new();
        }
        let items: BTreeMap<Key, Observed<T>> =
            items.into_iter().map(|item| (item.key.clone(), item)).collect();
        let vanished: Vec<Key> = self
            .objects
            .entries()
            .map(|(key, _)| key)
            .filter(|key| !items.contains_key(key))
            .collect();
        let mut changes: Vec<_> =
            vanished.into_iter().filter_map(|key| self.deleted(key, version)).collect();
        for item in items.into_values() {
            let held = self.objects.entry(&item.key).map(|entry| entry.version);
            if held.is_none_or(|held| held != item.version && held <= version) {
                changes.push(self.put(item));
            }
        }
        self.complete_to = version;
        changes
    }

    /// The watch has nothing more to say up to this version.
    pub(super) fn bookmarked(&mut self, version: u64) {
        self.complete_to = self.complete_to.max(version);
    }

    /// The highest version that the server has shown. A list that starts now cannot be below it,
    /// unless the server's storage has been restored.
    pub(super) fn newest(&self) -> u64 {
        let entries = self.objects.by_namespace.values().flat_map(BTreeMap::values);
        entries.map(|entry| entry.version).fold(self.complete_to, u64::max)
    }

    /// For a server whose revision has gone back, and which gives out the same versions again.
    pub(super) fn forget_versions(&mut self) {
        self.complete_to = 0;
        let namespaces = Arc::make_mut(&mut self.objects).by_namespace.values_mut();
        namespaces.flat_map(BTreeMap::values_mut).for_each(|entry| entry.version = 0);
    }

    fn put(&mut self, Observed { key, version, mut object }: Observed<T>) -> Change<T> {
        if let Some(new) = object.as_mut().and_then(Arc::get_mut) {
            (self.compare)(self.objects.entry(&key).and_then(|old| old.object.as_deref()), new);
        }
        let old = Arc::make_mut(&mut self.objects)
            .insert(&key, Entry { version, object: object.clone() });
        Change { key, old: old.and_then(|entry| entry.object), new: object }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &str) -> Key {
        Key { namespace: String::new(), name: name.to_owned() }
    }

    fn seen(name: &str, version: u64) -> Observed<u64> {
        Observed { key: key(name), version, object: Some(Arc::new(version)) }
    }

    fn contents(store: &Store<u64>) -> Vec<u64> {
        store.snapshot().values().map(|value| **value).collect()
    }

    #[test]
    fn a_lagging_watch_does_not_undo_our_write() {
        let mut store = Store::comparing(|_, _| {});
        store.record(seen("a", 9));
        assert!(store.watched(seen("a", 5)).is_none());
        assert!(store.deleted(key("a"), 6).is_none());
        assert_eq!(contents(&store), [9]);
    }

    #[test]
    fn a_late_answer_does_not_revive_a_deleted_object() {
        let mut store = Store::comparing(|_, _| {});
        store.watched(seen("a", 5));
        store.deleted(key("a"), 6);
        assert!(store.record(seen("a", 5)).is_none());
        assert!(store.snapshot().is_empty());
    }

    #[test]
    fn a_relist_reports_what_vanished_and_keeps_what_we_wrote_since() {
        let mut store = Store::comparing(|_, _| {});
        store.listed(vec![seen("gone", 1), seen("same", 2)], 2);
        store.record(seen("ours", 8));
        let changes = store.listed(vec![seen("same", 2), seen("added", 6)], 7);
        let summary: Vec<_> =
            changes.iter().map(|change| (change.key.name.as_str(), change.new.is_some())).collect();
        assert_eq!(summary, [("gone", false), ("added", true)]);
        assert_eq!(contents(&store), [6, 8, 2]);
    }

    #[test]
    fn a_server_restored_from_a_backup_is_believed() {
        let mut store = Store::comparing(|_, _| {});
        store.listed(vec![seen("a", 90), seen("b", 91)], 100);
        store.record(seen("ours", 105));
        assert_eq!(store.newest(), 105);
        store.forget_versions();
        assert!(store.held_at(&key("a"), 90).is_none());
        store.listed(vec![seen("a", 4)], 10);
        assert_eq!(contents(&store), [4]);
    }

    #[test]
    fn a_list_with_a_bumped_revision_brings_back_older_objects() {
        let mut store = Store::comparing(|_, _| {});
        store.listed(vec![seen("a", 90), seen("same", 3)], 100);
        store.record(seen("ours", 105));
        let changes = store.listed(vec![seen("a", 4), seen("ours", 5), seen("same", 3)], 1000);
        assert_eq!(changes.len(), 2);
        assert!(store.record(seen("a", 106)).is_none(), "a late answer from before the restore");
        assert_eq!(contents(&store), [4, 5, 3]);
    }
}
